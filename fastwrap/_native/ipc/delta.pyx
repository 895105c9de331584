# Keeping two machines' buffers alike with few bytes.
#
# A small row crosses as it is. An image crosses as a Stacking and a patch, as in the replay buffer.
# The patch is against the image before, which first moves on by a frame if it is a stack.

cdef enum:
    SMALLEST_PATCHED_BYTES = 1024


cdef void move_on(uint8_t* stack, Py_ssize_t size, Stacking stacking) noexcept nogil:
    """Drop the oldest frame, and repeat the newest."""
    cdef Py_ssize_t i, run = size // stacking.pieces, piece = run // stacking.depth
    for i in range(stacking.pieces):
        memmove(stack + i * run, stack + i * run + piece, run - piece)


@cython.final
@cython.auto_pickle(False)
cdef class DeltaColumn:
    cdef cnp.ndarray column
    cdef Py_ssize_t size  # Of a row, in bytes.
    cdef FrameWorkspace workspace  # None if rows cross as they are.
    cdef dict known  # By row, the image that both ends have.

    def __init__(self, cnp.ndarray column not None):
        self.column, self.size, self.known = column, column.nbytes // len(column), {}
        if column.ndim > 2 and self.size >= SMALLEST_PATCHED_BYTES:
            self.workspace = FrameWorkspace(shape_of(column)[1:], self.size, None)

    cdef int write(self, Py_ssize_t row, Encoder out) except -1:
        cdef const uint8_t* new = bytes_of(self.column) + row * self.size
        if self.workspace is None:
            return out.put(new, self.size)
        cdef uint8_t* old = self.image(row)
        cdef uint8_t* patch = bytes_of(self.workspace.patch)
        cdef Stacking stacking = self.workspace.find_stacking(old, new)
        move_on(old, self.size, stacking)
        cdef Py_ssize_t length = write_patch(old, new, self.size, <uint64_t*>patch)
        # Not a copy of the row, which a worker may be overwriting for a later request.
        apply_patch(patch, patch + length, old, self.size)
        out.put(&stacking, sizeof(Stacking))
        return out.put(patch, length)

    cdef int read(self, Py_ssize_t row, Decoder source) except -1:
        cdef uint8_t* target = bytes_of(self.column) + row * self.size
        if self.workspace is None:
            memcpy(target, source.take(self.size), self.size)
            return 0
        cdef uint8_t* image = self.image(row)
        cdef Stacking stacking
        memcpy(&stacking, source.take(sizeof(Stacking)), sizeof(Stacking))
        if not (stacking.pieces and stacking.depth):
            raise ValueError("a message between machines holds a damaged image")
        move_on(image, self.size, stacking)
        cdef const uint8_t* patch = <const uint8_t*>source.data
        cdef const uint8_t* end = apply_patch(patch, patch + source.left, image, self.size)
        source.take(-1 if end == NULL else end - patch)
        memcpy(target, image, self.size)
        return 0

    cdef uint8_t* image(self, row) except NULL:
        if row not in self.known:
            self.known[row] = np.zeros(masks_for(self.size) * MASK_SPAN, np.uint8)
        return bytes_of(self.known[row])


@cython.final
@cython.auto_pickle(False)
cdef class DeltaEncoder:
    """One machine's view of ``buffers``. All that one end packs, the other must unpack in order."""

    cdef list columns
    cdef Py_ssize_t num_envs, width
    cdef int64_t count  # Of the times that it has packed, or unpacked.

    def __init__(self, buffers):
        columns = buffers.rewards, buffers.terminated, buffers.truncated, *buffers.observations
        self.columns = [DeltaColumn(each) for each in columns if not each.dtype.hasobject]
        self.num_envs, self.width = buffers.num_envs, buffers.rows_per_env

    def pack(self, list envs):
        """The rows of these envs, except for what is no array."""
        cdef Encoder out = Encoder.__new__(Encoder)
        cdef list rows = self.rows_of(envs)
        out.write((self.count, envs), 0)
        self.count += 1
        for column in self.columns:
            for row in rows:
                (<DeltaColumn>column).write(row, out)
        return PyBytes_FromStringAndSize(out.data, out.size)

    def unpack(self, bytes packed not None):
        """Ctrl-C cannot cut this short, and a second call with the same bytes does nothing."""
        cdef Decoder source = Decoder.__new__(Decoder)
        source.data, source.left, source.containers = PyBytes_AS_STRING(packed), len(packed), []
        number, envs = source.read()
        if number == self.count - 1:
            return
        if number != self.count:
            raise ValueError("a message between machines was lost")
        cdef list rows = self.rows_of(envs)
        for column in self.columns:
            for row in rows:
                (<DeltaColumn>column).read(row, source)
        self.count += 1

    cdef list rows_of(self, list envs):
        if not 0 <= min(envs) <= max(envs) < self.num_envs:
            raise IndexError(f"the envs {envs} are not all among {self.num_envs}")
        return as_indices(envs, self.width).tolist()
