# The arguments of a replay buffer's ``add``, checked, and cast as SB3 casts them. In Python this
# would take longer than storing the frames.

from libc.string cimport memmove


def as_observations(str name, value, tuple shape not None, dtype):
    """``value`` as an array of ``shape``. Only axes of length one may be added or left out."""
    if cnp.PyArray_CheckExact(value) and value.dtype == dtype and shape_of(value) == shape:
        return value
    array = np.asarray(value, dtype)
    if shape_of(array.squeeze()) != tuple([side for side in shape if side != 1]):
        raise ValueError(f"{name} must have shape {shape}, a row for each env; got {array.shape}")
    return array.reshape(shape)


cdef cnp.ndarray as_row_of(cnp.ndarray column, int64_t row, str name, value, bint may_repeat):
    """``value`` as an array that can be copied into that row of ``column``."""
    if not (
        is_plain_array(column)
        and cnp.PyArray_ISCARRAY(column)
        and cnp.PyArray_NDIM(column) > 1
        and 0 <= row < cnp.PyArray_DIM(column, 0)
    ):
        raise ValueError(f"the buffer's array for {name} has no row {row} that can be written")
    if value is None:  # NumPy would make it NaN.
        raise TypeError(f"{name} must be numbers; got None")
    cdef cnp.ndarray array = as_array(value, cnp.PyArray_TYPE(column))
    cdef Py_ssize_t size = cnp.PyArray_SIZE(column) // cnp.PyArray_DIM(column, 0)
    if cnp.PyArray_SIZE(array) == size:
        return array
    if may_repeat and cnp.PyArray_SIZE(array) == 1:
        return array.repeat(size)
    raise ValueError(
        f"{name} must have shape {shape_of(column)[1:]}, a row for each env; got {shape_of(array)}"
    )


cdef inline void copy_row(cnp.ndarray column, int64_t row, cnp.ndarray array) noexcept:
    cdef Py_ssize_t size = cnp.PyArray_NBYTES(array)
    memmove(bytes_of(column) + row * size, bytes_of(array), size)


def write_transition(
    int64_t row,
    cnp.ndarray actions not None,
    cnp.ndarray rewards not None,
    cnp.ndarray dones not None,
    cnp.ndarray timeouts,
    action, reward, done, infos,
):
    """Fill one row of each array, or of none. With ``timeouts`` None, ``infos`` is not read."""
    action = as_row_of(actions, row, "action", action, False)
    reward = as_row_of(rewards, row, "reward", reward, True)
    done = as_row_of(dones, row, "done", done, True)
    if timeouts is not None:
        if infos is None or isinstance(infos, dict):
            raise TypeError(
                "infos must be a list with a dict for each env. With the single dict of a "
                "Gymnasium env, pass handle_timeout_termination=False, and terminations as done"
            )
        flags = [info.get("TimeLimit.truncated", False) for info in infos]
        copy_row(timeouts, row, as_row_of(timeouts, row, "infos", flags, True))
    copy_row(actions, row, action)
    copy_row(rewards, row, reward)
    copy_row(dones, row, done)
