# What ``restart`` does on a step in which nothing fails.

@cython.final
@cython.auto_pickle(False)
cdef class Backup:
    """Each env's rows of ``columns`` as they were before its latest request, and that id.

    A worker can die halfway through writing a result. It keeps this itself, in shared memory, so
    that the main process has nothing to copy until then.
    """

    cdef list columns, copies
    cdef cnp.ndarray request_ids

    def __init__(self, list columns, list copies, cnp.ndarray request_ids not None):
        self.columns, self.copies, self.request_ids = columns, copies, request_ids

    def save(self, list envs, int64_t request_id):
        """The id is written last, so it never stands beside half a copy of an earlier row."""
        cdef Py_ssize_t env
        for env in envs:
            copy_env_rows(self.columns, self.copies, env)
            self.request_ids[env] = request_id

    def restore(self, list envs, request_ids):
        """Undo what the requests with these ids have written."""
        for env in envs:
            if self.request_ids[env] in request_ids:
                copy_env_rows(self.copies, self.columns, env)


cdef int copy_env_rows(list sources, list targets, Py_ssize_t row) except -1:
    cdef cnp.ndarray source
    cdef Py_ssize_t i, size
    for i, source in enumerate(sources):
        if not 0 <= row < cnp.PyArray_DIM(source, 0):
            raise IndexError(f"there is no row {row}")
        size = cnp.PyArray_NBYTES(source) // cnp.PyArray_DIM(source, 0)
        memcpy(bytes_of(targets[i]) + row * size, bytes_of(source) + row * size, size)
    return 0


cdef class Forwarder(StepBufferShard):
    """The base of ``RestartingShard``, which gives it ``_submit`` and ``_poll`` for all else."""

    cdef public object _shard
    #: By request id: the request, its bytes, and the settings that it makes if it succeeds.
    cdef readonly dict _open
    #: False from a failure until it has been dealt with.
    cdef public bint _is_sound
    cdef object step_type, stepped_type

    def __init__(self, shard, step, stepped):
        self._shard, self._open, self._is_sound = shard, {}, True
        self.step_type, self.stepped_type = step, stepped

    cdef bint post(
        self, int64_t request_id, list envs, cnp.ndarray actions, list places, int slot
    ) except -1:
        """A step that never falls back to the channel has not failed, so it needs no record."""
        if not self._is_sound or self._open or not isinstance(self._shard, Requester):
            return False
        (<Requester>self._shard).journal = self._open
        return (<Requester>self._shard).post(request_id, envs, actions, places, slot)

    cdef tuple collect(self, double now):
        return (<Requester>self._shard).collect(now) if isinstance(self._shard, Requester) else None

    cdef bint awaits_message(self) except -1:
        if not self._is_sound or not isinstance(self._shard, Requester):
            return True
        return (<Requester>self._shard).awaits_message()

    def submit(self, request_id, request):
        if type(request) is not self.step_type:
            return self._submit(request_id, request)
        data = self._shard.encode(request)
        self._shard.submit(request_id, request, data)
        self._open[request_id] = request, data, ()

    def poll(self):
        if not self._is_sound:
            return self._poll(None)
        answer = self._shard.poll()
        if answer is None:
            return None
        request_id, reply = answer
        if type(reply) is self.stepped_type and next(iter(self._open), None) == request_id:
            if type(self._open[request_id][0]) is self.step_type:
                del self._open[request_id]
                return answer
        return self._poll(answer)
