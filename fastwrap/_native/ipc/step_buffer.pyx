# The fast path for the usual step: an array of actions to an idle worker, and packed infos back.
#
# After a wait the main process's caches are cold, so each object that it makes or touches for a
# worker costs far more than it would in a loop. A step buffer holds one request and its result as
# plain bytes. On an episode's end, an error, a long wait or a second request, the step falls back
# to the channel: it counts as a message that was sent, and its reply is a message. So only the
# channel's code has to handle failures.

cdef enum:
    STEP_ACTION_BYTES = 8192 - 64
    STEP_INFO_BYTES = 16384
    MOST_ACTION_AXES = 4

# Each flag is added to the state at most once. Of FALLBACK and DONE, the first to be added decides.
cdef enum:
    STEP_POSTED = 1
    STEP_TAKEN = 2
    STEP_FALLBACK = 4
    STEP_DONE = 8
    STEP_DECLINED = 16  # The worker is sending a message in place of a result.

cdef struct StepRequest:
    uint32_t state
    int32_t slot, typenum, ndim
    int32_t num_agents  # Of each env, if the result is that of games. Otherwise 0.
    int64_t request_id
    int64_t dims[MOST_ACTION_AXES + 1]  # The first is the number of envs.
    # The envs' ids as int32, and then their actions.
    char actions[STEP_ACTION_BYTES]
    # For each row, the size of its packed info as uint16, and then that. An empty one has size 0.
    char infos[STEP_INFO_BYTES]

STEP_BUFFER_BYTES = sizeof(StepRequest)


@cython.final
@cython.auto_pickle(False)
cdef class StepBuffer:
    """One end. ``memory`` is STEP_BUFFER_BYTES of shared uint8, at first all zero.

    ``peer`` is the other end's counter. ``take``, ``finish`` and ``decline`` are for the worker.
    """

    cdef StepRequest* request
    cdef CompletionCounter peer
    cdef object memory, step_type

    def __init__(self, cnp.ndarray memory not None, CompletionCounter peer not None, step):
        self.request = <StepRequest*>shared_bytes(memory, STEP_BUFFER_BYTES)
        self.memory, self.peer, self.step_type = memory, peer, step

    cdef bint post(
        self, int64_t request_id, list envs, cnp.ndarray actions, list places, int slot
    ) except -1:
        """Ask these envs to take those rows of ``actions``. False if that does not fit."""
        cdef StepRequest* request = self.request
        cdef int axis, ndim = cnp.PyArray_NDIM(actions)
        cdef Py_ssize_t i, place, count = len(envs), rows = cnp.PyArray_DIM(actions, 0)
        cdef Py_ssize_t size = cnp.PyArray_NBYTES(actions) // rows
        cdef char* out = request.actions + count * sizeof(int32_t)
        if ndim > MOST_ACTION_AXES + 1 or count * (4 + size) > STEP_ACTION_BYTES:
            return False
        request.request_id, request.slot = request_id, slot
        request.typenum, request.ndim, request.dims[0] = cnp.PyArray_TYPE(actions), ndim, count
        for axis in range(1, ndim):
            request.dims[axis] = cnp.PyArray_DIM(actions, axis)
        for i in range(count):
            place = places[i]
            if not 0 <= place < rows:
                raise IndexError(f"there is no action {place} among {rows}")
            (<int32_t*>request.actions)[i] = envs[i]
            memcpy(out + i * size, bytes_of(actions) + place * size, size)
        fw_exchange(&request.state, STEP_POSTED)
        self.peer.signal_deferred(False)
        return True

    cdef inline bint try_to_fall_back(self) noexcept:
        """Tell the worker to reply by message. False if it is too late, as the result is here."""
        if fw_load(&self.request.state) & STEP_DONE:
            return False
        return not fw_add(&self.request.state, STEP_FALLBACK) & STEP_DONE

    cdef object step(self):
        """The request as a ``Step``, with actions of its own."""
        cdef const StepRequest* request = self.request
        cdef cnp.npy_intp[MOST_ACTION_AXES + 1] dims
        cdef Py_ssize_t i, count = request.dims[0]
        for i in range(request.ndim):
            dims[i] = request.dims[i]
        cdef cnp.ndarray actions = cnp.PyArray_EMPTY(request.ndim, dims, request.typenum, 0)
        cdef const char* source = request.actions + count * sizeof(int32_t)
        memcpy(bytes_of(actions), source, cnp.PyArray_NBYTES(actions))
        envs = [(<const int32_t*>request.actions)[i] for i in range(count)]
        return named_tuple(self.step_type, (envs, actions, request.slot))

    cdef list infos(self):
        cdef list infos = []
        cdef const char* data = self.request.infos
        cdef uint16_t size
        cdef Py_ssize_t count = self.request.dims[0], width = self.request.num_agents
        for _ in range(count * (width or 1)):
            memcpy(&size, data, sizeof(size))
            infos.append(PyBytes_FromStringAndSize(data + sizeof(size), size) if size else {})
            data += sizeof(size) + size
        return [infos[i * width : (i + 1) * width] for i in range(count)] if width else infos

    def take(self):
        """The id and the ``Step`` of a new request, or None."""
        if fw_load(&self.request.state) & (STEP_POSTED | STEP_TAKEN) != STEP_POSTED:
            return None
        fw_add(&self.request.state, STEP_TAKEN)
        return self.request.request_id, self.step()

    def finish(self, reply):
        """Leave a ``Stepped`` as the result. False if it must be sent as a message instead."""
        cdef Py_ssize_t at = 0
        cdef uint16_t size
        cdef bytes packed
        infos, endings, retired, reward_arrays = reply
        if endings or retired or reward_arrays:
            return False
        self.request.num_agents = len(infos[0]) if type(infos[0]) is list else 0
        if self.request.num_agents:
            infos = [info for game in infos for info in game]
        for info in <list?>infos:
            packed = info if type(info) is bytes else pack_info(info) if info else b""
            if packed is None or at + <Py_ssize_t>sizeof(size) + len(packed) > STEP_INFO_BYTES:
                return False
            size = <uint16_t>len(packed)
            memcpy(self.request.infos + at, &size, sizeof(size))
            memcpy(self.request.infos + at + sizeof(size), PyBytes_AS_STRING(packed), size)
            at += sizeof(size) + size
        if fw_add(&self.request.state, STEP_DONE) & STEP_FALLBACK:
            return False
        self.peer.signal()
        return True

    def decline(self):
        """Say that the reply is a message. Call this before sending it."""
        fw_add(&self.request.state, STEP_DECLINED)


cdef class StepBufferShard:
    """A shard that may take a step through a step buffer, and knows when no reply is due."""

    cdef bint post(
        self, int64_t request_id, list envs, cnp.ndarray actions, list places, int slot
    ) except -1:
        """False if the step has to be submitted as any other request."""
        return False

    cdef tuple collect(self, double now):
        """The id and the infos of a step that is done, or None. Call it before ``poll``."""
        return None

    cdef bint awaits_message(self) except -1:
        """Whether ``poll`` could have anything to do."""
        return True
