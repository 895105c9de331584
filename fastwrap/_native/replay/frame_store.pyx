# The image observations of a replay buffer: a FrameSequence for each env, and for each transition
# the positions in it of the observation and the next. Positions and blocks may come from a damaged
# file, so each is checked before it is used.

cdef object damaged_frames(str cause):
    return ValueError(f"the replay buffer's frames are damaged: {cause}")


@cython.final
cdef class SequenceReader:
    """Rebuilds observations. One that overlaps the one read before costs only its new frames."""

    cdef Py_ssize_t size
    cdef object decompress
    cdef FrameSequence sequence
    cdef Stacking stacking
    cdef int64_t position
    cdef cnp.ndarray frame  # The frame at that position.
    cdef bytes block  # The block that holds it,
    cdef const uint8_t* patch  # and the patch that comes next.
    cdef const uint8_t* frames  # The frames of the observation that was read last.
    cdef cnp.ndarray scratch  # Where those are, unless they are that observation itself.
    cdef bytes final  # The block in which the observation ends,
    cdef int64_t final_number  # and its number.

    def __init__(self, Py_ssize_t size, decompress):
        self.size, self.decompress = size, decompress
        self.frame = np.empty(masks_for(size) * MASK_SPAN, np.uint8)
        self.scratch = np.empty(size, np.uint8)

    cdef int read(self, FrameSequence sequence, int64_t end, uint8_t* observation) except -1:
        """``observation`` must stay as it is for as long as the reader is used."""
        if end < 0:  # The row was never written, and holds zeros as an array's would.
            memset(observation, 0, self.size)
            return 0
        if sequence is not self.sequence or end // BLOCK_FRAMES != self.final_number:
            self.final_number = end // BLOCK_FRAMES
            self.final = self.unpack(sequence, self.final_number)
        cdef Stacking stacking = self.stacking_of(self.final)
        cdef int64_t start = end - stacking.depth + 1
        if start < 0:
            raise damaged_frames("a stack starts before the first frame")
        cdef int64_t block_start = start - start % BLOCK_FRAMES
        if not (
            sequence is self.sequence
            and same_stacking(stacking, self.stacking)
            and block_start <= self.position <= end
        ):
            self.sequence, self.stacking, self.position = sequence, stacking, block_start - 1

        cdef Py_ssize_t frame = self.size // stacking.depth
        cdef uint8_t* frames = observation if stacking.pieces == 1 else bytes_of(self.scratch)
        cdef Py_ssize_t shared = max(self.position - start + 1, 0) * frame
        if shared:
            memmove(frames, self.frames + self.size - shared, shared)
        while self.position < end:
            self.advance(frame)
            if self.position >= start:
                memcpy(frames + (self.position - start) * frame, bytes_of(self.frame), frame)
        self.frames = frames
        cdef const uint8_t* planes[MAX_STACK_DEPTH]
        cdef Py_ssize_t k
        if stacking.pieces > 1:
            for k in range(stacking.depth):
                planes[k] = frames + k * frame
            weave(planes, stacking.depth, observation, stacking.pieces, frame // stacking.pieces)
        return 0

    cdef int advance(self, Py_ssize_t frame) except -1:
        self.position += 1
        cdef int64_t number = self.position // BLOCK_FRAMES
        if self.position % BLOCK_FRAMES == 0:
            is_final = number == self.final_number
            self.block = self.final if is_final else self.unpack(self.sequence, number)
            if not same_stacking(self.stacking_of(self.block), self.stacking):
                raise damaged_frames("the frames of a stack differ in size")
            self.patch = <const uint8_t*>PyBytes_AS_STRING(self.block) + sizeof(Stacking)
            memset(bytes_of(self.frame), 0, frame)
        cdef const uint8_t* end = <const uint8_t*>PyBytes_AS_STRING(self.block) + len(self.block)
        self.patch = apply_patch(self.patch, end, bytes_of(self.frame), frame)
        if self.patch == NULL:
            raise damaged_frames("a block is cut short")
        return 0

    cdef bytes unpack(self, FrameSequence sequence, int64_t number):
        if number == sequence.open_number():
            return sequence.open_block()
        cdef int64_t index = number - sequence.first
        if not (0 <= index < len(sequence.blocks) and sequence.blocks[index]):
            raise damaged_frames("a block is missing")
        try:
            return self.decompress(sequence.blocks[index])
        except MemoryError:
            raise
        except Exception as error:
            raise damaged_frames("a block cannot be decompressed") from error

    cdef Stacking stacking_of(self, bytes block) except *:
        cdef Stacking stacking = Stacking(0, 0)
        if len(block) >= <Py_ssize_t>sizeof(Stacking):
            memcpy(&stacking, PyBytes_AS_STRING(block), sizeof(Stacking))
        if not (
            1 <= stacking.depth <= MAX_STACK_DEPTH
            and stacking.pieces >= 1
            and self.size % (<int64_t>stacking.pieces * stacking.depth) == 0
        ):
            raise damaged_frames("a block does not fit the observations' shape")
        return stacking


cdef bint is_transposed_image(cnp.ndarray batch) noexcept:
    """Whether this is an (N, C, H, W) view of channels-last images, as VecTransposeImage gives."""
    cdef cnp.npy_intp* sides = cnp.PyArray_DIMS(batch)
    cdef cnp.npy_intp* strides = cnp.PyArray_STRIDES(batch)
    return (
        cnp.PyArray_NDIM(batch) == 4
        and strides[1] == cnp.PyArray_ITEMSIZE(batch)
        and strides[3] == sides[1] * strides[1]
        and strides[2] == sides[3] * strides[3]
    )


@cython.final
cdef class FrameStore:
    """Pairs of observations, by row and env. Rows may be written in any order.

    ``compress`` and ``decompress`` turn bytes into bytes. They may release the GIL, so the caller
    must keep other threads out.
    """

    cdef tuple batch_shape
    cdef object dtype
    cdef object decompress
    cdef Py_ssize_t rows
    cdef FrameWorkspace workspace
    cdef list sequences
    # Of shape (rows, envs, 2): each position plus one. So a row that was never written is zeros,
    # to which the system gives no memory.
    cdef cnp.ndarray stops
    cdef cnp.ndarray image  # Scratch for one transposed observation.

    def __init__(self, Py_ssize_t rows, Py_ssize_t envs, shape, dtype, compress, decompress):
        self.image = np.empty(shape, dtype)
        if min(rows, envs, self.image.size) < 1 or not is_plain_array(self.image):
            raise ValueError(f"cannot store {rows} x {envs} arrays of {dtype} {shape}")
        self.batch_shape, self.dtype = (envs, *shape_of(self.image)), self.image.dtype
        self.rows, self.decompress = rows, decompress
        self.workspace = FrameWorkspace(shape_of(self.image), self.image.nbytes, compress)
        self.sequences = [FrameSequence(self.workspace, 0, []) for _ in range(envs)]
        self.stops = np.zeros((rows, envs, 2), np.int64)

    cdef int64_t* pair(self, int64_t row, int64_t env) except NULL:
        if not (0 <= row < self.rows and 0 <= env < len(self.sequences)):
            raise IndexError(f"there is no row {row} of env {env}")
        return <int64_t*>bytes_of(self.stops) + 2 * (row * len(self.sequences) + env)

    cdef cnp.ndarray as_batch(self, cnp.ndarray batch):
        if batch.dtype != self.dtype or shape_of(batch) != self.batch_shape:
            raise ValueError(
                f"expected {self.dtype} {self.batch_shape}; got {batch.dtype} {shape_of(batch)}"
            )
        return batch if is_transposed_image(batch) else as_array(batch, cnp.PyArray_TYPE(batch))

    cdef const uint8_t* observation_of(self, cnp.ndarray batch, Py_ssize_t env) noexcept:
        """One env's bytes in C order. They last until the next call."""
        cdef const uint8_t* data = bytes_of(batch) + env * cnp.PyArray_STRIDE(batch, 0)
        if not is_transposed_image(batch):
            return data
        cdef cnp.npy_intp* sides = cnp.PyArray_DIMS(batch)
        cdef uint8_t* image = bytes_of(self.image)
        deinterleave(data, sides[1], image, sides[2] * sides[3], cnp.PyArray_ITEMSIZE(batch))
        return image

    def put(self, int64_t row, cnp.ndarray observations not None, cnp.ndarray following not None):
        """Store each env's observation and next observation, and free what the row held."""
        cdef Py_ssize_t env
        cdef int64_t position, next_position, old, old_next
        cdef int64_t* pair
        cdef FrameSequence sequence
        observations, following = self.as_batch(observations), self.as_batch(following)
        for env in range(len(self.sequences)):
            sequence, pair = self.sequences[env], self.pair(row, env)
            position = sequence.append(self.observation_of(observations, env))
            next_position = sequence.append(self.observation_of(following, env))
            sequence.retain(position, next_position)
            old, old_next = pair[0] - 1, pair[1] - 1
            pair[0], pair[1] = position + 1, next_position + 1
            if old >= 0:
                sequence.release(old, old_next)

    def take(self, rows, next_rows, envs):
        """New arrays of the observations of ``rows``, and the next ones of ``next_rows``."""
        cdef Py_ssize_t i, n = len(envs), size = self.workspace.size
        cdef cnp.ndarray indices = np.array([rows, next_rows, envs], np.int64).reshape(3, n)
        cdef const int64_t* row = <int64_t*>bytes_of(indices)
        cdef const int64_t* next_row = row + n
        cdef const int64_t* env = next_row + n
        # With an allocation each, glibc would give both back to the system after every batch.
        cdef cnp.ndarray pairs = np.empty((2, n, *shape_of(self.image)), self.dtype)
        cdef SequenceReader reader = SequenceReader(size, self.decompress)
        cdef int64_t position, next_position
        cdef FrameSequence sequence
        for i in range(n):
            position = self.pair(row[i], env[i])[0] - 1
            next_position = self.pair(next_row[i], env[i])[1] - 1
            sequence = self.sequences[env[i]]
            reader.read(sequence, position, bytes_of(pairs) + i * size)
            reader.read(sequence, next_position, bytes_of(pairs) + (n + i) * size)
        return pairs[0], pairs[1]

    def nbytes(self, Py_ssize_t filled):
        """The memory in use when that many rows are filled."""
        cdef FrameSequence sequence
        return sum([sequence.nbytes() for sequence in self.sequences]) + self.stops[:filled].nbytes

    def save(self, Py_ssize_t filled):
        """That many rows as built-in types. The blocks are shared, and not copied."""
        cdef FrameSequence sequence
        positions = self.stops[:filled] - 1
        return [positions.tobytes(), [sequence.saved() for sequence in self.sequences]]

    def load(self, Py_ssize_t filled, saved):
        """The inverse of ``save``."""
        cdef Py_ssize_t row, env
        cdef int64_t* pair
        cdef FrameSequence sequence
        positions, sequences = saved
        are_in_range = all([0 <= first < 2**56 for first, _ in sequences])
        if len(sequences) != len(self.sequences) or not are_in_range:
            raise damaged_frames("the sequences do not fit the envs")
        positions = np.frombuffer(positions, np.int64).reshape(filled, len(sequences), 2)
        ends = np.array([[(first + len(blocks)) * BLOCK_FRAMES] for first, blocks in sequences])
        if (positions < -1).any() or (positions > ends).any():
            raise damaged_frames("a position is outside its sequence")
        stops = np.zeros(shape_of(self.stops), np.int64)
        stops[:filled] = positions + 1
        self.sequences = [
            FrameSequence(self.workspace, first, list(blocks)) for first, blocks in sequences
        ]
        self.stops = stops
        for env in range(len(self.sequences)):
            sequence = self.sequences[env]
            for row in range(filled):
                pair = self.pair(row, env)
                if pair[0] > 0:
                    sequence.retain(pair[0] - 1, pair[1] - 1)
