# System calls that Python lacks, or cannot make without the GIL.

cdef extern from "ipc/system.h" nogil:
    enum:
        FW_FOREVER
    int fw_memory_file()
    void fw_lead_group()
    bint fw_parent_ends(intptr_t parent_pipe, int ms)
    void fw_end_as_orphan(uint32_t* orphaned, uint32_t* closed)

cdef enum:
    TICK_MS = 100

cdef struct ClockWords:
    uint32_t ms, last_tick
    uint8_t rest_of_cache_line[56]

CLOCK_BYTES = sizeof(ClockWords)


@cython.final
@cython.auto_pickle(False)
cdef class JobClock:
    """The time in which workers have run. ``memory`` is CLOCK_BYTES of shared uint8.

    The main process cannot tell whether it slept or was suspended. Its workers can, as they tick
    in the first case and stand still in the second.
    """

    cdef ClockWords* words
    cdef object memory

    def __init__(self, cnp.ndarray memory not None):
        self.words, self.memory = <ClockWords*>shared_bytes(memory, CLOCK_BYTES), memory

    cpdef uint32_t read(self) noexcept:
        """A moment, to be given to ``seconds_since``."""
        return fw_load(&self.words.ms)

    def seconds_since(self, uint32_t moment):
        """At least so many have passed. The moment may have been read just before a tick."""
        return max(0, <int32_t>(self.read() - moment) - TICK_MS) / 1000.0

    cdef void tick(self) noexcept nogil:
        """Add the time since anyone's last tick. A longer gap than is due was a suspension."""
        cdef uint32_t now = <uint32_t><int64_t>(1000 * fw_now())
        cdef int32_t gap = <int32_t>(now - fw_exchange(&self.words.last_tick, now))
        # Two workers may tick out of order. The gap below zero is then made up by the next one.
        fw_add(&self.words.ms, <uint32_t>max(-TICK_MS, min(gap, 3 * TICK_MS // 2)))


def memory_file():
    """The descriptor of a new, unnamed file in memory, or -1 where the system has none."""
    return fw_memory_file()


def lead_group():
    """Make this process the head of a new process group, or on Windows of a job object."""
    fw_lead_group()


def follow_parent(
    intptr_t parent_pipe, cnp.ndarray orphaned not None, cnp.ndarray closed not None, JobClock clock
):
    """Block until the parent is gone, then end this process and those that it started.

    The arrays hold one int32 each. This sets ``orphaned``, and then waits a moment for ``closed``.
    Meanwhile it keeps ``clock`` going, unless that is None. It never takes the GIL back, so it
    works even while an env hogs that.
    """
    cdef bint keeps_time = clock is not None
    cdef uint32_t* orphaned_word = <uint32_t*>shared_bytes(orphaned, 4)
    cdef uint32_t* closed_word = <uint32_t*>shared_bytes(closed, 4)
    with nogil:
        while not fw_parent_ends(parent_pipe, TICK_MS if keeps_time else FW_FOREVER):
            if keeps_time:
                clock.tick()
        fw_end_as_orphan(orphaned_word, closed_word)
