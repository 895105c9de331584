# Sums over an episode: its return and length, and the discounted return that scales rewards.

cdef inline cnp.ndarray as_rewards(rewards, Py_ssize_t count):
    cdef cnp.ndarray array = as_floats(rewards)
    if cnp.PyArray_SIZE(array) != count:
        raise ValueError(f"expected {count} rewards, one per env; got shape {shape_of(array)}")
    return array


@cython.final
cdef class EpisodeTotals:
    """The float64 return and int64 length of the episode under way in each env."""

    cdef readonly cnp.ndarray returns, lengths

    def __init__(self, Py_ssize_t count):
        self.returns = np.zeros(count, np.float64)
        self.lengths = np.zeros(count, np.int64)

    def add(self, rewards, dones, acted=None):
        """Count a step in the envs that ``acted``, by default all.

        Returns ``(env, return, length)`` for each episode that ended; its totals restart at zero.
        """
        cdef Py_ssize_t i, count = cnp.PyArray_SIZE(self.returns)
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
        for i in range(count):
            if counted == NULL or counted[i]:
                returns[i] += item(data, wide, i)
                lengths[i] += 1
                if done[i]:
                    ended.append((i, returns[i], lengths[i]))
                    returns[i], lengths[i] = 0, 0
        return ended


def discount(returns, rewards, double gamma, forget=None, acted=None):
    """``returns * gamma + rewards`` as new float64, in the envs that ``acted``, by default all.

    Where ``forget`` is set, the old return counts as zero.
    """
    cdef cnp.ndarray old = as_array(returns, cnp.NPY_FLOAT64)
    cdef Py_ssize_t i, count = cnp.PyArray_SIZE(old)
    cdef cnp.ndarray values = as_rewards(rewards, count), out = empty_like(old, cnp.NPY_FLOAT64)
    cdef cnp.ndarray forget_mask = as_mask(forget, count), acted_mask = as_mask(acted, count)
    cdef const uint8_t* forgotten = flags_of(forget_mask)
    cdef const uint8_t* counted = flags_of(acted_mask)
    cdef bint wide = cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT64
    cdef double value
    for i in range(count):
        value = doubles_of(old)[i]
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
