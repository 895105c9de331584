"""A batch that asked for one process moves to workers only where no result can tell."""

import copy
import os
import random
import signal
import subprocess
import sys
import threading
import time
import weakref
from functools import partial
from pathlib import Path

import ale_py
import gymnasium as gym
import mujoco
import numpy as np
import psutil
import pytest
import torch
from gymnasium import wrappers
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

import fastwrap
from fastwrap._compat.patch import moving, obstacles

from support import assert_same, run_python, write_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="envs move only on Linux")
fcntl = pytest.importorskip("fcntl")
gym.register_envs(ale_py)

#: By then a batch has tried to move.
SOON = 20


@pytest.fixture(autouse=True)
def _whatever_the_timings(monkeypatch):
    monkeypatch.setattr(moving, "shares_worth", lambda _, count: min(count, 3))
    monkeypatch.setattr(moving, "_LEAST_GAIN", 0)
    monkeypatch.setattr(moving, "_REST", 0)
    monkeypatch.setattr(obstacles, "usable_cores", lambda: 3)


def is_away(batch):
    return batch.unwrapped._schedule._forks is not None


def workers_of(batch):
    return [psutil.Process(x.pid) for x in batch.unwrapped._schedule._forks.shards.workers]


def as_in_cleanrl():
    env = wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(gym.make("Hopper-v5")))
    env = wrappers.NormalizeObservation(wrappers.ClipAction(env))
    env = wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda x: np.clip(x, -10, 10))


def both(build, **options):
    """The patched batch, the peer's, and the patch. Both have been reset."""
    theirs = build()
    with fastwrap.patch(**options) as patched:
        ours = build()
    if isinstance(theirs, gym.vector.VectorEnv):
        assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    else:
        assert_same(ours.reset(), theirs.reset())
    theirs.action_space.seed(0)
    return ours, theirs, patched


def compare(ours, theirs, steps=SOON):
    sample, is_vector = theirs.action_space.sample, isinstance(theirs, gym.vector.VectorEnv)
    for _ in range(steps):
        actions = sample() if is_vector else np.array([sample() for _ in range(theirs.num_envs)])
        assert_same(ours.step(actions), theirs.step(actions), ignore=["t"])


def reason_to_stay(build, hold=lambda _: None, **options):
    with fastwrap.patch(**options) as patched:
        venv = build()
    venv.reset()
    held = hold(venv)
    for _ in range(SOON):
        venv.step(np.array([venv.action_space.sample() for _ in range(venv.num_envs)]))
    assert not is_away(venv), held
    venv.close()
    (line,) = (x for x in patched.report().splitlines() if "stayed in this process" in x)
    return line


def hoppers(wrapper=None, count=3, **options):
    return partial(make_vec_env, "Hopper-v5", count, 0, wrapper_class=wrapper, **options)


def test_robots_move_and_come_back_in_their_exact_state():
    folders = iter(["theirs", "ours"])
    ours, theirs, patched = both(lambda: hoppers(count=5, monitor_dir=next(folders))())
    assert ours.envs[0].spec.id == "Hopper-v5"  # A look before the first step.
    for gravity in (-5, -15):
        compare(ours, theirs, 60)
        assert is_away(ours)
        assert_same(ours.buf_rews, theirs.buf_rews)
        for mine, other in zip(ours.envs, theirs.envs, strict=True):
            assert mine.get_episode_rewards() == other.get_episode_rewards() != []
            for read in (lambda x: x.qpos, lambda x: x.contact.pos, lambda x: x.efc_force):
                assert_same(read(mine.unwrapped.data), read(other.unwrapped.data))
            mine.unwrapped.model.opt.gravity[2] = other.unwrapped.model.opt.gravity[2] = gravity
        del mine
    compare(ours, theirs)
    workers = workers_of(ours)
    ours.close(), theirs.close()
    assert not any(worker.is_running() for worker in workers)
    assert ours.envs[4].get_total_steps() == theirs.envs[4].get_total_steps()
    logs = [fastwrap.load_results(x)[["r", "l"]].values.tolist() for x in ("ours", "theirs")]
    assert sorted(logs[0]) == sorted(logs[1])
    assert "DummyVecEnv of 5 x Hopper-v5 moved to 3 processes" in patched.report()


def test_atari_moves_under_a_frame_stack():
    def build():
        env_kwargs = {"repeat_action_probability": 0.25}
        return VecFrameStack(
            make_atari_env("BreakoutNoFrameskip-v4", 2, 0, env_kwargs=env_kwargs), 4
        )

    ours, theirs, _ = both(build)
    compare(ours, theirs, 220)
    assert is_away(ours), ours.unwrapped._schedule.whereabouts.reason
    screens = [x.envs[1].unwrapped.ale.getScreenRGB() for x in (ours, theirs)]
    assert_same(*screens)
    compare(ours, theirs)
    assert_same(ours.reset(), theirs.reset())
    compare(ours, theirs)
    assert is_away(ours), ours.unwrapped._schedule.whereabouts.reason


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_own_functions_move_with_the_promise(mode):
    build = partial(gym.vector.SyncVectorEnv, [as_in_cleanrl] * 3, autoreset_mode=mode)
    ours, theirs, _ = both(build, parallel=True)
    for _ in range(6):  # Some of the moves come just after an episode's end.
        compare(ours, theirs, 19)
        assert is_away(ours)
        assert_same(*([x.mean for x in each.get_attr("obs_rms")] for each in (ours, theirs)))


def test_a_touch_between_the_halves_of_a_step_counts_for_that_step():
    ours, theirs, _ = both(hoppers())
    compare(ours, theirs)
    for venv in (ours, theirs):
        venv.step_async(np.ones((3, 3)))
        venv.envs[2].unwrapped.data.qvel[:] = 1
    assert_same(ours.step_wait(), theirs.step_wait(), ignore=["t"])


def test_training_ends_with_the_same_weights():
    def train():
        model = PPO("MlpPolicy", hoppers()(), n_steps=64, n_epochs=1, seed=0).learn(384)
        return model.policy.parameters_to_vector(), model.env

    with fastwrap.patch():
        weights, venv = train()
    assert is_away(venv)
    assert_same(weights, train()[0])


def test_snapshots_copies_and_forks_have_the_real_envs():
    ours, theirs, _ = both(partial(make_vec_env, "Pendulum-v1", 3, 0))
    actions = np.ones((3, 1))
    compare(ours, theirs)
    twin, data = copy.deepcopy(ours), fastwrap.snapshot(ours)
    expected = theirs.step(actions)
    assert_same(twin.step(actions), expected)
    for _ in range(SOON):
        ours.step(actions)
    assert is_away(ours), ours.unwrapped._schedule.whereabouts.reason
    fastwrap.restore(ours, data)
    assert_same(ours.step(actions), expected)
    compare(ours, theirs)
    rewards = theirs.step(actions)[1]
    if not (pid := os.fork()):
        os._exit(int(not np.array_equal(ours.step(actions)[1], rewards)))
    assert os.waitpid(pid, 0)[1] == 0


@pytest.mark.parametrize(
    "hold",
    [
        lambda venv: venv.envs,
        lambda venv: venv.envs[0],
        lambda venv: venv.envs[2].step,
        lambda venv: venv.envs[2].episode_returns,
        lambda venv: venv.envs[2].action_space,
        lambda venv: venv.envs[2].unwrapped.np_random,
        lambda venv: venv.envs[2].unwrapped.np_random.bit_generator,
        lambda venv: weakref.ref(venv.envs[2]),
        lambda venv: weakref.proxy(venv.envs[2].unwrapped),
        lambda venv: venv.envs[2].unwrapped.data,
        lambda venv: venv.envs[2].unwrapped.data.qpos[1:],
        lambda venv: venv.envs[2].unwrapped.data.body("torso").xpos,
        lambda venv: venv.envs[2].unwrapped.model,
        lambda venv: venv.envs[2].unwrapped.model.opt,
        lambda venv: venv.envs[2].unwrapped.model.opt.gravity,
        lambda venv: venv.envs[2].unwrapped.mujoco_renderer,
    ],
)
def test_a_batch_stays_while_the_program_holds_a_part_of_it(hold):
    assert "env" in reason_to_stay(hoppers(), hold, parallel=True).partition(", as")[2]


class Holding(gym.Wrapper):
    def __init__(self, env, value):
        super().__init__(env)
        self.value = value


class Drawing(gym.Wrapper):
    def reset(self, **keywords):
        self.luck = self.draw()
        return self.env.reset(**keywords)


class Thinking(gym.RewardWrapper):
    def reward(self, reward):
        return float(torch.tensor(reward))


class Gambling(gym.Wrapper):
    def step(self, action):
        return self.env.step(np.random.rand(3) if action is None else action)


class Rotating(gym.Wrapper):
    def step(self, action):
        self.file = open("log", "a") if action is None else None  # noqa: SIM115
        return self.env.step(action)


def test_each_reason_to_stay_is_reported(monkeypatch):
    promised = partial(reason_to_stay, parallel=True)
    assert "one env" in reason_to_stay(hoppers(count=1))
    assert "buf_obs" in reason_to_stay(hoppers(), lambda venv: venv.buf_obs)
    assert "Thinking is not a standard class" in reason_to_stay(hoppers(Thinking))
    assert "use torch" in promised(hoppers(Thinking))
    assert "Holding.value" in promised(hoppers(partial(Holding, value=[])))
    assert "a snapshot could not" in promised(hoppers(lambda x: Holding(x, threading.Thread())))
    assert "a set loses its order" in promised(hoppers(lambda x: Holding(x, set())))
    assert "draw from random" in promised(hoppers(Gambling))
    assert "open files" in promised(hoppers(Rotating))
    assert "env 1 renders" in promised(
        partial(make_vec_env, "CartPole-v1", 2, wrapper_class=wrappers.RenderCollection)
    )
    for draw in (np.random.random, random.random):
        monkeypatch.setattr(Drawing, "draw", staticmethod(draw), raising=False)
        assert "draw from random" in promised(hoppers(Drawing))

    def with_a_function(env):
        env.unwrapped.control_cost = lambda action: 0
        return env

    assert "<lambda>, which is the program's own" in reason_to_stay(hoppers(with_a_function))
    monkeypatch.setattr(HopperEnv, "control_cost", lambda self, action: 0)
    assert "HopperEnv is not a standard class" in reason_to_stay(hoppers())


def test_a_batch_comes_back_when_the_process_changes_under_it():
    ours, theirs, patched = both(hoppers())
    compare(ours, theirs)
    mujoco.set_mjcb_control(lambda _, data: data.ctrl.fill(0))
    try:
        compare(ours, theirs, 2 * SOON)
    finally:
        mujoco.set_mjcb_control(None)
    assert "MuJoCo a callback" in patched.report()


def test_box2d_moves_with_the_promise():
    ours, theirs, _ = both(partial(make_vec_env, "LunarLander-v3", 3, 0), parallel=True)
    for _ in range(2):
        compare(ours, theirs, 70)
        assert is_away(ours), ours._schedule.whereabouts.reason
        assert_same(*(tuple(x.envs[2].unwrapped.lander.position) for x in (ours, theirs)))


def test_workers_keep_no_pipe_and_no_lock_of_the_programs():
    ours, theirs, _ = both(hoppers())
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child, open("lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        compare(ours, theirs)
        child.stdin.close()
        assert child.wait(30) == 0
    with open("lock") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert is_away(ours)


class Signalling(gym.Wrapper):
    """The env that is given a 2 signals the main process in the middle of its step."""

    def __init__(self, env):
        super().__init__(env)
        self.main, self.bonus = os.getpid(), 0

    def step(self, action):
        if action[0] == 2:
            os.kill(self.main, signal.SIGUSR1)
            time.sleep(0.1)
        observation, reward, *rest = self.env.step(action)
        return observation, reward + self.bonus, *rest


@pytest.mark.parametrize("sender", [0, 2])
def test_a_signals_handler_may_use_the_envs_in_the_middle_of_a_step(sender):
    ours, theirs, _ = both(hoppers(Signalling), parallel=True)
    compare(ours, theirs)
    actions, seen = np.zeros((3, 3)), []
    actions[sender] = 2
    before = signal.signal(signal.SIGUSR1, lambda *_: seen.append(ours.get_attr("bonus")))
    try:
        assert is_away(ours)
        result = ours.step(actions)
        assert (seen, is_away(ours)) == ([[0, 0, 0]], False)
        assert_same(result, theirs.step(actions), ignore=["t"])
    finally:
        signal.signal(signal.SIGUSR1, before)
    compare(ours, theirs, 2 * SOON)


class Opening(gym.Wrapper):
    def step(self, action):
        self.file = Path("log").open("a") if action[0] == 2 else None  # noqa: SIM115
        return self.env.step(action)


def test_an_env_that_cannot_come_back_is_never_seen_stale():
    ours, theirs, _ = both(hoppers(Opening), parallel=True)
    compare(ours, theirs)
    for venv in (ours, theirs):
        venv.step(np.full((3, 3), 2.0))
    with pytest.raises(ValueError, match="opened or closed a file"):
        _ = ours.envs
    compare(ours, theirs)
    assert ours.envs[2].file is None


class RefusedError(Exception):
    def __init__(self, what, value):
        super().__init__(f"{what} {value}")


class Failing(gym.Wrapper):
    def step(self, action):
        if action[0] > 1:
            raise RefusedError("action", action[0])
        return self.env.step(action)


@pytest.mark.parametrize("firsts", [(0, 2, 3), (0, 0, 3), (4, 2, 3)])
def test_the_first_envs_own_exception_is_raised(firsts):
    ours, theirs, _ = both(hoppers(Failing), parallel=True)
    compare(ours, theirs)
    with pytest.raises(RefusedError, match=str(next(filter(None, firsts)))):
        ours.step(np.array(firsts, float)[:, None].repeat(3, 1))
    ours.seed(1), theirs.seed(1)
    assert_same(ours.reset(), theirs.reset())


def test_envs_after_one_that_refuses_its_action_do_not_step():
    ours, theirs, _ = both(partial(make_vec_env, "CartPole-v1", 3, 0))
    compare(ours, theirs)
    assert is_away(ours), ours.unwrapped._schedule.whereabouts.reason
    for venv in (ours, theirs):
        with pytest.raises(AssertionError, match="invalid"):
            venv.step(np.array([0, 2, 0]))
    compare(ours, theirs)


def test_a_killed_worker_leaves_no_stale_envs():
    ours, theirs, _ = both(hoppers())
    compare(ours, theirs)
    workers = workers_of(ours)
    workers[0].kill()
    for use in (lambda: ours.step(np.zeros((3, 3))), lambda: ours.envs, ours.reset):
        with pytest.raises(fastwrap.WorkerError, match="SIGKILL"):
            use()
    ours.close()
    assert not any(worker.is_running() for worker in workers)
    with pytest.raises(gym.error.ClosedEnvironmentError):
        _ = ours.envs


SCRIPT = """
import sys, time
import gymnasium as gym

class Noting(gym.Wrapper):
    def __init__(self, env, number):
        super().__init__(env)
        self.file, self.steps = open(f"{number}.txt", "a"), 0
        self.file.write("made ")

    def step(self, action):
        time.sleep(0.002)
        self.steps += 1
        self.file.write("step ")
        return self.env.step(action)

    def close(self):
        self.file.write(f"closed after {self.steps}")
        self.file.close()

envs = gym.vector.SyncVectorEnv([lambda n=n: Noting(gym.make("Pendulum-v1"), n) for n in range(2)])
envs.reset(seed=0)
for _ in range(40):
    envs.step(envs.action_space.sample())
if sys.argv[1] == "closed after 40":
    envs.close()
"""


@pytest.mark.skipif(len(psutil.Process().cpu_affinity()) < 2, reason="it needs two cores")
@pytest.mark.parametrize("ending", ["closed after 40", ""])
def test_side_effects_happen_once_under_the_command(ending):
    result = run_python("-m", "fastwrap", "exec", "--parallel", write_script(SCRIPT), ending)
    assert "SyncVectorEnv of 2 x Pendulum-v1 moved to 2 processes" in result.stderr
    assert Path("1.txt").read_text() == "made " + "step " * 40 + ending
