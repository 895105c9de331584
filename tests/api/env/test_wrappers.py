"""Single-env wrappers that have no installable peer, and the faults that ours correct."""

import json
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap import wrappers

import reference
from envs import Counter, Random, Scripted, image_space, vector_space

pytestmark = pytest.mark.light


def run(env, actions, seed=0):
    return [env.reset(seed=seed)[0]], [env.step(action) for action in actions]


def numbered_frames(count, shape=(2, 2, 3)):
    return Scripted([np.full(shape, i, np.uint8) for i in range(count)], space=image_space(*shape))


@pytest.mark.parametrize("cls", [wrappers.MaxAndSkipEnv, wrappers.MaxAndSkipObservation])
@pytest.mark.parametrize("end", [5, 6, 7, 8])
def test_an_early_end_pools_the_last_two_frames(cls, end):
    env = cls(Scripted(list(np.eye(end + 1, dtype=np.float32)), [1.0] * end), 4)
    _, (first, last) = run(env, [0, 0])
    assert np.flatnonzero(first[0]).tolist() == [3, 4]
    assert (np.flatnonzero(last[0]).tolist(), last[1], last[2]) == ([end - 1, end], end - 4, True)


class Arcade(Counter):
    games = 0

    def get_action_meanings(self):
        return ["NOOP", "FIRE", "UP"]

    def reset(self, **kwargs):
        self.tag = self.games = self.games + 1
        return super().reset(**kwargs)[0], {"game": self.games}


def test_fire_that_ends_the_episode_gives_the_new_one():
    observation, info = wrappers.FireResetEnv(Arcade(2)).reset()
    assert (observation.tolist(), info) == ([2, 0], {"game": 2})
    observation, info = wrappers.FireResetEnv(Arcade(9)).reset()
    assert (observation.tolist(), info) == ([1, 2], {})


def test_noops():
    assert wrappers.NoopResetEnv(Arcade(99), 0).reset()[0].tolist() == [1, 0]
    env = wrappers.NoopResetEnv(Arcade(3))
    env.override_num_noops = 4
    assert env.reset()[0].tolist() == [2, 1]
    with pytest.raises(TypeError, match="Atari"):
        wrappers.NoopResetEnv(Counter())


def test_lazy_stacks_share_whole_frames():
    env = wrappers.FrameStack(numbered_frames(9), 3)
    (first,), steps = run(env, [0] * 3)
    assert np.asarray(first)[0, 0].tolist() == [0] * 9
    last = steps[-1][0]
    assert isinstance(last, fastwrap.LazyFrames)
    assert np.asarray(last)[0, 0].tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert (last.shape, last.count(), len(last)) == (env.observation_space.shape, 9, 2)
    assert (last.frame(3)[0, 0], last[1, 1, 8]) == (2, 3)
    assert last._frames[1] is steps[-2][0]._frames[2]
    _, steps = run(wrappers.FrameStack(Counter(), 2), [0, 0])
    assert np.asarray(steps[0][0]).tolist() == [0, 0, 0, 1]


def test_partial_stack():
    frames = [np.arange(3, dtype=np.uint8).reshape(1, 1, 3) + 10 * i for i in range(4)]
    env = wrappers.PartialFrameStack(Scripted(frames, space=image_space(1, 1, 3)), 3)
    (first,), steps = run(env, [0, 0])
    assert (first.ravel().tolist(), steps[1][0].ravel().tolist()) == (
        [1, 1, 0, 1, 2],
        [1, 11, 20, 21, 22],
    )


def gray_resized(image, size):
    return reference.resize(reference.grayscale(image), size)


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (partial(wrappers.WarpFrame, width=8, height=6), lambda f: gray_resized(f, (6, 8))),
        (
            partial(wrappers.WarpFrame, width=8, height=6, grayscale=False),
            lambda f: reference.resize(f, (6, 8)),
        ),
        (
            partial(wrappers.ResizeObservation, shape=(60, 80)),
            lambda f: reference.resize(f, (60, 80)),
        ),
        (partial(wrappers.Downsample, ratio=4), lambda f: reference.resize(f, (6, 7))),
        (wrappers.Rgb2gray, reference.grayscale),
        (wrappers.TransposeImage, lambda f: f.transpose(2, 0, 1)),
        (wrappers.WrapPyTorch, lambda f: f.transpose(2, 0, 1)),
        (wrappers.ScaledFloatFrame, lambda f: f.astype(np.float32) / 255),
        (
            partial(wrappers.ThresholdResizeFrame, width=8, height=6, threshold=127),
            lambda f: np.where(gray_resized(f, (6, 8)) > 127, 255, 0).astype(np.uint8),
        ),
    ],
)
def test_frame_wrappers_and_their_spaces(wrap, expected):
    env = pickle.loads(pickle.dumps(wrap(Random(image_space()))))
    frame, wanted = env.reset(seed=0)[0], expected(Random(image_space()).reset(seed=0)[0])
    assert np.array_equal(frame, wanted)
    assert (frame.dtype, frame.shape) == (env.observation_space.dtype, env.observation_space.shape)


def test_warp_of_a_dict_entry_a_gray_frame_and_another_resolution():
    space = spaces.Dict(screen=image_space(), other=vector_space())
    env = wrappers.WarpFrame(Random(space), dict_space_key="screen")
    assert env.reset()[0] in env.observation_space
    assert (env.observation_space["screen"].shape, space["screen"].shape) == (
        (84, 84, 1),
        (24, 30, 3),
    )
    assert wrappers.WarpFrame(Random(image_space(9, 9))).reset()[0].shape == (84, 84, 1)
    frame = image_space(40, 50, 3).sample()
    warped = wrappers.WarpFrame(Random(image_space()), 8, 8).observation(frame)
    assert np.array_equal(warped, gray_resized(frame, (8, 8)))
    with pytest.raises(TypeError, match="uint8"):
        wrappers.WarpFrame(Counter())


def test_skip_wrapper():
    env = wrappers.SkipWrapper(Counter(7), 4)
    _, steps = run(env, [0, 0])
    assert [(s[1], s[2], s[4]["skip.stepcount"]) for s in steps] == [(15, False, 5), (13, True, 7)]
    with pytest.raises(ValueError, match="already"):
        wrappers.SkipWrapper(gym.Wrapper(env))


def test_stochastic_skip_sticks_for_one_frame_and_is_seeded():
    def actions(stickprob, seed):
        env = wrappers.StochasticFrameSkip(Scripted([[0.0]] * 200), 3, stickprob)
        run(env, [1, 2] * 20, seed)
        return env.unwrapped.actions

    assert actions(1, 0)[:9] == [1, 1, 1, 1, 2, 2, 2, 1, 1]
    assert actions(0, 0)[:6] == [1, 1, 1, 2, 2, 2]
    assert actions(0.5, 0) == actions(0.5, 0) != actions(0.5, 1)


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (wrappers.ClipRewardEnv, [1, -1, 0, 1, 1]),
        (partial(wrappers.RewardScaler, scale=0.5), [1.5, -1, 0, 0.25, 2]),
        (wrappers.AllowBacktracking, [3, 0, 0, 0, 2.5]),
    ],
)
def test_reward_wrappers(wrap, expected):
    env = wrap(Scripted([[0.0]] * 6, [3, -2, 0, 0.5, 4]))
    for _ in range(2):
        assert [step[1] for step in run(env, [0] * 5)[1]] == expected


def test_action_wrappers():
    env = wrappers.MarloWrapper(Random(vector_space(), spaces.Discrete(9)))
    run(env, [2])
    assert (env.action_space, env.unwrapped.last_action) == (spaces.Discrete(4), 7)
    with pytest.raises(ValueError, match="0 to 3"):
        env.step(-1)
    with pytest.raises(ValueError, match=r"\[4, 7, 8\]"):
        wrappers.MarloWrapper(Counter())
    env = wrappers.ClipActionsWrapper(Random(vector_space(), vector_space(3)))
    run(env, [np.array([np.nan, 99, -np.inf])])
    assert env.unwrapped.last_action.tolist() == [0, 9, -4]


def test_exploration_helpers():
    assert [s[3] for s in run(wrappers.ExtraTimeLimit(Counter(9), 2), [0] * 3)[1]] == [
        False,
        False,
        True,
    ]
    assert run(wrappers.TotalEpisodeReward(Counter()), [0] * 3)[1][-1][4]["episode"] == {
        "r": 6,
        "l": 3,
    }
    env = wrappers.AddRandomStateToInfo(Random(vector_space()))
    (first,), steps = run(env, [0, 0], seed=None)
    assert "random_state" not in steps[1][4]
    env.unwrapped.np_random = steps[0][4]["random_state"]
    assert np.array_equal(env.reset()[0], first)


def test_noisy_tv():
    env = wrappers.NoisyTVEnvWrapper(numbered_frames(9, (8, 8, 3)), 2)
    quiet, zapped, kept, again = (step[0] for step in run(env, [1, 3, 2, 4])[1])
    assert (env.action_space.n, env.unwrapped.actions) == (5, [1, 0, 2, 0])
    assert (quiet == 1).all()
    assert (zapped[:4] == 2).all()
    assert np.array_equal(zapped[4:, 4:], kept[4:, 4:])
    assert not np.array_equal(zapped[4:, 4:], again[4:, 4:])
    assert (env.unwrapped.observations[2] == 2).all()


def test_monitor():
    env = fastwrap.Monitor(
        Counter(), allow_early_resets=False, reset_keywords=["level"], info_keywords=["step"]
    )
    with pytest.raises(RuntimeError, match="reset"):
        env.step(0)
    with pytest.raises(ValueError, match="level"):
        env.reset()
    env.reset(options={"level": 4})
    with pytest.raises(RuntimeError, match="allow_early_resets"):
        env.reset(options={"level": 4})
    record = [env.step(0)[4] for _ in range(3)][-1]["episode"]
    assert {**record, "t": 0} == {"r": 6, "l": 3, "t": 0, "step": 3, "level": 4}
    assert (env.get_total_steps(), env.get_episode_rewards(), env.get_episode_lengths()) == (
        3,
        [6],
        [3],
    )
    assert fastwrap.unwrap_wrapper(gym.Wrapper(env), fastwrap.Monitor) is env
    assert not fastwrap.is_wrapped(env, wrappers.WarpFrame)
    with pytest.raises(KeyError, match="absent"):
        run(fastwrap.Monitor(Counter(1), info_keywords=["absent"]), [0])


@pytest.mark.parametrize("cls", [wrappers.NormalizeObservation, wrappers.NormalizeReward])
def test_a_single_envs_statistics_are_restored(cls):
    source, target = (cls(Counter(99)) for _ in "ab")
    source.reset()
    for _ in range(9):
        source.step(0)
    target.load_state_dict(json.loads(json.dumps(source.state_dict())))
    with pytest.raises(ValueError, match="another wrapper's"):
        (other,) = {wrappers.NormalizeObservation, wrappers.NormalizeReward} - {cls}
        target.load_state_dict(other(Counter()).state_dict())
    results = []
    for env in (source, target):
        env.update_running_mean = False
        env.reset()
        observation, reward = env.step(0)[:2]
        results.append([*observation, reward])
    assert results[0] == results[1] != [0, 1, 1]


def test_float_frames_are_scaled_as_bytes_are():
    frame = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    for dtype in (np.uint8, np.float64):
        env = Scripted([frame.astype(dtype)], space=spaces.Box(0, 255, frame.shape, dtype))
        scaled = wrappers.ScaledFloatFrame(env).reset()[0]
        assert scaled.dtype == np.float32
        assert np.array_equal(scaled, frame.astype(np.float32) / 255)
