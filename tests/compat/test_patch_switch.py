"""Turning the patch on and off, in this process and in workers. These need no SB3."""

import copy
import importlib.util
import inspect
import itertools
import multiprocessing
import pickle
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.vector.async_vector_env import _async_worker
from gymnasium.wrappers import FrameStackObservation, RecordEpisodeStatistics

import fastwrap

from support import assert_same, run_python, side_by_side, write_script

pytestmark = pytest.mark.light


@pytest.fixture(autouse=True)
def _unpatched_afterwards():
    yield
    fastwrap.unpatch()


def is_ours(instance):
    return type(instance).__module__.startswith("fastwrap.")


def stacked():
    env = FrameStackObservation(gym.make("CartPole-v1"), 2)
    env.is_ours = is_ours(env)
    return env


def test_patching_twice_and_undoing():
    signature = inspect.signature(FrameStackObservation)
    fastwrap.unpatch()
    fastwrap.patch()
    with fastwrap.patch():
        built = stacked()
    assert stacked().is_ours  # The inner call had changed nothing, and so undid nothing.
    assert inspect.signature(FrameStackObservation) == signature
    fastwrap.unpatch()
    assert type(stacked()) is FrameStackObservation
    assert built.reset()[0].shape == (2, 4)


def test_the_block_undoes_it_after_an_error():
    with pytest.raises(KeyError), fastwrap.patch():
        raise KeyError(stacked().is_ours)
    assert not stacked().is_ours


def test_undoing_at_any_moment_of_a_construction():
    """Another thread may call ``unpatch`` between any two calls that this one makes."""
    env = gym.make("CartPole-v1")
    for moment in itertools.count():
        calls = itertools.count()
        fastwrap.patch()
        sys.setprofile(lambda *_, calls=calls, at=moment: next(calls) == at and fastwrap.unpatch())
        try:
            built = RecordEpisodeStatistics(env)
        finally:
            sys.setprofile(None)
        assert isinstance(built, RecordEpisodeStatistics)
        if next(calls) <= moment:
            break
    assert is_ours(built)


def test_undoing_in_the_middle_of_an_import(monkeypatch):
    """No finder is skipped, and an SB3 that was on its way stays unpatched."""

    class Undoing:
        def find_spec(self, *_):
            fastwrap.unpatch()

    class Finding:
        def find_spec(self, name, *_):
            return importlib.util.spec_from_file_location(name, "old.py")

    Path("old.py").write_text("__version__ = '1.8.0'")
    finders = list(sys.meta_path)
    for name in ("any_module", "stable_baselines3"):
        monkeypatch.setattr(sys, "meta_path", [Undoing(), Finding(), *finders])
        fastwrap.patch()
        monkeypatch.setitem(sys.modules, name, None)
        del sys.modules[name]
        assert importlib.import_module(name).__version__ == "1.8.0"


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_make_vec_gives_ours_with_the_same_results(mode):
    wrappers = [RecordEpisodeStatistics, lambda env: FrameStackObservation(env, 3)]
    theirs = gym.make_vec("CartPole-v1", 2, mode, wrappers=wrappers)
    with fastwrap.patch():
        ours = gym.make_vec("CartPole-v1", 2, mode, wrappers=wrappers)
    assert (is_ours(ours), is_ours(theirs)) == (True, False)
    assert isinstance(ours, type(theirs))
    side_by_side(ours, theirs)
    ours.close()
    theirs.close()


def test_older_instances_and_subclasses_stay_the_peers():
    class Mine(FrameStackObservation):
        def __init__(self, env, extra):
            FrameStackObservation.__init__(self, env, extra)

    older = stacked()
    with fastwrap.patch():
        mine = Mine(gym.make("CartPole-v1"), 2)
        copies = [copy.deepcopy(older), pickle.loads(pickle.dumps(older))]
        assert all(isinstance(each, FrameStackObservation) for each in (older, mine, stacked()))
    assert [type(each) for each in (mine, *copies)] == [Mine, *[FrameStackObservation] * 2]


def test_a_class_that_the_program_changed_is_left_alone(monkeypatch):
    fastwrap.patch()
    monkeypatch.setattr(SyncVectorEnv, "reset", lambda self: "mine")
    assert SyncVectorEnv([stacked]).reset() == "mine"


def test_a_spec_names_the_peers_class():
    expected = stacked().spec
    with fastwrap.patch():
        assert stacked().spec.additional_wrappers == expected.additional_wrappers


def test_float_images_are_left_to_the_peer():
    env = gym.make("CartPole-v1")
    env.observation_space = gym.spaces.Box(0, 1, (4, 4, 3), np.float32)
    with fastwrap.patch():
        assert not is_ours(gym.wrappers.MaxAndSkipObservation(env))


def test_the_totals_of_an_ended_episode_stay_readable():
    totals = []
    for _ in range(2):
        env = RecordEpisodeStatistics(gym.make("CartPole-v1"))
        for seed in (0, 1):
            env.reset(seed=seed)
            while not env.step(0)[2]:
                pass
        totals.append((env.episode_returns, env.episode_lengths, list(env.return_queue)))
        fastwrap.patch()
    assert is_ours(env)
    assert_same(*totals)


@pytest.mark.native_only
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.parametrize("worker", [None, _async_worker], ids=["ours", "gymnasium's"])
def test_workers_are_patched(method, worker):
    with fastwrap.patch():
        env = AsyncVectorEnv([stacked], context=method, worker=worker)
    assert is_ours(env) == (worker is None)
    assert env.get_attr("is_ours") == (True,)
    env.close()


@pytest.mark.native_only
def test_fresh_workers_follow_the_patch():
    for switch, expected in [(fastwrap.patch, True), (fastwrap.unpatch, False)]:
        switch()
        with fastwrap.SubprocVecEnv([stacked], "fresh") as venv:
            assert venv.get_attr("is_ours") == [expected]


def test_an_old_gymnasium_is_refused(monkeypatch):
    monkeypatch.setattr(gym, "__version__", "0.29.1")
    with pytest.raises(RuntimeError, match=r"gymnasium 1\.1 or later, but this is 0\.29\.1"):
        fastwrap.patch()
    assert not stacked().is_ours


@pytest.mark.native_only
@pytest.mark.parametrize("order", [1, -1], ids=["imported first", "imported later"])
def test_an_old_sb3_is_refused(order):
    Path("stable_baselines3.py").write_text("__version__ = '1.8.0'")
    lines = ["import stable_baselines3", "import fastwrap; fastwrap.patch()"][::order]
    result = run_python(write_script("\n".join(lines)))
    assert "needs stable_baselines3 2.6 or later, but this is 1.8.0" in result.stderr
