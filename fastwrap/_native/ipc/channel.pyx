# Messages between the main process and a worker, through a ring of shared slots each way.
#
# One atomic word in each slot says whether it is the writer's or the reader's. That word is the
# only state that both depend on, so either may be killed or interrupted anywhere. A long message
# takes several slots. Waiting is left to the completion counter.

cdef enum:
    SLOTS = 64
    PART_BYTES = 2048 - 24

cdef enum:
    LAST_PART = 1
    FILLS_RING = 2  # The writer has no slot left, so whoever reads this part must wake it.

cdef struct Slot:
    uint32_t is_full, flags
    int64_t request_id, size
    char part[PART_BYTES]

RING_BYTES = SLOTS * sizeof(Slot)


@cython.final
@cython.auto_pickle(False)
cdef class Channel:
    """One end. ``outgoing`` and ``incoming`` are RING_BYTES of shared uint8, at first all zero.

    ``peer`` is the other end's counter, which is signalled once for each message.
    """

    cdef Slot* outgoing
    cdef Slot* incoming
    cdef object memory
    cdef CompletionCounter peer
    cdef list unsent, parts
    cdef Py_ssize_t next_out, next_in, offset
    #: The messages sent, less the messages received.
    cdef readonly Py_ssize_t unanswered
    # For the end that asks: it rises whenever a part of the oldest request, or its reply, moves.
    cdef uint32_t headway

    def __init__(
        self,
        cnp.ndarray outgoing not None,
        cnp.ndarray incoming not None,
        CompletionCounter peer not None,
    ):
        self.outgoing = <Slot*>shared_bytes(outgoing, RING_BYTES)
        self.incoming = <Slot*>shared_bytes(incoming, RING_BYTES)
        self.memory, self.peer = (outgoing, incoming), peer
        self.unsent, self.parts = [], []

    cpdef bint send(self, int64_t request_id, bytes message) except -1:
        """Queue a message under a number of the sender's choice, and ``flush``."""
        self.queue(request_id, message)
        return self.flush()

    cdef inline int queue(self, int64_t request_id, bytes message) except -1:
        self.unsent.append((request_id, message))
        self.unanswered += 1
        return 0

    cpdef bint flush(self) except -1:
        """Write what there is room for, and say whether that was everything."""
        try:
            return self.flush_deferred()
        finally:
            self.peer.wake()

    cdef bint flush_deferred(self) except -1:
        """``flush``, except that a peer on a broadcast futex sleeps until its next ``wake``."""
        cdef Slot* slot = &self.outgoing[self.next_out]
        cdef bytes message
        cdef uint32_t flags
        while self.unsent:
            if fw_load(&slot.is_full):
                return False
            slot.request_id, message = <tuple>self.unsent[0]
            slot.size = min(len(message) - self.offset, <Py_ssize_t>PART_BYTES)
            memcpy(slot.part, PyBytes_AS_STRING(message) + self.offset, slot.size)
            self.offset += slot.size
            self.headway += len(self.unsent) == self.unanswered
            self.next_out = (self.next_out + 1) % SLOTS
            flags = FILLS_RING if fw_load(&self.outgoing[self.next_out].is_full) else 0
            if self.offset == len(message):
                flags, self.offset = flags | LAST_PART, 0
                self.unsent.pop(0)
            slot.flags = flags
            fw_exchange(&slot.is_full, True)
            if flags:
                self.peer.signal_deferred(flags & FILLS_RING)
            slot = &self.outgoing[self.next_out]
        return True

    cpdef tuple receive(self):
        """``flush``, and return the next ``(request_id, message)``, or None if none is whole."""
        cdef Slot* slot = &self.incoming[self.next_in]
        cdef uint32_t flags
        cdef int64_t request_id
        self.flush()
        while fw_load(&slot.is_full):
            flags, request_id = slot.flags, slot.request_id
            if not 0 <= slot.size <= PART_BYTES:
                raise ValueError("the memory shared with a worker has been overwritten")
            self.parts.append(PyBytes_FromStringAndSize(slot.part, slot.size))
            fw_exchange(&slot.is_full, False)
            self.next_in = (self.next_in + 1) % SLOTS
            self.headway += 1
            if flags & FILLS_RING:
                self.peer.signal(True)
            if flags & LAST_PART:
                parts, self.parts = self.parts, []
                self.unanswered -= 1
                return request_id, parts[0] if len(parts) == 1 else b"".join(parts)
            slot = &self.incoming[self.next_in]
        return None

    cdef inline bint is_in_transit(self) noexcept:
        """For the end that asks: whether the oldest request, or its reply, is partly across."""
        return len(self.parts) > 0 or 0 < len(self.unsent) == self.unanswered

    cdef Py_ssize_t unread(self) except -1:
        """How many of the messages sent the other end has not yet read to their end."""
        cdef Py_ssize_t i, count = len(self.unsent)
        for i in range(SLOTS):
            if fw_load(&self.outgoing[i].is_full) and self.outgoing[i].flags & LAST_PART:
                count += 1
        return count

    def wait_for_message(self, CompletionCounter own not None, uint32_t since, double seconds):
        """``receive``, once all is sent. Failing that, wait for ``own`` to pass ``since``."""
        if self.flush() and (received := self.receive()) is not None:
            return received
        own.wait(since, 1, seconds)
        return self.receive() if self.flush() else None
