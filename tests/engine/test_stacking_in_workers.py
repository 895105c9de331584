"""Workers stack frames for the wrapper above them, and its results are as if it had."""

import copy
import os
import signal
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from painted import Painted

import fastwrap
from fastwrap import _core, vector

from envs import Random, image_space, vector_space
from support import assert_same

pytestmark = pytest.mark.light

FNS = [partial(Painted, length, tag) for tag, length in enumerate([1, 3, 7])]
ACTIONS = np.zeros(len(FNS), int)
in_workers = partial(fastwrap.SubprocVecEnv, start_method="fresh", n_workers=1)


def is_from_workers(stacks):
    while isinstance(stacks.base, np.ndarray):
        stacks = stacks.base
    return not stacks.flags.owndata


def assert_same_steps(ours, theirs, count=25):
    """Returns our last observations."""
    for _ in range(count):
        step = ours.step(ACTIONS)
        observations, _, *rest = theirs.step(ACTIONS)  # The rewards differ in precision.
        assert_same([step[0], *step[2:]], [observations, *rest], ignore=["t"])
    return step[0]


@pytest.fixture
def stacks():
    """A stack over workers and one over envs in this process, both reset."""
    ours, theirs = (fastwrap.VecFrameStack(x(FNS), 4) for x in (in_workers, fastwrap.DummyVecEnv))
    with ours, theirs:
        assert_same(ours.reset(), theirs.reset())
        yield ours, theirs


@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
def test_make_stacks_in_workers(make):
    options = {"frame_stack": 4, "seed": 0, "start_method": "fresh"}
    with make(FNS, n_workers=2, **options) as ours, make(FNS, n_workers=0, **options) as theirs:
        assert_same(ours.reset(), theirs.reset())
        assert is_from_workers(assert_same_steps(ours, theirs)) == _core.CAN_LEASE


@pytest.mark.parametrize(
    ("mode", "padding"),
    [("NextStep", "reset"), ("SameStep", "zero"), ("Disabled", np.full((64, 64, 3), 9, np.uint8))],
    ids=["next", "same", "disabled"],
)
def test_every_autoreset_mode_and_padding(mode, padding):
    bases = (
        vector.AsyncVectorEnv(
            FNS, context="fresh", autoreset_mode=mode, n_workers=1, caller_steps=True
        ),
        vector.SyncVectorEnv(FNS, autoreset_mode=mode),
    )
    ours, theirs = (vector.FrameStackObservation(x, 3, padding_type=padding) for x in bases)
    with ours, theirs:
        assert_same(ours.reset(), theirs.reset())
        for turn in range(30):
            step = ours.step(ACTIONS)
            assert_same(step, theirs.step(ACTIONS))
            assert is_from_workers(step[0]) == _core.CAN_LEASE
            if mode == "Disabled" or turn % 7 == 0:
                options = {"reset_mask": step[2] | [True, False, False]}
                assert_same(ours.reset(options=options), theirs.reset(options=options))
        for env in bases:  # The wrapper misses this, and so expects other episodes to start.
            env.reset()
        assert_same(ours.step(ACTIONS), theirs.step(ACTIONS))


def test_each_large_leaf_of_a_dict_is_stacked_there():
    space = spaces.Dict(a=image_space(64, 64, 3), b=vector_space(), c=image_space(3, 70, 70))
    fns = [partial(Random, space)] * 3
    ours, theirs = (fastwrap.VecFrameStack(x(fns), 2) for x in (in_workers, fastwrap.DummyVecEnv))
    with ours, theirs:
        ours.seed(0)
        theirs.seed(0)
        assert_same(ours.reset(), theirs.reset())
        last = assert_same_steps(ours, theirs)
        assert [is_from_workers(last[key]) for key in "abc"] == [
            _core.CAN_LEASE,
            0,
            _core.CAN_LEASE,
        ]


def test_the_envs_under_a_stack_still_give_single_frames(stacks):
    for _ in range(3):
        assert_same_steps(*stacks, 2)
        assert_same_steps(*(each.venv for each in stacks), 1)
    assert_same(*(each.venv.reset() for each in stacks))
    assert_same_steps(*stacks)


def test_a_second_stack_has_a_history_of_its_own(stacks):
    seconds = [fastwrap.VecFrameStack(each.venv, 2) for each in stacks]
    assert_same(*(each.reset() for each in seconds))
    for _ in range(5):
        assert_same_steps(*seconds, 2)
        assert_same_steps(*stacks, 2)


def test_the_history_can_be_read_copied_and_replaced(stacks):
    last = assert_same_steps(*stacks, 5)
    kept = copy.deepcopy(stacks[0].stacked_obs)
    assert_same(stacks[0].stackedobs, last)
    for each in stacks:
        each.step_async(ACTIONS)
        each.stackedobs = np.flip(last, 0)
    assert_same(*(each.step_wait() for each in stacks), dtypes=False)
    latest = assert_same_steps(*stacks)
    stacks[0].close()
    assert_same(stacks[0].stackedobs, latest)
    assert_same(kept.stacked_obs, last)


class Inverting(fastwrap.VecEnvWrapper):
    """Changes the frames of steps in place, as wrappers written for SB3 may."""

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        step = self.venv.step_wait()
        np.invert(step[0], out=step[0])
        return step


def test_a_wrapper_in_between_may_change_frames_in_place(stacks):
    assert_same_steps(*stacks, 3)
    for each in stacks:
        each.venv = Inverting(each.venv)
    assert_same(*(each.reset() for each in stacks))
    assert_same_steps(*stacks)


class Dying(Painted):
    """Dies on action 3, after the envs before it have written their results."""

    def step(self, action):
        if action == 3:
            os._exit(1)
        return super().step(action)


@pytest.mark.filterwarnings("ignore:replacing a worker")
def test_a_lost_worker_leaves_the_history_whole():
    fns = [partial(Dying, 99, tag) for tag in range(3)]
    with fastwrap.VecFrameStack(in_workers(fns, restart=1), 3) as venv:
        first = venv.reset()
        last = [venv.step(ACTIONS)[0] for _ in range(4)][-1]
        observations, _, dones, infos = venv.step(np.array([0, 0, 3]))
        assert dones.all()
        assert_same(observations, first)
        finals = np.stack([info["terminal_observation"] for info in infos])
        assert_same(finals, np.concatenate([last[..., 3:], last[..., 6:]], -1))
        again = [venv.step(ACTIONS)[0].copy() for _ in range(4)][-1]
        assert_same(again, last)
        assert is_from_workers(venv.step(ACTIONS)[0]) == _core.CAN_LEASE


def test_a_step_that_was_given_up_leaves_no_trace(stacks):
    for _ in range(10):
        last = assert_same_steps(*stacks, 2)
        kept = last.copy()
        stacks[0].step_async(ACTIONS)
        assert_same(*(each.reset() for each in stacks))
        assert_same(last, kept)


def halves(ordered, mode="NextStep"):
    """Two batches of the same six envs: in halves over two workers, and each alone."""
    options = {"frame_stack": 3, "pipeline": "raw", "autoreset_mode": mode}
    parts = {"batch_size": 3, "ordered": ordered, "n_workers": 2, "start_method": "fresh"}

    alone = [vector.make(fn, n_workers=0, **options) for fn in FNS * 2]
    return vector.make(FNS * 2, **parts, **options), alone


def assert_each_as_alone(step, alone, is_reset):
    for stack, env_id in zip(step[0], step[4]["env_id"], strict=True):
        env = alone[env_id]
        expected = env.reset() if is_reset[env_id] else env.step([0])
        is_reset[env_id] = False
        assert_same(stack, expected[0][0])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("ordered", [True, False])
def test_partial_batches_are_stacked_there(ordered, mode):
    ours, alone = halves(ordered, mode)
    leased, kept = [], []
    with ours:
        for _ in range(2):  # The second reset gives up steps that are under way.
            ours.async_reset()
            is_reset = [True] * 6
            for turn in range(30):
                step = ours.recv()
                assert_each_as_alone(step, alone, is_reset)
                leased.append(is_from_workers(step[0]))
                kept += [(step[0], step[0].copy())] * (len(leased) == 9)
                ours.send(ACTIONS, step[4]["env_id"][:: -1 if turn % 2 else 1])
                ours.unwrapped.get_attr("spec")  # Both halves are then ready.
    assert leased[6:30] + leased[36:] == [_core.CAN_LEASE] * 48
    assert_same(*zip(*kept, strict=True))


def test_envs_that_come_back_in_other_company_are_copied():
    ours, alone = halves(ordered=False)
    rng, idle, is_reset = np.random.default_rng(0), [], [True] * 6
    with ours:
        ours.async_reset()
        for _ in range(300):
            if len(idle) < 3 or (len(idle) == 3 and rng.random() < 0.5):
                step = ours.recv()
                assert_each_as_alone(step, alone, is_reset)
                idle += step[4]["env_id"].tolist()
            else:
                rng.shuffle(idle)
                count = rng.choice([1, 3, 3, 3])
                ours.send(ACTIONS[:count], idle[:count])
                del idle[:count]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_restart_leaves_partial_stacks_whole():
    options = {"batch_size": 3, "ordered": True, "n_workers": 2, "start_method": "fresh"}
    base = vector.make(FNS * 2, pipeline="raw", monitor=False, restart=1, **options)
    histories, has_ended, restarts = {}, dict.fromkeys(range(6), True), 0
    with vector.FrameStackObservation(base, 3) as env:
        pid = base.unwrapped.get_attr("pid")[0]
        env.async_reset()
        for turn in range(24):
            stacks, _, terminated, truncated, infos = env.recv()
            frames = base.unwrapped._engine.buffers.observations[0]
            for row, env_id in enumerate(infos["env_id"]):
                frame = frames[env_id].copy()
                histories[env_id] = (
                    [frame] * 3 if has_ended[env_id] else [*histories[env_id], frame]
                )
                has_ended[env_id] = terminated[row] or truncated[row]
                assert_same(stacks[row], np.stack(histories[env_id][-3:]))
            restarts += "worker_restarted" in infos
            env.send(ACTIONS)
            if turn == 8:
                os.kill(pid, signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
    assert restarts
    assert is_from_workers(stacks) == _core.CAN_LEASE
