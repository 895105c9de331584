# One env's observations as a sequence of frames. An observation is a run of frames, identified by
# the position of its newest. So a stack that has shifted by one frame adds only that frame.
#
# Frames are kept in blocks, which are compressed when full. A block is a Stacking, and then a patch
# for each frame: the first against zeros, and the others against the frame before.
#
# Blocks are reference-counted by transitions, so transitions may be overwritten in any order.

from cpython.bytearray cimport PyByteArray_AS_STRING

cdef enum:
    # Longer blocks would be smaller, and slower to sample from. Saved buffers rely on this number.
    BLOCK_FRAMES = 5
    MAX_STACK_DEPTH = 32
    BLOCK_OVERHEAD = 48  # What Python and malloc spend on a bytes object.
    SLOT_BYTES = 12  # A block's place in the list, and its reference count.


cdef struct Stacking:
    # An observation is an array of bytes with the shape (pieces, depth, anything), in which the
    # middle axis counts frames. With a depth of 1 it is a single frame.
    uint32_t pieces, depth


cdef inline bint same_stacking(Stacking a, Stacking b) noexcept nogil:
    return a.pieces == b.pieces and a.depth == b.depth


cdef inline void deinterleave_pieces(
    const uint8_t* src, Py_ssize_t depth, uint8_t* dst, Py_ssize_t n, size_t piece
) noexcept nogil:
    cdef Py_ssize_t i, k
    for k in range(depth):
        for i in range(n):
            memcpy(dst + (k * n + i) * piece, src + (i * depth + k) * piece, piece)


cdef void deinterleave(
    const uint8_t* src, Py_ssize_t depth, uint8_t* dst, Py_ssize_t n, size_t piece
) noexcept nogil:
    """The inverse of ``weave``, into planes that follow each other."""
    cdef Py_ssize_t i
    if piece == 1 and depth == 4:  # Spelled out, so that compilers vectorise it.
        for i in range(n):
            dst[i], dst[n + i], dst[2 * n + i], dst[3 * n + i] = (
                src[4 * i], src[4 * i + 1], src[4 * i + 2], src[4 * i + 3]
            )
    elif piece == 1:
        deinterleave_pieces(src, depth, dst, n, 1)
    elif piece == 3:
        deinterleave_pieces(src, depth, dst, n, 3)
    elif piece == 4:
        deinterleave_pieces(src, depth, dst, n, 4)
    else:
        deinterleave_pieces(src, depth, dst, n, piece)


cdef bint is_shifted(
    const uint8_t* old, const uint8_t* new, Py_ssize_t size, Py_ssize_t pieces, Py_ssize_t depth
) noexcept nogil:
    """Whether ``new`` is ``old`` without its oldest frame, and with one more."""
    cdef Py_ssize_t i, run = size // pieces, piece = run // depth
    for i in range(pieces):
        if memcmp(old + i * run + piece, new + i * run, run - piece):
            return False
    return True


@cython.final
cdef class FrameWorkspace:
    """The scratch memory and settings that the sequences of one store share."""

    cdef Py_ssize_t size  # Of an observation, in bytes.
    cdef list stackings  # Those that the shape allows, as (pieces, depth), the deepest first.
    cdef object compress
    cdef cnp.ndarray zeros, frames, patch

    def __init__(self, tuple shape not None, Py_ssize_t size, compress):
        self.size, self.compress, self.stackings = size, compress, []
        for depth in range(MAX_STACK_DEPTH, 1, -1):
            pieces = 1
            for side in shape:
                if side % depth == 0:
                    self.stackings.append((pieces, depth))
                pieces *= side
        self.zeros, self.frames = np.zeros((2, size), np.uint8)
        self.patch = np.empty(65 * masks_for(size), np.uint64)

    cdef Stacking find_stacking(self, const uint8_t* old, const uint8_t* new) noexcept:
        """The deepest stacking under which ``new`` is a shift of ``old``, or a depth of 1."""
        cdef uint32_t pieces, depth
        for pieces, depth in self.stackings:
            if is_shifted(old, new, self.size, pieces, depth):
                return Stacking(pieces, depth)
        return Stacking(1, 1)

    cdef const uint8_t* split(self, const uint8_t* observation, Stacking stacking) noexcept:
        """The observation's frames, one after the other. They last until the next call."""
        if stacking.pieces == 1:
            return observation
        cdef Py_ssize_t piece = self.size // stacking.pieces // stacking.depth
        deinterleave(observation, stacking.depth, bytes_of(self.frames), stacking.pieces, piece)
        return bytes_of(self.frames)


@cython.final
cdef class FrameSequence:
    cdef FrameWorkspace workspace
    cdef list blocks  # Compressed, or empty once freed. The first ``dead`` can be cut off.
    cdef bytearray counts  # The reference count of each block, and of the open one, as uint32.
    cdef int64_t first  # The number of blocks[0]. Block n starts at position n * BLOCK_FRAMES.
    cdef Py_ssize_t dead, block_bytes
    cdef list patches  # Those of the open block, which comes after the others.
    cdef Py_ssize_t patch_bytes
    cdef Stacking stacking
    cdef cnp.ndarray last  # The last observation.
    cdef cnp.ndarray last_frames  # Its frames, if they are interleaved in it.
    cdef int64_t newest  # Its position, or -1 if the last append was interrupted.
    cdef bint missed  # Whether it was not a shift of the one before.

    def __init__(self, FrameWorkspace workspace not None, int64_t first, list blocks not None):
        self.workspace, self.first, self.blocks, self.patches = workspace, first, blocks, []
        self.counts = bytearray(sizeof(uint32_t) * (len(blocks) + 1))
        self.block_bytes = sum([len(block) + BLOCK_OVERHEAD for block in blocks if block])
        self.stacking = Stacking(1, 1)
        self.last, self.last_frames = np.zeros((2, workspace.size), np.uint8)
        self.newest = -1

    cdef int64_t append(self, const uint8_t* observation) except -1:
        """Returns the observation's position."""
        cdef Py_ssize_t k, size = self.workspace.size, kept = 0
        cdef bint is_whole = self.newest >= 0
        if is_whole and memcmp(observation, bytes_of(self.last), size) == 0:
            return self.newest

        cdef Stacking stacking = self.stacking
        cdef const uint8_t* frames = self.workspace.split(observation, stacking)
        cdef const uint8_t* last = bytes_of(self.last if stacking.pieces == 1 else self.last_frames)
        if is_whole and stacking.depth > 1 and is_shifted(last, frames, size, 1, stacking.depth):
            kept, self.missed = stacking.depth - 1, False
        elif is_whole:
            stacking = self.next_stacking(observation)

        self.newest = -1
        if not is_whole or not same_stacking(stacking, self.stacking):
            self.close_block()
            self.stacking = stacking
            frames = self.workspace.split(observation, stacking)
        cdef Py_ssize_t frame = size // stacking.depth
        cdef const uint8_t* previous = last + size - frame
        for k in range(kept, stacking.depth):
            self.append_frame(previous, frames + k * frame, frame)
            previous = frames + k * frame
        memcpy(bytes_of(self.last), observation, size)
        if stacking.pieces > 1:
            memcpy(bytes_of(self.last_frames), frames, size)
        self.newest = self.open_number() * BLOCK_FRAMES + len(self.patches) - 1
        return self.newest

    cdef Stacking next_stacking(self, const uint8_t* observation) noexcept:
        """The stacking for an observation that is no shift of the last under the current one."""
        cdef Stacking found = self.workspace.find_stacking(bytes_of(self.last), observation)
        # One miss is a reset. Two in a row mean that the observations are no stacks.
        cdef bint is_reset = found.depth == 1 and not self.missed
        self.missed = found.depth == 1
        return self.stacking if is_reset else found

    cdef int append_frame(self, const uint8_t* old, const uint8_t* new, Py_ssize_t size) except -1:
        # Where patches save little, a long block only slows sampling. But a stack's frames must
        # have consecutive positions, so only a block of single frames may end early.
        if len(self.patches) == BLOCK_FRAMES or (
            self.stacking.depth == 1 and self.patch_bytes >= 2 * size
        ):
            self.close_block()
        if not self.patches:
            old = bytes_of(self.workspace.zeros)
        cdef uint8_t* patch = bytes_of(self.workspace.patch)
        cdef Py_ssize_t length = write_patch(old, new, size, <uint64_t*>patch)
        self.patches.append(PyBytes_FromStringAndSize(<char*>patch, length))
        self.patch_bytes += length
        return 0

    cdef inline int64_t open_number(self) except -1:
        return self.first + len(self.blocks)

    cdef bytes open_block(self):
        header = PyBytes_FromStringAndSize(<char*>&self.stacking, sizeof(Stacking))
        return b"".join([header, *self.patches])

    cdef int close_block(self) except -1:
        if self.patches:
            block = self.workspace.compress(self.open_block())
            self.counts.extend(b"\0\0\0\0")
            self.blocks.append(block)
            self.block_bytes += len(block) + BLOCK_OVERHEAD
            self.patches, self.patch_bytes = [], 0
        return 0

    cdef inline uint32_t* refcounts(self) noexcept:
        return <uint32_t*>PyByteArray_AS_STRING(self.counts)

    cdef inline Py_ssize_t oldest_needed(self, int64_t position) noexcept:
        """The index of the first block that the observation at ``position`` may reach back to.

        Its true depth is inside a compressed block, so this allows for the deepest stack.
        """
        cdef int64_t start = max(position - MAX_STACK_DEPTH + 1, 0)
        return max(start // BLOCK_FRAMES - self.first, self.dead)

    cdef void retain(self, int64_t position, int64_t next_position) noexcept:
        """Count a reference to the blocks of the transition at these positions."""
        cdef Py_ssize_t index, stop = next_position // BLOCK_FRAMES - self.first + 1
        cdef uint32_t* refcounts = self.refcounts()
        for index in range(self.oldest_needed(position), stop):
            refcounts[index] += 1

    cdef int release(self, int64_t position, int64_t next_position) except -1:
        """The inverse of ``retain``. It frees the blocks that have no other reference."""
        cdef Py_ssize_t index, stop = next_position // BLOCK_FRAMES - self.first + 1
        cdef uint32_t* refcounts = self.refcounts()
        for index in range(self.oldest_needed(position), stop):
            refcounts[index] -= 1
            if refcounts[index] == 0 and index < len(self.blocks):
                self.free_block(index)
        while self.dead < len(self.blocks) and refcounts[self.dead] == 0:
            self.free_block(self.dead)
            self.dead += 1
        if self.dead > len(self.blocks) // 16:  # Shifting the list each time would be slow.
            del self.blocks[:self.dead]
            del self.counts[:sizeof(uint32_t) * self.dead]
            self.first += self.dead
            self.dead = 0
        return 0

    cdef int free_block(self, Py_ssize_t index) except -1:
        if self.blocks[index]:
            self.block_bytes -= len(self.blocks[index]) + BLOCK_OVERHEAD
            self.blocks[index] = b""
        return 0

    cdef Py_ssize_t nbytes(self) except -1:
        return self.block_bytes + self.patch_bytes + SLOT_BYTES * len(self.blocks)

    cdef list saved(self):
        """The number of the first block that is kept, and the blocks from there on."""
        blocks = self.blocks[self.dead:]
        if self.patches:
            blocks.append(self.workspace.compress(self.open_block()))
        return [self.first + self.dead, blocks]
