# Frame stacking. The state is a ring of whole frames for each env, so a step stores one frame and
# shifts nothing. The stack is assembled straight into the array that the caller gets.
#
# A ring in shared memory lets workers do that work. They propose: a new frame goes to a spare
# entry, and the stack that it would give goes to a slot. Only the owner's ``push`` commits. So a
# worker that dies or writes late cannot harm the history, and a push of anything else is as ever.

# What a ring knows of one env. It is followed by ``depth + 1`` numbers of entries: the stack's
# from the oldest to the newest, and then the spare.
cdef struct History:
    int32_t padded  # How many of the oldest frames stand before the episode's first.
    int32_t proposed_start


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
@cython.auto_pickle(False)
cdef class FrameRing:
    """The last ``depth`` frames of each env, oldest first.

    ``axis`` is "first" or "last" to join frames along that axis, or "new" for a leading one.
    ``padding`` is the frame that stands before an episode's first; None repeats that first frame.
    """

    cdef cnp.ndarray frames, histories, padding, blank, dims
    cdef Py_ssize_t count, depth, size, piece
    #: Whether the frames that ``push`` is given are known not to have been written to on the way.
    cdef public bint trusts_workers
    # By env, the proposal that is under way or waiting, if its history has not changed since.
    cdef list proposals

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
        self.padding = None if padding is None else self.checked(padding, False).copy()
        self.clear()

    cdef int clear(self) except -1:
        history = np.array([0, 0, *range(self.depth + 1)], np.int32)
        shape = self.count, self.depth + 1, self.size
        if self.frames is None or shape_of(self.frames) != shape:  # Workers may share the old.
            self.histories = np.empty((self.count, len(history)), np.int32)
            self.frames = np.zeros(shape, np.uint8)
        self.histories[:], self.proposals = history, [None] * self.count
        return 0

    def __reduce__(self):
        """The frames go as they would be stacked, with no spare and nothing shared."""
        cdef cnp.ndarray frames = np.empty((self.count, self.depth, self.size), np.uint8)
        cdef Py_ssize_t row, k
        for row in range(self.count):
            for k in range(self.depth):
                memcpy(
                    bytes_of(frames) + (row * self.depth + k) * self.size,
                    self.entry(row, max(k, self.history(row).padded)),
                    self.size,
                )
            if self.padding is not None:
                frames[row, : self.history(row).padded] = self.padding.reshape(-1).view(np.uint8)
        form = self.blank, self.count, self.depth, self.dims
        oldest = np.zeros(self.count, np.intp)
        return blank_ring, (), (*form, frames, oldest, self.padding, self.piece, self.size)

    def __setstate__(self, state):
        self.blank, self.count, self.depth, self.dims = state[:4]
        frames, oldest, self.padding, self.piece, self.size = state[4:9]
        self.clear()
        for row, first in enumerate(oldest):
            self.frames[row, : self.depth] = np.roll(frames[row], -first, 0)

    @property
    def arguments(self):
        """What makes a ring whose stacks have the same bytes, though not the same shape."""
        shape = self.size // self.piece, self.piece // cnp.PyArray_ITEMSIZE(self.blank)
        padding = None if self.padding is None else self.padding.reshape(shape)
        return self.count, self.depth, shape, self.blank.dtype.str, "last", padding

    @property
    def nbytes(self):
        """The size of the state."""
        return self.histories.nbytes + self.frames.nbytes

    def move_to(self, cnp.ndarray memory not None, bint copy=True):
        """Keep the state in these ``nbytes`` of uint8. Without ``copy``, it is there already."""
        shared_bytes(memory, self.nbytes)
        histories = np.ndarray(shape_of(self.histories), np.int32, memory)
        frames = np.ndarray(shape_of(self.frames), np.uint8, memory, histories.nbytes)
        if copy:
            histories[:], frames[:] = self.histories, self.frames
        self.histories, self.frames, self.proposals = histories, frames, [None] * self.count

    cpdef bint fits(self, cnp.ndarray column) except -1:
        """Whether ``column`` has one frame for each env, but for its shape."""
        return (
            cnp.PyArray_TYPE(column) == cnp.PyArray_TYPE(self.blank)
            and len(column) == self.count
            and cnp.PyArray_NBYTES(column) == self.count * self.size
        )

    def like_stack(self):
        """An array with the shape and the dtype of one env's stack, which takes no memory."""
        return np.broadcast_to(self.blank.dtype.type(), tuple(self.dims[1:]))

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
        """Add one frame per env and return the stacks, in an array that is the caller's.

        ``rows`` says which envs the frames are from, and defaults to all. Of those, ``starts``
        marks the ones whose frame begins an episode, and ``fresh`` the ones that have a new frame
        at all, by default every one.
        """
        cdef cnp.ndarray chosen = as_rows(rows, self.count)
        cdef Py_ssize_t count = self.count if chosen is None else cnp.PyArray_SIZE(chosen)
        cdef const cnp.npy_intp* row_of = <const cnp.npy_intp*>flags_of(chosen)
        cdef cnp.ndarray batch = self.checked(frames, True, count)
        cdef cnp.ndarray start_mask = as_mask(starts, count), fresh_mask = as_mask(fresh, count)
        cdef const uint8_t* is_start = flags_of(start_mask)
        cdef const uint8_t* is_fresh = flags_of(fresh_mask)
        cdef cnp.ndarray out = self.commit(batch, row_of, is_start) if is_fresh == NULL else None
        cdef Py_ssize_t i, row, size = self.size, depth = self.depth
        for i in range(count):
            self.proposals[i if row_of == NULL else row_of[i]] = None
        if out is not None:
            return out
        out = self.empty_stacks(True, count)
        cdef const uint8_t* frame = bytes_of(batch)
        cdef uint8_t* dst = bytes_of(out)
        cdef const uint8_t** planes = <const uint8_t**>allocate(depth * sizeof(uint8_t*))
        memory = self.frames, self.histories  # Another thread may call ``move_to`` meanwhile.
        cdef PyThreadState* state = release_gil_for(count * depth * size)
        for i in range(count):
            row = i if row_of == NULL else row_of[i]
            if is_fresh == NULL or is_fresh[i]:
                memcpy(self.entry(row, 0), frame, size)
                self.advance(row, depth, is_start != NULL and is_start[i])
            self.assemble(row, NULL, False, planes, dst)
            frame += size
            dst += depth * size
        regain_gil(state)
        del memory
        free(planes)
        return out

    def peek(self, Py_ssize_t row, frame=None):
        """One env's stack; with ``frame``, as it would be after that frame. Nothing is stored."""
        if not 0 <= row < self.count:
            raise IndexError(f"there is no env {row} among {self.count}")
        cdef cnp.ndarray newest = None if frame is None else self.checked(frame, False)
        cdef cnp.ndarray out = self.empty_stacks(False)
        cdef const uint8_t** planes = <const uint8_t**>allocate(self.depth * sizeof(uint8_t*))
        self.assemble(row, flags_of(newest), False, planes, bytes_of(out))
        free(planes)
        return out

    @cython.boundscheck(True)
    cdef list call_for_proposal(self, list rows):
        """Workers are about to overwrite the spare entries of these envs, or of all.

        Returns a new list of those envs, which stands for the proposal.
        """
        cdef list proposal = list(range(self.count) if rows is None else rows)
        cdef Py_ssize_t row
        for row in proposal:
            self.proposals[row] = proposal
        return proposal

    cdef int propose(
        self, Py_ssize_t row, const uint8_t* frame, bint is_start, uint8_t* dst
    ) except -1:
        cdef const uint8_t** planes = <const uint8_t**>allocate(self.depth * sizeof(uint8_t*))
        memcpy(self.entry(row, self.depth), frame, self.size)
        self.history(row).proposed_start = is_start
        self.assemble(row, frame, is_start, planes, dst)
        free(planes)
        return 0

    cdef cnp.ndarray commit(
        self, cnp.ndarray batch, const cnp.npy_intp* row_of, const uint8_t* is_start
    ):
        """The workers' stacks, if they are what pushing ``batch`` would give. Otherwise None."""
        cdef Lease lease = lease_behind(batch) if self.trusts_workers else None
        cdef Py_ssize_t i, row
        if lease is None or lease.proposal is None or len(lease.proposal) != len(batch):
            return None
        for i in range(len(batch)):
            row = i if row_of == NULL else row_of[i]
            if self.proposals[row] is not lease.proposal or <Py_ssize_t>lease.proposal[i] != row:
                return None
            if self.history(row).proposed_start != (is_start != NULL and is_start[i]):
                return None
        for row in lease.proposal:
            self.advance(row, self.depth + 1, self.history(row).proposed_start)
        stacks, lease.stacks = lease.stacks, None
        return stacks

    cdef inline History* history(self, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t size = sizeof(History) + (self.depth + 1) * sizeof(int32_t)
        return <History*>(<uint8_t*>cnp.PyArray_DATA(self.histories) + row * size)

    cdef inline int32_t* order(self, Py_ssize_t row) noexcept nogil:
        return <int32_t*>(self.history(row) + 1)

    cdef inline uint8_t* entry(self, Py_ssize_t row, Py_ssize_t place) noexcept nogil:
        cdef Py_ssize_t index = row * (self.depth + 1) + self.order(row)[place]
        return <uint8_t*>cnp.PyArray_DATA(self.frames) + index * self.size

    cdef inline int32_t padded_after(self, Py_ssize_t row, bint is_start) noexcept nogil:
        return <int32_t>self.depth - 1 if is_start else max(0, self.history(row).padded - 1)

    cdef inline void advance(self, Py_ssize_t row, Py_ssize_t places, bint is_start) noexcept nogil:
        """Move the oldest entry behind the others, among the first so many ``places``."""
        cdef int32_t* order = self.order(row)
        cdef int32_t oldest = order[0]
        memmove(order, order + 1, (places - 1) * sizeof(int32_t))
        order[places - 1] = oldest
        self.history(row).padded = self.padded_after(row, is_start)

    cdef void assemble(
        self, Py_ssize_t row, const uint8_t* newest, bint is_start,
        const uint8_t** planes, uint8_t* dst,
    ) noexcept nogil:
        """Write one env's stack, or if there is a ``newest``, the stack that it would lead to."""
        cdef Py_ssize_t k, padded = self.history(row).padded
        for k in range(self.depth):
            planes[k] = self.entry(row, k + (newest != NULL))
        if newest != NULL:
            planes[self.depth - 1], padded = newest, self.padded_after(row, is_start)
        for k in range(padded):
            planes[k] = (
                planes[padded] if self.padding is None else <uint8_t*>cnp.PyArray_DATA(self.padding)
            )
        if self.size:
            weave(planes, self.depth, dst, self.size // self.piece, self.piece)


def blank_ring(*_):
    """For unpickling."""
    return FrameRing.__new__(FrameRing)
