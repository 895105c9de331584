# The loop over envs, and the only code that resets an env when its episode ends.

cdef enum Autoreset:
    NEXT_STEP
    SAME_STEP
    DISABLED

cdef dict AUTORESET_MODES = {"NextStep": NEXT_STEP, "SameStep": SAME_STEP, "Disabled": DISABLED}

OLD_API_HINT = "For an env on the old Gym API, wrap it in shimmy's GymV21CompatibilityV0."


@cython.final
cdef class Stepper:
    """Steps ``envs`` and writes the results to rows ``first`` and following of ``buffers``.

    ``current`` is an int32 array of length 1. It names the env being called, so that a failure
    can be laid at its door even if this process does not survive.
    """

    cdef list envs, paths, observations, finals, replacement_seeds, lost
    cdef cnp.ndarray rewards, terminated, truncated, current
    cdef Py_ssize_t first
    cdef int mode

    def __init__(self, list envs, Py_ssize_t first, buffers, str mode, cnp.ndarray current):
        self.envs, self.first, self.current = envs, first, current
        self.mode = AUTORESET_MODES[mode]
        self.paths = list(buffers.paths)
        self.observations, self.finals = buffers.observations, buffers.finals
        self.rewards = buffers.rewards
        self.terminated, self.truncated = buffers.terminated, buffers.truncated
        self.replacement_seeds = [None] * len(envs)
        self.lost = [False] * len(envs)
        if not 0 <= first <= len(self.rewards) - len(envs):
            raise ValueError(f"envs {first} and following do not fit in {len(self.rewards)} rows")

    def reset(self, seeds, options, mask):
        """Reset the envs that ``mask`` marks. Returns one info per env, empty for the others."""
        cdef Py_ssize_t i
        infos = []
        for i in range(self.count()):
            if mask[i]:
                self.record(i, 0, False, False)
            infos.append(self.begin(i, seeds[i], options[i]) if mask[i] else {})
        return infos, {}

    def step(self, actions):
        """Returns one info per env, and by env index the reset infos of same-step resets."""
        cdef Py_ssize_t i
        cdef list infos = []
        cdef dict started = {}
        for i in range(self.count()):
            if self.mode == NEXT_STEP and self.has_ended(i):
                self.record(i, 0, False, False)
                infos.append(self.begin(i, None, None))
                continue
            if self.lost[i]:
                infos.append(self.truncate_lost(i, started))
                continue
            result = self.env_at(i).step(actions[i])
            if len(result) != 5:
                raise TypeError(f"step() returned {len(result)} values, not 5. {OLD_API_HINT}")
            observation, reward, terminated, truncated, info = result
            self.record(i, as_reward(reward), terminated, truncated)
            infos.append(own_info(info))
            if self.mode == SAME_STEP and self.has_ended(i):
                self.store(self.finals, i, observation)
                started[self.first + i] = self.begin(i, None, None)
            else:
                self.store(self.observations, i, observation)
        return infos, started

    def stand_in(self, seeds):
        """Take over from a lost worker, whose last good results are in the buffers.

        The next step truncates the lost episodes, and each env's next reset uses its seed.
        """
        self.replacement_seeds = list(seeds)
        self.lost = [True] * len(self.envs)

    cdef dict truncate_lost(self, Py_ssize_t i, dict started):
        cdef Py_ssize_t row = self.first + i
        self.lost[i] = False
        self.record(i, 0, False, True)
        if self.mode == SAME_STEP:
            for final, observation in zip(self.finals, self.observations):
                final[row] = observation[row]
            started[row] = self.begin(i, None, None)
        return {"worker_restarted": True}

    cdef inline Py_ssize_t count(self) except -1:
        # Users can reach the list of envs, and the buffers cannot grow with it.
        if len(self.envs) != len(self.replacement_seeds):
            raise RuntimeError("envs may be replaced, but not added or removed")
        return len(self.envs)

    cdef inline object env_at(self, Py_ssize_t i):
        (<int32_t*>bytes_of(self.current))[0] = <int32_t>(self.first + i)
        return self.envs[i]

    cdef inline bint has_ended(self, Py_ssize_t i) noexcept:
        return bytes_of(self.terminated)[self.first + i] or bytes_of(self.truncated)[self.first + i]

    cdef inline void record(
        self, Py_ssize_t i, double reward, bint terminated, bint truncated
    ) noexcept:
        doubles_of(self.rewards)[self.first + i] = reward
        bytes_of(self.terminated)[self.first + i] = terminated
        bytes_of(self.truncated)[self.first + i] = truncated

    cdef dict begin(self, Py_ssize_t i, seed, options):
        keywords = {} if options is None else {"options": options}
        seed = self.replacement_seeds[i] if seed is None else seed
        lost, self.lost[i], self.replacement_seeds[i] = self.lost[i], False, None
        if seed is not None:
            keywords["seed"] = seed
        result = self.env_at(i).reset(**keywords)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(f"reset() must return (observation, info). {OLD_API_HINT}")
        self.store(self.observations, i, result[0])
        info = own_info(result[1])
        if lost:
            info["worker_restarted"] = True
        return info

    cdef int store(self, list columns, Py_ssize_t i, observation) except -1:
        cdef cnp.ndarray column, array
        cdef Py_ssize_t leaf, size, row = self.first + i
        for leaf in range(len(columns)):
            column, value = columns[leaf], observation
            for key in <tuple>self.paths[leaf]:
                value = value[key]
            if cnp.PyArray_TYPE(column) == cnp.NPY_OBJECT:
                column[row] = detached(value, 0)
                continue
            array = as_array(value, cnp.PyArray_TYPE(column))
            if (
                cnp.PyArray_NDIM(array) != cnp.PyArray_NDIM(column) - 1
                or not ends_with_shape(array, column, 1)
            ):
                where = "".join([f"[{key!r}]" for key in self.paths[leaf]])
                raise ValueError(
                    f"env {row} returned an observation{where} of shape {shape_of(array)}, "
                    f"but its space has shape {shape_of(column)[1:]}"
                )
            size = cnp.PyArray_NBYTES(array)
            memcpy(bytes_of(column) + row * size, bytes_of(array), size)
        return 0


cdef inline double as_reward(reward) except? -1:
    return reward.item() if cnp.PyArray_Check(reward) else float(reward)


cdef inline dict own_info(info):
    # An env may reuse its info dict, and same-step resets would then overwrite the final one.
    return detached(info if type(info) is dict else dict(info), 0)
