"""evaluate and VecTensorboardMonitor follow one rule for what a score is."""

import os
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastwrap
from fastwrap import DummyVecEnv, VecMonitor, VecNormalize
from fastwrap._transforms.chains.normalizers import normalizers
from fastwrap._utils.layers import layers

from envs import Counter, Faulty


def scores_of(venv):
    with fastwrap.VecTensorboardMonitor(venv, "board") as logged:
        evaluated = fastwrap.evaluate(lambda _: [0], logged, 2).returns.tolist()
    events = EventAccumulator("board", purge_orphaned_data=False).Reload()
    return evaluated, [each.value for each in events.Scalars("episode/return")]


@pytest.mark.parametrize(
    "wrap",
    [
        VecNormalize,
        lambda venv: VecMonitor(VecNormalize(venv)),
        lambda venv: VecNormalize(VecMonitor(venv)),
    ],
)
def test_scores_are_never_normalised(wrap):
    venv = wrap(DummyVecEnv([Counter]))
    venv.ret_rms.var = 100.0
    assert scores_of(venv) == ([6, 6], [6, 6])


def test_a_monitor_of_scaled_rewards_warns_and_is_passed_over():
    with pytest.warns(UserWarning, match="summed outside VecNormalize"):
        venv = VecMonitor(VecNormalize(VecMonitor(DummyVecEnv([Counter]))))
    venv.ret_rms.var = 100.0
    assert scores_of(venv) == ([6, 6], [6, 6])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_env_is_evaluated_raw_and_frozen(mode):
    env = fastwrap.vector.make(Counter, 2, autoreset_mode=mode, n_workers=0)
    assert fastwrap.evaluate(lambda _: [0, 0], env, 4).returns.tolist() == [6] * 4
    found = [layer for layer in layers(env) if hasattr(type(layer), "update_running_mean")]
    assert [layer.update_running_mean for layer in found] == [True, True]
    assert [each.rms.count for each in normalizers(env)] == [1e-4] * 2


def test_a_single_env_is_evaluated_and_left_open():
    env, shapes = Faulty(closed_mark="closed", length=3), set()
    result = fastwrap.evaluate(lambda observation: shapes.add(observation.shape) or 0, env, 2)
    assert (result.returns.tolist(), shapes, os.path.exists("closed")) == ([6, 6], {(2,)}, False)


def test_a_recorder_inside_lives_gives_whole_games():
    class OneStepLives(gym.Wrapper):
        over = True

        def reset(self, **options):
            return self.env.reset(**options) if self.over else (self.observation_space.low, {})

        def step(self, action):
            observation, reward, self.over, truncated, info = self.env.step(action)
            return observation, reward, True, truncated, info

    env = OneStepLives(gym.wrappers.RecordEpisodeStatistics(Counter()))
    with pytest.warns(UserWarning, match="Unless that was a lost life"):
        assert fastwrap.evaluate(lambda _: 0, env, 2).returns.tolist() == [6, 6]


def test_sums_of_normalised_rewards_are_called_that(recwarn):
    recorder, normalizer = gym.wrappers.RecordEpisodeStatistics, gym.wrappers.NormalizeReward
    fastwrap.evaluate(lambda _: 0, normalizer(recorder(Counter())), 1)
    assert not recwarn
    for env in (normalizer(Counter()), recorder(normalizer(Counter()))):
        with pytest.warns(UserWarning, match="summed outside NormalizeReward"):
            fastwrap.evaluate(lambda _: 0, env, 1)


def test_a_maskable_model_plays_with_its_masks():
    class Masked(Counter):
        def action_masks(self):
            return np.arange(4) == self.t

        def step(self, action):
            assert action == self.t
            return super().step(action)

    venv = DummyVecEnv([Masked] * 2)
    assert fastwrap.evaluate(MaskablePPO("MlpPolicy", venv), venv, 2).mean == 6


def test_statistics_are_synced_to_every_vector_normaliser():
    env, other = (fastwrap.vector.make(Counter, 2, n_workers=0) for _ in range(2))
    env.reset()
    env.step([0, 0])
    fastwrap.sync_envs_normalization(env, other)
    counts = [round(each.rms.count) for each in normalizers(other)]
    assert sorted(counts) == [2, 4]
    with pytest.raises(ValueError, match="1 NormalizeObservation"):
        fastwrap.sync_envs_normalization(env, other.unwrapped)


def evaluated(venv, episodes=4):
    result = fastwrap.evaluate(lambda observations: [0] * len(observations), venv, episodes)
    return result.returns.tolist(), result.lengths.tolist()


def test_envs_without_a_monitor_are_scored_beside_those_with_one():
    venv = DummyVecEnv([lambda: fastwrap.Monitor(Counter()), Counter])
    assert evaluated(venv) == ([6] * 4, [3] * 4)


def test_a_recorder_under_another_key_is_no_monitor():
    env = fastwrap.vector.SyncVectorEnv([Counter] * 2)
    env = fastwrap.vector.RecordEpisodeStatistics(env, stats_key="other")
    assert evaluated(env) == ([6] * 4, [3] * 4)


def test_episodes_that_end_outside_the_monitor_are_reported():
    venv = DummyVecEnv([lambda: gym.wrappers.TimeLimit(fastwrap.Monitor(Counter()), 2)])
    with (
        pytest.warns(UserWarning, match="its monitor did not see"),
        pytest.raises(RuntimeError, match="env 0 has ended 1000 episodes"),
    ):
        evaluated(venv)


@pytest.mark.parametrize("make", [fastwrap.make, fastwrap.vector.make])
def test_a_time_limit_is_refused_as_the_outer_wrapper(make):
    with pytest.raises(fastwrap.WorkerError, match="pass it as wrapper="):
        make(
            "CartPole-v1", 2, n_workers=0, outer_wrapper=lambda env: gym.wrappers.TimeLimit(env, 5)
        )


@pytest.mark.parametrize(
    "make",
    [
        fastwrap.make,
        fastwrap.vector.make,
        partial(fastwrap.vector.make, autoreset_mode="SameStep"),
        partial(fastwrap.vector.make, autoreset_mode="SameStep", batch_size=1, log_dir="logs"),
    ],
)
@pytest.mark.parametrize(("limit", "is_missed"), [(1, True), (5, False)])
def test_an_episode_that_the_outer_wrapper_ends_is_warned_of(make, limit, is_missed, recwarn):
    outer = partial(fastwrap.ExtraTimeLimit, max_episode_steps=limit)
    with make(Counter, outer_wrapper=outer) as env:
        env.reset()
        for _ in range(4):
            env.step([0])
    assert any("its monitor did not see" in str(each.message) for each in recwarn) == is_missed


@pytest.mark.parametrize("make", [fastwrap.make, fastwrap.vector.make])
def test_a_restart_is_not_blamed_on_the_outer_wrapper(make, recwarn):
    with make(partial(Faulty, "raise"), outer_wrapper=gym.Wrapper, restart=1) as env:
        env.reset()
        assert env.step([3])[-2][0]
    assert not any("did not see" in str(each.message) for each in recwarn)


def test_evaluate_refuses_partial_batches():
    env = fastwrap.vector.make(Counter, 2, batch_size=1)
    with env, pytest.raises(ValueError, match=r"evaluate .* without a batch_size"):
        evaluated(env)


def test_a_step_that_only_resets_is_not_counted():
    env = gym.wrappers.vector.NormalizeObservation(gym.vector.SyncVectorEnv([Counter] * 2))
    assert evaluated(env, 6) == ([6] * 6, [3] * 6)
