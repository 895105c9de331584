"""States that are sound, but come from the other API or from a run with other normalisers."""

import numpy as np
import pytest

import fastwrap
from fastwrap import vector

from envs import Counter

pytestmark = pytest.mark.light

both = pytest.mark.parametrize("make", [fastwrap.make, vector.make], ids=["vec_env", "vector"])


def play(env):
    with env:
        env.reset()
        return [env.step([0])[:2] for _ in range(8)]


def state_of(make, **options):
    env = make(Counter, **options)
    play(env)
    return env.state_dict()


def test_a_vector_env_loads_all_of_a_vec_normalizes_state():
    state = state_of(fastwrap.make, clip_obs=0.5, clip_reward=0.75, gamma=0.5)
    env, twin = vector.make(Counter), vector.make(Counter, statistics=state)
    env.load_state_dict(state)
    assert env.state_dict()["return_rms"] == state["ret_rms"]
    steps = play(env)
    np.testing.assert_equal(steps, play(twin))
    assert max(observations.max() for observations, _ in steps) == 0.5
    assert env.state_dict() == twin.state_dict()


def test_a_vector_envs_spaces_follow_a_loaded_limit():
    with vector.make(Counter, 2, clip_obs=0.25) as env, vector.make(Counter, 2, clip_obs=3) as twin:
        env.load_state_dict(state_of(fastwrap.make, clip_obs=3))
        assert env.single_observation_space == twin.single_observation_space
        assert env.observation_space == twin.observation_space


@pytest.mark.parametrize("damage", [{"gamma": 2}, {"obs_rms": {}}], ids=str)
def test_a_refused_state_leaves_the_settings_too(damage):
    env = vector.make(Counter)
    with pytest.raises(ValueError, match=r"gamma|damaged"):
        env.load_state_dict(state_of(fastwrap.make, clip_obs=0.5) | damage)
    np.testing.assert_equal(play(env), play(vector.make(Counter)))


def test_a_switch_that_a_vector_env_cannot_follow_is_warned_of():
    state = state_of(fastwrap.make, norm_reward=False)
    with vector.make(Counter) as env, pytest.warns(UserWarning, match="norm_reward=False"):
        env.load_state_dict(state)
    vector.make(Counter, statistics=state, norm_reward=True).close()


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
        make(Counter, statistics=state_of(fastwrap.make, norm_obs=False), norm_obs=True)


def test_a_vector_envs_state_is_not_called_damaged():
    with fastwrap.make(Counter) as venv, pytest.raises(ValueError, match="not a VecNormalize's"):
        venv.load_state_dict(state_of(vector.make))


@both
def test_a_limit_on_the_envs_own_rewards_must_be_given_again(make, recwarn):
    state = state_of(fastwrap.make, norm_reward=False, clip_reward=0.5)
    with pytest.warns(UserWarning, match="pass clip_reward=0.5 again"):
        make(Counter, statistics=state).close()
    steps = play(make(Counter, statistics=state, clip_reward=0.5))
    assert max(rewards[0] for _, rewards in steps) == 0.5
    make(Counter, statistics=state_of(fastwrap.make, norm_reward=False)).close()
    assert not recwarn
