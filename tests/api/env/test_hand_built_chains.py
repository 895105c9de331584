"""Atari chains that users build from the separate wrappers are fused, with the same bytes."""

import copy
from concurrent.futures import ThreadPoolExecutor

import ale_py
import gymnasium as gym
import numpy as np
import pytest

import fastwrap
from fastwrap import baselines, wrappers

from support import assert_same

gym.register_envs(ale_py)


class Watcher(gym.ObservationWrapper):
    """A stranger's wrapper, which forces the general path where it lies."""

    def __init__(self, env):
        super().__init__(env)
        self.shapes = []

    def observation(self, observation):
        self.shapes.append(observation.shape)
        return observation


def nothing(env):
    return env


def game(name="Breakout"):
    # An odd limit ends games in the middle of a skip.
    return gym.make(f"{name}NoFrameskip-v4", max_num_frames_per_episode=303)


def baselines_chain(env, inside=nothing, between=nothing):
    env = wrappers.MaxAndSkipEnv(inside(wrappers.NoopResetEnv(env)))
    env = between(wrappers.Monitor(gym.wrappers.TimeLimit(env, 1000)))
    return fastwrap.wrap_deepmind(env)


def cleanrl_chain(env, inside=nothing, between=nothing, size=(84, 84)):
    env = inside(wrappers.NoopResetEnv(wrappers.RecordEpisodeStatistics(env)))
    env = wrappers.FireResetEnv(wrappers.EpisodicLifeEnv(wrappers.MaxAndSkipEnv(env)))
    env = wrappers.ResizeObservation(between(wrappers.ClipRewardEnv(env)), size)
    return wrappers.FrameStackObservation(wrappers.GrayscaleObservation(env), 4)


def enlarging_chain(env, inside=nothing, between=nothing):
    return cleanrl_chain(env, inside, between, (300, 100))


def colour_chain(env, inside=nothing, between=nothing):
    env = between(wrappers.MaxAndSkipObservation(inside(env), 3))
    return wrappers.WarpFrame(env, 80, 105, grayscale=False)


def full_size_chain(env, inside=nothing, between=nothing):
    return wrappers.WarpFrame(between(wrappers.MaxAndSkipEnv(inside(env), 2)), 160, 210)


def play(env, steps=160):
    rng, results = np.random.default_rng(0), [env.reset(seed=0)]
    for action in rng.integers(env.action_space.n, size=steps):
        results.append(env.step(action))
        if any(results[-1][2:4]):
            results.append(env.reset())
    return results


@pytest.mark.parametrize(
    ("chain", "name"),
    [
        (baselines_chain, "Breakout"),
        (cleanrl_chain, "Breakout"),
        (cleanrl_chain, "AirRaid"),
        (enlarging_chain, "Pong"),
        (colour_chain, "Enduro"),
        (full_size_chain, "Seaquest"),
    ],
)
def test_the_bytes_are_those_of_the_general_path(chain, name):
    fused, skip_only = chain(game(name)), chain(game(name), between=Watcher)
    general = chain(game(name), Watcher, Watcher)
    expected = play(general)
    assert len(expected) > 161  # Episodes ended.
    assert_same(play(fused), expected, ignore=["t"])
    assert_same(play(skip_only), expected, ignore=["t"])
    assert [str(env).count("[fused]") for env in (fused, skip_only, general)] == [2, 1, 0]


def test_strangers_see_every_frame_at_full_size():
    env = cleanrl_chain(game(), Watcher, Watcher)
    outer = fastwrap.unwrap_wrapper(env, Watcher)
    inner = fastwrap.unwrap_wrapper(outer.env, Watcher)
    play(env, 5)
    assert outer.shapes == [(210, 160, 3)] * (1 + 5)
    assert inner.shapes == [(210, 160, 3)] * (1 + 4 * (2 + 5))


def test_the_inner_env_still_gives_full_frames():
    fused, general = baselines_chain(game()), baselines_chain(game(), Watcher, Watcher)
    results = []
    for env in (fused, general):
        inner = fastwrap.unwrap_wrapper(env, wrappers.Monitor)
        play(env, 3)
        with pytest.raises(IndexError):
            env.step(99)
        results.append([each.step(3) for each in (inner, env, inner, inner, env)])
    assert results[0][0][0].shape == (210, 160, 3)
    assert_same(*results)


def test_the_users_own_observation_code_is_called():
    class Cropped(wrappers.WarpFrame):
        def observation(self, observation):
            return super().observation(observation[50:])

    def cropped(env):
        env = wrappers.WarpFrame(env)
        observe = env.observation
        env.observation = lambda observation: observe(observation[50:])
        return env

    expected = play(Cropped(Watcher(wrappers.MaxAndSkipEnv(game()))), 3)
    for wrap in (Cropped, cropped):
        assert_same(play(wrap(wrappers.MaxAndSkipEnv(game())), 3), expected)


def test_copies_and_threads_keep_their_screens_apart():
    first = colour_chain(game())
    expected = play(first, 60)
    with ThreadPoolExecutor(2) as pool:
        for results in pool.map(play, [first, copy.deepcopy(first)], [60, 60]):
            assert_same(results, expected)


@pytest.mark.parametrize("seeded", ["before", "inner", "outer"])
def test_old_gyms_seed_method(seeded):
    inner = fastwrap.make_atari("BreakoutNoFrameskip-v4")
    if seeded == "before":
        inner.seed(7)
    env = fastwrap.wrap_deepmind(inner)
    if seeded != "before":
        (inner if seeded == "inner" else env).seed(7)
    plain = fastwrap.wrap_deepmind(fastwrap.make_atari("BreakoutNoFrameskip-v4"))
    assert_same([env.reset(), env.step(1)], [plain.reset(seed=7), plain.step(1)])


def test_baselines_make_atari_env(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_LOGDIR", str(tmp_path))
    plain = fastwrap.wrap_deepmind(fastwrap.make_atari("PongNoFrameskip-v4"), scale=True)
    with baselines.make_atari_env("PongNoFrameskip-v4", 1, 5, {"scale": True}, 2, False) as venv:
        assert_same(venv.reset()[0], plain.reset(seed=7)[0])
        assert venv.get_attr("allow_early_resets") == [False]
    assert (tmp_path / "0.2.monitor.csv").exists()
