# Sums over an episode: its return and length, and the discounted return that scales rewards.
#
# ``rows`` lists the env that each value of a batch belongs to. The envs are distinct and in any
# order. None means every env, in order.

cdef inline cnp.ndarray as_rewards(rewards, Py_ssize_t count):
    cdef cnp.ndarray array = as_floats(rewards)
    if cnp.PyArray_SIZE(array) != count:
        raise ValueError(f"expected {count} rewards, one per env; got shape {shape_of(array)}")
    return array


cdef inline cnp.ndarray as_rows(rows, Py_ssize_t count):
    """``rows`` as indices into ``count`` envs, or None."""
    if rows is None:
        return None
    cdef cnp.ndarray array = as_array(rows, cnp.NPY_INTP)
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(array)):
        if not 0 <= row_at(array, i) < count:
            raise IndexError(f"there are {count} envs; got env {row_at(array, i)}")
    return array


cdef inline Py_ssize_t row_at(cnp.ndarray rows, Py_ssize_t i) noexcept:
    return i if rows is None else (<cnp.npy_intp*>bytes_of(rows))[i]


cdef inline bint any_set(const uint8_t* flags, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint8_t seen = 0
    for i in range(count):
        seen |= flags[i]
    return seen != 0


cdef inline void add_to_all(
    const uint8_t* rewards, bint wide, double* returns, int64_t* lengths, Py_ssize_t count
) noexcept nogil:
    """The usual step, in which no episode ends, as loops that the compiler can vectorise."""
    cdef Py_ssize_t i
    for i in range(count):
        returns[i] += item(rewards, wide, i)
    for i in range(count):
        lengths[i] += 1


@cython.final
cdef class EpisodeTotals:
    """The float64 return and int64 length of the episode under way in each env."""

    cdef readonly cnp.ndarray returns, lengths

    def __init__(self, Py_ssize_t count):
        self.returns = np.zeros(count, np.float64)
        self.lengths = np.zeros(count, np.int64)

    def add(self, rewards, dones, acted=None, rows=None):
        """Count a step in the envs that ``acted``, by default all.

        Returns ``(env, return, length)`` for each episode that ended; its totals restart at zero.
        """
        cdef cnp.ndarray envs = as_rows(rows, cnp.PyArray_SIZE(self.returns))
        cdef Py_ssize_t i, env, count = cnp.PyArray_SIZE(self.returns if envs is None else envs)
        cdef cnp.ndarray values = as_rewards(rewards, count)
        cdef cnp.ndarray done_mask = as_column(dones, cnp.NPY_BOOL, count, "flags")
        cdef cnp.ndarray acted_mask = as_mask(acted, count)
        cdef const uint8_t* done = bytes_of(done_mask)
        cdef const uint8_t* counted = flags_of(acted_mask)
        cdef const uint8_t* data = bytes_of(values)
        cdef bint wide = cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT64
        cdef double* returns = doubles_of(self.returns)
        cdef int64_t* lengths = <int64_t*>bytes_of(self.lengths)
        cdef list ended = []
        if envs is None and counted == NULL and not any_set(done, count):
            add_to_all(data, wide, returns, lengths, count)
            return ended
        for i in range(count):
            if counted == NULL or counted[i]:
                env = row_at(envs, i)
                returns[env] += item(data, wide, i)
                lengths[env] += 1
                if done[i]:
                    ended.append((env, returns[env], lengths[env]))
                    returns[env], lengths[env] = 0, 0
        return ended


def discount(returns, rewards, double gamma, forget=None, acted=None, rows=None):
    """``returns[rows] * gamma + rewards`` as new float64, in the envs that ``acted``.

    By default all did. Where ``forget`` is set, the old return counts as zero.
    """
    cdef cnp.ndarray old = as_array(returns, cnp.NPY_FLOAT64)
    cdef cnp.ndarray envs = as_rows(rows, cnp.PyArray_SIZE(old))
    cdef cnp.ndarray out = empty_like(old if envs is None else envs, cnp.NPY_FLOAT64)
    cdef Py_ssize_t i, count = cnp.PyArray_SIZE(out)
    cdef cnp.ndarray values = as_rewards(rewards, count)
    cdef cnp.ndarray forget_mask = as_mask(forget, count), acted_mask = as_mask(acted, count)
    cdef const uint8_t* forgotten = flags_of(forget_mask)
    cdef const uint8_t* counted = flags_of(acted_mask)
    cdef bint wide = cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT64
    cdef double value
    for i in range(count):
        value = doubles_of(old)[row_at(envs, i)]
        if counted == NULL or counted[i]:
            value = 0 if forgotten != NULL and forgotten[i] else value * gamma
            value += item(bytes_of(values), wide, i)
        doubles_of(out)[i] = value
    return out


def rows_where(mask):
    """The indices at which ``mask`` is set, as a list."""
    cdef cnp.ndarray flags = as_array(mask, cnp.NPY_BOOL)
    cdef const uint8_t* data = bytes_of(flags)
    cdef Py_ssize_t i
    return [i for i in range(cnp.PyArray_SIZE(flags)) if data[i]]


cdef inline bint is_plain_mask(value) noexcept:
    return (
        cnp.PyArray_CheckExact(value)
        and cnp.PyArray_TYPE(value) == cnp.NPY_BOOL
        and cnp.PyArray_IS_C_CONTIGUOUS(value)
        and cnp.PyArray_NDIM(value) == 1
    )


def either(first, second):
    """``np.logical_or``. With the cold caches that a wait leaves, NumPy is slow to find a loop."""
    if not (
        is_plain_mask(first) and is_plain_mask(second) and cnp.PyArray_SAMESHAPE(first, second)
    ):
        return np.logical_or(first, second)
    cdef cnp.ndarray result = empty_like(first, cnp.NPY_BOOL)
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_DIM(result, 0)):
        bytes_of(result)[i] = bytes_of(first)[i] | bytes_of(second)[i] != 0
    return result


def negated(mask):
    """``np.logical_not``, for the same reason as ``either``."""
    if not is_plain_mask(mask):
        return np.logical_not(mask)
    cdef cnp.ndarray result = empty_like(mask, cnp.NPY_BOOL)
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_DIM(result, 0)):
        bytes_of(result)[i] = not bytes_of(mask)[i]
    return result


def exchange_flags(cnp.ndarray flags not None, rows, values):
    """Set ``flags[rows]`` to ``values``, or clear them if that is None. Returns what they were."""
    if not is_plain_mask(flags) or not cnp.PyArray_ISWRITEABLE(flags):
        raise TypeError("expected a writable, contiguous array of bool")
    cdef cnp.ndarray envs = as_rows(rows, cnp.PyArray_DIM(flags, 0))
    cdef cnp.ndarray before = empty_like(envs, cnp.NPY_BOOL)
    cdef cnp.ndarray after = as_mask(values, cnp.PyArray_SIZE(envs))
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(envs)):
        bytes_of(before)[i] = bytes_of(flags)[row_at(envs, i)]
        bytes_of(flags)[row_at(envs, i)] = after is not None and bytes_of(after)[i]
    return before


def copy_of_ids(ids):
    """``np.array(ids, np.intp)``, for the same reason as ``either``."""
    if not (is_plain_array(ids) and cnp.PyArray_TYPE(ids) == cnp.NPY_INT32):
        return np.array(ids, np.intp)
    cdef cnp.ndarray narrow = as_array(ids, cnp.NPY_INT32)
    cdef cnp.ndarray wide = empty_like(narrow, cnp.NPY_INTP)
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(wide)):
        (<cnp.npy_intp*>bytes_of(wide))[i] = (<const int32_t*>bytes_of(narrow))[i]
    return wide
