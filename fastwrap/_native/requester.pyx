# What the caller does for a worker on every step: sending a request, and looking for the reply.

cdef class Requester:
    """The base of ``WorkerShard``, which does all that is rare.

    That is ``_encode`` for a request that is no step, ``_interpret`` for a reply that is no plain
    result of one, and ``_patrol`` when a reply is long in coming. ``bell`` is the caller's.
    """

    cdef readonly Channel channel
    cdef readonly MessageCodec codec
    #: The ``Failed`` that a patrol has given, which then answers every request.
    cdef readonly object lost
    cdef dict requests  # By ticket, those that may still get a reply.
    cdef object step_type, stepped_type
    cdef Bell bell
    cdef readonly JobClock clock
    # For the oldest open request.
    cdef double next_patrol
    #: The clock's reading when the worker was free to begin it.
    cdef readonly uint32_t began
    cdef uint32_t headway
    cdef bint has_patrolled, is_in_transit

    def __init__(
        self,
        Channel channel not None,
        MessageCodec codec not None,
        Bell bell not None,
        JobClock clock not None,
        step,
        stepped,
    ):
        self.channel, self.codec, self.requests = channel, codec, {}
        self.bell, self.clock = bell, clock
        self.step_type, self.stepped_type = step, stepped

    cpdef bytes encode(self, request):
        try:
            is_step = type(request) is self.step_type
            return self.codec.encode(request) if is_step else self._encode(request)
        except Unsendable as error:
            raise error.as_argument_error() from error

    def submit(self, ticket, request, bytes data=None):
        """A step wakes its worker only at the gong's next strike, which any ``poll`` makes."""
        cdef Channel channel = self.channel
        cdef double deadline
        if data is None:
            data = Requester.encode(self, request)  # Through the class, no override is looked for.
        cdef bint is_idle = not channel.unanswered
        if is_idle and self.requests:  # Ctrl-C came between a reply and its bookkeeping.
            self.requests.clear()
        self.requests[ticket] = request
        channel.queue(ticket, data)
        if not channel.flush_softly() and is_idle:
            # An idle worker should have all of a long request before the caller turns away.
            deadline = fw_now() + PATROL_INTERVAL / 10
            while not channel.flush() and fw_now() < deadline:
                fw_relax()
        if type(request) is not self.step_type:
            channel.peer.wake()
        if is_idle:
            self.note_headway()

    def poll(self):
        if not self.channel.unanswered:
            return None
        received = self.channel.receive()
        if self.channel.headway != self.headway:
            self.note_headway()
        if received is None:
            if not self.is_lost():
                return None
            if (received := self.channel.receive()) is None:  # One may have come as it died.
                return self.oldest_request()[0], self.lost
        ticket, data = received
        request = self.requests.pop(ticket)
        try:
            reply, objects = self.codec.decode(data)
        except Unsendable as error:
            reply, objects = error, None
        if type(reply) is not self.stepped_type or objects is not None:
            reply = self._interpret(request, reply, objects)
        return ticket, reply

    def oldest_request(self):
        """Its ticket, and the request that the worker should be at work on."""
        cdef list requests = list(self.requests.items())
        return requests[max(0, len(requests) - self.channel.unanswered)]

    def has_begun(self):
        """Whether the worker has read the oldest request. It reads one only to carry it out."""
        return self.channel.unread() < self.channel.unanswered

    cdef inline void note_headway(self) noexcept:
        """Start the oldest request's time anew, as no env is to blame for a message's journey."""
        self.headway = self.channel.headway
        if self.channel.unanswered:
            self.next_patrol, self.has_patrolled = fw_now() + PATROL_INTERVAL, False
            self.began = self.clock.read()
        if self.channel.is_in_transit():
            self.is_in_transit, self.bell.transit_deadline = True, self.next_patrol
        elif self.is_in_transit:
            self.is_in_transit, self.bell.transit_deadline = False, 0

    cdef bint is_lost(self) except -1:
        if self.lost is None and fw_now() >= self.next_patrol:
            self.next_patrol = fw_now() + PATROL_INTERVAL / 2
            self.lost = self._patrol(not self.has_patrolled)
            self.has_patrolled = True
        return self.lost is not None
