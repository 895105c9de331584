"""States that are sound, but come from the other API or from a run with other normalisers."""

import gymnasium as gym
import numpy as np
import pytest

import fastwrap
from fastwrap import vector

from envs import Counter
from support import TESTS, normalizing

make_vec, make_vector = map(normalizing, (fastwrap.make, fastwrap.vector.make))

pytestmark = pytest.mark.light

both = pytest.mark.parametrize("make", [make_vec, make_vector], ids=["vec_env", "vector"])


def play(env):
    with env:
        env.reset()
        return [env.step([0])[:2] for _ in range(8)]


def state_of(make, **options):
    env = make(Counter, **options)
    play(env)
    return env.state_dict()


def test_a_vector_env_loads_all_of_a_vec_normalizes_state():
    state = state_of(make_vec, clip_obs=0.5, clip_reward=0.75, gamma=0.5)
    env, twin = make_vector(Counter), make_vector(Counter, statistics=state)
    env.load_state_dict(state)
    assert env.state_dict()["ret_rms"] == state["ret_rms"]
    steps = play(env)
    np.testing.assert_equal(steps, play(twin))
    assert max(observations.max() for observations, _ in steps) == 0.5
    assert env.state_dict() == twin.state_dict()


def test_a_vector_envs_spaces_follow_a_loaded_limit():
    with make_vector(Counter, 2, clip_obs=0.25) as env, make_vector(Counter, 2, clip_obs=3) as twin:
        env.load_state_dict(state_of(make_vec, clip_obs=3))
        assert env.single_observation_space == twin.single_observation_space
        assert env.observation_space == twin.observation_space


@pytest.mark.parametrize("damage", [{"gamma": 2}, {"obs_rms": {}}], ids=str)
def test_a_refused_state_leaves_the_settings_too(damage):
    env = make_vector(Counter)
    with pytest.raises(ValueError, match=r"gamma|damaged"):
        env.load_state_dict(state_of(make_vec, clip_obs=0.5) | damage)
    np.testing.assert_equal(play(env), play(make_vector(Counter)))


def test_a_vector_env_follows_the_switch_of_the_rewards():
    env = make_vector(Counter)
    env.load_state_dict(state_of(make_vec, norm_reward=False))
    assert [rewards[0] for _, rewards in play(env)[:3]] == [1, 2, 3]


@both
@pytest.mark.parametrize(
    "options", [{"pipeline": "raw"}, {"norm_obs": False, "norm_reward": False}]
)
def test_the_state_of_a_run_without_a_normaliser_is_not_called_damaged(make, options):
    state = state_of(make, **options)
    with pytest.raises(ValueError, match="run that saved it had no normaliser"):
        make(Counter, statistics=state)
    with make(Counter) as env, pytest.raises(ValueError, match="had no normaliser"):
        env.load_state_dict(state)


@both
def test_a_state_without_observation_statistics_is_not_called_damaged(make):
    with pytest.raises(ValueError, match="saved with norm_obs=False"):
        make(Counter, statistics=state_of(make_vec, norm_obs=False), norm_obs=True)


def test_a_vec_env_loads_all_of_a_vector_envs_state():
    state = state_of(make_vector, clip_obs=0.5, gamma=0.5)
    venv, twin = make_vec(Counter), make_vec(Counter, statistics=state)
    venv.load_state_dict(state)
    assert (venv.clip_obs, venv.clip_reward, venv.gamma) == (0.5, np.inf, 0.5)
    assert venv.state_dict()["ret_rms"] == state["ret_rms"]
    np.testing.assert_equal(play(venv), play(twin))


@both
@pytest.mark.parametrize("saver", [make_vec, make_vector])
@pytest.mark.filterwarnings("error")
def test_limits_go_with_the_statistics(make, saver):
    state = state_of(saver, clip_obs=0.25, norm_reward=False, clip_reward=0.5)
    env = make(Counter, statistics=state, frame_stack=1 + (make is saver))
    observations, rewards = zip(*play(env), strict=True)
    assert (np.abs(observations).max(), np.max(rewards)) == (0.25, 0.5)
    assert env.state_dict()["raw_reward_limit"] == 0.5
    given = play(make(Counter, statistics=state, clip_reward=1.5))
    assert max(rewards[0] for _, rewards in given) == 1.5


@both
def test_a_limit_on_raw_rewards_is_saved_without_a_normaliser_too(make):
    options = {"norm_obs": False, "norm_reward": False}
    state = state_of(make, clip_reward=0.5, **options)
    assert max(rewards[0] for _, rewards in play(make(Counter, statistics=state, **options))) == 0.5
    with pytest.raises(ValueError, match=r"clip_reward=0.5 on raw rewards"):
        make(Counter, **options).load_state_dict(state)


@both
def test_format_1_cannot_tell_of_a_limit_on_raw_rewards(make):
    state = state_of(make_vec, norm_reward=False, clip_reward=0.5) | {"format": 1}
    del state["raw_reward_limit"]
    with pytest.raises(ValueError, match=r"pass clip_reward=0.5 again"):
        make(Counter, statistics=state)
    for limit, largest in [(0.5, 0.5), (False, 3)]:
        assert (
            max(x[1][0] for x in play(make(Counter, statistics=state, clip_reward=limit)))
            == largest
        )


def test_a_stacks_bounds_follow_a_loaded_limit():
    env, twin = (make_vector(Counter, frame_stack=2, clip_obs=limit) for limit in (0.25, 3))
    env.load_state_dict(twin.state_dict())
    assert env.observation_space == twin.observation_space


def test_each_normaliser_keeps_its_own_settings():
    def chain(first, second, third):
        env = vector.NormalizeObservation(vector.SyncVectorEnv([Counter]), first, clip=first)
        return vector.NormalizeReward(vector.NormalizeObservation(env, second), epsilon=third)

    env = chain(1, 1, 1)
    env.load_state_dict(chain(0.5, 0.25, 0.125).state_dict())
    assert (env.epsilon, env.env.epsilon, env.env.env.epsilon) == (0.125, 0.25, 0.5)
    assert (env.env.clip, env.env.env.clip) == (None, 0.5)


def test_a_setting_that_a_peers_normaliser_lacks_is_refused():
    theirs = gym.wrappers.vector.NormalizeObservation(vector.SyncVectorEnv([Counter]))
    with pytest.raises(ValueError, match=r"clip_obs=0.5, which .* cannot take"):
        vector.RecordEpisodeStatistics(theirs).load_state_dict(state_of(make_vector, clip_obs=0.5))
    assert theirs.obs_rms.count < 1


@both
@pytest.mark.parametrize(
    ("name", "clip_obs", "gamma", "count"),
    [
        ("statistics-1-vector.json", None, 0.99, 14),
        ("statistics-sb3.pkl", 2, 0.5, 12),
        ("statistics-2.pkl", 2, 0.99, 12),
        ("statistics-2-vector.json", 2, 0.5, 14),
    ],
)
@pytest.mark.filterwarnings("error")
def test_every_format_opens_in_both_apis(make, name, clip_obs, gamma, count):
    state = make(Counter, statistics=TESTS / "fixtures" / name).state_dict()
    assert state["clip_obs"] == (clip_obs or make(Counter).state_dict()["clip_obs"])
    assert (state.get("gamma", 0.99), round(state["obs_rms"]["count"])) == (gamma, count)
    assert state["obs_rms"]["mean"] == pytest.approx([0, {12: 1, 14: 9 / 7}[count]], 1e-4)
    assert state.get("raw_reward_limit") == (1.5 if name == "statistics-2.pkl" else None)
