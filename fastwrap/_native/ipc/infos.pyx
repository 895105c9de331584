# Info dicts: private copies of them, and Gymnasium's dict-of-arrays form.

cdef dict COLUMN_TYPENUMS = {
    kind: np.dtype(kind).num for kind in {int, float, bool, *SCALAR_TYPENUMS} - {np.bool_}
}


cdef inline bint is_immutable(value) noexcept:
    kind = type(value)
    return kind is float or kind is int or kind is bool or kind is str or kind in SCALAR_TYPENUMS


cdef object detached(value, dict memo):
    """A deep copy, quick for what infos usually hold. What cannot be copied is shared.

    ``memo`` is None, or as for ``copy.deepcopy``. It is made only when something could recur.
    """
    if type(value) is not dict or (memo is not None and len(memo) > MAX_NESTING):
        if is_plain_array(value):
            return cnp.PyArray_NewCopy(value, cnp.NPY_CORDER)
        if is_immutable(value):
            return value
        try:
            return copy.deepcopy(value, memo)
        except Exception:
            return value
    if memo is not None and id(value) in memo:
        return memo[id(value)]
    cdef dict result = (<dict>value).copy()
    if memo is not None:
        memo[id(value)] = result
    for key, member in (<dict>value).items():
        if not is_immutable(member):
            if memo is None and not is_plain_array(member):
                memo = {id(value): result}
            result[key] = detached(member, memo)
    return result


cdef bint contains_itself(mapping) except -1:
    """Whether following the dicts in ``mapping`` leads back to it."""
    cdef list waiting = [mapping]
    cdef set seen = set()
    while waiting:
        for member in waiting.pop().values():
            if member is mapping:
                return True
            if isinstance(member, dict) and id(member) not in seen:
                seen.add(id(member))
                waiting.append(member)
    return False


cdef object new_column(key, value, Py_ssize_t count):
    # As in Gymnasium, the first value seen decides the dtype, unless ``widen`` finds it too narrow.
    cdef cnp.npy_intp size = count
    kind = type(value)
    if key != "final_obs":
        if (typenum := COLUMN_TYPENUMS.get(kind)) is not None:
            return cnp.PyArray_ZEROS(1, &size, typenum, 0)
        if isinstance(value, np.number):
            return np.zeros(count, kind)
        if cnp.PyArray_Check(value):
            return np.zeros((count, *value.shape), value.dtype)
    return np.full(count, None, object)


cdef int widen(dict columns, key, value) except -1:
    """Replace a column that would cut ``value``, or has another shape, by one that holds it."""
    column = columns[key]
    if not is_plain_array(column):
        return 0
    if type(key) is str and key.startswith("_") and key[1:] in columns:  # The column is a mask.
        return 0
    if is_plain_array(value) and cnp.PyArray_SIZE(value) > 1 and not has_row_shape(value, column):
        columns[key] = np.fromiter(column, object, len(column))
        return 0
    typenum = cnp.PyArray_TYPE(value) if is_plain_array(value) else COLUMN_TYPENUMS.get(type(value))
    if typenum in (None, cnp.PyArray_TYPE(column)) or column.dtype.kind in "fc":
        return 0
    given = np.asarray(value)
    with np.errstate(invalid="ignore"):
        if given.dtype.kind != "O" and not np.array_equal(given.astype(column.dtype), given):
            columns[key] = column.astype(np.promote_types(column.dtype, given.dtype))
    return 0


cdef tuple add_column(dict columns, dict masks, key, column, Py_ssize_t count):
    """Returns its mask, and those of any columns inside it."""
    cdef cnp.npy_intp size = count
    entry = masks[key] = (cnp.PyArray_ZEROS(1, &size, cnp.NPY_BOOL, 0), {})
    columns[key], columns[f"_{key}"] = column, entry[0]
    return entry


cdef int add_row(dict columns, dict masks, info, Py_ssize_t row, Py_ssize_t count) except -1:
    for key, value in info.items():
        nested = isinstance(value, dict) and key != "final_obs" and not contains_itself(value)
        if (entry := masks.get(key)) is None:
            column = {} if nested else new_column(key, value, count)
            entry = add_column(columns, masks, key, column, count)
        mask, inner_masks = <tuple>entry
        bytes_of(mask)[row] = True
        if nested:
            add_row(columns[key], inner_masks, value, row, count)
        else:
            widen(columns, key, value)
            columns[key][row] = value
    return 0


cdef struct Target:
    uint8_t* values  # NULL if the column has another type or shape, so that NumPy must convert.
    uint8_t* mask


@cython.final
@cython.auto_pickle(False)
cdef class ColumnWriter:
    """Does what ``add_row`` would, for packed infos of the form that it was last aimed with."""

    cdef InfoForm form
    cdef dict columns
    cdef Target targets[MOST_PACKED_KEYS]

    cdef int aim(self, bytes packed, dict columns, dict masks, Py_ssize_t count) except -1:
        """Make the columns that this info is the first to need, and find all that it needs."""
        cdef InfoForm form = form_of(packed, self.form)
        cdef const char* data = form.values_of(packed)
        cdef Py_ssize_t i
        for i, key in enumerate(form.keys):
            if key not in masks:
                column = new_column(key, unpack_value(&form.fields[i], data), count)
                add_column(columns, masks, key, column, count)
            data += form.fields[i].size
        self.form, self.columns = form, columns
        for i, key in enumerate(form.keys):
            column = columns[key]
            self.targets[i].values = bytes_of(column) if holds(column, &form.fields[i]) else NULL
            self.targets[i].mask = bytes_of(masks[key][0])
        return 0

    cdef int write(self, bytes packed, Py_ssize_t row) except -1:
        cdef const char* data = self.form.values_of(packed)
        cdef const Field* field
        cdef Py_ssize_t i
        for i in range(len(self.form.keys)):
            field = &self.form.fields[i]
            self.targets[i].mask[row] = True
            if self.targets[i].values == NULL:
                key, value = self.form.keys[i], unpack_value(field, data)
                widen(self.columns, key, value)
                self.columns[key][row] = value
            else:
                memcpy(self.targets[i].values + row * field.size, data, field.size)
            data += field.size
        return 0


cdef bint holds(column, const Field* field) noexcept:
    """Whether a row of ``column`` has just the bytes of this field."""
    cdef int axis
    if not is_plain_array(column) or cnp.PyArray_TYPE(column) != field.typenum:
        return False
    if cnp.PyArray_NDIM(column) != field.ndim + 1:
        return False
    for axis in range(field.ndim):
        if cnp.PyArray_DIM(column, axis + 1) != field.dims[axis]:
            return False
    return True


cpdef dict batch_infos(infos):
    """One info per env, packed or not, to one dict of arrays with a ``_key`` mask beside each."""
    cdef dict columns = {}, masks = {}
    cdef list rows = list(infos)
    cdef ColumnWriter writer = None
    cdef bint is_aimed = False  # Any other info may add a column under the name of a mask.
    cdef Py_ssize_t row
    for row in range(len(rows)):
        info = rows[row]
        if type(info) is not bytes:
            add_row(columns, masks, info, row, len(rows))
            is_aimed = False
            continue
        if not (is_aimed and writer.form.describes(info)):
            writer = writer or ColumnWriter.__new__(ColumnWriter)
            writer.aim(info, columns, masks, len(rows))
            is_aimed = True
        writer.write(info, row)
    return columns


def id_column(list envs):
    """The int32 column that names the envs of a partial batch, and its mask."""
    cdef cnp.npy_intp i, count = len(envs)
    cdef cnp.ndarray ids = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INT32, 0)
    cdef cnp.ndarray mask = empty_like(ids, cnp.NPY_BOOL)
    for i in range(count):
        (<int32_t*>bytes_of(ids))[i], bytes_of(mask)[i] = envs[i], True
    return ids, mask
