"""What programs written for Gymnasium's normalisers and recorders catch, read and assign."""

import copy
import time
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import InvalidBound
from gymnasium.wrappers import vector as gym_vector

from fastwrap import vector, wrappers

from envs import Counter, Random, Scripted, image_space, vector_space

pytestmark = pytest.mark.light

STATEFUL = ["NormalizeObservation", "NormalizeReward", "RecordEpisodeStatistics"]


def batch(make=Counter):
    return gym.vector.SyncVectorEnv([make] * 2)


@pytest.mark.parametrize("name", STATEFUL)
@pytest.mark.parametrize(
    ("ours", "theirs", "make"), [(wrappers, gym.wrappers, Counter), (vector, gym_vector, batch)]
)
def test_ours_is_an_instance_of_gymnasiums_with_every_attribute(name, ours, theirs, make):
    ours, theirs = getattr(ours, name)(make()), getattr(theirs, name)(make())
    assert isinstance(ours, type(theirs))
    for attribute, value in vars(theirs).items():
        if not attribute.startswith("_") and attribute != "env":
            assert np.shape(getattr(ours, attribute)) == np.shape(value)
            setattr(ours, attribute, copy.copy(getattr(ours, attribute)))


def test_the_stateless_vector_wrappers_are_gymnasiums_too():
    env = batch(partial(Random, image_space()))
    assert isinstance(vector.ClipReward(env, 0, 1), gym_vector.ClipReward)
    assert isinstance(vector.GrayscaleObservation(env), gym_vector.GrayscaleObservation)
    assert isinstance(vector.ResizeObservation(env, (4, 4)), gym_vector.ResizeObservation)


@pytest.mark.parametrize("caught", [InvalidBound, ValueError])
@pytest.mark.parametrize(("module", "make"), [(wrappers, Counter), (vector, batch)])
def test_a_bad_setting_is_caught_by_either_type(caught, module, make):
    with pytest.raises(caught, match="gamma"):
        module.NormalizeReward(make(), gamma=1.5)
    for wrapper in (module.NormalizeReward, module.NormalizeObservation):
        with pytest.raises(caught, match="epsilon"):
            wrapper(make(), epsilon=-1)


def test_a_space_without_a_shape_is_refused():
    with pytest.raises(ValueError, match="shape"):
        wrappers.NormalizeObservation(Random(gym.spaces.Dict(a=image_space())))


def test_a_number_will_do_for_a_box_of_one():
    space = gym.spaces.Box(-9, 9, (1,))
    envs = [
        m.NormalizeObservation(Scripted([2.0, 5.0], None, space)) for m in (wrappers, gym.wrappers)
    ]
    ours, theirs = ([env.reset()[0], env.step(0)[0]] for env in envs)
    assert np.shape(ours) == np.shape(theirs)
    assert np.allclose(ours, theirs, atol=1e-4)


def test_assigned_totals_and_start_times_take_effect():
    single, several = (
        wrappers.RecordEpisodeStatistics(Counter(1)),
        vector.RecordEpisodeStatistics(batch(partial(Counter, 1))),
    )
    single.reset(), several.reset()
    single.episode_returns, several.episode_returns = 10, [10, 20]
    single.episode_lengths, several.episode_lengths = 4, [4, 4]
    single.episode_start_time = several.episode_start_times = time.perf_counter() - 100
    one, both = single.step(0)[4]["episode"], several.step([0, 0])[4]["episode"]
    assert (one["r"], one["l"], both["r"].tolist(), both["l"].tolist()) == (11, 5, [11, 21], [5, 5])
    assert min(one["t"], *both["t"]) >= 100
    assert several.prev_dones.all()


def test_normalize_learns_from_the_returns_and_scales():
    env = vector.NormalizeReward(batch())
    env.accumulated_reward = np.array([-2.0, 2.0])
    assert env.normalize(3.0) == pytest.approx(1.5, 1e-3)
    env.update_running_mean, env.accumulated_reward = False, np.array([-9.0, 9.0])
    assert env.normalize(np.array([3.0])) == pytest.approx([1.5], 1e-3)


@pytest.mark.parametrize("mode", ["NextStep", "Disabled"])
@pytest.mark.parametrize("every", [1, 2])
def test_an_episodes_totals_last_until_the_next_begins(mode, every):
    env = vector.RecordEpisodeStatistics(
        vector.SyncVectorEnv([lambda: Counter(2), lambda: Counter(3)], autoreset_mode=mode)
    )
    env.reset()
    for step in range(12):
        _, _, dones, _, _ = env.step([0, 0])
        times = np.array(env.unwrapped.get_attr("t"))
        if step % every == 0:
            assert env.episode_lengths.tolist() == times.tolist()
            assert env.episode_returns.tolist() == (times * (times + 1) / 2).tolist()
        if mode == "Disabled" and dones.any():
            env.reset(options={"reset_mask": dones})
            assert not env.episode_returns[dones].any()
    assert set(env.return_queue) == {3, 6}


@pytest.mark.parametrize("cls", [vector.SyncVectorEnv, vector.AsyncVectorEnv])
def test_unlike_spaces_and_unbatched_actions_are_caught_by_either_type(cls):
    with pytest.raises(RuntimeError, match="cannot share a batch") as unlike:
        cls([Counter, lambda: Random(vector_space())])
    with cls([Counter] * 2) as env:
        env.reset()
        with pytest.raises(TypeError, match="one for each") as unbatched:
            env.step(0)
    assert isinstance(unlike.value, ValueError)
    assert isinstance(unbatched.value, ValueError)


def test_the_other_names_are_handed_through():
    from fastwrap.vector import AutoresetMode, DictInfoToList

    assert AutoresetMode is gym.vector.AutoresetMode
    assert DictInfoToList is gym.wrappers.vector.DictInfoToList
    with pytest.raises(AttributeError, match=r"fastwrap\.vector.*Nothing"):
        _ = vector.Nothing


def test_closing_warns_of_a_step_under_way():
    env = vector.AsyncVectorEnv([Counter])
    env.reset()
    env.step_async([0])
    with pytest.warns(UserWarning, match="step was under way"):
        env.close()
    assert env.closed
