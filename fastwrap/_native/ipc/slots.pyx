# Slots: whole batches in shared memory, which envs fill row by row and the engine leases out.
#
# A step or a reset of a batch's worth of envs names a free slot, and each env's row goes there as
# well as to the buffers. The slot is leased if just those envs are then taken together. A request
# that was given up may write late, but shards work in order, and a slot is leased only once all of
# them have answered a later request.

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
    ``places`` says where in a slot each row goes.
    """

    cdef cnp.ndarray column, slots
    cdef const int32_t[::1] places
    cdef FrameRing ring
    cdef Py_ssize_t frame_bytes, row_bytes

    def __init__(
        self, cnp.ndarray column not None, cnp.ndarray slots not None, places, FrameRing ring
    ):
        self.column, self.slots, self.places, self.ring = column, slots, places, ring
        self.frame_bytes = self.row_bytes = cnp.PyArray_NBYTES(column) // len(column)
        if ring is not None:
            self.row_bytes *= ring.depth
            if not ring.fits(column):
                raise ValueError("the stack is of other frames than these")
        shared_bytes(slots, SLOT_COUNT * slots.shape[1])
        if len(places) != len(column):
            raise ValueError(f"expected a place for each of {len(column)} rows; got {len(places)}")

    cdef int write(self, int slot, Py_ssize_t row, bint is_start) except -1:
        cdef const uint8_t* frame = bytes_of(self.column) + row * self.frame_bytes
        cdef Py_ssize_t at = self.places[row] * self.row_bytes, size = self.slots.shape[1]
        if not (0 <= slot < SLOT_COUNT and 0 <= at <= size - self.row_bytes):
            raise IndexError(f"there is no place {self.places[row]} in slot {slot}")
        cdef uint8_t* out = bytes_of(self.slots) + slot * size + at
        if self.ring is not None:
            return self.ring.propose(row, frame, is_start, out)
        memcpy(out, frame, self.frame_bytes)
        return 0


@cython.final
@cython.auto_pickle(False)
cdef class BufferPool:
    """One array in each slot, with the form of ``like``, at these offsets in ``file``.

    ``places`` is shared with the pool's writers.
    """

    cdef object file
    cdef list offsets, regions
    cdef cnp.ndarray like
    cdef int32_t[::1] places

    def __init__(self, file, offsets, cnp.ndarray like not None, places):
        self.file, self.offsets, self.like, self.places = file, list(offsets), like, places
        self.regions, places[:] = [None] * SLOT_COUNT, range(len(places))

    @cython.boundscheck(True)
    cdef int arrange(self, list rows) except -1:
        cdef Py_ssize_t place
        for place in range(len(rows)):
            self.places[<Py_ssize_t>rows[place]] = <int32_t>place
        return 0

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
@cython.auto_pickle(False)
cdef class Claim:
    """A slot that some envs are filling."""

    cdef int slot
    cdef list envs  # In the order of their places.
    cdef set left  # None, until some are taken without the others. Then it holds those others.
    cdef dict proposals  # By leaf.


@cython.final
cdef class Slots:
    """The main process's side: which slots the envs are filling, and the pools, by leaf."""

    cdef readonly dict frames, stacks, rings
    #: How many envs fill a slot.
    cdef public Py_ssize_t batch_size
    cdef dict claims  # By slot.

    def __init__(self):
        self.frames, self.stacks, self.rings, self.claims = {}, {}, {}, {}

    def leaf_of(self, cnp.ndarray frames not None):
        """The leaf whose leased batch ``frames`` is, or None."""
        if (lease := lease_behind(frames)) is not None:
            for leaf, pool in self.frames.items():
                if (<Lease>lease).region in (<BufferPool>pool).regions:
                    return leaf
        return None

    def filled_with(self, env, dict arrived not None):
        """The envs that share a slot with this one, if they have all arrived. Otherwise None."""
        cdef Claim claim
        for claim in self.claims.values():
            if claim.left is None and env in claim.envs:
                return claim.envs.copy() if all([each in arrived for each in claim.envs]) else None
        return None

    cdef int claim(self, list envs, bint are_all) except -2:
        """The lowest free slot, as that is the likeliest to be in a cache, or NO_SLOT."""
        cdef int slot
        if not self.frames or len(envs) != self.batch_size:
            return NO_SLOT
        for slot in range(SLOT_COUNT):
            if slot in self.claims:
                continue
            if are_free(self.frames, slot) and are_free(self.stacks, slot):
                break
        else:
            return NO_SLOT
        cdef Claim claim = Claim.__new__(Claim)
        claim.slot, claim.envs, claim.proposals = slot, envs if are_all else sorted(envs), {}
        rows = None if are_all else claim.envs
        if rows is not None:
            for pool in (*self.frames.values(), *self.stacks.values()):
                (<BufferPool>pool).arrange(rows)
        for leaf, ring in self.rings.items():
            claim.proposals[leaf] = (<FrameRing>ring).call_for_proposal(rows)
        self.claims[slot] = claim
        return slot

    cdef Claim settle(self, list envs):
        """These envs are being taken. Returns the claim that is of just them, if there is one."""
        cdef Claim claim
        for claim in list(self.claims.values()):
            if claim.left is None and (claim.envs is envs or claim.envs == envs):
                return self.claims.pop(claim.slot)
            left = set(claim.envs) if claim.left is None else claim.left
            left.difference_update(envs)
            if not left:
                del self.claims[claim.slot]
            elif len(left) < len(claim.envs):
                claim.left = left
        return None

    cdef cnp.ndarray lease(self, Claim claim, leaf):
        """This leaf's batch in the claimed slot, or None if it has to be copied."""
        if claim is None or forks_under_way or leaf not in self.frames:
            return None
        cdef Lease lease = Lease.__new__(Lease)
        if leaf in claim.proposals:
            lease.stacks = (<BufferPool>self.stacks[leaf]).lease(claim.slot, Lease.__new__(Lease))
            lease.proposal = claim.proposals[leaf]
        return (<BufferPool>self.frames[leaf]).lease(claim.slot, lease)


cdef bint are_free(dict pools, int slot) except -1:
    for pool in pools.values():
        if not (<BufferPool>pool).is_free(slot):
            return False
    return True
