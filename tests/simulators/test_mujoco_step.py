"""The fused MuJoCo step gives Gymnasium's bytes and types, or leaves the step to Gymnasium.

This file needs only MuJoCo, so that `.ci/python` can run it on the oldest and newest versions.
"""

import copy
import functools
import os
import pickle
import signal
import time
from contextlib import closing

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.envs.mujoco import hopper_v5, humanoid_v5, mujoco_env

import fastwrap
from fastwrap import vector
from fastwrap._simulators.mujoco_step import fused_step

from support import assert_same, run_python, write_script

RUNNING = {
    "forward_reward_weight": 2,
    "ctrl_cost_weight": np.float32(0.3),
    "exclude_current_positions_from_observation": False,
    "frame_skip": 3,
}
UPRIGHT = {**RUNNING, "healthy_reward": 3, "terminate_when_unhealthy": False}
BODY = {f"include_{x}_in_observation": False for x in ("cinert", "cvel", "qfrc_actuator")}
#: For each env, sets of options that together change every one that bears on a step.
OPTIONS = {
    "Ant": [
        {**UPRIGHT, "contact_cost_weight": 1, "main_body": "front_left_leg"},
        {"healthy_z_range": [0.4, 0.8], "contact_force_range": (0, 30)},
        {"include_cfrc_ext_in_observation": False, "contact_force_range": (-np.arange(6), 9)},
    ],
    "HalfCheetah": [RUNNING, {"ctrl_cost_weight": np.float64(0.2), "xml_file": "humanoid.xml"}],
    "Hopper": [
        {**UPRIGHT, "healthy_z_range": (1, 2), "healthy_angle_range": np.float32([-1, 1])},
        {"healthy_state_range": (-2, 2), "healthy_reward": np.float32(2)},
        {"healthy_state_range": (-np.arange(1, 11), 3)},
    ],
    "Humanoid": [
        {**UPRIGHT, **BODY, "contact_cost_weight": 1e-3, "contact_cost_range": (0.5, 2)},
        {"healthy_z_range": (1.2, 3), "include_cfrc_ext_in_observation": False},
    ],
    "HumanoidStandup": [
        {**BODY, "uph_cost_weight": 2, "ctrl_cost_weight": 1, "impact_cost_range": (0.1, 0.2)},
        {"impact_cost_weight": 1e-3, "include_cfrc_ext_in_observation": False, "frame_skip": 2},
        {"exclude_current_positions_from_observation": False},
    ],
    "InvertedDoublePendulum": [{"healthy_reward": 3, "frame_skip": 1}],
    "InvertedPendulum": [{"frame_skip": 1}],
    "Pusher": [{"reward_near_weight": 2, "reward_dist_weight": 0.3, "reward_control_weight": 7}],
    "Reacher": [{"reward_dist_weight": np.float32(0.3), "reward_control_weight": 0.7}],
    "Swimmer": [RUNNING],
    "Walker2d": [
        {**UPRIGHT, "healthy_z_range": (1.1, 2), "healthy_angle_range": (-0.3, 0.3)},
        {"healthy_reward": np.float32(0.1)},
    ],
}


def exact(value):
    """What is equal only for the same types, order of keys and bytes."""
    if isinstance(value, dict):
        return [(key, exact(each)) for key, each in value.items()]
    if isinstance(value, tuple):
        return [exact(each) for each in value]
    return type(value), np.shape(value), np.asarray(value).dtype, np.asarray(value).tobytes()


class Pair:
    """Two like envs, of which one is stepped as a batch would step it."""

    def __init__(self, name, **options):
        self.envs = [gym.make(f"{name}-v5", disable_env_checker=True, **options) for _ in "ab"]
        self.fused, self.rng = fused_step(self.envs[0]), np.random.default_rng(0)
        for env in self.envs:
            env.reset(seed=0)

    def step(self, action):
        ours, theirs = self.fused.step_inside(self.envs[0], action), self.envs[1].step(action)
        assert exact(ours) == exact(theirs)
        if has_ended := theirs[2] or theirs[3]:
            assert exact(self.envs[0].reset()) == exact(self.envs[1].reset())
        return has_ended

    def play(self, steps):
        """Returns how many episodes ended."""
        shape = self.envs[0].action_space.shape
        dtypes = self.rng.choice([np.float32, np.float64], steps)
        return sum(self.step(self.rng.normal(0, 0.7, shape).astype(each)) for each in dtypes)


@pytest.fixture
def general_steps(monkeypatch):
    """Notes each of Gymnasium's own steps, which alone call ``mj_step`` with a keyword."""
    calls, mj_step = [], mujoco.mj_step

    def noting(*arguments, **keywords):
        calls.extend(keywords)
        mj_step(*arguments, **keywords)

    monkeypatch.setattr(mujoco, "mj_step", noting)
    return calls


@pytest.mark.parametrize("name", OPTIONS)
def test_whole_episodes(name, general_steps):
    assert Pair(name).play(1010) > 0
    assert len(general_steps) == 1010


@pytest.mark.parametrize("name", OPTIONS)
def test_every_option(name, general_steps):
    for options in OPTIONS[name]:
        Pair(name, **options).play(80)
    assert len(general_steps) == 80 * len(OPTIONS[name])


@pytest.mark.parametrize("name", OPTIONS)
def test_changes_between_steps(name):
    def change_model(robot):
        robot.model.opt.timestep *= 0.9
        robot.model.body_mass[1] *= 2
        robot.init_qpos = robot.init_qpos + 0.01

    def change_settings(robot):
        for key, value in vars(robot).items():
            if key.endswith(("_weight", "healthy_reward", "frame_skip")):
                setattr(robot, key, value * 2)

    def replace_simulation(robot):
        robot.model, robot.data = robot._initialize_simulation()

    def blow_up(robot):
        robot.data.qvel[0] = np.nan

    pair = Pair(name)
    for change in (change_model, change_settings, replace_simulation, blow_up):
        pair.play(5)
        for env in pair.envs:
            change(env.unwrapped)
    pair.play(5)


@pytest.mark.parametrize("name", ["Ant", "Hopper", "Humanoid", "Reacher", "InvertedPendulum"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_unusual_actions(name):
    pair = Pair(name)
    ones = np.ones(pair.envs[0].action_space.shape)
    odd = [ones.astype(dtype) for dtype in (int, np.float16, ">f8")]
    for action in [
        *odd,
        list(ones),
        np.repeat(ones, 2)[::2],
        ones * 1e200,
        ones * np.nan,
        -0 * ones,
    ]:
        pair.step(action)
    with pytest.raises(ValueError, match="Action dimension mismatch"):
        pair.step(np.ones(50))


@functools.wraps(hopper_v5.HopperEnv.control_cost)
def no_cost(*_):
    return 0.0


PATCHES = {
    "class": lambda patch, _: patch.setattr(hopper_v5.HopperEnv, "control_cost", no_cost),
    "property": lambda patch, _: patch.setattr(hopper_v5.HopperEnv, "is_healthy", False),
    "base": lambda patch, _: patch.setattr(mujoco_env.MujocoEnv, "dt", 1.0),
    "instance": lambda patch, robot: patch.setattr(robot, "control_cost", no_cost),
    "step": lambda patch, robot: patch.setattr(robot, "step", lambda _: (0, 0, False, False, {})),
    "subclass": lambda patch, robot: patch.setattr(
        robot, "__class__", type("HopperEnv", (hopper_v5.HopperEnv,), {"control_cost": no_cost})
    ),
}


@pytest.mark.parametrize("kind", PATCHES)
def test_a_patch_takes_effect_at_once(kind, monkeypatch):
    pair = Pair("Hopper")
    pair.play(3)
    for env in pair.envs:
        PATCHES[kind](monkeypatch, env.unwrapped)
    pair.play(3)
    assert fused_step(pair.envs[0]) is None


def test_a_patched_function_takes_effect_at_once(monkeypatch):
    pair = Pair("Humanoid")
    pair.play(3)
    monkeypatch.setattr(humanoid_v5, "mass_center", lambda _, data: data.qvel[:2].copy())
    pair.play(3)
    assert fused_step(pair.envs[0]) is None


@pytest.mark.parametrize("module", [gym, mujoco, np])
def test_an_unknown_version_takes_the_general_path(module, monkeypatch):
    with fastwrap.make("Hopper-v5") as venv:
        assert "<HopperEnv[fused]<Hopper-v5>>" in str(venv)
    monkeypatch.setattr(module, "__version__", "9.0.0.dev0")
    with fastwrap.make("Hopper-v5") as venv:
        assert "<HopperEnv<Hopper-v5>>" in str(venv)


def test_an_older_env_takes_the_general_path():
    with pytest.warns(DeprecationWarning, match="out of date"):
        assert fused_step(gym.make("Hopper-v4")) is None


def like_cleanrl():
    env = gym.wrappers.ClipAction(gym.make("Hopper-v5", max_episode_steps=20))
    return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(env))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_under_anyones_wrappers(mode, general_steps):
    mode = gym.vector.AutoresetMode(mode)
    actions = np.random.default_rng(0).normal(size=(50, 2, 3)).astype(np.float32)

    def play(cls):
        with closing(cls([like_cleanrl] * 2, autoreset_mode=mode)) as envs:
            return [envs.reset(seed=0), *map(envs.step, actions)]

    ours = play(vector.SyncVectorEnv)
    assert not general_steps
    assert_same(ours, play(gym.vector.SyncVectorEnv))
    assert_same(ours, play(vector.AsyncVectorEnv))


def test_the_env_is_left_as_it_was_made():
    with fastwrap.DummyVecEnv([lambda: gym.make("Hopper-v5")]) as venv:
        venv.reset()
        robot = venv.envs[0].unwrapped
        before = set(vars(robot))
        venv.step(np.zeros((1, 3)))
        assert set(vars(robot)) == before


@pytest.mark.parametrize("copy_of", [copy.deepcopy, lambda venv: pickle.loads(pickle.dumps(venv))])
def test_a_copy_of_a_batch_steps_its_own_envs(copy_of, general_steps):
    with fastwrap.DummyVecEnv([lambda: gym.make("Hopper-v5")]) as venv, copy_of(venv) as other:
        for each in (venv, other):
            each.seed(0)
            each.reset()
        assert_same(other.step(np.ones((1, 3))), venv.step(np.ones((1, 3))))
    assert not general_steps


def test_mujocos_profiler_stops_only_if_nobody_has_set_its_clock():
    readings = []
    with fastwrap.DummyVecEnv([lambda: gym.make("Hopper-v5")]) as venv:
        venv.reset()
        venv.step(np.zeros((1, 3)))
        assert venv.envs[0].unwrapped.data.timer[0].duration == 0
        assert mujoco.get_mjcb_time() is None
        mujoco.set_mjcb_time(lambda: readings.append(None) or time.perf_counter())
        try:
            venv.step(np.zeros((1, 3)))
        finally:
            mujoco.set_mjcb_time(None)
    assert readings


def test_a_snapshot_goes_on_fused(general_steps):
    actions = np.random.default_rng(0).normal(size=(10, 2, 17))
    with vector.make("Humanoid-v5", 2, seed=0, n_workers=0) as env:
        env.reset()
        env.step(actions[0])
        saved = fastwrap.snapshot(env)
        first = list(map(env.step, actions))
        fastwrap.restore(env, saved)
        assert_same(list(map(env.step, actions)), first, ignore=["t"])
    assert not general_steps


class Telling(gym.Wrapper):
    def step(self, action):
        *step, info = self.env.step(action)
        return *step, {**info, "is_fused": "step" in vars(self.unwrapped), "pid": os.getpid()}


def test_a_restarted_worker_goes_on_fused():
    with fastwrap.make("Hopper-v5", restart=1, wrapper=Telling) as venv:
        venv.reset()
        os.kill(venv.step(np.zeros((1, 3)))[3][0]["pid"], signal.SIGKILL)
        with pytest.warns(RuntimeWarning):
            assert venv.step(np.zeros((1, 3)))[3][0]["worker_restarted"]
        assert venv.step(np.zeros((1, 3)))[3][0]["is_fused"]


def test_a_script_under_exec_is_fused():
    script = write_script("""
        import gymnasium as gym
        print(gym.vector.SyncVectorEnv([lambda: gym.make("Hopper-v5")]))
    """)
    assert "HopperEnv[fused]" in run_python("-m", "fastwrap", "exec", script).stdout
