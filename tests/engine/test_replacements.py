"""A replacement is the env that was asked for, whatever has happened since."""

import faulthandler
import gc
import multiprocessing
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

import fastwrap
from fastwrap import SubprocVecEnv, WorkerError, vector
from fastwrap._engine import restart

from envs import Counter, Faulty, Levelled, Random, vector_space
from support import assert_same, is_gone, wait_for

pytestmark = pytest.mark.filterwarnings("ignore:replacing a worker")
both_apis = pytest.mark.parametrize("batch", [SubprocVecEnv, vector.AsyncVectorEnv])


def kill(env, worker=0):
    process = env.processes[worker]
    process.kill()
    wait_for(lambda: not process.is_alive())


def call(env, name, *args):
    return list((env.env_method if isinstance(env, SubprocVecEnv) else env.call)(name, *args))


def reset(env):
    return env.reset() if isinstance(env, SubprocVecEnv) else env.reset()[0]


def test_an_attribute_is_kept_as_it_was_when_it_was_set():
    with SubprocVecEnv([Counter] * 2, "fork", restart=1) as venv:
        goal = np.zeros(1)
        for index in range(2):
            goal[:] = 10 + index
            venv.set_attr("goal", goal, [index])
        kill(venv)
        assert np.ravel(venv.get_attr("goal")).tolist() == [10, 11]


class Climbing(Levelled):
    def next_level(self):
        self.level += 1
        return self.level

    def promote(self):
        if os.path.exists("promoted"):
            self.level = 9
        return self.level

    def choose(self, level):
        vars(self).update(level=level)
        return level

    def set_bonus(self, bonus):
        Climbing.bonus = bonus
        return bonus

    def use_up(self, path):
        os.remove(path)


def restarted(venv):
    """The level of the episode that follows the loss of the worker."""
    os.kill(venv.env_method("pid")[0], 9)
    observations, _, _, (info,) = venv.step([0])
    assert info["worker_restarted"]
    return observations[0, 0]


def test_the_methods_that_changed_an_env_are_called_again(monkeypatch):
    monkeypatch.setattr(restart, "_MOST_CALLS", 3)
    with SubprocVecEnv([Climbing], "fork", restart=3) as venv:
        venv.env_method("set_level", 5)
        venv.reset()
        for name, *arguments in [["next_level"], *[["add", 1]] * 20, ["next_level"]]:
            venv.env_method(name, *arguments)
        assert [restarted(venv), restarted(venv)] == [7, 7]
        venv.env_method("next_level")
        with pytest.raises(WorkerError, match=r"cannot be restarted.*next_level\(\)"):
            restarted(venv)


@pytest.mark.parametrize("call", [["promote"], ["choose", 9]])
def test_a_method_that_changes_nothing_for_long_is_still_watched(call):
    with SubprocVecEnv([Climbing], "fork", restart=1) as venv:
        venv.reset()
        for _ in range(20):
            venv.env_method(call[0], *venv.get_attr("level") * (len(call) - 1))
        open("promoted", "w").close()
        venv.env_method(*call)
        venv.env_method("set_bonus", 2)
        assert restarted(venv) == 9
        assert venv.get_attr("bonus") == [2]


def test_a_restart_is_refused_if_a_call_cannot_be_repeated():
    Path("licence").touch()
    with SubprocVecEnv([Climbing], "fork", restart=3) as venv:
        venv.reset()
        venv.env_method("use_up", "licence")
        with pytest.raises(WorkerError, match=r"(?s)FileNotFoundError.*repeating use_up\(\)"):
            restarted(venv)


def test_what_a_snapshot_brought_is_kept_and_the_log_goes_on():
    make = partial(fastwrap.make, partial(Levelled, 2), pipeline="raw", start_method="fork")
    with make(log_dir="logs") as venv:
        venv.reset()
        venv.set_attr("level", 7)
        snapshot = fastwrap.snapshot(venv)
    with make(log_dir="logs", resume=True, restart=1) as venv:
        fastwrap.restore(venv, snapshot)
        for _ in range(4):
            venv.step([0])
        assert restarted(venv) == 7
        for _ in range(2):
            venv.step([0])
    assert fastwrap.load_results("logs")["l"].tolist() == [2] * 3


def test_sb3s_monitor_keeps_its_rows():
    from stable_baselines3.common import monitor

    with SubprocVecEnv([lambda: monitor.Monitor(Levelled(1), "0")], "fork", restart=1) as venv:
        venv.reset()
        for _ in range(5):
            venv.step([0])
        restarted(venv)
        venv.step([0])
    times = [
        float(row.split(",")[2]) for row in Path("0.monitor.csv").read_text().split("\n")[2:-1]
    ]
    assert (len(monitor.load_results(".")), times) == (6, sorted(times))


def test_each_env_of_a_worker_keeps_its_own_attribute():
    with vector.AsyncVectorEnv([Counter] * 2, n_workers=1, restart=2) as env:
        goals = [{"at": [10]}, {"at": [11]}]
        env.set_attr("goal", goals)
        goals[0]["at"].clear()
        for _ in range(2):
            kill(env)
            assert env.get_attr("goal") == ({"at": [10]}, {"at": [11]})


def test_requests_under_way_are_repeated_as_they_were_sent():
    with vector.AsyncVectorEnv([Counter], restart=2) as env:
        options, number = {"level": [1]}, np.ones(1)
        kill(env)
        env.reset_async(options=options)
        options["level"][0] = 2
        env.reset_wait()
        assert env.get_attr("last_reset")[0][1] == {"level": [1]}
        kill(env)
        env.call_async("add", number)
        number[:] = 2
        assert env.call_wait() == (1,)


class Picky(Counter):
    def __setattr__(self, name, value):
        if name == "goal" and self.tag:
            raise ValueError("no goals here")
        super().__setattr__(name, value)


def test_an_attribute_that_only_some_envs_took_is_kept_for_those():
    fns = [partial(Picky, tag=tag) for tag in range(2)]
    with SubprocVecEnv(fns, "fork", n_workers=1, restart=1) as venv:
        with pytest.raises(WorkerError, match="no goals"):
            venv.set_attr("goal", 5)
        kill(venv)
        assert (venv.get_attr("goal", 0), venv.has_attr("goal")) == ([5], False)


@pytest.mark.parametrize("method", ["fork", "forkserver", "fresh"])
def test_a_factory_is_kept_as_it_was_when_it_was_given(method):
    settings, was_built = {"tag": 1}, multiprocessing.get_context("spawn").Event()

    def make():
        was_built.set()
        return Counter(**settings)

    with SubprocVecEnv([make], method, restart=1) as venv:
        settings["tag"] = 2
        was_built.clear()
        kill(venv)
        assert (venv.get_attr("tag"), was_built.is_set()) == ([1], True)


class Descriptor:
    """Crosses to a starting process as multiprocessing's own pipes do."""

    def __init__(self, number):
        self.number = number if isinstance(number, int) else number.detach()

    def __reduce__(self):
        return Descriptor, (multiprocessing.reduction.DupFd(self.number),)


def test_a_replacement_is_handed_the_descriptors_of_its_factory():
    with open("built", "wb") as file:
        log = Descriptor(file.fileno())
        fns = [lambda: Counter(os.write(log.number, b"+"))]
        with SubprocVecEnv(fns, "fresh", restart=1) as venv:
            kill(venv)
            venv.reset()
    assert os.path.getsize("built") == 2


@both_apis
def test_a_call_to_a_replacement_counts_for_its_next_reset(batch):
    with batch([Levelled] * 2, context="fork", restart=1) as env:
        env.reset()
        kill(env)
        call(env, "set_level", 5)
        assert reset(env)[:, 0].tolist() == [5, 5]


def test_a_setting_counts_for_the_automatic_reset_of_a_replacement():
    with SubprocVecEnv([Levelled], "fork", restart=1) as venv:
        venv.reset()
        kill(venv)
        venv.get_attr("level")
        venv.set_attr("level", 5)
        venv.set_default_options({"hard": True})
        assert venv.step([0])[0].tolist() == [[5, 0]]
        assert venv.get_attr("last_reset")[0][1] == {"hard": True}


def test_looking_at_a_replacement_changes_nothing():
    def make():
        return fastwrap.Monitor(Random(vector_space()), allow_early_resets=False)

    def run(looks):
        with SubprocVecEnv([make], "fork", restart=1) as venv:
            venv.seed(0)
            venv.reset()
            kill(venv)
            for _ in range(looks):
                venv.get_attr("action_space")
            return [venv.step([0])[:3] for _ in range(5)]

    assert_same(run(2), run(0))


class Doomed(Counter):
    def abort(self):
        faulthandler.disable()
        return self.tag and os.abort()

    def hang(self):
        time.sleep(1000 * self.tag)


@both_apis
@pytest.mark.parametrize(("name", "says"), [("abort", "SIGABRT"), ("hang", "within 1 ")])
def test_a_call_that_loses_its_worker_fails_once(batch, name, says):
    fns = [partial(Doomed, tag=tag) for tag in range(2)]
    with batch(fns, context="fork", restart=3, timeout=1) as env:
        env.reset()
        with (
            pytest.warns(RuntimeWarning, match="restart 1 of 3") as restarts,
            pytest.raises(WorkerError, match=f"env 1.*{says}"),
        ):
            call(env, name)
        assert len(restarts) == 1
        result = env.step([0, 0])
        assert result[-2].tolist() == [False, True]  # The dones, or the truncations.
        assert call(env, "add", 1) == [1, 2]


def test_a_call_that_waits_behind_a_lost_step_is_answered():
    with SubprocVecEnv([Counter], "fork", restart=1) as venv:
        venv.reset()
        kill(venv)
        venv.step_async([0])
        assert venv.env_method("add", 1) == [1]
        assert venv.step_wait()[2].tolist() == [True]


class Gambler(Counter):
    def reset(self, **keywords):
        self.tag = np.random.randint(1 << 24)
        return super().reset(**keywords)


def test_a_forked_replacement_does_not_replay_numpys_global_numbers():
    with SubprocVecEnv([Gambler], "fork", restart=1) as venv:
        first = venv.reset()
        kill(venv)
        assert venv.reset()[0, 0] != first[0, 0]


@pytest.mark.parametrize("portable", ["0", "1"])
def test_forked_replacements_are_accounted_for_and_leave_nothing(portable, monkeypatch):
    monkeypatch.setenv("FASTWRAP_PORTABLE_IPC", portable)
    script = psutil.Process()
    before = set(script.children(recursive=True))
    with SubprocVecEnv([partial(Faulty, "exit")], "fork", restart=2) as venv:
        for _ in range(2):
            venv.reset()
            venv.step([3])
        family = set(script.children(recursive=True)) - before
        assert venv.processes[0].pid == venv.env_method("pid")[0]
        with pytest.raises(WorkerError, match="status 7"):
            venv.step([3])
    assert all(is_gone(each.pid) for each in family)


def test_a_worker_is_not_replaced_once_the_template_has_been_killed():
    before = set(multiprocessing.active_children())
    with SubprocVecEnv([Counter], "fork", restart=1) as venv:
        venv.reset()
        for process in set(multiprocessing.active_children()) - before:
            process.kill()
        with pytest.raises(WorkerError, match="forked from has been killed"):
            venv.step([0])


@pytest.mark.parametrize("restart", [0, 1])
def test_a_dropped_batch_ends_its_workers_though_a_factory_leads_back_to_it(restart):
    def start():
        owner = []
        owner.append(SubprocVecEnv([lambda: Counter(tag=len(owner))], "fork", restart=restart))
        return owner[0].env_method("pid")[0]

    pid = start()
    gc.collect()
    assert is_gone(pid)
