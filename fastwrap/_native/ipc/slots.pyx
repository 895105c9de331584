# Slots: whole batches in shared memory, which envs fill row by row and the engine leases out.
#
# A step or a reset of every env names a free slot, and each env's row goes there as well as to the
# buffers. A request that was given up may write late, but shards work in order, and a slot is
# leased only once all of them have answered a later request for it.

cdef enum:
    # A loop holds the last batch while it gets the next, and its wrappers may hold one or two more.
    SLOT_COUNT = 4
    NO_SLOT = -1

SLOTS_PER_POOL = SLOT_COUNT


@cython.final
@cython.auto_pickle(False)
cdef class PoolWriter:
    """Writes a stepper's rows to a buffer pool. ``slots`` is uint8 of (SLOTS_PER_POOL, any).

    It copies rows of ``column``, or with a ``ring`` it proposes them and writes their stacks.
    """

    cdef cnp.ndarray column, slots
    cdef FrameRing ring
    cdef Py_ssize_t frame_bytes, row_bytes

    def __init__(self, cnp.ndarray column not None, cnp.ndarray slots not None, FrameRing ring):
        self.column, self.slots, self.ring = column, slots, ring
        self.frame_bytes = self.row_bytes = cnp.PyArray_NBYTES(column) // len(column)
        if ring is not None:
            self.row_bytes *= ring.depth
            if not ring.fits(column):
                raise ValueError("the stack is of other frames than these")
        shared_bytes(slots, SLOT_COUNT * slots.shape[1])
        if slots.shape[1] < len(column) * self.row_bytes:
            raise ValueError("a slot is too small for the batch")

    cdef int write(self, int slot, Py_ssize_t row, bint is_start) except -1:
        cdef const uint8_t* frame = bytes_of(self.column) + row * self.frame_bytes
        cdef uint8_t* out = bytes_of(self.slots) + slot * self.slots.shape[1] + row * self.row_bytes
        if not 0 <= slot < SLOT_COUNT:
            raise IndexError(f"there is no slot {slot}")
        if self.ring is not None:
            return self.ring.propose(row, frame, is_start, out)
        memcpy(out, frame, self.frame_bytes)
        return 0


@cython.final
@cython.auto_pickle(False)
cdef class BufferPool:
    """One array in each slot, with the form of ``like``, at these offsets in ``file``."""

    cdef object file
    cdef list offsets, regions
    cdef cnp.ndarray like

    def __init__(self, file, offsets, cnp.ndarray like not None):
        self.file, self.offsets, self.like = file, list(offsets), like
        self.regions = [None] * SLOT_COUNT

    cdef inline bint is_free(self, int slot) except -1:
        cdef Region region = self.regions[slot]
        return region is None or region.is_private or not region.is_leased

    cdef cnp.ndarray lease(self, int slot, Lease lease):
        cdef Region region = self.regions[slot]
        if region is None or region.is_private:
            region = Region(self.file, self.offsets[slot], cnp.PyArray_NBYTES(self.like))
            self.regions[slot] = region
        return region.lease(lease, self.like)


@cython.final
cdef class Slots:
    """The main process's side: which slot the envs are filling, and the pools, by leaf."""

    cdef readonly dict frames, stacks, rings
    cdef int claimed
    cdef dict proposals

    def __init__(self):
        self.frames, self.stacks, self.rings, self.proposals = {}, {}, {}, {}
        self.claimed = NO_SLOT

    def leaf_of(self, cnp.ndarray frames not None):
        """The leaf whose leased batch ``frames`` is, or None."""
        if (lease := lease_behind(frames)) is not None:
            for leaf, pool in self.frames.items():
                if (<Lease>lease).region in (<BufferPool>pool).regions:
                    return leaf
        return None

    cdef int claim(self) except -2:
        """The lowest free slot, as that is the likeliest to be in a cache, or NO_SLOT."""
        cdef int slot
        self.claimed = NO_SLOT
        if not self.frames:
            return NO_SLOT
        for slot in range(SLOT_COUNT):
            if are_free(self.frames, slot) and are_free(self.stacks, slot):
                for leaf, ring in self.rings.items():
                    self.proposals[leaf] = (<FrameRing>ring).call_for_proposal()
                self.claimed = slot
                break
        return self.claimed

    cdef cnp.ndarray lease(self, leaf):
        """This leaf's batch in the claimed slot, or None if it has to be copied."""
        if self.claimed == NO_SLOT or forks_under_way or leaf not in self.frames:
            return None
        cdef Lease lease = Lease.__new__(Lease)
        if leaf in self.proposals:
            lease.stacks = (<BufferPool>self.stacks[leaf]).lease(self.claimed, Lease.__new__(Lease))
            lease.proposal = self.proposals.pop(leaf)
        return (<BufferPool>self.frames[leaf]).lease(self.claimed, lease)


cdef bint are_free(dict pools, int slot) except -1:
    for pool in pools.values():
        if not (<BufferPool>pool).is_free(slot):
            return False
    return True
