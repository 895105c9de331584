# The fused step of Gymnasium's v5 MuJoCo envs, with their results byte for byte.
#
# Gymnasium spends its time on small arrays, so those are done here. Arithmetic on single numbers
# is quick, and is left to NumPy's scalars: a result then has Gymnasium's type and rounding whatever
# the types of the action and the weights. Sums, sines and dot products depend on NumPy's version or
# on the CPU, so they come from NumPy's own loops. Settings are read from the env on every step.

cdef cnp.dtype FLOAT32 = np.dtype(np.float32)
cdef object NUMPY_TRUE = np.True_, NUMPY_FALSE = np.False_


cdef double no_time() noexcept nogil:
    return 0


cdef object STOPPED_CLOCK = ctypes.CFUNCTYPE(ctypes.c_double)(<size_t>&no_time)


cdef bint pause_mujoco_profiler() except -1:
    """Stop the clock by which MuJoCo fills ``data.timer``. False if the user has set their own.

    It is read dozens of times in each step, which for a small model is a third of the physics.
    """
    mujoco = sys.modules["mujoco"]
    if mujoco.get_mjcb_time() is not None:
        return False
    mujoco.set_mjcb_time(STOPPED_CLOCK)
    return True


cdef int resume_mujoco_profiler() except -1:
    mujoco = sys.modules["mujoco"]
    if mujoco.get_mjcb_time() is STOPPED_CLOCK:
        mujoco.set_mjcb_time(None)
    return 0


@cython.final
@cython.auto_pickle(False)
cdef class NumpyLoop:
    """The compiled loop that a ufunc runs for these ``types``, such as "dd->d"."""

    cdef cnp.ufunc ufunc
    cdef Py_ssize_t index

    def __init__(self, cnp.ufunc ufunc, str types):
        self.ufunc, self.index = ufunc, (<object>ufunc).types.index(types)

    cdef inline void run(self, char** arrays, cnp.npy_intp count, cnp.npy_intp* strides) noexcept:
        data = NULL if self.ufunc.data == NULL else self.ufunc.data[self.index]
        self.ufunc.functions[self.index](arrays, &count, strides, data)


cdef inline object float64(double value):
    return PyArray_Scalar(&value, FLOAT64, NULL)


cdef inline object nth(cnp.ndarray vector, Py_ssize_t index):
    """``vector[index]`` for float64, and like it an IndexError if a user's model is too small."""
    return float64(doubles_of(vector)[index]) if index < cnp.PyArray_SIZE(vector) else vector[index]


cdef inline bint is_double(value) noexcept:
    return type(value) is float or type(value) is int


cdef inline bint is_between(value, bounds) except -1:
    low, high = bounds
    return low < value < high


cdef bint are_finite(cnp.ndarray values) noexcept:
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(values)):
        if not isfinite(doubles_of(values)[i]):
            return False
    return True


cdef object paid_if(bint is_healthy, reward):
    """``np.bool_(is_healthy) * reward``. NumPy's bools have no quick arithmetic of their own."""
    if type(reward) is float:
        return float64(is_healthy * <double>reward)
    return (NUMPY_TRUE if is_healthy else NUMPY_FALSE) * reward


cdef object clipped_cost(cost, bounds):
    low, high = bounds
    is_inside = is_double(low) and is_double(high) and low < cost < high
    return cost if is_inside else np.clip(cost, low, high)


cdef cnp.ndarray clipped_array(cnp.ndarray values, low, high):
    """``np.clip``. The sign of a zero at a bound of zero varies with NumPy's version."""
    if not (is_double(low) and is_double(high) and low < 0 < high):
        return as_array(np.clip(values, low, high), cnp.NPY_FLOAT64)
    cdef cnp.ndarray result = empty_like(values, cnp.NPY_FLOAT64)
    cdef double value, least = low, most = high
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(values)):
        value = doubles_of(values)[i]
        doubles_of(result)[i] = least if value < least else most if value > most else value
    return result


cdef class MujocoStep:
    """A function that does what ``env.step`` does. Each subclass has the ``play`` of one env.

    ``members`` holds the owner, the name and the value of each function that this stands in for.
    Whenever one of them has been replaced, or an action is unusual, the env's own ``step`` runs.
    ``find(env)`` gives the step for a copy of the env.
    """

    cdef object env, env_type, find, mujoco, model, data, options
    cdef tuple members
    cdef cnp.ndarray qpos, qvel, ctrl, cfrc_ext
    cdef dict body_positions
    cdef NumpyLoop add_floats, add_doubles, sin, cos
    cdef cnp.ndarray pair, triple  # The vectors whose lengths are taken.
    # Squares that are to be summed, or else the first ``filled`` numbers of an observation.
    cdef cnp.ndarray scratch
    cdef Py_ssize_t filled

    def __init__(self, env, tuple members not None, find):
        self.env, self.env_type, self.members, self.find = env, type(env), members, find
        self.mujoco = sys.modules["mujoco"]
        self.add_floats, self.add_doubles = NumpyLoop(np.add, "ff->f"), NumpyLoop(np.add, "dd->d")
        self.sin, self.cos = NumpyLoop(np.sin, "d->d"), NumpyLoop(np.cos, "d->d")
        self.pair, self.triple, self.scratch = np.zeros(2), np.zeros(3), np.zeros(0)

    def __reduce__(self):
        return self.find, (self.env,)

    def __call__(self, action):
        if not (self.fits() and self.can_take(action)):
            return type(self.env).step(self.env, action)
        self.filled = 0
        return self.play(action)

    cpdef object step_inside(self, wrapped, action):
        """``wrapped.step(action)``, with this in the place of the step of the env that it wraps.

        It is there only for the call, so that a copy or a snapshot finds the env as it was made.
        """
        cdef dict attributes = self.env.__dict__
        if attributes.setdefault("step", self) is not self:
            return wrapped.step(action)
        try:
            return wrapped.step(action)
        finally:
            if attributes.get("step") is self:
                del attributes["step"]

    cpdef bint fits(self) except -1:
        """Whether the env still steps as its class did."""
        env = self.env
        cdef dict attributes = env.__dict__
        if type(env) is not self.env_type or env.render_mode == "human":
            return False
        for owner, name, member in self.members:
            if getattr(owner, name) is not member or attributes.get(name, self) is not self:
                return False
        if env.data is not self.data or env.model is not self.model:
            self.bind(env.model, env.data)
        return True

    cdef inline bint can_take(self, action) noexcept:
        return (
            cnp.PyArray_CheckExact(action)
            and cnp.PyArray_TYPE(action) in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64)
            and cnp.PyArray_ISCARRAY_RO(action)
            and cnp.PyArray_SAMESHAPE(action, self.ctrl)
        )

    cdef int bind(self, model, data) except -1:
        self.qpos, self.qvel = live_doubles(data.qpos), live_doubles(data.qvel)
        self.ctrl, self.cfrc_ext = live_doubles(data.ctrl), live_doubles(data.cfrc_ext)
        self.body_positions, self.options = {}, model.opt
        self.model, self.data = model, data
        return 0

    cdef tuple play(self, cnp.ndarray action):
        raise NotImplementedError

    cdef int simulate(self, cnp.ndarray action) except -1:
        cdef Py_ssize_t i
        cdef bint is_narrow = cnp.PyArray_TYPE(action) == cnp.NPY_FLOAT32
        for i in range(cnp.PyArray_SIZE(action)):
            doubles_of(self.ctrl)[i] = (
                (<float*>bytes_of(action))[i] if is_narrow else doubles_of(action)[i]
            )
        self.mujoco.mj_step(self.model, self.data, self.env.frame_skip)
        self.mujoco.mj_rnePostConstraint(self.model, self.data)
        return 0

    cdef object speed(self, before, after):
        return (after - before) / (self.options.timestep * self.env.frame_skip)

    cdef cnp.ndarray body(self, name):
        """A view of where this body is."""
        if (position := self.body_positions.get(name)) is None:
            position = self.body_positions[name] = live_doubles(self.data.body(name).xpos)
        return position

    cdef cnp.ndarray offset(self, str body, str origin):
        cdef const double* end = doubles_of(self.body(body))
        cdef const double* start = doubles_of(self.body(origin))
        cdef int i
        for i in range(3):
            doubles_of(self.triple)[i] = end[i] - start[i]
        return self.triple

    cdef object length(self, cnp.ndarray vector):
        return float64(sqrt(cnp.PyArray_MatrixProduct(vector, vector)))

    cdef object distance_from_origin(self):
        doubles_of(self.pair)[0], doubles_of(self.pair)[1] = nth(self.qpos, 0), nth(self.qpos, 1)
        return self.length(self.pair)

    cdef object sum_of_squares(self, cnp.ndarray values):
        cdef Py_ssize_t i, count = cnp.PyArray_SIZE(values)
        cdef double total = 0  # Its bytes serve as a float too.
        cdef double* squares = self.room_for(count)
        cdef (char*)[3] arrays = [<char*>&total, <char*>squares, <char*>&total]
        cdef cnp.npy_intp[3] strides = [0, cnp.PyArray_ITEMSIZE(values), 0]
        cdef const float* floats = <const float*>bytes_of(values)
        if cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT32:
            for i in range(count):
                (<float*>squares)[i] = floats[i] * floats[i]
            self.add_floats.run(arrays, count, strides)
            return PyArray_Scalar(&total, FLOAT32, NULL)
        for i in range(count):
            squares[i] = doubles_of(values)[i] * doubles_of(values)[i]
        self.add_doubles.run(arrays, count, strides)
        return float64(total)

    cdef double* room_for(self, Py_ssize_t count) except NULL:
        if cnp.PyArray_SIZE(self.scratch) <= self.filled + count:
            self.scratch = np.resize(self.scratch, self.filled + count + 1)
        return doubles_of(self.scratch) + self.filled

    cdef int observe(
        self, cnp.ndarray values, Py_ssize_t start=0, Py_ssize_t stop=PY_SSIZE_T_MAX,
        NumpyLoop function=None,
    ) except -1:
        """Add ``values.flat[start:stop]`` to the observation, or a function of those."""
        cdef Py_ssize_t count = min(stop, cnp.PyArray_SIZE(values)) - start
        if count <= 0:
            return 0
        cdef (char*)[2] arrays = [<char*>(doubles_of(values) + start), <char*>self.room_for(count)]
        cdef cnp.npy_intp[2] strides = [sizeof(double), sizeof(double)]
        if function is None:
            memcpy(arrays[1], arrays[0], count * sizeof(double))
        else:
            function.run(arrays, count, strides)
        self.filled += count
        return 0

    cdef int observe_joints(self, Py_ssize_t root_axes, cnp.ndarray velocities) except -1:
        is_excluded = self.env._exclude_current_positions_from_observation
        self.observe(self.qpos, root_axes if is_excluded else 0)
        return self.observe(velocities)

    cdef cnp.ndarray observation(self):
        cdef cnp.npy_intp count = self.filled
        cdef cnp.ndarray result = cnp.PyArray_EMPTY(1, &count, cnp.NPY_FLOAT64, 0)
        memcpy(bytes_of(result), bytes_of(self.scratch), count * sizeof(double))
        return result

    cdef object reward_for_running(self, dict info, cnp.ndarray action, survival=None):
        """Pay for the speed in ``info`` and for ``survival``, and charge for the action."""
        forward = info["reward_forward"] = self.env._forward_reward_weight * info["x_velocity"]
        effort = self.env._ctrl_cost_weight * self.sum_of_squares(action)
        info["reward_ctrl"] = -effort
        if survival is None:
            return forward - effort
        info["reward_survive"] = survival
        return forward + survival - effort

    cdef int note_travel(self, dict info, tuple before, tuple after) except -1:
        info["distance_from_origin"] = self.distance_from_origin()
        info["x_velocity"] = self.speed(before[0], after[0])
        info["y_velocity"] = self.speed(before[1], after[1])
        return 0

    cdef dict position_info(self):
        return {"x_position": nth(self.qpos, 0), "y_position": nth(self.qpos, 1)}


cdef cnp.ndarray live_doubles(cnp.ndarray view):
    """One of MuJoCo's arrays, which must be such that it can be read and written in place."""
    if as_array(view, cnp.NPY_FLOAT64) is not view:
        raise TypeError(f"expected MuJoCo to hold contiguous float64; got {view.dtype}")
    return view


cdef inline tuple xy_of(cnp.ndarray position):
    return nth(position, 0), nth(position, 1)


cdef class HalfCheetahStep(MujocoStep):
    cdef tuple play(self, cnp.ndarray action):
        before = nth(self.qpos, 0)
        self.simulate(action)
        after = nth(self.qpos, 0)
        info = {"x_position": after, "x_velocity": self.speed(before, after)}
        reward = self.reward_for_running(info, action)
        self.observe_joints(1, self.qvel)
        return self.observation(), reward, False, False, info


cdef class SwimmerStep(MujocoStep):
    cdef tuple play(self, cnp.ndarray action):
        before = xy_of(self.qpos)
        self.simulate(action)
        info = self.position_info()
        self.note_travel(info, before, xy_of(self.qpos))
        reward = self.reward_for_running(info, action)
        self.observe_joints(2, self.qvel)
        return self.observation(), reward, False, False, info


cdef class Walker2dStep(MujocoStep):
    cdef tuple play(self, cnp.ndarray action):
        env, before = self.env, nth(self.qpos, 0)
        self.simulate(action)
        after, height = xy_of(self.qpos)
        info = {
            "x_position": after,
            "z_distance_from_origin": height - env.init_qpos[1],
            "x_velocity": self.speed(before, after),
        }
        is_upright = is_between(nth(self.qpos, 2), env._healthy_angle_range)
        is_healthy, survival = self.health(is_upright and is_between(height, env._healthy_z_range))
        reward = self.reward_for_running(info, action, survival)
        self.observe_joints(1, clipped_array(self.qvel, -10, 10))
        terminated = not is_healthy and env._terminate_when_unhealthy
        return self.observation(), reward, terminated, False, info

    cdef tuple health(self, bint is_standing):
        """Whether it is healthy, and the reward for that."""
        return is_standing, paid_if(is_standing, self.env._healthy_reward)


cdef class HopperStep(Walker2dStep):
    cdef tuple health(self, bint is_standing):
        low, high = self.env._healthy_state_range
        if is_double(low) and is_double(high):
            is_healthy = is_standing and (
                are_between(self.qpos, 2, low, high) and are_between(self.qvel, 0, low, high)
            )
        else:  # There may be bounds for each joint.
            is_healthy = self.env.is_healthy
        return is_healthy, is_healthy * self.env._healthy_reward


cdef bint are_between(cnp.ndarray values, Py_ssize_t start, double low, double high) noexcept:
    cdef Py_ssize_t i
    for i in range(start, cnp.PyArray_SIZE(values)):
        if not low < doubles_of(values)[i] < high:
            return False
    return True


cdef class AntStep(MujocoStep):
    cdef tuple play(self, cnp.ndarray action):
        env = self.env
        before = xy_of(self.body(env._main_body))
        self.simulate(action)
        info = self.position_info()
        self.note_travel(info, before, xy_of(self.body(env._main_body)))
        low, high = env._healthy_z_range
        is_finite = are_finite(self.qpos) and are_finite(self.qvel)
        cdef bint is_healthy = is_finite and low <= nth(self.qpos, 2) <= high
        low, high = env._contact_force_range
        forces = clipped_array(self.cfrc_ext, low, high)
        forward = info["reward_forward"] = info["x_velocity"] * env._forward_reward_weight
        effort = env._ctrl_cost_weight * self.sum_of_squares(action)
        contact = env._contact_cost_weight * self.sum_of_squares(forces)
        info["reward_ctrl"], info["reward_contact"] = -effort, -contact
        survival = info["reward_survive"] = paid_if(is_healthy, env._healthy_reward)
        self.observe_joints(2, self.qvel)
        if env._include_cfrc_ext_in_observation:
            self.observe(forces, 6)
        terminated = not is_healthy and env._terminate_when_unhealthy
        return self.observation(), forward + survival - (effort + contact), terminated, False, info


cdef class HumanoidStandupStep(MujocoStep):
    cdef tuple play(self, cnp.ndarray action):
        env = self.env
        self.simulate(action)
        height, info = nth(self.qpos, 2), self.position_info()
        info["z_distance_from_origin"] = height - env.init_qpos[2]
        self.note_tendons(info)
        lift = info["reward_linup"] = height / self.options.timestep
        effort, impact = self.costs(env._impact_cost_weight, env._impact_cost_range)
        info["reward_quadctrl"], info["reward_impact"] = -effort, -impact
        return self.observe_body(), lift - effort - impact + 1, False, False, info

    cdef int note_tendons(self, dict info) except -1:
        info["tendon_length"] = self.data.ten_length.copy()
        info["tendon_velocity"] = self.data.ten_velocity.copy()
        return 0

    cdef tuple costs(self, contact_weight, contact_range):
        effort = self.env._ctrl_cost_weight * self.sum_of_squares(self.ctrl)
        contact = contact_weight * self.sum_of_squares(self.cfrc_ext)
        return effort, clipped_cost(contact, contact_range)

    cdef cnp.ndarray observe_body(self):
        """Each part leaves out the world's row, or the root's free joint."""
        env, data = self.env, self.data
        self.observe_joints(2, self.qvel)
        if env._include_cinert_in_observation is True:
            self.observe(live_doubles(data.cinert), 10)
        if env._include_cvel_in_observation is True:
            self.observe(live_doubles(data.cvel), 6)
        if env._include_qfrc_actuator_in_observation is True:
            self.observe(live_doubles(data.qfrc_actuator), 6)
        if env._include_cfrc_ext_in_observation is True:
            self.observe(self.cfrc_ext, 6)
        return self.observation()


cdef class HumanoidStep(HumanoidStandupStep):
    cdef tuple masses, center  # What the centre of mass was last computed from, and that.

    cdef tuple play(self, cnp.ndarray action):
        env, before = self.env, self.mass_center()
        self.simulate(action)
        info = self.position_info()
        self.note_tendons(info)
        self.note_travel(info, before, self.mass_center())
        is_healthy = is_between(nth(self.qpos, 2), env._healthy_z_range)
        survival = info["reward_survive"] = paid_if(is_healthy, env._healthy_reward)
        forward = info["reward_forward"] = env._forward_reward_weight * info["x_velocity"]
        effort, contact = self.costs(env._contact_cost_weight, env._contact_cost_range)
        info["reward_ctrl"], info["reward_contact"] = -effort, -contact
        terminated = not is_healthy and env._terminate_when_unhealthy
        return self.observe_body(), forward + survival - (effort + contact), terminated, False, info

    cdef tuple mass_center(self):
        """Gymnasium's own function, whose order of summation depends on the CPU."""
        masses = self.model.body_mass.tobytes(), self.data.xipos.tobytes()
        if masses != self.masses:
            function = sys.modules[self.env_type.__module__].mass_center
            self.center, self.masses = xy_of(function(self.model, self.data)), masses
        return self.center


cdef class ReacherStep(MujocoStep):
    cdef tuple play(self, cnp.ndarray action):
        self.simulate(action)
        info = self.reaching_info(self.offset("fingertip", "target"), action)
        self.observe(self.qpos, 0, 2, self.cos)
        self.observe(self.qpos, 0, 2, self.sin)
        self.observe(self.qpos, 2)
        self.observe(self.qvel, 0, 2)
        self.observe(self.offset("fingertip", "target"), 0, 2)
        return self.observation(), info["reward_dist"] + info["reward_ctrl"], False, False, info

    cdef dict reaching_info(self, cnp.ndarray miss, cnp.ndarray action):
        return {
            "reward_dist": -self.length(miss) * self.env._reward_dist_weight,
            "reward_ctrl": -self.sum_of_squares(action) * self.env._reward_control_weight,
        }


cdef class PusherStep(ReacherStep):
    cdef tuple play(self, cnp.ndarray action):
        self.simulate(action)
        info = self.reaching_info(self.offset("object", "goal"), action)
        reach = self.length(self.offset("object", "tips_arm"))
        near = info["reward_near"] = -reach * self.env._reward_near_weight
        self.observe(self.qpos, 0, 7)
        self.observe(self.qvel, 0, 7)
        for name in ("tips_arm", "object", "goal"):
            self.observe(self.body(name))
        reward = info["reward_dist"] + info["reward_ctrl"] + near
        return self.observation(), reward, False, False, info


cdef class InvertedPendulumStep(MujocoStep):
    cdef tuple play(self, cnp.ndarray action):
        self.simulate(action)
        self.observe(self.qpos)
        self.observe(self.qvel)
        observation = self.observation()
        cdef bint has_fallen = not are_finite(observation) or fabs(nth(observation, 1)) > 0.2
        reward = 0 if has_fallen else 1
        return observation, reward, has_fallen, False, {"reward_survive": reward}


cdef class InvertedDoublePendulumStep(MujocoStep):
    cdef tuple play(self, cnp.ndarray action):
        self.simulate(action)
        tip = live_doubles(self.data.site_xpos)
        x, height = nth(tip, 0), nth(tip, 2)
        cdef bint has_fallen = height <= 1
        # A scalar's square comes from ``pow``, which need not round as a product does.
        distance = 0.01 * x**2 + (height - 2) ** 2
        velocity = 1e-3 * nth(self.qvel, 1) ** 2 + 5e-3 * nth(self.qvel, 2) ** 2
        survival = self.env._healthy_reward * (0 if has_fallen else 1)
        self.observe(self.qpos, 0, 1)
        self.observe(self.qpos, 1, PY_SSIZE_T_MAX, self.sin)
        self.observe(self.qpos, 1, PY_SSIZE_T_MAX, self.cos)
        self.observe(clipped_array(self.qvel, -10, 10))
        self.observe(clipped_array(live_doubles(self.data.qfrc_constraint), -10, 10), 0, 1)
        info = {
            "reward_survive": survival,
            "distance_penalty": -distance,
            "velocity_penalty": -velocity,
        }
        return self.observation(), survival - distance - velocity, has_fallen, False, info
