# The loop over a shard's envs: stepping them, resetting those that end, and storing the results.

cdef enum Autoreset:
    NEXT_STEP
    SAME_STEP
    DISABLED

cdef dict AUTORESET_MODES = {"NextStep": NEXT_STEP, "SameStep": SAME_STEP, "Disabled": DISABLED}

OLD_API_HINT = "For an env on the old Gym API, wrap it in shimmy's GymV21CompatibilityV0."


@cython.final
cdef class Stepper:
    """Steps ``envs``, whose ids are ``ids``, and writes each one's rows of ``buffers``.

    ``current`` is an int32 array of length 1. It names the env being called, so that a failure
    can be attributed to it even if this process does not survive. Each env is called inside its
    scope, and the last one is left entered.
    """

    cdef list envs, paths, observations
    cdef object tree, stepped_type
    cdef list ids
    cdef ScopeSwitch scopes
    cdef cnp.ndarray places  # By id, the env's place in ``envs``, or -1.
    cdef cnp.ndarray rewards, terminated, truncated, current
    cdef int mode
    cdef Py_ssize_t width  # How many rows each env has.
    cdef bint are_games
    cdef bint is_leaf, has_spares, exact_integers, array_rewards, packs_infos
    # After a restart: the envs that have not reported it yet, those that have never been reset,
    # and the seed of each one's first episode.
    cdef set lost, unready
    cdef dict seeds
    #: By id, the options of each reset that is given none.
    cdef readonly dict default_options
    #: By id, how each env that is being filmed looked just before its latest same-step reset.
    cdef readonly dict last_frames
    #: Where a row goes besides the buffers, if its request names a slot.
    cdef readonly list writers
    #: By id, the MujocoStep of each env that has one.
    cdef readonly dict fused_steps

    def __init__(
        self,
        list envs,
        ids,
        buffers,
        convention,
        cnp.ndarray current,
        ScopeSwitch scopes not None,
        stepped_type,
    ):
        self.scopes = scopes
        self.envs, self.current, self.stepped_type = envs, current, stepped_type
        self.mode = AUTORESET_MODES[convention.autoreset]
        self.width, self.are_games = buffers.rows_per_env, buffers.num_agents > 0
        self.has_spares = convention.has_spares
        self.exact_integers = convention.exact_integers
        self.array_rewards = convention.array_rewards and not self.are_games
        self.packs_infos = convention.packs_infos
        self.tree, self.paths = buffers.tree, list(buffers.tree.paths)
        self.is_leaf = self.tree.is_leaf
        self.observations, self.rewards = buffers.observations, buffers.rewards
        self.terminated, self.truncated = buffers.terminated, buffers.truncated
        self.lost, self.unready, self.seeds, self.default_options = set(), set(), {}, {}
        self.writers, self.last_frames, self.fused_steps = [], {}, {}
        if min(ids) < 0 or (max(ids) + 1) * self.width > len(self.rewards):
            raise ValueError(f"the envs {ids} do not fit in {len(self.rewards)} rows")
        self.ids, self.places = list(ids), np.full(len(self.rewards), -1, np.intp)
        self.places[self.ids] = range(len(ids))

    def reset(self, list ids, list keywords, int slot):
        """Reset each env with its keywords. Returns a ``stepped_type``."""
        infos = [self.begin(env_id, given) for env_id, given in zip(ids, keywords)]
        for env_id in ids:
            self.clear_outcome(env_id)
            self.publish(slot, env_id, True)
        return self.stepped_type(infos, {}, [], {})

    def step(self, list ids, actions, int slot):
        """Give each env its action. Returns a ``stepped_type``."""
        cdef bint is_paused = len(self.fused_steps) > 0 and pause_mujoco_profiler()
        try:
            return self.step_each(ids, actions, slot)
        finally:
            if is_paused:
                resume_mujoco_profiler()

    cdef object step_each(self, list ids, actions, int slot):
        cdef list infos = [], retired = [], finals = []
        cdef dict endings = {}, reward_arrays = {}
        cdef Py_ssize_t i, index, row
        cdef MujocoStep fused
        cdef bint was_lost, is_array = cnp.PyArray_CheckExact(actions)
        for i in range(len(ids)):
            env_id = ids[i]
            index = env_id
            env, row = self.env_at(index), index * self.width
            if self.mode == NEXT_STEP and self.has_ended(row):
                self.clear_outcome(index)
                infos.append(self.begin(env_id, {}))
                self.publish(slot, index, True)
                continue
            was_lost = len(self.lost) > 0 and env_id in self.lost
            if was_lost:
                self.lost.remove(env_id)
                result = self.cut_short(index)
            else:
                action = PySequence_GetItem(actions, i) if is_array else actions[i]
                fused = self.fused_steps.get(env_id) if self.fused_steps else None
                result = env.step(action) if fused is None else fused.step_inside(env, action)
            if self.are_games:
                infos.append(self.take_rows(row, result, finals))
            else:
                infos.append(self.take_row(row, result, finals, reward_arrays))
            if not self.has_ended(row):
                self.publish(slot, index, False)
                continue
            is_retired = self.has_spares and (was_lost or is_game_over(env))
            if is_retired:
                retired.append(env_id)
            if self.mode == SAME_STEP:
                if env_id in self.last_frames and not was_lost:
                    self.last_frames[env_id] = copy.copy(env.render())
                reset_info = {} if is_retired else self.begin(env_id, {})
                endings[env_id], finals = (self.as_given(finals), reset_info), []
            self.publish(slot, index, self.mode == SAME_STEP)
        return named_tuple(self.stepped_type, (infos, endings, retired, reward_arrays))

    def resume(self, seeds):
        """Take over from a lost shard, whose last good results are in the buffers.

        The next step truncates the lost episodes, and each env's next reset uses its seed.
        """
        self.lost, self.unready = set(self.ids), set(self.ids)
        self.seeds = dict(zip(self.ids, seeds))

    def loss_of(self, env_id):
        """What is still to come of a restart, for a snapshot. ``set_loss`` takes it back."""
        return env_id in self.lost, env_id in self.unready, self.seeds.get(env_id)

    def set_loss(self, env_id, is_lost, is_unready, seed):
        self.lost = self.lost | {env_id} if is_lost else self.lost - {env_id}
        self.unready = self.unready | {env_id} if is_unready else self.unready - {env_id}
        self.seeds[env_id] = seed

    def make_ready(self, env_id):
        """Reset a lost env ahead of time, so that it can answer a call such as ``render``.

        Nobody plays that episode. The first one gets a reset of its own, with the same seed, and
        so takes account of whatever the call changes.
        """
        if env_id in self.unready:
            self.reset_env(env_id, {})
            give_up_episode(self.env_at(env_id))

    cdef inline object env_at(self, Py_ssize_t index):
        # Users can reach the list of envs, and the buffers cannot grow with it.
        if len(self.envs) != len(self.ids):
            raise RuntimeError("envs may be replaced, but not added or removed")
        cdef const cnp.npy_intp* places = <const cnp.npy_intp*>bytes_of(self.places)
        if not 0 <= index < cnp.PyArray_DIM(self.places, 0) or places[index] < 0:
            raise IndexError(f"env {index} is not among {self.ids}")
        (<int32_t*>bytes_of(self.current))[0] = <int32_t>index
        ScopeSwitch.enter(self.scopes, places[index])
        return self.envs[places[index]]

    cdef inline object as_given(self, list by_row):
        """A game gives a list with an entry for each row, and any other env its one entry."""
        return by_row if self.are_games else by_row[0]

    cdef list as_rows(self, given):
        """The inverse of ``as_given``."""
        if self.are_games and len(<list?>given) != self.width:
            raise ValueError(f"a game of {self.width} agents gave {len(given)} results")
        return given if self.are_games else [given]

    cdef object take_row(self, Py_ssize_t row, result, list finals, dict reward_arrays):
        """Store the five values of a step, and return the info.

        An observation that a reset is about to replace goes to ``finals`` instead.
        """
        if len(result) != 5:
            raise TypeError(f"step() returned {len(result)} values, not 5. {OLD_API_HINT}")
        observation, reward, terminated, truncated, info = result
        if self.array_rewards and not is_immutable(reward) and np.size(reward) > 1:
            reward_arrays[row], reward = np.array(reward), 0.0
        self.record(row, as_reward(reward), terminated, truncated)
        packed = pack_info(info) if self.packs_infos else None
        info = own_info(info) if packed is None else packed
        if self.mode == SAME_STEP and self.has_ended(row):
            finals.append(self.final_of(row, observation))
        else:
            self.store(row, observation)
        return info

    cdef list take_rows(self, Py_ssize_t first, results, list finals):
        rows = enumerate(self.as_rows(results), first)
        return [self.take_row(row, result, finals, None) for row, result in rows]

    cdef object cut_short(self, Py_ssize_t index):
        """What stands for the step of an env that was lost: a truncation where it last stood."""
        results = []
        for row in range(index * self.width, (index + 1) * self.width):
            observation = self.tree.build([column[row] for column in self.observations])
            results.append((observation, 0.0, False, True, {"worker_restarted": True}))
        return self.as_given(results)

    cdef inline bint has_ended(self, Py_ssize_t row) noexcept:
        return bytes_of(self.terminated)[row] or bytes_of(self.truncated)[row]

    cdef inline void record(
        self, Py_ssize_t row, double reward, bint terminated, bint truncated
    ) noexcept:
        doubles_of(self.rewards)[row] = reward
        bytes_of(self.terminated)[row] = terminated
        bytes_of(self.truncated)[row] = truncated

    cdef inline void clear_outcome(self, Py_ssize_t index) noexcept:
        cdef Py_ssize_t row
        for row in range(index * self.width, (index + 1) * self.width):
            self.record(row, 0, False, False)

    cdef object begin(self, env_id, dict keywords):
        """Start an episode, store its first observation, and return its info."""
        cdef list infos = [], results = self.reset_env(env_id, keywords)
        self.seeds.pop(env_id, None)
        for row, (observation, info) in enumerate(results, env_id * self.width):
            self.store(row, observation)
            infos.append(own_info(info))
        # An env that was lost between episodes has had no truncation to say so.
        if env_id in self.lost:
            self.lost.remove(env_id)
            for info in infos:
                info["worker_restarted"] = True
        return self.as_given(infos)

    cdef list reset_env(self, env_id, dict keywords):
        """The observation and the info of each row."""
        self.unready.discard(env_id)
        seed = self.seeds.get(env_id)
        if seed is not None and keywords.get("seed") is None:
            keywords = {**keywords, "seed": seed}
        if self.default_options.get(env_id) and not keywords.get("options"):
            keywords = {**keywords, "options": copy.deepcopy(self.default_options[env_id])}
        env = self.env_at(env_id)
        if keywords.get("seed") is not None:
            self.scopes.seed(keywords["seed"])
        results = self.as_rows(env.reset(**keywords))
        if not isinstance(results[0], (tuple, list)) or len(results[0]) != 2:
            raise TypeError(f"reset() must return (observation, info). {OLD_API_HINT}")
        return results

    cdef int store(self, Py_ssize_t row, observation) except -1:
        cdef cnp.ndarray column, array
        cdef Py_ssize_t leaf
        for leaf in range(len(self.observations)):
            column, value = self.observations[leaf], self.part_of(observation, leaf)
            if cnp.PyArray_TYPE(column) == cnp.NPY_OBJECT:
                column[row] = detached(value, None)
                continue
            # A renderer's flipped or transposed view goes straight in, with no copy between.
            array = value if is_row_of(value, column) else self.checked(row, leaf, value)
            copy_array(array, bytes_of(column) + row * cnp.PyArray_NBYTES(array))
        return 0

    cdef inline int publish(self, int slot, Py_ssize_t index, bint is_start) except -1:
        cdef Py_ssize_t row
        if slot != NO_SLOT:
            for writer in self.writers:
                for row in range(index * self.width, (index + 1) * self.width):
                    (<PoolWriter?>writer).write(slot, row, is_start)
        return 0

    cdef object final_of(self, Py_ssize_t row, observation):
        """A private copy. As in the peers, numbers keep their type and floats their precision."""
        if observation is None:
            return None
        cdef list parts = []
        cdef cnp.ndarray column, array
        cdef Py_ssize_t leaf
        for leaf in range(len(self.observations)):
            column, value = self.observations[leaf], self.part_of(observation, leaf)
            if cnp.PyArray_TYPE(column) != cnp.NPY_OBJECT:
                array = self.checked(row, leaf, value)
                if not keeps_its_form(value, array):
                    value = array if cnp.PyArray_NDIM(array) else array[()]
            parts.append(detached(value, None))
        return parts[0] if self.is_leaf else self.tree.build(parts)

    cdef inline object part_of(self, observation, Py_ssize_t leaf):
        for key in <tuple>self.paths[leaf]:
            observation = observation[key]
        return observation

    cdef cnp.ndarray checked(self, Py_ssize_t row, Py_ssize_t leaf, value):
        """``value`` with the shape and the dtype of one row of this leaf."""
        cdef cnp.ndarray column = self.observations[leaf]
        cdef cnp.ndarray array = as_array(value, cnp.PyArray_TYPE(column))
        if array is not value and self.exact_integers and cnp.PyArray_ISINTEGER(column):
            if np.asarray(value).dtype.kind == "f" and not np.array_equal(array, value):
                raise TypeError(f"{self.blame(row, leaf)} with fractions, but its space has none")
        if has_row_shape(array, column):
            return array
        shape = shape_of(column)[1:]
        if array.size == column.size // len(column) == 1:  # No value is repeated or moved.
            return array.reshape(shape)
        raise ValueError(
            f"{self.blame(row, leaf)} of shape {shape_of(array)}, but its space has shape {shape}"
        )

    cdef str blame(self, Py_ssize_t row, Py_ssize_t leaf):
        where = "".join([f"[{key!r}]" for key in self.paths[leaf]])
        whose = f" for its agent {row % self.width}" if self.are_games else ""
        return f"env {row // self.width} returned an observation{where}{whose}"


cdef inline bint has_row_shape(cnp.ndarray array, cnp.ndarray column) noexcept:
    return (
        cnp.PyArray_NDIM(array) == cnp.PyArray_NDIM(column) - 1
        and ends_with_shape(array, column, 1)
    )


cdef inline bint is_row_of(value, cnp.ndarray column) noexcept:
    return (
        is_plain_array(value)
        and cnp.PyArray_TYPE(value) == cnp.PyArray_TYPE(column)
        and has_row_shape(value, column)
    )


cdef inline bint keeps_its_form(value, cnp.ndarray row) except -1:
    """Whether ``value`` is a number or floats in the shape of ``row``, which was made of it."""
    if not is_plain_array(value):
        return cnp.PyArray_NDIM(row) == 0 and np.isscalar(value)
    return (
        cnp.PyArray_ISFLOAT(value)
        and cnp.PyArray_ISFLOAT(row)
        and cnp.PyArray_SAMESHAPE(value, row)
    )


cdef bint is_game_over(env) except -1:
    """False if only a life was lost, under anyone's EpisodicLifeEnv."""
    return not env.has_wrapper_attr("was_real_done") or env.get_wrapper_attr("was_real_done")


cpdef int give_up_episode(env) except -1:
    """Tell anyone's Monitor to allow the next reset, and EpisodicLifeEnv to make it a real one."""
    for flag in ("needs_reset", "was_real_done"):
        if env.has_wrapper_attr(flag) and env.get_wrapper_attr(flag) is False:
            env.set_wrapper_attr(flag, True)
    return 0


cdef inline double as_reward(reward) except? -1:
    try:
        return reward.item() if cnp.PyArray_Check(reward) else float(reward)
    except TypeError:
        raise TypeError(f"a reward must be a number; got {reward!r:.80}") from None


cdef inline dict own_info(info):
    if type(info) is not dict:
        try:
            info = dict(info)
        except TypeError:
            raise TypeError(f"an info must be a dict; got {info!r:.80}") from None
    # An env may reuse its info dict, and same-step resets would then overwrite the final one.
    return detached(info, None)
