"""Starting, killing, restarting and closing workers, on every platform that has wheels."""

import inspect
import os
import time
from dataclasses import fields
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import fastwrap
from fastwrap import vector
from fastwrap._engine.layout import Layout

from envs import Counter, Faulty, Random, vector_space

pytestmark = pytest.mark.light

ENTRY_POINTS = [
    partial(fastwrap.SubprocVecEnv, [Counter]),
    partial(fastwrap.SubprocVecMultiEnv, [Counter]),
    partial(vector.AsyncVectorEnv, [Counter]),
    partial(fastwrap.make, Counter),
    partial(vector.make, Counter),
]


@pytest.fixture(params=["0", "1"], ids=["native", "portable"])
def transport(request, monkeypatch):
    monkeypatch.setenv("FASTWRAP_PORTABLE_IPC", request.param)


def test_a_killed_worker_is_reported(transport):
    with fastwrap.SubprocVecEnv([Counter] * 2) as venv:
        venv.reset()
        venv.processes[1].kill()
        with pytest.raises(fastwrap.WorkerError, match="the worker of env 1"):
            venv.step([0, 0])


def test_a_killed_worker_is_restarted(transport):
    with fastwrap.SubprocVecEnv([Counter] * 2, restart=1) as venv:
        venv.reset()
        venv.step([0, 0])
        venv.processes[1].kill()
        with pytest.warns(RuntimeWarning, match="restart 1 of 1"):
            observations, _, dones, _ = venv.step([0, 0])
        assert (observations[:, 1].tolist(), dones.tolist()) == ([2, 0], [False, True])


class Fragile(Counter):
    def render(self):
        assert hasattr(self, "last_reset"), "rendered before the first reset"
        return super().render()


@pytest.mark.filterwarnings("ignore:replacing a worker")
@pytest.mark.parametrize("step_first", [False, True])
def test_an_env_renders_just_after_a_restart(step_first):
    with vector.AsyncVectorEnv([partial(Fragile, 9, render_mode="rgb_array")], restart=1) as env:
        env.reset(seed=0)
        env.step([0])
        env.processes[0].kill()
        steps = [env.step([0])] if step_first else []
        assert env.render()[0].shape == (15, 21, 3)
        steps += [env.step([0]) for _ in range(3 - step_first)]
    assert [(step[0][0, 1], step[3][0]) for step in steps] == [(1, True), (0, False), (1, False)]


def seeds_itself():
    env = Random(vector_space())
    env.reset(seed=0)
    return env


@pytest.mark.filterwarnings("ignore:replacing a worker")
@pytest.mark.parametrize("seed", [0, None])
def test_a_replacement_does_not_replay_the_first_episode(seed):
    def firsts():
        with vector.make(seeds_itself, seed=seed, restart=1, pipeline="raw") as env:
            before = env.reset()[0]
            env.unwrapped._engine.shards.workers[0].process.kill()
            return before, [env.step([0])[0] for _ in range(2)][1]

    before, after = firsts()
    assert not np.array_equal(before, after)
    assert seed is None or np.array_equal(firsts()[1], after)


class SlowToClose(Faulty):
    def close(self):
        time.sleep(self.tag)
        super().close()


def test_an_idle_worker_has_time_to_close_its_envs(monkeypatch):
    for name in ("_PATIENCE_SECONDS", "_GRACE_SECONDS"):
        monkeypatch.setattr(f"fastwrap._engine.workers.shard.{name}", 0.1)
    fastwrap.SubprocVecEnv([partial(SlowToClose, None, os.path.abspath("saved"), tag=1)]).close()
    assert Path("saved").exists()


def test_envs_that_are_cut_short_are_named():
    fns = [partial(SlowToClose, tag=seconds) for seconds in (0, 1000, 0)]
    venv = fastwrap.SubprocVecEnv(fns, n_workers=1, close_timeout=1)
    with pytest.warns(
        RuntimeWarning, match=r"envs \[1, 2\] did not close.* 1 seconds.*close_timeout"
    ):
        venv.close()


def test_a_batch_with_one_unsendable_value_changes_nothing():
    with vector.AsyncVectorEnv([Counter] * 2) as env:
        env.reset()
        with pytest.raises(TypeError, match="cannot be sent"):
            env.set_attr("tag", [5, (each for each in ())])
        with pytest.raises(TypeError, match="cannot be sent"):
            env.reset(options={"bad": (each for each in ())})
        assert env.step([0, 0])[0].tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize("entry", ENTRY_POINTS, ids=lambda entry: entry.func.__name__)
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_workers", -1),
        ("n_workers", "2"),
        ("timeout", "5"),
        ("timeout", 0),
        ("restart", 1.5),
        ("close_timeout", None),
        ("start_method", "thread"),
    ],
)
def test_a_bad_worker_option_is_named(entry, name, value):
    spelling = "context" if (entry.func, name) == (vector.AsyncVectorEnv, "start_method") else name
    with pytest.raises((TypeError, ValueError), match=name):
        entry(**{spelling: value})


@pytest.mark.parametrize("entry", ENTRY_POINTS, ids=lambda entry: entry.func.__name__)
def test_every_entry_point_takes_every_worker_option(entry):
    missing = {field.name for field in fields(Layout)} - inspect.signature(entry).parameters.keys()
    missing -= {"is_from_make", "batch_seed", "caller_is_first"}  # These are no user's options.
    only_for_vector = {"batch_size", "ordered"}
    assert (
        missing
        == {
            fastwrap.SubprocVecEnv: only_for_vector,
            fastwrap.SubprocVecMultiEnv: {"spares", *only_for_vector},
            vector.AsyncVectorEnv: {"start_method"},  # Gymnasium calls it "context".
            fastwrap.make: {"caller_steps", *only_for_vector},
            vector.make: {"caller_steps"},
        }[entry.func]
    )


@pytest.mark.parametrize(
    ("cls", "other"),
    [(fastwrap.SubprocVecEnv, "DummyVecEnv"), (vector.AsyncVectorEnv, "SyncVectorEnv")],
)
def test_asking_for_no_workers_names_the_class_that_has_none(cls, other):
    with pytest.raises(ValueError, match=other):
        cls([Counter], n_workers=0)


def test_too_many_workers_are_refused_at_once():
    with pytest.raises(ValueError, match=r"limit of 4096.*n_workers"):
        fastwrap.SubprocVecEnv([Counter] * 5000)
