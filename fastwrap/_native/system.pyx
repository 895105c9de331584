# System calls that Python lacks, or cannot make without the GIL.

cdef extern from "system.h" nogil:
    int fw_memory_file()
    void fw_lead_group()
    void fw_follow_parent(intptr_t lifeline, uint32_t* orphaned, uint32_t* closed)


def memory_file():
    """The descriptor of a new, unnamed file in memory, or -1 where the system has none."""
    return fw_memory_file()


def lead_group():
    """Make this process the head of a new process group, or on Windows of a job object."""
    fw_lead_group()


def follow_parent(intptr_t lifeline, cnp.ndarray orphaned not None, cnp.ndarray closed not None):
    """Block until the parent is gone, then end this process and those that it started.

    The arrays hold one int32 each. This sets ``orphaned``, and then waits a moment for ``closed``.
    It never takes the GIL back, so it works even while an env hogs that.
    """
    cdef uint32_t* orphaned_word = <uint32_t*>shared_bytes(orphaned, 4)
    cdef uint32_t* closed_word = <uint32_t*>shared_bytes(closed, 4)
    with nogil:
        fw_follow_parent(lifeline, orphaned_word, closed_word)
