"""Spare envs, which take over a row when its episode ends."""

import os
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import fastwrap
from fastwrap import SubprocVecEnv, vector

from envs import Counter, Faulty, Gated, Levelled, Random, vector_space
from support import assert_same, wait_for

pytestmark = pytest.mark.light


def counters(*lengths):
    return [partial(Counter, length, tag) for tag, length in enumerate(lengths)]


def test_spares_take_over_in_a_fixed_order():
    with SubprocVecEnv(counters(1, 2, 2, 3), spares=2) as venv:
        assert venv.num_envs == 2
        venv.seed(10)
        assert venv.reset().tolist() == [[0, 0], [1, 0]]
        observations, rewards, dones, infos = venv.step([0, 0])
        assert (observations.tolist(), rewards.tolist()) == ([[2, 0], [1, 1]], [1, 1])
        assert (dones.tolist(), infos[0]["terminal_observation"].tolist()) == ([1, 0], [0, 1])
        assert (infos[0]["step"], venv.reset_infos[0]) == (1, {"step": 0})
        assert venv.get_attr("last_reset") == [(12, None), (11, None)]
        tags = [venv.step([0, 0])[0][:, 0].tolist() for _ in range(4)]
        assert tags == [[2, 3], [0, 3], [1, 3], [1, 2]]
        assert venv.reset()[:, 0].tolist() == [1, 2]
        venv.seed(10)
        assert venv.reset()[:, 0].tolist() == [0, 1]


def test_more_ends_than_spares():
    with SubprocVecEnv(counters(1, 1, 1, 1), spares=1) as venv:
        venv.reset()
        assert [venv.step([0] * 3)[0][:, 0].tolist() for _ in "ab"] == [[3, 0, 1], [2, 3, 0]]


def test_a_reset_holds_up_neither_the_rows_nor_a_call():
    Path("open").touch()
    fns = [partial(Gated, os.path.abspath("open"), "reset", length=1), partial(Counter, 999, 1)]
    with SubprocVecEnv(fns, spares=1) as venv:
        venv.reset()
        os.remove("open")
        for step in range(200):  # More calls than fit in the waiting worker's mailbox.
            assert venv.step([0])[0].tolist() == [[1, step]]
            venv.set_attr("note", step)
        venv.set_attr("length", 0)
        Path("open").touch()
        assert venv.step([0])[0].tolist() == [[0, 0]]
        assert venv.get_attr("length") == [0]


def test_a_call_during_a_step_sees_the_env_that_took_over():
    with SubprocVecEnv(counters(1, 5), spares=1) as venv:
        venv.reset()
        venv.step_async([0])
        assert venv.get_attr("tag") == [1]
        with pytest.raises(fastwrap.AlreadySteppingError):
            venv.step_async([0])
        assert venv.step_wait()[3][0]["terminal_observation"].tolist() == [0, 1]


def test_a_setting_that_a_spare_refuses_is_an_error():
    class Fixed(Levelled):
        def set_level(self, level):
            raise TypeError("it has one level")

    with SubprocVecEnv([partial(Levelled, 10**9), Fixed], spares=1) as venv:
        venv.reset()
        venv.env_method("set_level", 1)
        with pytest.raises(fastwrap.WorkerError, match="env 1 raised TypeError"):
            wait_for(lambda: not venv.step([0]))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_env_in_each_mode(mode):
    base = vector.AsyncVectorEnv(counters(1, 9, 9), autoreset_mode=mode, spares=1)
    with vector.RecordEpisodeStatistics(base) as env:
        env.reset()
        observations, _, terminated, _, infos = env.step([0, 0])
        assert (terminated.tolist(), infos["episode"]["l"].tolist()) == ([True, False], [1, 0])
        assert infos.get("final_obs", observations)[0].tolist() == [0, 1]
        assert base.get_attr("tag") == ((2, 1) if mode == "SameStep" else (0, 1))
        if mode == "Disabled":
            assert env.reset(options={"reset_mask": terminated})[0].tolist() == [[2, 0], [1, 1]]
        observations, rewards, *_ = env.step([0, 0])
        moved = mode != "NextStep"
        assert (observations.tolist(), rewards.tolist()) == ([[2, moved], [1, 2]], [moved, 2])


@pytest.mark.filterwarnings("ignore:an env that resets holds up")
@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
def test_results_do_not_depend_on_the_layout_and_logs_lose_nothing(make):
    def run(n_workers):
        folder, fn = f"logs-{n_workers}", partial(Random, vector_space())
        with make(fn, 3, seed=4, spares=2, n_workers=n_workers, log_dir=folder) as env:
            results = [env.reset(), *(env.step([0] * 3) for _ in range(60))]
        ends = sum(np.sum(each[2] if len(each) == 4 else each[2] | each[3]) for each in results[1:])
        logs = map(Path.read_text, Path(folder).iterdir())
        assert sum(len(log.splitlines()) - 2 for log in logs) == ends > 20
        return results

    assert_same(run("auto"), run(0), ignore=["t"])


@pytest.mark.filterwarnings("ignore:replacing a worker")
def test_a_restart_hands_the_row_to_a_spare():
    with SubprocVecEnv([partial(Faulty, "exit"), *counters(0, 1)[1:]], spares=1, restart=1) as venv:
        venv.reset()
        observations, _, _, infos = venv.step([3])
        assert (observations.tolist(), infos[0]["TimeLimit.truncated"]) == ([[1, 0]], True)
        assert [venv.step([0])[0].tolist() for _ in "ab"] == [[[0, 0]], [[0, 1]]]


def test_misuse():
    with pytest.raises(ValueError, match="leaves none"):
        SubprocVecEnv([Counter] * 2, spares=2)
    with pytest.raises(ValueError, match="spares"):
        fastwrap.make(Counter, 2, spares=-1)
    with pytest.warns(RuntimeWarning, match="n_workers=None"):
        venv = SubprocVecEnv([Counter] * 2, spares=1, n_workers=1)
    with venv, pytest.raises(gym.error.ResetNeeded):
        venv.step([0])


@pytest.mark.filterwarnings("ignore:replacing a worker")
@pytest.mark.parametrize("options", [{"spares": 1}, {"restart": 1}])
def test_default_options_reach_automatic_resets_spares_and_replacements(options):
    with SubprocVecEnv([partial(Faulty, "exit", length=1)] * 2, **options) as base:
        venv, count = fastwrap.VecMonitor(base), base.num_envs
        venv.set_default_options({"level": 2})
        venv.set_options({"level": 1})
        venv.reset()
        assert [given for _, given in venv.get_attr("last_reset")] == [{"level": 1}] * count
        venv.step([0, 3][:count])
        assert [given for _, given in venv.get_attr("last_reset")] == [{"level": 2}] * count
        with pytest.raises(TypeError, match="dict or None"):
            venv.set_default_options(3)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_spares_work_through_to_vec_env_when_every_row_ends(mode):
    base = vector.AsyncVectorEnv(counters(1, 1, 1), autoreset_mode=mode, spares=2)
    with vector.to_vec_env(base) as venv:
        venv.reset()
        assert [venv.step([0])[0][0, 0] for _ in range(4)] == [1, 2, 0, 1]


class SlowToClose(Gated):
    def close(self):
        time.sleep(0.5)
        Path(self.path).with_name("saved").touch()


if sys.platform != "win32":  # There, nothing can interrupt a reset.

    def test_a_spare_that_is_resetting_has_time_to_close(monkeypatch):
        for name in ("_PATIENCE_SECONDS", "_GRACE_SECONDS"):
            monkeypatch.setattr(f"fastwrap._engine.workers.shard.{name}", 0.1)
        fns = [Counter, partial(SlowToClose, os.path.abspath("never"), "reset")]
        with SubprocVecEnv(fns, spares=1) as venv:
            venv.reset()
        assert Path("saved").exists()


@pytest.mark.parametrize("batch", [SubprocVecEnv, vector.AsyncVectorEnv])
def test_a_setting_for_each_row_is_refused(batch):
    with batch(counters(1, 1, 1), spares=1) as env:
        with pytest.raises(ValueError, match="row to row"):
            env.set_default_options([{"level": 1}, {"level": 2}])
        with pytest.raises(ValueError, match="row to row"):
            env.set_attr("level", *((1, [0]) if batch is SubprocVecEnv else ([1, 2],)))


def test_default_options_count_from_the_next_episode():
    with SubprocVecEnv(counters(1, 1), spares=1) as venv:
        venv.reset()
        venv.set_default_options({"level": 2})
        seen = [(venv.step([0])[0][0, 0], venv.get_attr("last_reset")[0][1]) for _ in range(2)]
    assert seen == [(1, {"level": 2}), (0, {"level": 2})]


def test_a_setting_counts_from_the_next_episode():
    with fastwrap.make(partial(Levelled, 1), spares=2, pipeline="raw") as venv:
        venv.reset()
        venv.set_attr("level", 7)
        assert [venv.step([0])[0][0, 0] for _ in range(3)] == [7] * 3
        venv.env_method("set_level", 5)
        assert [venv.step([0])[0][0, 0] for _ in range(3)] == [5] * 3


def test_a_seeded_partial_reset_stays_with_the_rows_own_env():
    with vector.AsyncVectorEnv(counters(9, 9, 9), spares=1) as env:
        env.reset()
        env.step([0, 0])
        observations, _ = env.reset(seed=[None, 5], options={"reset_mask": np.array([False, True])})
        assert observations.tolist() == [[0, 1], [1, 0]]
        assert env.get_attr("last_reset")[1][0] == 5


def test_a_reset_during_a_step_leaves_the_spares_in_line():
    with SubprocVecEnv(counters(2, 9), spares=1) as venv:
        venv.reset()
        venv.step_async([0])
        assert venv.reset().tolist() == [[0, 0]]
        assert [venv.step([0])[0].tolist() for _ in "ab"] == [[[0, 1]], [[1, 0]]]


def call(env, name, *args, **kwargs):
    (env.env_method if isinstance(env, SubprocVecEnv) else env.call)(name, *args, **kwargs)


def first_observation_of_the_spare(env):
    """Play the one row's episode of two steps, wherever it stands, until its next one begins."""
    while (observation := env.step([0])[0][0].tolist())[1]:
        pass
    assert [*env.get_attr("tag"), *env.get_attr("t")] == observation
    return observation


@pytest.mark.parametrize("batch", [SubprocVecEnv, vector.AsyncVectorEnv])
def test_a_spare_shows_the_state_that_a_call_has_left_it_in(batch):
    with batch([partial(Levelled, 2)] * 2, spares=1) as env:
        env.reset()
        call(env, "reset", seed=7, options={"show_seed": True})
        assert first_observation_of_the_spare(env) == [7, 0]
        call(env, "step", 0)
        assert first_observation_of_the_spare(env) == [0, 0]


@pytest.mark.parametrize("batch", [SubprocVecEnv, vector.AsyncVectorEnv])
def test_a_reset_brings_a_setting_to_the_spares_too(batch):
    with batch([partial(Levelled, 2)] * 2, spares=1) as env:
        env.reset()
        call(env, "set_level", 5)
        env.reset()
        assert first_observation_of_the_spare(env) == [5, 0]


def test_a_call_of_reset_that_fails_leaves_the_spares_usable():
    with SubprocVecEnv(counters(2, 2), spares=1) as venv:
        venv.reset()
        with pytest.raises(fastwrap.WorkerError, match="Seed"):
            venv.env_method("reset", seed=-1)
        assert first_observation_of_the_spare(venv) == [1, 0]
