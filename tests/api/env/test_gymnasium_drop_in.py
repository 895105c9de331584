"""What Gymnasium's single-env wrappers accept, raise and hold, ours do too."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap import wrappers

from envs import Counter, Random, Scripted, image_space, vector_space
from support import assert_same

pytestmark = pytest.mark.light


@pytest.mark.parametrize(
    "name",
    [
        "AtariPreprocessing",
        "FrameStackObservation",
        "GrayscaleObservation",
        "MaxAndSkipObservation",
        "ResizeObservation",
    ],
)
def test_ours_are_subclasses_of_gymnasiums(name):
    assert issubclass(getattr(wrappers, name), getattr(gym.wrappers, name))
    assert getattr(wrappers, name) is not getattr(gym.wrappers, name)


def test_the_other_wrappers_are_handed_through():
    from fastwrap.wrappers import TimeLimit

    assert TimeLimit is gym.wrappers.TimeLimit
    assert wrappers.vector is fastwrap.vector
    with pytest.raises(AttributeError, match=r"fastwrap\.wrappers.*Nothing"):
        _ = wrappers.Nothing


@pytest.mark.parametrize("keep_dim", [False, True])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_gray_of_frames_that_are_not_uint8(dtype, keep_dim):
    frames = np.random.default_rng(0).uniform(0, 255, (2, 24, 30, 3)).astype(dtype)
    ours, theirs = (
        module.GrayscaleObservation(Scripted(frames, space=image_space()), keep_dim)
        for module in (wrappers, gym.wrappers)
    )
    assert_same([ours.reset(), ours.step(0)], [theirs.reset(), theirs.step(0)])


@pytest.mark.parametrize("padding", ["reset", "zero", "given"])
@pytest.mark.parametrize(
    "space",
    [
        vector_space(),
        spaces.Box(2, 5, (2,)),
        spaces.Discrete(3, start=1),
        spaces.Dict(a=image_space(4, 4, 1), b=spaces.MultiBinary(2)),
        spaces.Text(5),
        spaces.Graph(vector_space(2), spaces.Discrete(3)),
        spaces.Sequence(spaces.Discrete(3)),
        spaces.OneOf([spaces.Discrete(3), vector_space(2)]),
        spaces.Dict(a=vector_space(), b=spaces.Text(5)),
    ],
    ids=lambda space: type(space).__name__,
)
def test_frame_stacks_of_every_space(space, padding):
    space.seed(0)
    padding = space.sample() if padding == "given" else padding
    ours, theirs = (
        module.FrameStackObservation(Random(space), 3, padding_type=padding)
        for module in (wrappers, gym.wrappers)
    )
    assert ours.observation_space == theirs.observation_space
    for call in ["reset", "step", "step", "step", "reset", "step"]:
        got, expected = (
            env.reset(seed=1) if call == "reset" else env.step(0) for env in (ours, theirs)
        )
        assert_same(got, expected)
        assert_same(list(ours.obs_queue), list(theirs.obs_queue), dtypes=False)
        assert_same(ours.padding_value, theirs.padding_value)


def test_a_stacks_queue_and_padding_can_be_assigned():
    env = wrappers.FrameStackObservation(Scripted([[1], [2]]), 3, padding_type="zero")
    env.padding_value = np.float32([7])
    assert env.reset()[0].tolist() == [[7], [7], [1]]
    env.obs_queue = np.float32([[4], [5], [6]])
    assert env.step(0)[0].tolist() == [[5], [6], [2]]


@pytest.mark.parametrize(
    ("name", "space", "arguments"),
    [
        ("GrayscaleObservation", spaces.Discrete(2), ()),
        ("GrayscaleObservation", spaces.Box(0, 255, (4, 4, 3)), ()),
        ("GrayscaleObservation", vector_space(), ()),
        ("ResizeObservation", vector_space(), [(2, 2)]),
        ("ResizeObservation", spaces.Box(0, 255, (4, 4, 3)), [(2, 2)]),
        ("ResizeObservation", image_space(), [2]),
        ("ResizeObservation", image_space(), [(2.0, 2)]),
        ("ResizeObservation", image_space(), [(0, 2)]),
        ("ResizeObservation", image_space(), [(2, 2, 2)]),
        ("MaxAndSkipObservation", spaces.Text(3), ()),
        ("MaxAndSkipObservation", image_space(), [1]),
        ("MaxAndSkipObservation", image_space(), [2.0]),
        ("FrameStackObservation", image_space(), [0]),
        ("FrameStackObservation", image_space(), [2.0]),
    ],
)
def test_errors_have_gymnasiums_type(name, space, arguments):
    with pytest.raises((TypeError, ValueError, AssertionError)) as theirs:
        getattr(gym.wrappers, name)(Random(space), *arguments)
    # Older releases assert.
    expected = (TypeError, ValueError) if theirs.type is AssertionError else theirs.type
    with pytest.raises(expected):
        getattr(wrappers, name)(Random(space), *arguments)


@pytest.mark.parametrize("scale", [False, True])
def test_transposing_lazy_frames(scale):
    env = Random(image_space(6, 5, 1))
    stacked = wrappers.FrameStack(wrappers.ScaledFloatFrame(env) if scale else env, 4)
    expected = np.asarray(stacked.reset(seed=0)[0]).transpose(2, 0, 1)
    assert_same(wrappers.WrapPyTorch(stacked).reset(seed=0)[0], expected)


def test_an_episodes_totals_last_until_the_reset():
    envs = [m.RecordEpisodeStatistics(Counter()) for m in (wrappers, gym.wrappers)]
    for call in ["reset", "step", "step", "step"] * 2:
        for env in envs:
            env.reset() if call == "reset" else env.step(0)
        ours, theirs = ((env.episode_returns, env.episode_lengths) for env in envs)
        assert ours == theirs
    envs[0].episode_returns = 0
    assert (envs[0].episode_returns, envs[0].episode_lengths) == (0, 3)
