# Sleeping until other processes have finished something, however many of them there are.
#
# Each process has one completion counter in shared memory, which the others increment. A waiter
# reads the count, looks for work, and then waits for the count to rise, so it misses no signal.

cdef extern from "ipc/system.h" nogil:
    enum:
        FW_HAS_FUTEX
    uint32_t fw_load(uint32_t* word)
    uint32_t fw_exchange(uint32_t* word, uint32_t value)
    uint32_t fw_add(uint32_t* word, uint32_t value)
    void fw_relax()
    void fw_yield()
    double fw_now()
    void fw_futex_wait(uint32_t* word, uint32_t value, uint32_t bits, double deadline)
    void fw_futex_wake(uint32_t* word, uint32_t bits)

cdef enum:
    # An urgent signal counts for more than anyone waits for.
    URGENT_INCREMENT = 1 << 20
    # At worst, one wait in so many spins for nothing.
    LONGEST_BACKOFF = 1023

cdef struct CounterWords:
    uint32_t value, wake_at, asleep
    uint8_t rest_of_cache_line[52]

HAS_FUTEX = bool(FW_HAS_FUTEX)
COUNTER_BYTES = sizeof(CounterWords)

cdef int NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


cdef uint8_t* shared_bytes(cnp.ndarray memory, Py_ssize_t size) except NULL:
    if cnp.PyArray_NBYTES(memory) != size or not cnp.PyArray_ISCARRAY(memory):
        raise ValueError(f"expected {size} writable, contiguous bytes")
    return bytes_of(memory)


@cython.final
@cython.auto_pickle(False)
cdef class BroadcastFutex:
    """One futex on which all workers sleep, so that one system call wakes any set of them.

    ``memory`` is COUNTER_BYTES of shared uint8. A sleeper listens for one of 32 bits. With more
    workers than that, one that is woken for another's sake goes back to sleep.
    """

    cdef uint32_t* word
    cdef object memory
    cdef uint32_t due  # The bits of the sleepers that have been signalled, and not yet woken.

    def __init__(self, cnp.ndarray memory not None):
        self.word, self.memory = <uint32_t*>shared_bytes(memory, COUNTER_BYTES), memory

    cpdef void wake(self) noexcept:
        if self.due:
            fw_add(self.word, 1)
            fw_futex_wake(self.word, self.due)
            self.due = 0


@cython.final
@cython.auto_pickle(False)
cdef class CompletionCounter:
    """One process's view of a counter. ``memory`` is COUNTER_BYTES of shared uint8, all zero.

    Its owner waits, spinning for up to ``spin`` seconds before it sleeps, and others signal.
    Sleep uses a futex, unless each side is given its own end of a socket pair as ``sock``. The
    futex is the counter's own, or ``broadcast``, on which its owner is sleeper number ``index``.
    """

    cdef CounterWords* words
    cdef object memory, sock
    cdef BroadcastFutex broadcast
    cdef uint32_t* futex
    cdef uint32_t bit
    cdef public double spin
    #: Whether a spin offers its core to others all the while, as it must if they have none.
    cdef public bint yields
    cdef int backoff, waits_until_spin
    # While a long message is moving, the time by which its next parts are expected. Otherwise 0.
    cdef double transit_deadline
    cdef double longest_wait  # For the next one alone.

    def __init__(
        self,
        cnp.ndarray memory not None,
        sock=None,
        double spin=0,
        BroadcastFutex broadcast=None,
        size_t index=0,
    ):
        self.words = <CounterWords*>shared_bytes(memory, COUNTER_BYTES)
        self.memory, self.sock, self.spin, self.longest_wait = memory, sock, spin, INFINITY
        self.broadcast, self.bit = broadcast, <uint32_t>1 << index % 32
        self.futex = &self.words.value if broadcast is None else broadcast.word
        if sock is not None:
            sock.setblocking(False)

    cpdef uint32_t count(self) noexcept:
        """Read this before looking for work, and give it to ``wait``."""
        return fw_load(&self.words.value)

    cpdef int signal(self, bint urgent=False) except -1:
        """Add one to the count, and wake the owner if it is due. An urgent one ends any wait."""
        # No Python code runs from here on, so Ctrl-C cannot come between the count and the wake-up.
        self.signal_deferred(urgent)
        self.wake()
        return 0

    cdef inline void wake(self) noexcept:
        if self.broadcast is not None:
            self.broadcast.wake()

    cdef int signal_deferred(self, bint urgent) except -1:
        """``signal``, except that an owner on a broadcast futex sleeps until its next ``wake``."""
        fw_add(&self.words.value, URGENT_INCREMENT if urgent else 1)
        if not (fw_load(&self.words.asleep) and self.is_due()):
            return 0
        if not fw_exchange(&self.words.asleep, False):
            return 0
        if self.sock is not None:
            try:
                self.sock.send(b"\0", NO_SIGPIPE)
            except OSError:  # The owner is gone, or has plenty of bytes to wake up to.
                pass
        elif self.broadcast is not None:
            self.broadcast.due |= self.bit
        else:
            fw_futex_wake(self.futex, self.bit)
        return 0

    def wake_within(self, double seconds):
        """Keep the next wait this short, for a peer that cannot signal."""
        self.longest_wait = min(self.longest_wait, seconds)

    cpdef wait(self, uint32_t since, uint32_t signals, double seconds):
        """Wait for the count to rise from ``since`` by ``signals``, for at most ``seconds``."""
        seconds, self.longest_wait = min(seconds, self.longest_wait), INFINITY
        cdef double left, deadline = fw_now() + seconds
        cdef uint32_t current
        fw_exchange(&self.words.wake_at, since + min(signals, <uint32_t>URGENT_INCREMENT))
        if self.is_due() or self.spin_for(min(seconds, self.spin)):
            return
        fw_exchange(&self.words.asleep, True)
        try:
            while fw_load(&self.words.asleep):
                PyErr_CheckSignals()
                current, left = fw_load(self.futex), deadline - fw_now()
                if self.is_due() or left <= 0:
                    break
                self.sleep(current, left)
        finally:
            fw_exchange(&self.words.asleep, False)

    cdef inline bint is_due(self) noexcept nogil:
        return <int32_t>(fw_load(&self.words.value) - fw_load(&self.words.wake_at)) >= 0

    cdef bint spin_for(self, double seconds) noexcept:
        """Spin until the wait is over, and say whether it is.

        A spin that fails has kept a core from the learner, from another program, or from the very
        process that it waited for. Each failure doubles the number of waits that then do without.
        """
        if seconds <= 0:
            return False
        if self.waits_until_spin:
            self.waits_until_spin -= 1
            return False
        cdef double deadline = fw_now() + seconds
        with nogil:
            while not self.is_due() and fw_now() < deadline:
                if self.yields:
                    fw_yield()
                else:
                    fw_relax()
        # A core that was offered to a busy program comes back late, which is a failure too.
        if fw_now() < deadline:
            self.backoff //= 2
            return True
        self.waits_until_spin = self.backoff
        self.backoff = min(2 * self.backoff + 1, <int>LONGEST_BACKOFF)
        return self.is_due()

    cdef int sleep(self, uint32_t current, double seconds) except -1:
        if self.sock is None:
            with nogil:
                fw_futex_wait(self.futex, current, self.bit, fw_now() + seconds)
            return 0
        self.sock.settimeout(seconds)
        try:
            self.sock.recv(256)
        except (TimeoutError, ConnectionError):
            pass
        return 0
