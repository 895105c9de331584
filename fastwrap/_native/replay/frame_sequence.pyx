# A tape holds one env's observations as a sequence of frames. An observation is a run of frames,
# and is known by the position of its newest. So a stack that moved on by a frame adds only that.
#
# Frames are kept in blocks, which are compressed when full. A block is a Stacking, and then a patch
# for each frame: the first against zeros, and the others against the frame before.
#
# A block is freed when no transition holds it any more, so transitions may go in any order.

from cpython.bytearray cimport PyByteArray_AS_STRING

cdef enum:
    # Longer blocks would be smaller, and slower to sample from. Saved buffers rely on this number.
    BLOCK_FRAMES = 5
    MAX_STACK_DEPTH = 32
    BLOCK_OVERHEAD = 48  # What Python and malloc spend on a bytes object.
    SLOT_BYTES = 12  # A block's place in the list, and its count of holders.


cdef struct Stacking:
    # An observation is an array of bytes with the shape (pieces, depth, anything), in which the
    # middle axis counts frames. With a depth of 1 it is a single frame.
    uint32_t pieces, depth


cdef inline bint same_stacking(Stacking a, Stacking b) noexcept nogil:
    return a.pieces == b.pieces and a.depth == b.depth


cdef inline void unweave_pieces(
    const uint8_t* src, Py_ssize_t depth, uint8_t* dst, Py_ssize_t n, size_t piece
) noexcept nogil:
    cdef Py_ssize_t i, k
    for k in range(depth):
        for i in range(n):
            memcpy(dst + (k * n + i) * piece, src + (i * depth + k) * piece, piece)


cdef void unweave(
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
        unweave_pieces(src, depth, dst, n, 1)
    elif piece == 3:
        unweave_pieces(src, depth, dst, n, 3)
    elif piece == 4:
        unweave_pieces(src, depth, dst, n, 4)
    else:
        unweave_pieces(src, depth, dst, n, piece)


cdef bint moved_on(
    const uint8_t* old, const uint8_t* new, Py_ssize_t size, Py_ssize_t pieces, Py_ssize_t depth
) noexcept nogil:
    """Whether ``new`` is ``old`` without its oldest frame, and with one more."""
    cdef Py_ssize_t i, run = size // pieces, piece = run // depth
    for i in range(pieces):
        if memcmp(old + i * run + piece, new + i * run, run - piece):
            return False
    return True


@cython.final
cdef class TapeWorkspace:
    """What the tapes of one store share."""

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
        """The deepest stacking under which ``new`` has moved on from ``old``, or a depth of 1."""
        cdef uint32_t pieces, depth
        for pieces, depth in self.stackings:
            if moved_on(old, new, self.size, pieces, depth):
                return Stacking(pieces, depth)
        return Stacking(1, 1)

    cdef const uint8_t* split(self, const uint8_t* observation, Stacking stacking) noexcept:
        """The observation's frames, one after the other. They last until the next call."""
        if stacking.pieces == 1:
            return observation
        cdef Py_ssize_t piece = self.size // stacking.pieces // stacking.depth
        unweave(observation, stacking.depth, bytes_of(self.frames), stacking.pieces, piece)
        return bytes_of(self.frames)


@cython.final
cdef class Tape:
    cdef TapeWorkspace workspace
    cdef list blocks  # Compressed, or empty once freed. The first ``released`` are gone for good.
    cdef bytearray counts  # The number of holders of each block, and of the open one, as uint32.
    cdef int64_t first  # The number of blocks[0]. Block n starts at position n * BLOCK_FRAMES.
    cdef Py_ssize_t released, block_bytes
    cdef list patches  # Those of the open block, which comes after the others.
    cdef Py_ssize_t patch_bytes
    cdef Stacking stacking
    cdef cnp.ndarray last  # The last observation.
    cdef cnp.ndarray last_frames  # Its frames, if they are woven together in it.
    cdef int64_t newest  # Its position, or -1 if the tape does not end with a whole one.
    cdef bint missed  # Whether it did not continue the one before.

    def __init__(self, TapeWorkspace workspace not None, int64_t first, list blocks not None):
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
        if is_whole and stacking.depth > 1 and moved_on(last, frames, size, 1, stacking.depth):
            kept, self.missed = stacking.depth - 1, False
        elif is_whole:
            stacking = self.restack(observation)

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

    cdef Stacking restack(self, const uint8_t* observation) noexcept:
        """The stacking for an observation that does not continue the last under the present one."""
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

    cdef inline uint32_t* holders(self) noexcept:
        return <uint32_t*>PyByteArray_AS_STRING(self.counts)

    cdef inline Py_ssize_t oldest_needed(self, int64_t position) noexcept:
        """The index of the first block that the observation at ``position`` may reach back to.

        Its true depth is inside a compressed block, so this allows for the deepest stack.
        """
        cdef int64_t start = max(position - MAX_STACK_DEPTH + 1, 0)
        return max(start // BLOCK_FRAMES - self.first, self.released)

    cdef void hold(self, int64_t position, int64_t next_position) noexcept:
        """Keep the blocks of the transition whose observations are at these positions."""
        cdef Py_ssize_t index, stop = next_position // BLOCK_FRAMES - self.first + 1
        cdef uint32_t* holders = self.holders()
        for index in range(self.oldest_needed(position), stop):
            holders[index] += 1

    cdef int let_go(self, int64_t position, int64_t next_position) except -1:
        """The inverse of ``hold``. It frees the blocks that nothing else holds."""
        cdef Py_ssize_t index, stop = next_position // BLOCK_FRAMES - self.first + 1
        cdef uint32_t* holders = self.holders()
        for index in range(self.oldest_needed(position), stop):
            holders[index] -= 1
            if holders[index] == 0 and index < len(self.blocks):
                self.free_block(index)
        while self.released < len(self.blocks) and holders[self.released] == 0:
            self.free_block(self.released)
            self.released += 1
        if self.released > len(self.blocks) // 16:  # Shifting the list each time would be slow.
            del self.blocks[:self.released]
            del self.counts[:sizeof(uint32_t) * self.released]
            self.first += self.released
            self.released = 0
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
        blocks = self.blocks[self.released:]
        if self.patches:
            blocks.append(self.workspace.compress(self.open_block()))
        return [self.first + self.released, blocks]
