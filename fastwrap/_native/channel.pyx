# Messages between the caller and one worker, through a mailbox in shared memory.
#
# The two ends take turns, and one atomic word says whose turn it is. That word is the protocol's
# only state that both depend on, so an end that is interrupted anywhere can wait for its turn and
# start afresh. A long message goes a part at a time. No call blocks for longer than it is told to.

cdef extern from "system.h" nogil:
    enum:
        FW_HAS_FUTEX
    uint32_t fw_load(uint32_t* word)
    uint32_t fw_exchange(uint32_t* word, uint32_t value)
    bint fw_replace(uint32_t* word, uint32_t old, uint32_t value)
    void fw_relax()
    double fw_now()
    void fw_futex_wait(uint32_t* word, uint32_t value, double seconds)
    void fw_futex_wake(uint32_t* word)
    void fw_follow_parent(intptr_t lifeline)

cdef enum:
    CALLERS_TURN = 0
    WORKERS_TURN = 1
    ASLEEP = 2  # Set by the end that waits, so that the other makes a system call only if it must.

cdef enum:
    FIRST_PART = 1
    LAST_PART = 2
    GO_ON = 4  # Not a part: asks for the next one.

cdef enum:
    PART_BYTES = 131072 - 192

cdef struct Mailbox:
    # The word that is spun on has a cache line to itself, as has the one written for each env.
    uint32_t turn
    uint8_t turn_line[60]
    int32_t current_env
    uint8_t current_line[60]
    uint32_t flags, size
    uint8_t header_line[56]
    char part[PART_BYTES]

HAS_FUTEX = bool(FW_HAS_FUTEX)
MAILBOX_BYTES = sizeof(Mailbox)


@cython.final
@cython.auto_pickle(False)
cdef class Channel:
    """One end of a mailbox. ``memory`` is MAILBOX_BYTES of shared uint8, at first all zero.

    Waiting spins for up to ``spin`` seconds and then sleeps: on the futex if ``bell`` is None,
    otherwise on that end of a duplex ``multiprocessing.Pipe``.
    """

    cdef Mailbox* box
    cdef readonly cnp.ndarray current_env
    cdef object bell
    cdef uint32_t ours
    cdef double spin
    cdef int long_waits
    cdef bytes outgoing
    cdef Py_ssize_t sent
    cdef list incoming

    def __init__(self, cnp.ndarray memory not None, bint is_worker, double spin, bell):
        if cnp.PyArray_NBYTES(memory) != MAILBOX_BYTES or not cnp.PyArray_ISCARRAY(memory):
            raise ValueError(f"a mailbox is {MAILBOX_BYTES} writable, contiguous bytes")
        self.box = <Mailbox*>bytes_of(memory)
        self.current_env = memory[64:68].view(np.int32)  # Also keeps the memory mapped.
        self.ours = WORKERS_TURN if is_worker else CALLERS_TURN
        self.spin, self.bell, self.incoming, self.outgoing = spin, bell, [], b""

    def send(self, bytes message not None, double seconds=0):
        """Send; it must be our turn.

        If the other end takes over ``seconds`` to fetch a part, ``receive`` sends the rest.
        """
        if not self.is_our_turn():
            raise RuntimeError("cannot send while the other process is at work")
        self.outgoing, self.sent = message, 0
        self.send_part(FIRST_PART)
        while self.sent < len(message) and self.wait(seconds) and self.box.flags == GO_ON:
            self.send_part(0)

    def receive(self, double seconds):
        """The other end's next message, or None if it stays silent for ``seconds``."""
        cdef uint32_t flags, size
        while self.wait(seconds):
            flags = self.box.flags
            if flags == GO_ON:
                self.send_part(0)
                continue
            size = min(self.box.size, <uint32_t>PART_BYTES)
            part = PyBytes_FromStringAndSize(self.box.part, size)
            if flags & FIRST_PART:
                self.incoming, self.outgoing = [], b""
            self.incoming.append(part)
            if flags & LAST_PART:
                parts, self.incoming = self.incoming, []
                return b"".join(parts)
            self.box.flags = GO_ON
            self.pass_turn()
        return None

    cpdef bint wait(self, double seconds) except -1:
        """Wait up to ``seconds`` for our turn, and say whether it came."""
        if self.is_our_turn():
            self.long_waits = 0
            return True
        cdef double start = fw_now(), left
        # After a few waits that outlasted the spin, the other end is evidently busy with
        # something long, such as learning, and is better off having this core.
        cdef double spin_until = start + min(seconds, self.spin if self.long_waits < 3 else 0)
        if spin_until > start:
            with nogil:
                while not self.is_our_turn() and fw_now() < spin_until:
                    fw_relax()
        while not self.is_our_turn():
            left = start + seconds - fw_now()
            if left <= 0:
                return False
            self.sleep(left)
            PyErr_CheckSignals()
        self.long_waits = min(self.long_waits + 1, 3) if fw_now() - start > self.spin else 0
        return True

    cdef inline bint is_our_turn(self) noexcept nogil:
        return fw_load(&self.box.turn) & WORKERS_TURN == self.ours

    cdef int sleep(self, double seconds) except -1:
        cdef uint32_t theirs = self.ours ^ WORKERS_TURN
        fw_replace(&self.box.turn, theirs, theirs | ASLEEP)
        if self.bell is None:
            with nogil:
                fw_futex_wait(&self.box.turn, theirs | ASLEEP, seconds)
        elif not self.is_our_turn() and self.bell.poll(seconds):
            self.bell.recv_bytes()
        return 0

    cdef int send_part(self, uint32_t flags) except -1:
        cdef Py_ssize_t size = min(len(self.outgoing) - self.sent, <Py_ssize_t>PART_BYTES)
        memcpy(self.box.part, PyBytes_AS_STRING(self.outgoing) + self.sent, size)
        self.sent += size
        self.box.size = <uint32_t>size
        self.box.flags = flags | (LAST_PART if self.sent == len(self.outgoing) else 0)
        return self.pass_turn()

    cdef int pass_turn(self) except -1:
        if fw_exchange(&self.box.turn, self.ours ^ WORKERS_TURN) & ASLEEP:
            if self.bell is None:
                fw_futex_wake(&self.box.turn)
            else:
                self.bell.send_bytes(b"")
        return 0


def follow_parent(intptr_t lifeline):
    """Block until the parent is gone, then end this process.

    It never takes the GIL back, so it works even while an env hogs that.
    """
    with nogil:
        fw_follow_parent(lifeline)
