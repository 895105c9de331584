# Frame stacking. The state is a ring of whole frames for each env, so a step stores one frame and
# shifts nothing. The stack is assembled straight into the array that the caller gets.

cdef inline void weave_pieces(
    const uint8_t** planes, Py_ssize_t depth, uint8_t* dst, Py_ssize_t start, Py_ssize_t stop,
    size_t piece,
) noexcept nogil:
    cdef Py_ssize_t i, k
    for i in range(start, stop):
        for k in range(depth):
            memcpy(dst + (i * depth + k) * piece, planes[k] + i * piece, piece)


cdef void weave(
    const uint8_t** planes, Py_ssize_t depth, uint8_t* dst, Py_ssize_t n, size_t piece
) noexcept nogil:
    """Deal ``n`` pieces of ``piece`` bytes from each plane in turn."""
    cdef Py_ssize_t done = 0
    # A constant size turns each memcpy into a move or two.
    if piece == 1 and depth == 4:
        if simd.weave4 != NULL:
            done = simd.weave4(planes, dst, n)
        weave_pieces(planes, 4, dst, done, n, 1)
    elif piece == 1:
        weave_pieces(planes, depth, dst, 0, n, 1)
    elif piece == 3:
        weave_pieces(planes, depth, dst, 0, n, 3)
    elif piece == 4:
        weave_pieces(planes, depth, dst, 0, n, 4)
    else:
        weave_pieces(planes, depth, dst, 0, n, piece)


def join_frames(frames):
    """Arrays of one shape and dtype, joined along their last axis into a new array."""
    cdef list arrays = [np.ascontiguousarray(frame) for frame in frames]
    cdef cnp.ndarray first = arrays[0]
    cdef Py_ssize_t k, depth = len(arrays)
    for array in arrays:
        alike = array.shape == shape_of(first) and array.dtype == first.dtype
        if not (alike and is_plain_array(array)):
            return np.concatenate(arrays, axis=-1)
    *leading, channels = shape_of(first)
    cdef cnp.ndarray out = np.empty((*leading, channels * depth), first.dtype)
    cdef Py_ssize_t piece = channels * cnp.PyArray_ITEMSIZE(first)
    cdef const uint8_t** planes = <const uint8_t**>allocate(depth * sizeof(uint8_t*))
    for k in range(depth):
        planes[k] = bytes_of(arrays[k])
    if piece:
        weave(planes, depth, bytes_of(out), cnp.PyArray_NBYTES(first) // piece, piece)
    free(planes)
    return out


@cython.final
cdef class FrameRing:
    """The last ``depth`` frames of each env, oldest first.

    ``axis`` is "first" or "last" to join frames along that axis, or "new" for a leading one.
    ``padding`` is the frame that stands before an episode's first; None repeats that first frame.
    """

    cdef cnp.ndarray frames, oldest, padding, blank, dims
    cdef Py_ssize_t count, depth, size, piece

    def __init__(self, Py_ssize_t count, Py_ssize_t depth, shape, dtype, str axis, padding):
        self.blank = np.zeros(shape, np.dtype(dtype).newbyteorder("="))
        if count < 1 or depth < 1:
            raise ValueError(f"cannot stack {depth} frames for {count} envs; both must be positive")
        if self.blank.dtype.kind not in "biufc":
            raise TypeError(f"only numbers can be stacked; got dtype {self.blank.dtype}")
        self.count, self.depth = count, depth
        self.size = self.piece = cnp.PyArray_NBYTES(self.blank)
        stacked = [1, *shape] if axis == "new" or not shape else list(shape)
        along = len(stacked) - 1 if axis == "last" else 0
        if axis == "last":
            self.piece = stacked[along] * cnp.PyArray_ITEMSIZE(self.blank)
        stacked[along] *= depth
        self.dims = np.array([count, *stacked], np.intp)
        self.frames = np.zeros((count, depth, self.size), np.uint8)
        self.oldest = np.zeros(count, np.intp)
        self.padding = None if padding is None else self.checked(padding, False).copy()

    cdef cnp.ndarray checked(self, value, bint batch, Py_ssize_t count=1):
        cdef cnp.ndarray array = as_array(value, cnp.PyArray_TYPE(self.blank))
        if (
            cnp.PyArray_NDIM(array) != cnp.PyArray_NDIM(self.blank) + batch
            or not ends_with_shape(array, self.blank, 0)
            or (batch and cnp.PyArray_DIM(array, 0) != count)
        ):
            expected = (count,) * batch + shape_of(self.blank)
            raise ValueError(f"expected observations of shape {expected}; got {shape_of(array)}")
        return array

    cdef cnp.ndarray empty_stacks(self, bint batch, Py_ssize_t count=1):
        cdef cnp.npy_intp* dims = <cnp.npy_intp*>bytes_of(self.dims)
        dims[0] = count
        return cnp.PyArray_EMPTY(
            <int>len(self.dims) - (not batch), dims + (not batch), cnp.PyArray_TYPE(self.blank), 0
        )

    def push(self, frames, starts=None, fresh=None, rows=None):
        """Add one frame per env and return the stacks, as a new array.

        ``rows`` says which envs the frames are from, and defaults to all. Of those, ``starts``
        marks the ones whose frame begins an episode, and ``fresh`` the ones that have a new frame
        at all, by default every one.
        """
        cdef cnp.ndarray chosen = as_rows(rows, self.count)
        cdef Py_ssize_t count = self.count if chosen is None else cnp.PyArray_SIZE(chosen)
        cdef const cnp.npy_intp* row_of = <const cnp.npy_intp*>flags_of(chosen)
        cdef cnp.ndarray batch = self.checked(frames, True, count)
        cdef cnp.ndarray out = self.empty_stacks(True, count)
        cdef cnp.ndarray start_mask = as_mask(starts, count), fresh_mask = as_mask(fresh, count)
        cdef const uint8_t* is_start = flags_of(start_mask)
        cdef const uint8_t* is_fresh = flags_of(fresh_mask)
        cdef const uint8_t* padding = flags_of(self.padding)
        cdef const uint8_t* frame = bytes_of(batch)
        cdef uint8_t* dst = bytes_of(out)
        cdef uint8_t* rings = bytes_of(self.frames)
        cdef uint8_t* ring
        cdef Py_ssize_t* oldest = <Py_ssize_t*>bytes_of(self.oldest)
        cdef Py_ssize_t i, row, k, size = self.size, depth = self.depth
        cdef const uint8_t** planes = <const uint8_t**>allocate(depth * sizeof(uint8_t*))
        cdef PyThreadState* state = release_gil_for(count * depth * size)
        for i in range(count):
            row = i if row_of == NULL else row_of[i]
            ring = rings + row * depth * size
            if is_fresh == NULL or is_fresh[i]:
                if is_start != NULL and is_start[i]:
                    for k in range(depth):
                        memcpy(ring + k * size, frame if padding == NULL else padding, size)
                memcpy(ring + oldest[row] * size, frame, size)
                oldest[row] = (oldest[row] + 1) % depth
            self.assemble(ring, oldest[row], NULL, planes, dst)
            frame += size
            dst += depth * size
        regain_gil(state)
        free(planes)
        return out

    def peek(self, Py_ssize_t row, frame=None):
        """One env's stack; with ``frame``, as it would be after that frame. Nothing is stored."""
        if not 0 <= row < self.count:
            raise IndexError(f"there is no env {row} among {self.count}")
        cdef cnp.ndarray newest = None if frame is None else self.checked(frame, False)
        cdef cnp.ndarray out = self.empty_stacks(False)
        cdef const uint8_t** planes = <const uint8_t**>allocate(self.depth * sizeof(uint8_t*))
        self.assemble(
            bytes_of(self.frames) + row * self.depth * self.size,
            (<Py_ssize_t*>bytes_of(self.oldest))[row] + (newest is not None),
            flags_of(newest),
            planes,
            bytes_of(out),
        )
        free(planes)
        return out

    cdef void assemble(
        self, const uint8_t* ring, Py_ssize_t first, const uint8_t* newest,
        const uint8_t** planes, uint8_t* dst,
    ) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.depth):
            planes[k] = ring + (first + k) % self.depth * self.size
        if newest != NULL:
            planes[self.depth - 1] = newest
        if self.size:
            weave(planes, self.depth, dst, self.size // self.piece, self.piece)
