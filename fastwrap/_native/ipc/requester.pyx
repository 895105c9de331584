# What the main process does for a worker on every step: send a request, and poll for the reply.

cdef class Requester(StepBufferShard):
    """The base of ``WorkerShard``, which does all that is rare.

    That is ``_encode`` for a request that is no step, ``_interpret`` for a reply that is no plain
    result of one, and ``_check_health`` when a reply is late. ``counter`` is the main process's.
    """

    cdef readonly Channel channel
    cdef readonly MessageCodec codec
    #: The ``Failed`` that a health check has given, which then answers every request.
    cdef readonly object lost
    cdef dict requests  # By request id, those that may still get a reply.
    cdef StepBuffer step_buffer
    cdef bint has_posted  # Whether the step buffer holds a request that is still open there.
    cdef dict journal  # If a ``Forwarder`` is above, its record of open requests.
    cdef object step_type, stepped_type
    cdef CompletionCounter counter
    cdef readonly JobClock clock
    # For the oldest open request.
    cdef double next_check
    #: The clock's reading when the worker was free to begin it.
    cdef readonly uint32_t began
    cdef uint32_t headway
    cdef bint was_checked, is_in_transit

    def __init__(
        self,
        Channel channel not None,
        StepBuffer step_buffer not None,
        MessageCodec codec not None,
        CompletionCounter counter not None,
        JobClock clock not None,
        step,
        stepped,
    ):
        self.channel, self.codec, self.requests = channel, codec, {}
        self.step_buffer, self.counter, self.clock = step_buffer, counter, clock
        self.step_type, self.stepped_type = step, stepped

    cpdef bytes encode(self, request):
        try:
            is_step = type(request) is self.step_type
            return self.codec.encode(request) if is_step else self._encode(request)
        except Unsendable as error:
            raise error.as_argument_error() from error

    cdef bint post(
        self, int64_t request_id, list envs, cnp.ndarray actions, list places, int slot
    ) except -1:
        if self.has_posted or self.channel.unanswered or self.lost is not None:
            return False
        self.has_posted = self.step_buffer.post(request_id, envs, actions, places, slot)
        self.start_timing()
        return self.has_posted

    cdef tuple collect(self, double now):
        if not self.has_posted:
            return None
        cdef uint32_t state = fw_load(&self.step_buffer.request.state)
        if not state & STEP_DONE:
            if not (state & STEP_DECLINED or now >= self.next_check) or self.fall_back():
                return None
        self.has_posted = False
        return self.step_buffer.request.request_id, self.step_buffer.infos()

    cdef bint awaits_message(self) except -1:
        return self.channel.unanswered != 0

    cpdef bint fall_back(self) except -1:
        """Treat the posted step as a message that was sent. False if there is none to wait for."""
        if not (self.has_posted and self.step_buffer.try_to_fall_back()):
            return False
        request_id, request = self.step_buffer.request.request_id, self.step_buffer.step()
        self.has_posted, self.requests = False, {request_id: request}
        self.channel.unanswered += 1
        if self.journal is not None:
            self.journal[request_id] = request, self.codec.encode(request), ()
        return True

    def submit(self, request_id, request, bytes data=None):
        """A step wakes its worker only when the engine next wakes the broadcast futex."""
        cdef Channel channel = self.channel
        cdef double deadline
        if data is None:
            data = Requester.encode(self, request)  # Through the class, no override is looked for.
        Requester.fall_back(self)
        cdef bint is_idle = not channel.unanswered
        if is_idle and self.requests:  # Ctrl-C came between a reply and its bookkeeping.
            self.requests.clear()
        self.requests[request_id] = request
        channel.queue(request_id, data)
        if not channel.flush_deferred() and is_idle:
            # An idle worker should have all of a long request before this returns.
            deadline = fw_now() + HEALTH_CHECK_INTERVAL / 10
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
        request_id, data = received
        request = self.requests.pop(request_id)
        try:
            reply, objects = self.codec.decode(data)
        except Unsendable as error:
            reply, objects = error, None
        if type(reply) is not self.stepped_type or objects is not None:
            reply = self._interpret(request, reply, objects)
        return request_id, reply

    def oldest_request(self):
        """Its request id, and the request that the worker should be at work on."""
        cdef list requests = list(self.requests.items())
        return requests[max(0, len(requests) - self.channel.unanswered)]

    def has_begun(self):
        """Whether the worker has read the oldest request. It reads one only to carry it out."""
        return self.channel.unread() < self.channel.unanswered

    cdef inline void note_headway(self) noexcept:
        """Start the oldest request's time anew, as a message's transfer is no env's delay."""
        self.headway = self.channel.headway
        if self.channel.unanswered:
            self.start_timing()
        if self.channel.is_in_transit():
            self.is_in_transit, self.counter.transit_deadline = True, self.next_check
        elif self.is_in_transit:
            self.is_in_transit, self.counter.transit_deadline = False, 0

    cdef inline void start_timing(self) noexcept:
        self.next_check, self.was_checked = fw_now() + HEALTH_CHECK_INTERVAL, False
        self.began = self.clock.read()

    cdef bint is_lost(self) except -1:
        if self.lost is None and fw_now() >= self.next_check:
            self.next_check = fw_now() + HEALTH_CHECK_INTERVAL / 2
            self.lost = self._check_health(not self.was_checked)
            self.was_checked = True
        return self.lost is not None
