"""The report says what the patch did, and nothing that it did not."""

import copy
import gc
import weakref
from functools import partial

import ale_py
import gymnasium as gym
import pytest
from gymnasium import wrappers
from stable_baselines3.common import atari_wrappers as atari
from stable_baselines3.common import vec_env
from stable_baselines3.common.env_util import make_atari_env, make_vec_env

import fastwrap

gym.register_envs(ale_py)

PONG = "PongNoFrameskip-v4"


def report_of(build):
    with fastwrap.patch() as patched:
        build()
    lines = (line.removeprefix("fastwrap: ") for line in patched.report().splitlines())
    return [line for line in lines if " stayed " not in line]  # test_patch_moving.py has those.


def cartpole():
    return gym.make("CartPole-v1")


def test_only_what_was_built_in_a_peers_place_is_named():
    def build():
        vec_env.VecFrameStack(make_vec_env("CartPole-v1", 2), 2)
        fastwrap.vector.SyncVectorEnv([cartpole])
        with pytest.raises(ValueError, match="stack"):
            wrappers.FrameStackObservation(cartpole(), 0)

    assert report_of(build) == ["replaced DummyVecEnv, Monitor, VecFrameStack"]
    assert report_of(cartpole) == ["nothing was replaced in this process"]


def test_a_second_call_gets_the_same_report_and_a_later_patch_its_own():
    with fastwrap.patch() as first:
        wrappers.RecordEpisodeStatistics(cartpole())
        assert fastwrap.patch().report() == first.report()
    assert report_of(lambda: gym.make_vec("CartPole-v1", 1, "sync")) == ["replaced SyncVectorEnv"]
    assert first.report() == "fastwrap: replaced RecordEpisodeStatistics"


def test_the_report_keeps_no_env_alive():
    with fastwrap.patch() as patched:
        game = weakref.ref(make_atari_env(PONG).envs[0].unwrapped)
    gc.collect()
    assert game() is None
    assert patched.report().endswith("the Atari step was fused in 1 env")


@pytest.mark.parametrize(
    "batch",
    [
        partial(vec_env.SubprocVecEnv, start_method="fork"),
        partial(gym.vector.AsyncVectorEnv, context="fork"),
    ],
    ids=["SB3", "Gymnasium"],
)
def test_the_workers_envs_are_described(batch):
    fused = lambda: wrappers.AtariPreprocessing(gym.make(PONG))  # noqa: E731
    general = lambda: wrappers.AtariPreprocessing(gym.Wrapper(gym.make(PONG)))  # noqa: E731
    inner = "<OrderEnforcing<PassiveEnvChecker<AtariEnv<PongNoFrameskip-v4>>>>"
    assert report_of(lambda: batch([fused, general]).close())[1:] == [
        f"workers ran 1 env: <AtariPreprocessing[fused]{inner}>",
        f"workers ran 1 env: <AtariPreprocessing[general]<Wrapper{inner}>>",
        "the Atari step was fused in 1 env",
        f"the Atari step was not fused in 1 env: <AtariPreprocessing[general]<Wrapper{inner}>>",
    ]


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: make_atari_env(PONG, 2), "was fused in 2 envs"),
        (lambda: atari.MaxAndSkipEnv(atari.NoopResetEnv(gym.make(PONG))), "was fused in 1 env"),
        (lambda: make_atari_env("ALE/Pong-v5"), "was not fused in 1 env: <AtariWrapper<"),
        (lambda: gym.make_vec(PONG, 1, "sync"), "was not fused in 1 env: <OrderEnforcing<"),
    ],
    ids=["a batch", "a single env", "the emulator skips", "no wrapper of ours"],
)
def test_each_game_counts_once_as_fused_or_not(build, expected):
    _, line = report_of(build)
    assert line.startswith(f"the Atari step {expected}")


def test_many_kinds_of_env_make_few_lines():
    def named(name):
        return type(name, (gym.Wrapper,), {})(cartpole())

    envs = [partial(named, name) for name in "AABCDE"]
    _, *lines = report_of(lambda: vec_env.SubprocVecEnv(envs, "fork").close())
    assert [line.partition("<Time")[0] for line in lines] == [
        "workers ran 2 envs: <A",
        "workers ran 1 env: <B",
        "workers ran 1 env: <C",
        "workers ran 2 envs of other kinds",
    ]


def test_what_keeps_the_peers_code_is_named_with_the_reason(monkeypatch):
    class Mine(vec_env.DummyVecEnv):
        pass

    def build():
        vec_env.VecMonitor(Mine([cartpole]))
        wrappers.NormalizeReward(wrappers.MaxAndSkipObservation(cartpole()))
        copy.deepcopy(older)

    older = wrappers.RecordEpisodeStatistics(cartpole())
    monkeypatch.setattr(vec_env.VecEnvWrapper, "render", lambda self: None)
    nothing, not_images, *lines = report_of(build)
    assert nothing == "nothing was replaced in this process"
    assert not_images.startswith("left MaxAndSkipObservation as it is: fastwrap's ")
    assert lines == [
        "left Mine as it is: it is a subclass of DummyVecEnv",
        "left NormalizeReward as it is: fastwrap's would round its float32 statistics differently",
        "left VecMonitor as it is: the program has put a method of its own on VecEnvWrapper",
    ]
