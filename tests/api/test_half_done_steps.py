"""After an error between wrappers, stepping on gives right results or raises ResetNeeded."""

import signal
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded

import fastwrap
from fastwrap import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize, vector

from envs import Counter, Faulty, Scripted

pytestmark = pytest.mark.light

SPOILT = partial(Scripted, [[1.0], [np.nan], [3.0], [4.0]], [1, 1, 1])


class FailsOnce:
    fault = None

    def passed(self, result):
        fault, self.fault = self.fault, None
        if fault:
            raise fault
        return result


class FlakyVecEnv(FailsOnce, fastwrap.VecEnvWrapper):
    def reset(self):
        return self.passed(self.venv.reset())

    def step_wait(self):
        return self.passed(self.venv.step_wait())


class FlakyVectorEnv(FailsOnce, gym.vector.VectorWrapper):
    def reset(self, **options):
        return self.passed(self.env.reset(**options))

    def step(self, actions):
        return self.passed(self.env.step(actions))


def over_vec_env(wrap):
    flaky = FlakyVecEnv(DummyVecEnv([Counter] * 2))
    return flaky, wrap(flaky)


def over_vector(wrap):
    flaky = FlakyVectorEnv(vector.SyncVectorEnv([Counter] * 2))
    return flaky, wrap(flaky)


STACKS = [
    partial(over_vec_env, partial(VecFrameStack, n_stack=2)),
    partial(over_vec_env, VecMonitor),
    partial(over_vec_env, VecNormalize),
    partial(over_vec_env, partial(fastwrap.VecRewardModel, r_model=lambda old, *_: old[:, 1])),
    partial(over_vector, partial(vector.FrameStackObservation, stack_size=2)),
    partial(over_vector, vector.RecordEpisodeStatistics),
    partial(over_vector, vector.NormalizeReward),
    partial(over_vector, vector.NormalizeObservation),
    partial(over_vector, vector.to_vec_env),
]


@pytest.mark.parametrize("build", STACKS)
@pytest.mark.parametrize("fault", [KeyboardInterrupt, ValueError])
@pytest.mark.parametrize("call", ["step", "reset"])
def test_a_wrapper_that_was_left_behind_asks_for_a_reset(build, fault, call):
    flaky, env = build()
    env.reset()
    env.step([0, 0])
    flaky.fault = fault
    with pytest.raises(fault):
        env.step([0, 0]) if call == "step" else env.reset()
    times = flaky.unwrapped.get_attr("t")
    for _ in range(2):
        with pytest.raises(ResetNeeded, match="cut short"):
            env.step([0, 0])
    assert flaky.unwrapped.get_attr("t") == times
    env.reset()
    assert [env.step([0, 0])[2].all() for _ in range(3)] == [False, False, True]


@pytest.mark.parametrize("build", STACKS)
def test_a_step_that_was_refused_needs_no_reset(build):
    _, env = build()
    env.reset()
    with pytest.raises(ValueError, match="action"):
        env.step([0])
    if hasattr(env, "step_wait"):
        with pytest.raises(fastwrap.NotSteppingError):
            env.step_wait()
    assert [env.step([0, 0])[2].all() for _ in range(3)] == [False, False, True]


@pytest.mark.parametrize(
    "build",
    [
        lambda: VecFrameStack(VecNormalize(DummyVecEnv([SPOILT])), 2),
        lambda: VecMonitor(VecNormalize(DummyVecEnv([SPOILT]))),
        lambda: vector.NormalizeReward(vector.NormalizeObservation(vector.SyncVectorEnv([SPOILT]))),
    ],
)
def test_wrappers_outside_a_refused_nan_ask_for_a_reset(build):
    env = build()
    env.reset()
    with pytest.raises(ValueError, match="NaN"):
        env.step([0])
    with pytest.raises(ResetNeeded):
        env.step([0])


def test_wrappers_inside_a_refused_nan_go_on():
    venv = VecNormalize(VecMonitor(DummyVecEnv([SPOILT])))
    env = vector.NormalizeObservation(
        vector.RecordEpisodeStatistics(vector.SyncVectorEnv([SPOILT]))
    )
    for each in (venv, env):
        each.reset()
        with pytest.raises(ValueError, match="NaN"):
            each.step([0])
        each.step([0])
    assert venv.step([0])[3][0]["episode"]["l"] == env.step([0])[4]["episode"]["l"][0] == 3


def test_a_refused_reward_at_an_episodes_end_does_not_carry_its_return_over():
    script = partial(Scripted, [[0.0]] * 3, [5, np.inf])
    env = vector.NormalizeReward(vector.SyncVectorEnv([script], autoreset_mode="SameStep"))
    env.reset()
    env.step([0])
    with pytest.raises(ValueError, match="NaN"):
        env.step([0])
    env.step([0])
    assert env.accumulated_reward.tolist() == [5]


def test_a_partial_reset_does_not_mend_the_other_envs():
    flaky, env = over_vector(vector.RecordEpisodeStatistics)
    env.reset()
    flaky.fault = KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        env.step([0, 0])
    env.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(ResetNeeded):
        env.step([0, 0])


def test_an_adapted_env_that_raised_after_others_had_stepped_asks_for_a_reset():
    venv = vector.to_vec_env(vector.SyncVectorEnv([Counter, partial(Faulty, "raise")]))
    venv.reset()
    with pytest.raises(ValueError, match="boom"):
        venv.step([0, 3])
    with pytest.raises(ResetNeeded):
        venv.step([0, 0])


def test_ctrl_c_between_the_halves_of_a_step_asks_for_a_reset(monkeypatch):
    venv = VecFrameStack(DummyVecEnv([Counter] * 2), 2)
    venv.reset()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(venv, "step_wait", partial(signal.raise_signal, signal.SIGINT))
        venv.step([0, 0])
    with pytest.raises(ResetNeeded):
        venv.step([0, 0])
    venv.reset()
    assert venv.step([0, 0])[0].tolist() == [[0, 0, 0, 1]] * 2


@pytest.mark.parametrize("base", [gym.vector.SyncVectorEnv, vector.SyncVectorEnv])
@pytest.mark.parametrize("call", ["step", "reset"])
def test_an_env_that_raised_after_others_had_moved_asks_for_a_reset(base, call):
    env = base([Counter, partial(Faulty, "raise")])
    env = vector.RecordEpisodeStatistics(vector.FrameStackObservation(env, 3))
    env.reset()
    Path("once").touch()
    with pytest.raises(ValueError, match="boom"):
        env.step([0, 3]) if call == "step" else env.reset(options={"fail_once": "once"})
    for layer in (env, env.env):
        with pytest.raises(ResetNeeded):
            layer.step([0, 0])
    env.reset()
    assert env.step([0, 0])[0][0, :, 1].tolist() == [0, 0, 1]


def test_a_peers_refusal_needs_no_reset():
    env = vector.RecordEpisodeStatistics(gym.vector.AsyncVectorEnv([Counter]))
    env.reset()
    env.unwrapped.call_async("pid")
    with pytest.raises(gym.error.AlreadyPendingCallError):
        env.step([0])
    env.unwrapped.call_wait()
    assert [env.step([0])[2].all() for _ in range(3)] == [False, False, True]
    env.close()
