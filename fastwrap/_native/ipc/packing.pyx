# Infos of plain numbers as bytes, from which the engine fills typed columns without making a dict.
#
# A packed info is the size of its form, the form, and then the values. The form spells out the
# keys, types and shapes. As every info carries its own, those may change on any step, and there is
# no agreement between two processes that a restart or a lost message could break.

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)

cdef enum:
    # An info beyond these limits travels as any other value. Form and values each get the bytes.
    MOST_PACKED_BYTES = 2048
    MOST_PACKED_KEYS = 64
    MOST_PACKED_AXES = 4
    MOST_KNOWN_FORMS = 256

cdef enum FieldKind:
    FIELD_FLOAT
    FIELD_INT
    FIELD_BOOL
    FIELD_SCALAR
    FIELD_ARRAY

# In a form, each of these is followed by its key.
cdef struct Field:
    uint8_t kind, typenum, ndim, key_size
    uint16_t size
    uint16_t dims[MOST_PACKED_AXES]

cdef dict KNOWN_FORMS = {}


cdef bytes pack_info(info):
    """None unless it is a dict of numbers and small numeric arrays, under ASCII keys."""
    cdef char[MOST_PACKED_BYTES] form, values
    cdef Py_ssize_t key_size, form_size = 0, values_size = 0
    cdef const char* text
    cdef Field field
    if type(info) is not dict or not 0 < len(<dict>info) <= MOST_PACKED_KEYS:
        return None
    for key, value in (<dict>info).items():
        if type(key) is not str or not PyUnicode_IS_ASCII(key):
            return None
        text = PyUnicode_AsUTF8AndSize(key, &key_size)
        if key_size > 255 or form_size + <Py_ssize_t>sizeof(Field) + key_size > MOST_PACKED_BYTES:
            return None
        memset(&field, 0, sizeof(Field))
        if not pack_value(value, &field, values + values_size, MOST_PACKED_BYTES - values_size):
            return None
        field.key_size = <uint8_t>key_size
        memcpy(form + form_size, &field, sizeof(Field))
        memcpy(form + form_size + sizeof(Field), text, key_size)
        form_size += sizeof(Field) + key_size
        values_size += field.size
    cdef uint16_t head = <uint16_t>form_size
    cdef bytes packed = PyBytes_FromStringAndSize(NULL, sizeof(head) + form_size + values_size)
    cdef char* data = PyBytes_AS_STRING(packed)
    memcpy(data, &head, sizeof(head))
    memcpy(data + sizeof(head), form, form_size)
    memcpy(data + sizeof(head) + form_size, values, values_size)
    return packed


cdef bint pack_value(value, Field* field, char* out, Py_ssize_t room) except -1:
    """Describe ``value`` in ``field`` and write it to ``out``. False if it cannot be packed."""
    cdef int64_t bits = 0
    cdef double real
    cdef int overflow = 0
    kind = type(value)
    if kind is float:
        field.kind, field.typenum, field.size, real = FIELD_FLOAT, cnp.NPY_FLOAT64, 8, value
        memcpy(&bits, &real, 8)
    elif kind is int:
        field.kind, field.typenum, field.size = FIELD_INT, cnp.NPY_INT64, 8
        bits = PyLong_AsLongLongAndOverflow(value, &overflow)
    elif kind is bool:
        field.kind, field.typenum, field.size = FIELD_BOOL, cnp.NPY_BOOL, 1
        (<uint8_t*>&bits)[0] = value is True
    elif (typenum := SCALAR_TYPENUMS.get(kind)) is not None:
        field.kind, field.typenum = FIELD_SCALAR, typenum
        field.size = cnp.PyArray_DescrFromType(field.typenum).itemsize
        cnp.PyArray_ScalarAsCtype(value, &bits)
    else:
        return is_plain_array(value) and pack_array(value, field, out, room)
    if overflow or field.size > room:
        return False
    memcpy(out, &bits, field.size)
    return True


cdef bint pack_array(cnp.ndarray array, Field* field, char* out, Py_ssize_t room) except -1:
    cdef int axis, ndim = cnp.PyArray_NDIM(array)
    if ndim > MOST_PACKED_AXES or not 0 < cnp.PyArray_NBYTES(array) <= room:
        return False
    field.kind, field.typenum, field.ndim = FIELD_ARRAY, cnp.PyArray_TYPE(array), ndim
    field.size = <uint16_t>cnp.PyArray_NBYTES(array)
    for axis in range(ndim):
        field.dims[axis] = <uint16_t>cnp.PyArray_DIM(array, axis)
    array = cnp.PyArray_GETCONTIGUOUS(array)
    memcpy(out, bytes_of(array), field.size)
    return True


cdef object unpack_value(const Field* field, const char* data):
    cdef int64_t bits = 0
    cdef double real
    cdef cnp.npy_intp[MOST_PACKED_AXES] dims
    cdef cnp.ndarray array
    cdef int axis
    if field.kind == FIELD_ARRAY:
        for axis in range(field.ndim):
            dims[axis] = field.dims[axis]
        array = cnp.PyArray_EMPTY(field.ndim, dims, field.typenum, 0)
        memcpy(bytes_of(array), data, field.size)
        return array
    if field.kind == FIELD_BOOL:
        return data[0] != 0
    if field.kind == FIELD_FLOAT:
        memcpy(&real, data, 8)
        return real
    memcpy(&bits, data, field.size)
    if field.kind == FIELD_INT:
        return bits
    return PyArray_Scalar(&bits, cnp.PyArray_DescrFromType(field.typenum), NULL)


@cython.final
@cython.auto_pickle(False)
cdef class InfoForm:
    """A form that has been read. ``prefix`` is how each packed info that has it begins."""

    cdef bytes prefix
    cdef list keys
    cdef dict blank  # Copying this is quicker than adding the keys one by one.
    cdef Field* fields

    def __cinit__(self, bytes prefix not None):
        cdef const char* data = PyBytes_AS_STRING(prefix)
        cdef Py_ssize_t at = sizeof(uint16_t)
        cdef Field* field
        self.prefix, self.keys = prefix, []
        self.fields = field = <Field*>allocate(len(prefix))
        while at < len(prefix):
            memcpy(field, data + at, sizeof(Field))
            at += sizeof(Field)
            self.keys.append(sys.intern(PyUnicode_DecodeUTF8(data + at, field.key_size, NULL)))
            at += field.key_size
            field += 1
        self.blank = dict.fromkeys(self.keys)

    def __dealloc__(self):
        free(self.fields)

    cdef inline bint describes(self, bytes packed) noexcept:
        cdef Py_ssize_t size = PyBytes_GET_SIZE(self.prefix)
        return PyBytes_GET_SIZE(packed) > size and not memcmp(
            PyBytes_AS_STRING(packed), PyBytes_AS_STRING(self.prefix), size
        )

    cdef inline const char* values_of(self, bytes packed) noexcept:
        return PyBytes_AS_STRING(packed) + PyBytes_GET_SIZE(self.prefix)

    cdef dict unpack(self, bytes packed):
        cdef dict info = self.blank.copy()
        cdef const char* data = self.values_of(packed)
        cdef const Field* field = self.fields
        for key in self.keys:
            info[key] = unpack_value(field, data)
            data += field.size
            field += 1
        return info


cdef InfoForm form_of(bytes packed, InfoForm likely):
    """The form of a packed info, which is most often that of the one before."""
    if likely is not None and likely.describes(packed):
        return likely
    cdef uint16_t head
    memcpy(&head, PyBytes_AS_STRING(packed), sizeof(head))
    cdef bytes prefix = packed[: sizeof(head) + head]
    form = KNOWN_FORMS.get(prefix)
    if form is None:
        if len(KNOWN_FORMS) >= MOST_KNOWN_FORMS:
            KNOWN_FORMS.clear()
        form = KNOWN_FORMS[prefix] = InfoForm(prefix)
    return form


cdef int unpack_infos(list infos) except -1:
    """Replace each packed one with its dict."""
    cdef InfoForm form = None
    cdef Py_ssize_t row
    for row in range(len(infos)):
        info = infos[row]
        if type(info) is bytes:
            form = form_of(info, form)
            infos[row] = form.unpack(info)
    return 0
