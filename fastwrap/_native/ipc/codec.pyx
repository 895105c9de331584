# How values cross between processes. Numbers, strings, numeric arrays, and dicts, lists and tuples
# of them are written as tagged bytes, since pickle takes microseconds over each NumPy scalar.
# Anything else is pickled on its own, so a failure can say where in the value it lay.

cdef enum Tag:
    TAG_NONE
    TAG_TRUE
    TAG_FALSE
    TAG_INT
    TAG_FLOAT
    TAG_STR
    TAG_BYTES
    TAG_SCALAR
    TAG_ARRAY
    TAG_DICT
    TAG_LIST
    TAG_TUPLE
    TAG_PICKLE
    TAG_AGAIN  # A dict or a list that has come before.

cdef enum:
    # Deeper than this is left to pickle or deepcopy, which guard the stack.
    MAX_NESTING = 100

cdef dict SCALAR_TYPENUMS = {np.dtype(code).type: np.dtype(code).num for code in "?bBhHiIlLqQefd"}

cdef object new_tuple = tuple.__new__


cdef inline object named_tuple(kind, fields):
    """``kind(*fields)``, without the call of Python code."""
    return new_tuple(kind, fields)


class Unsendable(Exception):
    """A value could not be pickled or unpickled. ``path`` lists the keys that lead to it."""

    def __init__(self, cause):
        super().__init__(f"{type(cause).__name__}: {cause}")
        self.path = []

    def as_argument_error(self):
        return TypeError(f"an argument cannot be sent to a worker: {self}")


@cython.final
@cython.auto_pickle(False)
cdef class Encoder:
    cdef char* data
    cdef Py_ssize_t size, capacity, containers, root_number
    cdef object dumps, root
    cdef int apart
    cdef dict numbers  # By id, the number of each dict and list written so far.

    def __dealloc__(self):
        free(self.data)

    cdef inline int put(self, const void* source, Py_ssize_t n) except -1:
        cdef void* grown
        if self.size + n > self.capacity:
            grown = realloc(self.data, 2 * (self.size + n) + 512)
            if grown == NULL:
                raise MemoryError(f"cannot encode a message of {self.size + n} bytes")
            self.data, self.capacity = <char*>grown, 2 * (self.size + n) + 512
        memcpy(self.data + self.size, source, n)
        self.size += n
        return 0

    cdef inline int head(self, uint8_t tag, int64_t number) except -1:
        """Every value begins with its tag and one number: itself, its length or its type."""
        self.put(&tag, 1)
        return self.put(&number, 8)

    cdef int write(self, value, int depth) except -1:
        cdef int64_t bits = 0
        cdef double real
        cdef int overflow = 0
        kind = type(value)
        if value is None or kind is bool:
            return self.head(TAG_NONE if value is None else TAG_TRUE if value else TAG_FALSE, 0)
        if kind is float:
            real = value
            memcpy(&bits, &real, 8)
            return self.head(TAG_FLOAT, bits)
        if kind is int:
            bits = PyLong_AsLongLongAndOverflow(value, &overflow)
            return self.write_pickle(value) if overflow else self.head(TAG_INT, bits)
        if kind is bytes:
            return self.write_bytes(TAG_BYTES, value)
        if kind is str and (<str>value).isascii():
            return self.write_text(value)
        if kind is dict or kind is list or kind is tuple:
            return self.write_container(value, depth)
        if kind in SCALAR_TYPENUMS:
            cnp.PyArray_ScalarAsCtype(value, &bits)
            self.head(TAG_SCALAR, SCALAR_TYPENUMS[kind])
            return self.put(&bits, 8)
        if is_plain_array(value):
            return self.write_array(cnp.PyArray_GETCONTIGUOUS(value))
        return self.write_pickle(value)

    cdef int write_container(self, value, int depth) except -1:
        cdef Py_ssize_t i
        kind = type(value)
        if depth >= MAX_NESTING:
            return self.write_pickle(value)
        if depth == self.apart:
            self.root, self.numbers = None, None
        if kind is not tuple:
            i = self.number_of(value) if depth >= self.apart else self.containers
            if i != self.containers:
                return self.head(TAG_AGAIN, i)
            self.containers += 1
        if kind is dict:
            self.head(TAG_DICT, len(<dict>value))
            for key, member in (<dict>value).items():
                self.write_member(key, key, depth)
                self.write_member(key, member, depth)
            return 0
        self.head(TAG_LIST if kind is list else TAG_TUPLE, len(value))
        for i, member in enumerate(value):
            self.write_member(i, member, depth)
        return 0

    cdef Py_ssize_t number_of(self, container) except -1:
        """The number that it was written under, or the next one if it is new."""
        if self.root is None:  # Most infos hold no other container, and so need no table.
            self.root, self.root_number = container, self.containers
            return self.containers
        if self.numbers is None:
            self.numbers = {id(self.root): self.root_number}
        return self.numbers.setdefault(id(container), self.containers)

    cdef inline int write_member(self, key, value, int depth) except -1:
        try:
            return self.write(value, depth + 1)
        except Unsendable as error:
            error.path.insert(0, key)
            raise

    cdef int write_text(self, str value) except -1:
        cdef Py_ssize_t n
        cdef const char* text = PyUnicode_AsUTF8AndSize(value, &n)
        self.head(TAG_STR, n)
        return self.put(text, n)

    cdef int write_array(self, cnp.ndarray array) except -1:
        cdef int64_t ndim = cnp.PyArray_NDIM(array)
        self.head(TAG_ARRAY, cnp.PyArray_TYPE(array))
        self.put(&ndim, 8)
        if ndim:
            self.put(cnp.PyArray_DIMS(array), ndim * sizeof(cnp.npy_intp))
        return self.put(bytes_of(array), cnp.PyArray_NBYTES(array))

    cdef int write_pickle(self, value) except -1:
        cdef bytes pickled
        try:
            pickled = self.dumps(value)
        except Exception as error:
            raise Unsendable(error) from error
        return self.write_bytes(TAG_PICKLE, pickled)

    cdef inline int write_bytes(self, uint8_t tag, bytes data) except -1:
        self.head(tag, len(data))
        return self.put(PyBytes_AS_STRING(data), len(data))


@cython.final
@cython.auto_pickle(False)
cdef class Decoder:
    cdef const char* data
    cdef Py_ssize_t left
    cdef object loads
    cdef list containers

    cdef inline const char* take(self, int64_t n) except NULL:
        if not 0 <= n <= self.left:
            raise ValueError("a message between processes was cut short")
        self.data += n
        self.left -= n
        return self.data - n

    cdef inline int64_t number(self) except? -1:
        cdef int64_t value
        memcpy(&value, self.take(8), 8)
        return value

    cdef object read(self):
        cdef uint8_t tag = self.take(1)[0]
        cdef int64_t bits, number = self.number()
        cdef double real
        cdef Py_ssize_t i
        cdef dict mapping
        if tag <= TAG_FALSE:
            return None if tag == TAG_NONE else tag == TAG_TRUE
        if tag == TAG_INT:
            return number
        if tag == TAG_FLOAT:
            memcpy(&real, &number, 8)
            return real
        if tag == TAG_STR:
            return PyUnicode_DecodeUTF8(self.take(number), number, NULL)
        if tag == TAG_BYTES:
            return PyBytes_FromStringAndSize(self.take(number), number)
        if tag == TAG_SCALAR:
            bits = self.number()
            return PyArray_Scalar(&bits, cnp.PyArray_DescrFromType(<int>number), NULL)
        if tag == TAG_ARRAY:
            return self.read_array(<int>number)
        if tag == TAG_DICT:
            mapping = {}
            self.containers.append(mapping)
            for _ in range(number):
                key = self.read()
                mapping[key] = self.read_member(key)
            return mapping
        if tag == TAG_LIST or tag == TAG_TUPLE:
            members = []
            if tag == TAG_LIST:
                self.containers.append(members)
            for i in range(number):
                members.append(self.read_member(i))
            return members if tag == TAG_LIST else tuple(members)
        if tag == TAG_AGAIN:
            if not 0 <= number < len(self.containers):
                raise ValueError("a message between processes refers to nothing")
            return self.containers[number]
        pickled = PyBytes_FromStringAndSize(self.take(number), number)
        try:
            return self.loads(pickled)
        except Exception as error:
            raise Unsendable(error) from error

    cdef inline object read_member(self, key):
        try:
            return self.read()
        except Unsendable as error:
            error.path.insert(0, key)
            raise

    cdef cnp.ndarray read_array(self, int typenum):
        cdef cnp.npy_intp[64] dims
        cdef int64_t ndim = self.number()
        if not 0 <= ndim <= 64 or not cnp.PyTypeNum_ISNUMBER(typenum):
            raise ValueError("a message between processes holds a damaged array")
        memcpy(dims, self.take(ndim * sizeof(cnp.npy_intp)), ndim * sizeof(cnp.npy_intp))
        cdef cnp.ndarray array = cnp.PyArray_EMPTY(<int>ndim, dims, typenum, 0)
        memcpy(bytes_of(array), self.take(cnp.PyArray_NBYTES(array)), cnp.PyArray_NBYTES(array))
        return array


cpdef bytes encode(value, dumps, int apart=0):
    """``value`` as bytes for ``decode``, with ``dumps`` for what needs pickle. Raises Unsendable.

    A dict or a list that occurs twice arrives as one, so cycles are kept. But the members that lie
    ``apart`` levels down share nothing with each other: they may be for different envs.
    """
    cdef Encoder encoder = Encoder.__new__(Encoder)
    encoder.dumps, encoder.apart = dumps, apart
    encoder.write(value, 0)
    return PyBytes_FromStringAndSize(encoder.data, encoder.size)


cpdef object decode(bytes message, loads):
    """The value that ``encode`` was given. Raises Unsendable."""
    cdef Decoder decoder = Decoder.__new__(Decoder)
    decoder.left = len(message)
    decoder.data = PyBytes_AS_STRING(message)
    decoder.loads, decoder.containers = loads, []
    return decoder.read()


@cython.final
@cython.auto_pickle(False)
cdef class MessageCodec:
    """For named tuples of the ``types`` given, whose fields each have an entry for every env.

    A message travels as ``(number of its type, objects, *fields)``. ``objects`` are, by env, the
    observations that no buffer can share.
    """

    cdef tuple types
    cdef object dumps, loads

    def __init__(self, tuple types, dumps, loads):
        self.types, self.dumps, self.loads = types, dumps, loads

    cpdef bytes encode(self, message, objects=None):
        return encode((self.types.index(type(message)), objects, *message), self.dumps, 2)

    cpdef tuple decode(self, bytes data):
        """The message and its objects."""
        cdef tuple parts = decode(data, self.loads)
        return named_tuple(self.types[parts[0]], parts[2:]), parts[1]
