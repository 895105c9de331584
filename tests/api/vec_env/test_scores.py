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
from games import Relay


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
    venv.reset()
    venv.ret_rms.var = 100.0
    assert scores_of(venv) == ([6, 6], [6, 6])


def test_a_monitor_of_scaled_rewards_warns_and_is_passed_over():
    with pytest.warns(UserWarning, match="summed outside VecNormalize"):
        venv = VecMonitor(VecNormalize(VecMonitor(DummyVecEnv([Counter]))))
    venv.reset()
    venv.ret_rms.var = 100.0
    assert scores_of(venv) == ([6, 6], [6, 6])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_env_is_evaluated_raw_and_frozen(mode):
    env = fastwrap.vector.make(Counter, 2, autoreset_mode=mode, n_workers=0, normalize=True)
    env.reset()
    assert fastwrap.evaluate(lambda _: [0, 0], env, 4).returns.tolist() == [6] * 4
    found = [layer for layer in layers(env) if hasattr(type(layer), "update_running_mean")]
    assert [layer.update_running_mean for layer in found] == [True, True]
    assert [each.rms.count for each in normalizers(env)] == [1e-4, 2.0001]


def test_a_single_env_is_evaluated_and_left_open():
    env, shapes = Faulty(closed_mark="closed", length=3), set()
    result = fastwrap.evaluate(lambda observation: shapes.add(observation.shape) or 0, env, 2)
    assert (result.returns.tolist(), shapes, os.path.exists("closed")) == ([6, 6], {(2,)}, False)


def test_a_recorder_inside_lives_gives_whole_games():
    env = Lives(gym.wrappers.RecordEpisodeStatistics(Counter()))
    with pytest.raises(RuntimeError, match="was_real_done"):
        fastwrap.evaluate(lambda _: 0, env, 2)
    env.was_real_done = env.over = True
    assert fastwrap.evaluate(lambda _: 0, env, 2).returns.tolist() == [6, 6]


def test_sums_of_normalised_rewards_are_refused(recwarn):
    recorder, normalizer = gym.wrappers.RecordEpisodeStatistics, gym.wrappers.NormalizeReward
    fastwrap.evaluate(lambda _: 0, normalizer(recorder(Counter())), 1)
    assert not recwarn
    for env in (normalizer(Counter()), recorder(normalizer(Counter()))):
        with pytest.raises(ValueError, match="summed outside NormalizeReward"):
            fastwrap.evaluate(lambda _: 0, env, 1)


def test_statistics_are_synced_to_every_vector_normaliser():
    env, other = (fastwrap.vector.make(Counter, 2, n_workers=0, normalize=True) for _ in range(2))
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
    with pytest.raises(RuntimeError, match=r"env 0 ended .* its monitor did not see"):
        evaluated(venv)


@pytest.mark.parametrize(
    "make",
    [
        fastwrap.make,
        fastwrap.vector.make,
        partial(fastwrap.vector.make, autoreset_mode="SameStep"),
        partial(fastwrap.vector.make, autoreset_mode="SameStep", batch_size=1, log_dir="logs"),
    ],
)
@pytest.mark.parametrize("wrapper", [None, partial(gym.wrappers.ClipReward, max_reward=0)])
@pytest.mark.parametrize(("limit", "record"), [(2, (3, 2)), (3, (6, 3)), (5, (6, 3))])
def test_an_episode_that_the_outer_wrapper_ends_is_recorded(make, wrapper, limit, record):
    outer, found = partial(gym.wrappers.TimeLimit, max_episode_steps=limit), []
    with make(Counter, wrapper=wrapper, outer_wrapper=outer, n_workers=0) as env:
        env.reset()
        while len(found) < 2:
            infos = env.step([0])[-1]
            info = infos[0] if isinstance(infos, list) else infos
            found += (
                [tuple(np.sum(info["episode"][key]) for key in "rl")] if "episode" in info else []
            )
    assert found == [record] * 2


def test_evaluate_refuses_partial_batches():
    env = fastwrap.vector.make(Counter, 2, batch_size=1)
    with env, pytest.raises(ValueError, match=r"evaluate .* without a batch_size"):
        evaluated(env)


def test_a_step_that_only_resets_is_not_counted():
    env = gym.wrappers.vector.NormalizeObservation(gym.vector.SyncVectorEnv([Counter] * 2))
    env.reset()
    assert evaluated(env, 6) == ([6] * 6, [3] * 6)
    with pytest.raises(ValueError, match=r"never happened.*SameStep"):
        fastwrap.vector.to_vec_env(env)


def test_lives_that_end_inside_the_monitor_are_refused():
    with pytest.raises(fastwrap.WorkerError, match="Pass it as outer_wrapper="):
        fastwrap.make("ALE/Breakout-v5", pipeline="raw", wrapper=fastwrap.EpisodicLifeEnv)


class Lives(gym.Wrapper):
    """Ends an episode at every step, and does not tell that the game goes on."""

    over = True

    def reset(self, **options):
        return self.env.reset(**options) if self.over else (self.observation_space.low, {})

    def step(self, action):
        observation, reward, self.over, truncated, info = self.env.step(action)
        return observation, reward, True, truncated, info


class FreshInfo(gym.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {}


@pytest.mark.parametrize("make", [fastwrap.make, fastwrap.vector.make])
@pytest.mark.parametrize("place", ["wrapper", "outer_wrapper"])
def test_a_users_wrapper_never_passes_lives_off_as_games(make, place):
    with pytest.raises(fastwrap.WorkerError, match="was_real_done"):
        evaluated(make(Counter, **{place: Lives}))
    assert evaluated(make(Counter, **{place: FreshInfo})) == ([6] * 4, [3] * 4)


@pytest.mark.parametrize(
    "outer",
    [
        gym.wrappers.RecordEpisodeStatistics,
        lambda env: fastwrap.Monitor(fastwrap.RewardScaler(env)),
    ],
)
@pytest.mark.filterwarnings("ignore:these scores may not")
def test_a_recorder_in_the_outer_wrapper_may_not_replace_the_score(outer):
    with pytest.raises(fastwrap.WorkerError, match="records episodes already"):
        fastwrap.make(Counter, outer_wrapper=outer)
    assert evaluated(fastwrap.make(Counter, outer_wrapper=fastwrap.Monitor)) == ([6] * 4, [3] * 4)


class InOrder(Counter):
    """Ignores its seed, and pays the number of the episode."""

    episode = 0

    def reset(self, **options):
        self.episode += 1
        return super().reset(**options)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.episode, *rest


@pytest.mark.parametrize("wrapper", [None, gym.Wrapper])
def test_seeds_that_an_env_ignores_are_refused(wrapper):
    venv = fastwrap.make(InOrder, 3, wrapper=wrapper, n_workers=0)
    with venv, pytest.raises(ValueError, match="seeds mean nothing"):
        fastwrap.evaluate(lambda _: [0] * 3, venv, seeds=range(6))


class Masked(Counter):
    def action_masks(self):
        return np.arange(4) == self.t

    def step(self, action):
        assert action == self.t
        return super().step(action)


def test_a_maskable_model_plays_with_its_masks_or_is_refused():
    venv = DummyVecEnv([Masked] * 2)
    model = MaskablePPO("MlpPolicy", venv)
    assert fastwrap.evaluate(model, venv, 2).mean == 6
    assert fastwrap.evaluate(model, fastwrap.vector.from_vec_env(venv), 2).mean == 6
    for other in (
        DummyVecEnv([Counter]),
        fastwrap.VecAgentsAsEnvs(fastwrap.DummyVecMultiEnv([Relay])),
    ):
        with pytest.raises(ValueError, match="no action_masks"):
            fastwrap.evaluate(model, other, other.num_envs)


def test_a_success_in_an_array_counts_as_a_bool():
    class Succeeds(Counter):
        def step(self, action):
            *values, _ = super().step(action)
            return *values, {"is_success": np.array([True]) if self.tag else False}

    with fastwrap.make([Succeeds, partial(Succeeds, tag=1)], n_workers=0) as venv:
        result = fastwrap.evaluate(lambda _: [0, 0], venv, 4, info_keywords=["is_success"])
    assert (result.infos["is_success"].shape, result.infos["is_success"].mean()) == ((4,), 0.5)
