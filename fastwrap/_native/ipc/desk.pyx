# The short way for the usual step: an array of actions to an idle worker, and packed infos back.
#
# After a wait the caller's caches are cold, so that each object it makes or touches for a worker
# costs far more than it would in a loop. A desk holds one order and its result as plain bytes.
# Whatever else comes up, be it an ending, an error, a long wait or a second request, the order is
# filed as if it had been a message, and its reply is one. So failures are handled in one place.

cdef enum:
    DESK_ACTION_BYTES = 8192 - 64
    DESK_INFO_BYTES = 16384
    MOST_ACTION_AXES = 4

# Each is added to an order's state at most once. Of FILED and DONE, the first to be added decides.
cdef enum:
    ORDER_POSTED = 1
    ORDER_TAKEN = 2
    ORDER_FILED = 4
    ORDER_DONE = 8
    ORDER_DECLINED = 16  # The worker is sending a message in place of a result.

cdef struct Order:
    uint32_t state
    int32_t slot, typenum, ndim
    int32_t num_agents  # Of each env, if the result is that of games. Otherwise 0.
    int64_t ticket
    int64_t dims[MOST_ACTION_AXES + 1]  # The first is the number of envs.
    # The envs' ids as int32, and then their actions.
    char actions[DESK_ACTION_BYTES]
    # For each row, the size of its packed info as uint16, and then that. An empty one has size 0.
    char infos[DESK_INFO_BYTES]

DESK_BYTES = sizeof(Order)


@cython.final
@cython.auto_pickle(False)
cdef class Desk:
    """One end. ``memory`` is DESK_BYTES of shared uint8, at first all zero.

    ``peer`` is the other end's bell. ``take``, ``finish`` and ``decline`` are for the worker.
    """

    cdef Order* order
    cdef Bell peer
    cdef object memory, step_type

    def __init__(self, cnp.ndarray memory not None, Bell peer not None, step):
        self.order = <Order*>shared_bytes(memory, DESK_BYTES)
        self.memory, self.peer, self.step_type = memory, peer, step

    cdef bint post(
        self, int64_t ticket, list envs, cnp.ndarray actions, list places, int slot
    ) except -1:
        """Order these envs to take those rows of ``actions``. False if that does not fit."""
        cdef Order* order = self.order
        cdef int axis, ndim = cnp.PyArray_NDIM(actions)
        cdef Py_ssize_t i, place, count = len(envs), rows = cnp.PyArray_DIM(actions, 0)
        cdef Py_ssize_t size = cnp.PyArray_NBYTES(actions) // rows
        cdef char* out = order.actions + count * sizeof(int32_t)
        if ndim > MOST_ACTION_AXES + 1 or count * (4 + size) > DESK_ACTION_BYTES:
            return False
        order.ticket, order.slot = ticket, slot
        order.typenum, order.ndim, order.dims[0] = cnp.PyArray_TYPE(actions), ndim, count
        for axis in range(1, ndim):
            order.dims[axis] = cnp.PyArray_DIM(actions, axis)
        for i in range(count):
            place = places[i]
            if not 0 <= place < rows:
                raise IndexError(f"there is no action {place} among {rows}")
            (<int32_t*>order.actions)[i] = envs[i]
            memcpy(out + i * size, bytes_of(actions) + place * size, size)
        fw_exchange(&order.state, ORDER_POSTED)
        self.peer.ring_softly(False)
        return True

    cdef inline bint try_to_file(self) noexcept:
        """Tell the worker to reply by message. False if it is too late, as the result is here."""
        if fw_load(&self.order.state) & ORDER_DONE:
            return False
        return not fw_add(&self.order.state, ORDER_FILED) & ORDER_DONE

    cdef object step(self):
        """The order as a request, with actions of its own."""
        cdef const Order* order = self.order
        cdef cnp.npy_intp[MOST_ACTION_AXES + 1] dims
        cdef Py_ssize_t i, count = order.dims[0]
        for i in range(order.ndim):
            dims[i] = order.dims[i]
        cdef cnp.ndarray actions = cnp.PyArray_EMPTY(order.ndim, dims, order.typenum, 0)
        memcpy(
            bytes_of(actions), order.actions + count * sizeof(int32_t), cnp.PyArray_NBYTES(actions)
        )
        envs = [(<const int32_t*>order.actions)[i] for i in range(count)]
        return named_tuple(self.step_type, (envs, actions, order.slot))

    cdef list infos(self):
        cdef list infos = []
        cdef const char* data = self.order.infos
        cdef uint16_t size
        cdef Py_ssize_t count = self.order.dims[0], width = self.order.num_agents
        for _ in range(count * (width or 1)):
            memcpy(&size, data, sizeof(size))
            infos.append(PyBytes_FromStringAndSize(data + sizeof(size), size) if size else {})
            data += sizeof(size) + size
        return [infos[i * width : (i + 1) * width] for i in range(count)] if width else infos

    def take(self):
        """The ticket and the request of a new order, or None."""
        if fw_load(&self.order.state) & (ORDER_POSTED | ORDER_TAKEN) != ORDER_POSTED:
            return None
        fw_add(&self.order.state, ORDER_TAKEN)
        return self.order.ticket, self.step()

    def finish(self, reply):
        """Leave a ``Stepped`` as the result. False if it must be sent as a message instead."""
        cdef Py_ssize_t at = 0
        cdef uint16_t size
        cdef bytes packed
        infos, endings, retired, reward_arrays = reply
        if endings or retired or reward_arrays:
            return False
        self.order.num_agents = len(infos[0]) if type(infos[0]) is list else 0
        if self.order.num_agents:
            infos = [info for game in infos for info in game]
        for info in <list?>infos:
            packed = info if type(info) is bytes else pack_info(info) if info else b""
            if packed is None or at + <Py_ssize_t>sizeof(size) + len(packed) > DESK_INFO_BYTES:
                return False
            size = <uint16_t>len(packed)
            memcpy(self.order.infos + at, &size, sizeof(size))
            memcpy(self.order.infos + at + sizeof(size), PyBytes_AS_STRING(packed), size)
            at += sizeof(size) + size
        if fw_add(&self.order.state, ORDER_DONE) & ORDER_FILED:
            return False
        self.peer.ring()
        return True

    def decline(self):
        """Say that the reply is a message. Call this before sending it."""
        fw_add(&self.order.state, ORDER_DECLINED)


cdef class DeskShard:
    """A shard that may take a step by way of a desk, and that knows when it has nothing to say."""

    cdef bint post(
        self, int64_t ticket, list envs, cnp.ndarray actions, list places, int slot
    ) except -1:
        """False if the step has to be submitted as any other request."""
        return False

    cdef tuple collect(self, double now):
        """The ticket and the infos of an order that is done, or None. Call it before ``poll``."""
        return None

    cdef bint awaits_message(self) except -1:
        """Whether ``poll`` could have anything to do."""
        return True
