# Handing out shared memory as an array that the user owns, without a copy.
#
# Nobody writes to a region while an array of it, or any view of that, is alive. Reference counts
# cannot see into a forked child, so before a fork each leased region becomes private memory.

cdef extern from "ipc/system.h" nogil:
    enum:
        FW_CAN_LEASE
    uint8_t* fw_map_shared(int file, int64_t offset, size_t size)
    int fw_make_private(uint8_t* data, int file, int64_t offset, size_t size)
    void fw_unmap(uint8_t* data, size_t size)

CAN_LEASE = bool(FW_CAN_LEASE)

# Those of every engine that are still shared.
cdef set LEASED_REGIONS = set()
# Other threads may run between our hook and the fork itself. They must lease nothing.
cdef int forks_under_way = 0


@cython.final
@cython.auto_pickle(False)
cdef class Region:
    """A mapping of part of ``file``, apart from the one through which envs write to it."""

    cdef object file
    cdef int64_t offset
    cdef size_t size
    cdef uint8_t* data
    cdef bint is_leased, is_private

    def __cinit__(self, file, int64_t offset, size_t size):
        self.file, self.offset, self.size = file, offset, size
        self.data = fw_map_shared(file.fileno(), offset, size)
        if self.data == NULL:
            PyErr_SetFromErrno(OSError)

    def __dealloc__(self):
        if self.data != NULL:
            fw_unmap(self.data, self.size)

    cdef cnp.ndarray lease(self, Lease lease, cnp.ndarray like):
        """The region as an array with the shape and the dtype of ``like``."""
        cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(
            cnp.PyArray_NDIM(like), cnp.PyArray_DIMS(like), cnp.PyArray_TYPE(like), self.data
        )
        lease.region, self.is_leased = self, True
        LEASED_REGIONS.add(self)
        cnp.set_array_base(array, lease)
        return array

    cdef int make_private(self) except -1:
        """Part it from the file, with its address and its contents as they are."""
        if not self.is_private:
            if fw_make_private(self.data, self.file.fileno(), self.offset, self.size):
                PyErr_SetFromErrno(OSError)
            self.is_private, self.file = True, None
            LEASED_REGIONS.discard(self)
        return 0


@cython.final
@cython.no_gc
@cython.auto_pickle(False)
cdef class Lease:
    """The base of a leased array, which so dies with the last view of it."""

    cdef Region region
    # If the array holds frames that workers have stacked: the stacks, and what they are valid for.
    cdef cnp.ndarray stacks
    cdef list proposal

    def __dealloc__(self):
        if self.region is not None:
            self.region.is_leased = False
            LEASED_REGIONS.discard(self.region)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        # NumPy makes an array writeable again only if its base offers a writeable buffer.
        if self.region is None:
            raise BufferError("nothing is leased")
        PyBuffer_FillInfo(buffer, self, self.region.data, self.region.size, 0, flags)


cdef Lease lease_behind(cnp.ndarray array):
    """None unless ``array`` is all of a leased one, in the same order. Its shape may differ."""
    base = cnp.get_array_base(array)
    while cnp.PyArray_Check(base):
        base = cnp.get_array_base(base)
    if type(base) is not Lease or not cnp.PyArray_IS_C_CONTIGUOUS(array):
        return None
    return base if <size_t>cnp.PyArray_NBYTES(array) == (<Lease>base).region.size else None


def end_leases_of(file):
    """Make private what is leased from ``file``, which can then be closed."""
    cdef Region region
    for region in list(LEASED_REGIONS):
        if region.file is file:
            region.make_private()


def before_fork():
    global forks_under_way
    cdef Region region
    forks_under_way += 1
    for region in list(LEASED_REGIONS):
        region.make_private()


def after_fork(bint is_child):
    global forks_under_way
    forks_under_way = 0 if is_child else max(0, forks_under_way - 1)


if FW_CAN_LEASE:
    os.register_at_fork(
        before=before_fork,
        after_in_parent=functools.partial(after_fork, False),
        after_in_child=functools.partial(after_fork, True),
    )
