# Info dicts: private copies of them, and Gymnasium's dict-of-arrays form.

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
    # As in Gymnasium, the first value seen decides the dtype.
    kind = type(value)
    if key != "final_obs":
        if kind is int or kind is float or kind is bool or isinstance(value, np.number):
            return np.zeros(count, kind)
        if cnp.PyArray_Check(value):
            return np.zeros((count, *value.shape), value.dtype)
    return np.full(count, None, object)


cdef int add_row(dict columns, dict masks, info, Py_ssize_t row, Py_ssize_t count) except -1:
    cdef cnp.npy_intp size = count
    for key, value in info.items():
        nested = isinstance(value, dict) and key != "final_obs" and not contains_itself(value)
        entry = masks.get(key)
        if entry is None:
            entry = masks[key] = (cnp.PyArray_ZEROS(1, &size, cnp.NPY_BOOL, 0), {})
            columns[key] = {} if nested else new_column(key, value, count)
            columns[f"_{key}"] = entry[0]
        mask, inner_masks = <tuple>entry
        bytes_of(mask)[row] = True
        if nested:
            add_row(columns[key], inner_masks, value, row, count)
        else:
            columns[key][row] = value
    return 0


def batch_infos(infos):
    """One dict per env, to one dict of arrays with a ``_key`` mask beside each."""
    cdef dict columns = {}, masks = {}
    cdef list rows = list(infos)
    cdef Py_ssize_t row
    for row in range(len(rows)):
        add_row(columns, masks, rows[row], row, len(rows))
    return columns
