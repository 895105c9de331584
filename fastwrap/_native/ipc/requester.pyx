# What the caller does for a worker on every step: sending a request, and looking for the reply.

cdef class Requester(DeskShard):
    """The base of ``WorkerShard``, which does all that is rare.

    That is ``_encode`` for a request that is no step, ``_interpret`` for a reply that is no plain
    result of one, and ``_patrol`` when a reply is long in coming. ``bell`` is the caller's.
    """

    cdef readonly Channel channel
    cdef readonly MessageCodec codec
    #: The ``Failed`` that a patrol has given, which then answers every request.
    cdef readonly object lost
    cdef dict requests  # By ticket, those that may still get a reply.
    cdef Desk desk
    cdef bint has_order  # Whether the desk has one that is neither collected nor filed.
    cdef dict journal  # If a ``Relay`` is above, its record of open requests.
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
        Desk desk not None,
        MessageCodec codec not None,
        Bell bell not None,
        JobClock clock not None,
        step,
        stepped,
    ):
        self.channel, self.codec, self.requests = channel, codec, {}
        self.desk, self.bell, self.clock = desk, bell, clock
        self.step_type, self.stepped_type = step, stepped

    cpdef bytes encode(self, request):
        try:
            is_step = type(request) is self.step_type
            return self.codec.encode(request) if is_step else self._encode(request)
        except Unsendable as error:
            raise error.as_argument_error() from error

    cdef bint post(
        self, int64_t ticket, list envs, cnp.ndarray actions, list places, int slot
    ) except -1:
        if self.has_order or self.channel.unanswered or self.lost is not None:
            return False
        self.has_order = self.desk.post(ticket, envs, actions, places, slot)
        self.start_timing()
        return self.has_order

    cdef tuple collect(self, double now):
        if not self.has_order:
            return None
        cdef uint32_t state = fw_load(&self.desk.order.state)
        if not state & ORDER_DONE:
            if not (state & ORDER_DECLINED or now >= self.next_patrol) or self.file_order():
                return None
        self.has_order = False
        return self.desk.order.ticket, self.desk.infos()

    cdef bint awaits_message(self) except -1:
        return self.channel.unanswered != 0

    cpdef bint file_order(self) except -1:
        """Treat the desk's order as a message that was sent. False if there is none to wait for."""
        if not (self.has_order and self.desk.try_to_file()):
            return False
        ticket, request = self.desk.order.ticket, self.desk.step()
        self.has_order, self.requests = False, {ticket: request}
        self.channel.unanswered += 1
        if self.journal is not None:
            self.journal[ticket] = request, self.codec.encode(request), ()
        return True

    def submit(self, ticket, request, bytes data=None):
        """A step wakes its worker only at the gong's next strike, which the engine makes."""
        cdef Channel channel = self.channel
        cdef double deadline
        if data is None:
            data = Requester.encode(self, request)  # Through the class, no override is looked for.
        Requester.file_order(self)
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
            self.start_timing()
        if self.channel.is_in_transit():
            self.is_in_transit, self.bell.transit_deadline = True, self.next_patrol
        elif self.is_in_transit:
            self.is_in_transit, self.bell.transit_deadline = False, 0

    cdef inline void start_timing(self) noexcept:
        self.next_patrol, self.has_patrolled = fw_now() + PATROL_INTERVAL, False
        self.began = self.clock.read()

    cdef bint is_lost(self) except -1:
        if self.lost is None and fw_now() >= self.next_patrol:
            self.next_patrol = fw_now() + PATROL_INTERVAL / 2
            self.lost = self._patrol(not self.has_patrolled)
            self.has_patrolled = True
        return self.lost is not None
