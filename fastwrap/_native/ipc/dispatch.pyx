# The part of the engine that runs on every step: each env's state, sending, gathering and taking.

class State(enum.IntEnum):
    """Where one env stands, as the main process sees it."""

    #: It would refuse a step, as it has never been reset.
    NEW = 1
    IDLE = 2
    #: The result has not been taken yet, and may or may not have arrived.
    RESETTING = 3
    STEPPING = 4
    #: A result was lost to an interrupt, so only a reset can bring it back in step.
    INTERRUPTED = 5


cdef object ENV_IDLE = State.IDLE, ENV_RESETTING = State.RESETTING
cdef object ENV_INTERRUPTED = State.INTERRUPTED

# The longest that the engine waits for its counter before it polls the shards again.
cdef double HEALTH_CHECK_INTERVAL = 0.05
HEALTH_CHECK_SECONDS = HEALTH_CHECK_INTERVAL


@cython.final
@cython.auto_pickle(False)
cdef class Batch:
    """The results of some envs, row by row. The keys of the dicts are places among those rows."""

    #: One array for each leaf of the space.
    cdef readonly list observations
    cdef readonly cnp.ndarray rewards, terminated, truncated
    cdef list raw_infos  # Each is a dict, or is still packed.
    #: For an episode that ended in same-step mode: its last observation, and the reset info.
    cdef readonly dict endings
    cdef readonly dict reward_arrays

    @property
    def infos(self):
        """A dict for each row."""
        unpack_infos(self.raw_infos)
        return self.raw_infos

    def info_columns(self):
        """The infos as Gymnasium's vector envs give them."""
        cdef list infos = self.raw_infos.copy()
        for row, (final, reset_info) in self.endings.items():
            last = infos[row]
            if type(last) is bytes:
                last = form_of(last, None).unpack(last)
            infos[row] = {"final_obs": final, "final_info": last, **reset_info}
        return batch_infos(infos)

    def as_sb3_step(self, reset_infos, bint wide):
        """The rewards, in float64 if ``wide`` and otherwise in float32, the dones and the infos.

        The infos gain SB3's entries, and those of new episodes go to ``reset_infos``.
        """
        cdef Py_ssize_t row
        cdef cnp.ndarray dones = empty_like(self.terminated, cnp.NPY_BOOL)
        cdef list infos = self.raw_infos
        unpack_infos(infos)
        for row in range(len(infos)):
            bytes_of(dones)[row] = bytes_of(self.terminated)[row] | bytes_of(self.truncated)[row]
            infos[row]["TimeLimit.truncated"] = False
        for row, (final, reset_info) in self.endings.items():
            infos[row]["TimeLimit.truncated"] = not bytes_of(self.terminated)[row]
            infos[row]["terminal_observation"] = final
            reset_infos[row] = reset_info
        if self.reward_arrays:  # An env that was lost in a restart has paid a plain zero.
            each = [self.reward_arrays.get(row, reward) for row, reward in enumerate(self.rewards)]
            rewards = np.stack(np.broadcast_arrays(*each))
            return rewards.astype(np.float64 if wide else np.float32), dones, infos
        return self.rewards if wide else narrowed(self.rewards), dones, infos

    cdef int spread(self, Py_ssize_t num_agents) except -1:
        """Give each row its own entry of the lists that its game has sent."""
        games, self.raw_infos = self.raw_infos, []
        for infos in games:
            self.raw_infos += infos or [{} for _ in range(num_agents)]
        if self.endings:
            self.endings = {
                row: ending
                for place, lists in self.endings.items()
                for row, ending in enumerate(zip(*lists), place * num_agents)
            }
        return 0


cdef class Dispatcher:
    """The base of ``Engine``, which gives it ``check_usable``, ``interrupt`` and ``_receive``."""

    #: Every id. Methods are quicker when given this very list.
    cdef readonly list all
    cdef readonly list states
    #: The info of each env whose result is waiting to be taken, in order of arrival.
    cdef readonly dict arrived
    #: With spares, the envs whose game is over. Each stays here until it is sent a reset.
    cdef readonly set retired
    #: False once the engine is closed or broken.
    cdef public bint is_usable
    cdef public object buffers
    #: The rows of each env if the envs are games, and otherwise 0.
    cdef public Py_ssize_t num_agents
    cdef readonly Slots slots
    # By request id, the envs of each open step or reset.
    cdef dict moves, endings, reward_arrays
    cdef list routes, owners
    cdef object counter, broadcast, stepped_type
    cdef int64_t last_request_id

    def __init__(self, Py_ssize_t num_envs, stepped_type):
        self.all, self.states = list(range(num_envs)), [ENV_IDLE] * num_envs
        self.arrived, self.endings, self.reward_arrays, self.retired = {}, {}, {}, set()
        self.moves, self.routes, self.owners = {}, [], [0] * num_envs
        self.stepped_type, self.is_usable = stepped_type, True

    def connect(self, shares, CompletionCounter counter, BroadcastFutex broadcast):
        """Use these ``(shard, range of ids)``, polled in this order. The others may be None."""
        self.counter, self.broadcast, self.slots = counter, broadcast, Slots()
        self.routes = [(s, list(ids), slice(ids.start, ids.stop, ids.step)) for s, ids in shares]
        for index, (_, ids, _) in enumerate(self.routes):
            for env in ids:
                self.owners[env] = index

    cpdef list route(self, list envs, Py_ssize_t most=0):
        """For each request that these envs need: its shard, its envs, and their places in ``envs``.

        With ``most``, no request holds more envs than that.
        """
        if envs is self.all and not most:
            return self.routes
        cdef list routes = []
        cdef dict filling = {}
        for place, env in enumerate(envs):
            owner = self.owners[env]
            route = filling.get(owner)
            if route is None or len(route[1]) == most:
                route = filling[owner] = (self.routes[owner][0], [], [])
                routes.append(route)
            (<list>route[1]).append(env)
            (<list>route[2]).append(place)
        return routes

    cpdef int64_t submit(self, shard, request) except -1:
        """Returns the request's id."""
        self.last_request_id += 1
        cdef int64_t request_id = self.last_request_id
        shard.submit(request_id, request)
        return request_id

    def mark(self, list envs, state):
        set_states(self.states, envs, state)

    def count(self, state):
        """How many envs are in this state."""
        return count_states(self.states, state)

    @cython.boundscheck(True)
    def can_step(self, list envs):
        cdef Py_ssize_t env
        for env in envs:
            if self.states[env] is not ENV_IDLE:
                return False
        return self.is_usable and not count_states(self.states, ENV_INTERRUPTED)

    def send(self, kind, state, list envs, tuple columns, Py_ssize_t most=0):
        """Submit ``kind(envs, *columns, slot)``, cut up by shard. The envs go into ``state``."""
        cdef BroadcastFutex broadcast = self.broadcast
        cdef cnp.ndarray actions = columns[0] if is_one_block(columns) else None
        cdef int slot = NO_SLOT
        try:
            set_states(self.states, envs, state)
            # Behind any reset there may be a step that was given up, and is yet to write.
            if envs is self.all or not count_states(self.states, ENV_RESETTING):
                slot = self.slots.claim(envs, envs is self.all)
            # A call through the class does not look for an override first.
            for shard, ids, places in Dispatcher.route(self, envs, most):
                if actions is not None and self.post(shard, ids, actions, places, slot):
                    continue
                fields = [ids]
                for column in columns:
                    fields.append(column if len(ids) == len(envs) else pick(column, places))
                fields.append(slot)
                self.moves[Dispatcher.submit(self, shard, named_tuple(kind, fields))] = ids
        except BaseException as error:
            self.interrupt(error)
            raise
        finally:
            if broadcast is not None:
                broadcast.wake()

    def drop(self, list envs):
        """Give up what is outstanding from these envs. Others in their requests are INTERRUPTED."""
        cdef set chosen = set(envs)
        self.slots.claims.clear()
        for request_id, moving in list(self.moves.items()):
            if not chosen.isdisjoint(moving):
                set_states(self.states, self.moves.pop(request_id), ENV_INTERRUPTED)
        for outstanding in (self.arrived, self.endings, self.reward_arrays):
            pop_by_place(outstanding, envs)
        self.retired -= chosen

    def wait(self, goal, patience=None):
        """Gather replies until ``goal`` is met. False if ``patience`` seconds pass first.

        ``goal`` lists the envs whose results are wanted, or is a function that says how many
        more replies must come at the least.

        A message that is longer than its ring moves only while shards are polled. So one that is
        moving is seen through, or its env would starve while others meet every goal.
        """
        cdef bint is_met
        cdef double left, deadline = INFINITY if patience is None else fw_now() + patience
        cdef CompletionCounter counter = self.counter
        try:
            while True:
                if not self.is_usable:
                    self.check_usable()
                since = None if counter is None else counter.count()
                self.gather()
                missing = self.replies_owed(goal) if type(goal) is list else goal()
                is_met = not missing and self.is_usable
                if is_met and (counter is None or not counter.transit_deadline):
                    return True
                left = deadline - fw_now()
                if is_met:
                    missing, left = 1, min(left, counter.transit_deadline - fw_now())
                if left <= 0:
                    return is_met
                if counter is not None:
                    counter.wait(since, missing, min(left, HEALTH_CHECK_INTERVAL))
        except BaseException as error:
            self.interrupt(error)
            raise

    def take(self, list envs, bint copy=True):
        """The results of these envs, which makes them idle. An env that was idle has no info."""
        # A signal handler may have closed or used the envs during the wait.
        if not self.is_usable or count_states(self.states, ENV_INTERRUPTED):
            self.check_idle(envs)
        buffers = self.buffers
        rows = None if envs is self.all else as_indices(envs, self.num_agents or 1)
        cdef Batch batch = Batch.__new__(Batch)
        cdef Claim claim = self.slots.settle(envs)
        batch.observations = []
        for leaf, column in enumerate(buffers.observations):
            if (array := self.slots.lease(claim, leaf)) is None:
                array = rows_of(column, rows) if copy else column
            batch.observations.append(array)
        batch.rewards = rows_of(buffers.rewards, rows)
        batch.terminated = rows_of(buffers.terminated, rows)
        batch.truncated = rows_of(buffers.truncated, rows)
        batch.raw_infos = [self.arrived.pop(env, None) or {} for env in envs]
        batch.endings = pop_by_place(self.endings, envs)
        batch.reward_arrays = pop_by_place(self.reward_arrays, envs)
        if self.num_agents:
            batch.spread(self.num_agents)
        set_states(self.states, envs, ENV_IDLE)
        return batch

    cdef bint post(self, shard, list envs, cnp.ndarray actions, places, int slot) except -1:
        """Send a step through the shard's step buffer, if it has one that is free."""
        if not isinstance(shard, StepBufferShard):
            return False
        self.last_request_id += 1
        # Places are a slice only where every env is sent, and then they are the ids.
        rows = places if type(places) is list else envs
        if not (<StepBufferShard>shard).post(self.last_request_id, envs, actions, rows, slot):
            return False
        self.moves[self.last_request_id] = envs
        return True

    cdef int gather(self) except -1:
        cdef double now = 0 if self.counter is None else fw_now()
        for route in self.routes:
            shard = (<tuple>route)[0]
            if isinstance(shard, StepBufferShard):
                if (result := (<StepBufferShard>shard).collect(now)) is not None:
                    request_id, infos = result
                    if (envs := self.moves.pop(request_id, None)) is not None:
                        self.note_arrivals(envs, infos)
                if not (<StepBufferShard>shard).awaits_message():
                    continue
            while (answer := shard.poll()) is not None:
                request_id, reply = answer
                self.receive(request_id, reply)
        return 0

    cdef Py_ssize_t replies_owed(self, list envs) except -1:
        if envs is self.all or not self.moves:
            return len(self.moves)
        for env in envs:
            if env not in self.arrived:
                break
        else:  # The usual case with many groups under way, which need not be looked through.
            return 0
        cdef set wanted = set(envs)
        return sum([not wanted.isdisjoint(moving) for moving in self.moves.values()])

    cdef int receive(self, request_id, reply) except -1:
        envs = self.moves.pop(request_id, None)
        if envs is None or type(reply) is not self.stepped_type:
            self._receive(request_id, reply, envs is not None)
            return 0
        infos, endings, retired, reward_arrays = <tuple>reply
        self.note_arrivals(envs, infos)
        if endings or retired or reward_arrays:
            self.endings.update(endings)
            self.retired.update(retired)
            self.reward_arrays.update(reward_arrays)
        return 0

    cdef int note_arrivals(self, list envs, list infos) except -1:
        cdef Py_ssize_t i
        if len(infos) != len(envs):
            raise ValueError(f"a shard gave {len(infos)} infos for the envs {envs}")
        for i in range(len(envs)):
            self.arrived[envs[i]] = infos[i]
        return 0


cdef inline bint is_one_block(tuple columns) except -1:
    """Whether these are the columns of a step, with its actions in one contiguous array."""
    return (
        len(columns) == 1
        and is_plain_array(columns[0])
        and cnp.PyArray_IS_C_CONTIGUOUS(columns[0])
        and cnp.PyArray_NDIM(columns[0]) > 0
    )


@cython.boundscheck(True)
cdef int set_states(list states, list envs, state) except -1:
    cdef Py_ssize_t env
    for env in envs:
        states[env] = state
    return 0


cdef Py_ssize_t count_states(list states, state) noexcept:
    cdef Py_ssize_t found = 0
    for each in states:
        found += each is state
    return found


cpdef object pick(values, places):
    """``values[places]``, for a list, an array or a tensor, by a slice or a list."""
    if type(places) is not list:
        return values[places]
    if type(values) is list:
        return [values[place] for place in places]
    if len(places) == 1:  # Far quicker than indexing by a list.
        return values[places[0] : places[0] + 1]
    return values.take(as_indices(places), 0) if cnp.PyArray_CheckExact(values) else values[places]


cdef cnp.ndarray as_indices(list envs, Py_ssize_t width=1):
    """The rows of these envs, if each has ``width``."""
    cdef cnp.npy_intp i, k, count = len(envs) * width
    cdef cnp.ndarray indices = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INTP, 0)
    for i in range(len(envs)):
        for k in range(width):
            (<cnp.npy_intp*>bytes_of(indices))[i * width + k] = <cnp.npy_intp>envs[i] * width + k
    return indices


cdef inline cnp.ndarray rows_of(cnp.ndarray array, rows):
    """A copy of some rows of a contiguous array, or of all."""
    if not is_plain_array(array):
        return array.copy() if rows is None else array.take(rows, 0)
    cdef cnp.npy_intp[64] dims
    cdef cnp.ndarray chosen = as_rows(rows, len(array))
    cdef Py_ssize_t i, size = cnp.PyArray_NBYTES(array) // len(array)
    cdef int ndim = cnp.PyArray_NDIM(array)
    memcpy(dims, cnp.PyArray_DIMS(array), ndim * sizeof(cnp.npy_intp))
    dims[0] = len(array if chosen is None else chosen)
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(ndim, dims, cnp.PyArray_TYPE(array), 0)
    cdef const cnp.npy_intp* row_of = <const cnp.npy_intp*>flags_of(chosen)
    cdef const uint8_t* source = bytes_of(array)
    cdef uint8_t* target = bytes_of(result)
    cdef PyThreadState* state = release_gil_for(dims[0] * size)
    if row_of == NULL:
        memcpy(target, source, dims[0] * size)
    else:
        for i in range(dims[0]):
            memcpy(target + i * size, source + row_of[i] * size, size)
    regain_gil(state)
    return result


cdef inline cnp.ndarray narrowed(cnp.ndarray doubles):
    cdef cnp.ndarray floats = empty_like(doubles, cnp.NPY_FLOAT32)
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(doubles)):
        (<float*>bytes_of(floats))[i] = <float>doubles_of(doubles)[i]
    return floats


cdef dict pop_by_place(dict by_env, list envs):
    if not by_env:
        return {}
    return {place: by_env.pop(env) for place, env in enumerate(envs) if env in by_env}
