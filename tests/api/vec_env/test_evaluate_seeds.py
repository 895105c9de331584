"""``evaluate`` with seeds and info keywords, and actions that come in chunks."""

import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common import env_util

import fastwrap
from fastwrap import vector

from envs import Counter, DiesOnce, Random, vector_space

SEEDS = [11, 3, 3, 700, 5]
lottery = partial(Random, vector_space())


def alone(seed):
    env, rewards, is_over = lottery(), [], False
    env.reset(seed=seed)
    while not is_over:
        _, reward, terminated, truncated, info = env.step(0)
        rewards.append(reward)
        is_over = terminated or truncated
    return sum(rewards), len(rewards), info["luck"]


def idle(observations):
    return np.zeros(np.shape(observations)[:-1], int)


@pytest.mark.parametrize(
    "build",
    [
        lottery,
        partial(fastwrap.make, lottery, 2, pipeline="raw", frame_stack=2),
        partial(fastwrap.make, lottery, 7, pipeline="raw", n_workers=2),
        partial(fastwrap.make, lottery, 2, pipeline="raw", spares=1),
        partial(vector.make, lottery, 3, pipeline="raw"),
        partial(vector.make, lottery, 3, pipeline="raw", autoreset_mode="SameStep"),
        partial(env_util.make_vec_env, lottery, 3),
        lambda: gym.wrappers.vector.RecordEpisodeStatistics(
            gym.vector.SyncVectorEnv([lottery] * 2)
        ),
    ],
)
def test_each_seed_gives_its_own_episode_whatever_the_envs(build):
    env = build()
    returns, lengths = result = fastwrap.evaluate(idle, env, seeds=SEEDS, info_keywords=["luck"])
    env.close()
    expected = np.array([alone(seed) for seed in SEEDS]).T
    np.testing.assert_allclose([returns, lengths, result.infos["luck"]], expected, atol=1e-4)
    assert pickle.loads(pickle.dumps(result)).infos.keys() == {"luck"}


def test_atari_seeds_give_whole_games():
    def play(count):
        with fastwrap.make("BreakoutNoFrameskip-v4", count, n_workers=0) as venv:
            result = fastwrap.evaluate(
                lambda _: [1] * count, venv, seeds=[2, 1], info_keywords=["lives"]
            )
        return result.lengths.tolist(), result.infos["lives"].tolist()

    assert play(1) == play(3)
    assert play(1)[1] == [0, 0]


@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
@pytest.mark.parametrize("how_many", [{"n_episodes": 2}, {"seeds": [1, 2]}], ids=str)
def test_an_episode_that_a_restart_cuts_is_no_score(make, how_many, recwarn):
    kwargs = {"fault": "exit", "length": 3}
    with make(DiesOnce, env_kwargs=kwargs, pipeline="raw", restart=1, log_dir="logs") as env:
        assert fastwrap.evaluate(idle, env, **how_many).returns.tolist() == [6, 6]
    assert fastwrap.load_results("logs")["r"].tolist() == [6] * (
        2 + ("seeds" in how_many)
    )  # Replayed.
    assert [str(each.message)[:18] for each in recwarn] == ["replacing a worker"]


def test_keywords_of_any_kind_come_without_seeds_too():
    result = fastwrap.evaluate(idle, lottery(), 2, info_keywords=["nested"])
    assert result.infos["nested"].tolist() == [{"count": 3}] * 2
    assert fastwrap.evaluate(idle, lottery(), 1).infos == {}


@pytest.mark.parametrize(
    ("arguments", "error", "says"),
    [
        ({}, TypeError, "n_episodes"),
        ({"seeds": 3}, TypeError, "seeds must be a list"),
        ({"seeds": []}, ValueError, "seeds must list"),
        ({"seeds": [1, -2]}, ValueError, r"seeds\[1\]"),
        ({"seeds": [1.5]}, TypeError, r"seeds\[0\]"),
        ({"seeds": [1], "n_episodes": 2}, ValueError, "got 1 for n_episodes=2"),
        ({"seeds": [1], "info_keywords": ["won"]}, KeyError, "'won' is missing"),
        ({"seeds": [1], "info_keywords": "step"}, TypeError, "sequence"),
    ],
)
def test_a_mistake_is_named(arguments, error, says):
    with pytest.raises(error, match=says):
        fastwrap.evaluate(idle, Counter(), **arguments)


def test_seeds_are_refused_where_they_would_be_ignored():
    with pytest.raises(ValueError, match="seeds cannot be given"):
        fastwrap.evaluate(idle, fastwrap.make("envpool:CartPole-v1", pipeline="raw"), seeds=[1])


def test_a_chunk_is_one_step_that_stops_at_the_end():
    env = fastwrap.ActionChunk(Counter(4), 3)
    env.reset()
    assert env.action_space == gym.spaces.MultiDiscrete([4] * 3)
    assert (env.step([0, 1, 2])[1:4], env.unwrapped.last_action) == ((6, False, False), 2)
    assert (env.step([3, 1, 2])[1:4], env.unwrapped.last_action) == ((4, True, False), 3)
    with pytest.raises(ValueError, match=r"shape \(3,\); got \(2,\)"):
        env.step([0, 1])


def test_chunks_of_dict_actions_reach_a_batchs_envs():
    space = gym.spaces.Dict(arm=vector_space(2), grip=gym.spaces.Discrete(2))
    chunked = partial(fastwrap.ActionChunk, n=1)
    with vector.make(partial(lottery, space), 2, wrapper=chunked, n_workers=1) as env:
        env.reset()
        env.step(actions := env.action_space.sample())
        assert actions["arm"].shape == (2, 1, 2)
        assert (env.unwrapped.get_attr("last_action")[1]["arm"] == actions["arm"][1, 0]).all()
