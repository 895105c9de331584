# Handing out shared memory as an array that the caller owns, without a copy.
#
# Nobody writes to a region while an array of it, or any view of that, is alive. Reference counts
# cannot see into a forked child, so before a fork each region on loan becomes private memory.

cdef extern from "ipc/system.h" nogil:
    enum:
        FW_CAN_LEND
    uint8_t* fw_map_shared(int file, int64_t offset, size_t size)
    int fw_make_private(uint8_t* data, int file, int64_t offset, size_t size)
    void fw_unmap(uint8_t* data, size_t size)

CAN_LEND = bool(FW_CAN_LEND)

# Those of every engine that are still shared.
cdef set REGIONS_ON_LOAN = set()
# Other threads may run between our hook and the fork itself. They must lend nothing.
cdef int forks_under_way = 0


@cython.final
@cython.auto_pickle(False)
cdef class Region:
    """A mapping of part of ``file``, apart from the one through which envs write to it."""

    cdef object file
    cdef int64_t offset
    cdef size_t size
    cdef uint8_t* data
    cdef bint is_lent, is_private

    def __cinit__(self, file, int64_t offset, size_t size):
        self.file, self.offset, self.size = file, offset, size
        self.data = fw_map_shared(file.fileno(), offset, size)
        if self.data == NULL:
            PyErr_SetFromErrno(OSError)

    def __dealloc__(self):
        if self.data != NULL:
            fw_unmap(self.data, self.size)

    cdef cnp.ndarray lend(self, Loan loan, cnp.ndarray like):
        """The region as an array with the shape and the dtype of ``like``."""
        cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(
            cnp.PyArray_NDIM(like), cnp.PyArray_DIMS(like), cnp.PyArray_TYPE(like), self.data
        )
        loan.region, self.is_lent = self, True
        REGIONS_ON_LOAN.add(self)
        cnp.set_array_base(array, loan)
        return array

    cdef int make_private(self) except -1:
        """Part it from the file, with its address and its contents as they are."""
        if not self.is_private:
            if fw_make_private(self.data, self.file.fileno(), self.offset, self.size):
                PyErr_SetFromErrno(OSError)
            self.is_private, self.file = True, None
            REGIONS_ON_LOAN.discard(self)
        return 0


@cython.final
@cython.no_gc
@cython.auto_pickle(False)
cdef class Loan:
    """The base of a lent array, which so dies with the last view of it."""

    cdef Region region
    # If the array holds frames that workers have stacked: the stacks, and what they are valid for.
    cdef cnp.ndarray stacks
    cdef object proposal

    def __dealloc__(self):
        if self.region is not None:
            self.region.is_lent = False
            REGIONS_ON_LOAN.discard(self.region)


cdef Loan loan_behind(cnp.ndarray array):
    """None unless ``array`` is all of a lent one, in the same order. Its shape may differ."""
    base = cnp.get_array_base(array)
    while cnp.PyArray_Check(base):
        base = cnp.get_array_base(base)
    if type(base) is not Loan or not cnp.PyArray_IS_C_CONTIGUOUS(array):
        return None
    return base if <size_t>cnp.PyArray_NBYTES(array) == (<Loan>base).region.size else None


def end_loans_of(file):
    """Make private what is on loan from ``file``, which can then be closed."""
    cdef Region region
    for region in list(REGIONS_ON_LOAN):
        if region.file is file:
            region.make_private()


def before_fork():
    global forks_under_way
    cdef Region region
    forks_under_way += 1
    for region in list(REGIONS_ON_LOAN):
        region.make_private()


def after_fork(bint is_child):
    global forks_under_way
    forks_under_way = 0 if is_child else max(0, forks_under_way - 1)


if FW_CAN_LEND:
    os.register_at_fork(
        before=before_fork,
        after_in_parent=functools.partial(after_fork, False),
        after_in_child=functools.partial(after_fork, True),
    )
