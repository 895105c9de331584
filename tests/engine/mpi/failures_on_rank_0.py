"""Failures of envs that are all on other ranks. test_jobs.py runs this in a job."""

import itertools
import os
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium.wrappers import TransformObservation

import fastwrap
from fastwrap import SubprocVecEnv, WorkerError, WorkerTimeoutError
from fastwrap._engine.mpi import protocol

from envs import Random, image_space
from placed import Placed
from support import assert_same, is_gone, write_script


def faulty(cluster, fault, **options):
    return SubprocVecEnv([partial(Placed, fault)] * 2, cluster=cluster, **options)


def test_an_exception_names_the_host(cluster):
    with faulty(cluster, "raise") as venv:
        assert (venv.env_method("folder"), venv.processes) == (["rank1", "rank2"], [])
        venv.reset()
        with pytest.raises(AttributeError, match="nothing"):
            venv.get_attr("nothing")
        with pytest.raises(TypeError, match="cannot be sent"):
            venv.set_attr("lock", threading.Lock())
        where = rf"on {os.uname().nodename} \(rank 2\), env 1 raised ValueError: boom"
        with pytest.raises(WorkerError, match=where) as caught:
            venv.step([0, 3])
        assert (caught.value.env_index, type(caught.value.__cause__)) == (1, ValueError)
        assert "in commit" in caught.value.remote_traceback


def test_a_module_that_only_the_learner_has_is_named(cluster, monkeypatch):
    write_script("from envs import Counter\nclass Mine(Counter): pass", "only_here.py")
    monkeypatch.syspath_prepend(Path.cwd())
    advice = r"rank 1.*No module named 'only_here'.*importable on every machine"
    with pytest.raises(WorkerError, match=advice):
        SubprocVecEnv([__import__("only_here").Mine], cluster=cluster)
    with pytest.raises(TypeError, match=r"cannot be sent to .*rank 1"):
        SubprocVecEnv([partial(Placed, threading.Lock())], cluster=cluster)
    with pytest.raises(ValueError, match="caller_steps"):
        faulty(cluster, None, caller_steps=True)


def test_arguments_that_no_message_can_hold_are_refused(cluster, monkeypatch):
    with faulty(cluster, None) as venv:
        monkeypatch.setattr(protocol, "MAX_MESSAGE_BYTES", 1000)
        with pytest.raises(ValueError, match="a message between ranks can hold 1,000 bytes"):
            venv.env_method("echo", bytes(1000))
        assert venv.env_method("folder") == ["rank1", "rank2"]


def test_a_hung_worker_is_timed_out(cluster):
    with SubprocVecEnv([partial(Placed, "hang")], timeout=2, cluster=cluster) as venv:
        venv.reset()
        (pid,) = venv.env_method("pid")
        with pytest.raises(WorkerTimeoutError, match="env 0 did not finish 'step' within 2"):
            venv.step([3])
    assert is_gone(pid)


def test_restarts_are_counted_over_all_ranks_and_logs_go_on(cluster):
    make = partial(Placed, "kill", length=2)
    options = {"pipeline": "raw", "n_workers": 1, "restart": 1, "log_dir": "logs"}
    with fastwrap.make(make, 2, cluster=cluster, **options) as venv:
        venv.reset()
        for _ in range(3):
            venv.step([0, 0])
        with pytest.warns(RuntimeWarning, match=r"rank 1.*restart 1 of 1.*SIGKILL"):
            observations, _, dones, infos = venv.step([3, 0])
        assert (infos[0]["worker_restarted"], dones[0], observations[0, 1]) == (True, True, 0)
        assert infos[0]["terminal_observation"].tolist() == [0, 1]
        for _ in range(2):
            venv.step([0, 0])
        assert len(fastwrap.load_results("logs")) == 2 + 3
        with pytest.raises(WorkerError, match=r"rank 2.*env 1.*SIGKILL"):
            venv.step([0, 3])


def test_a_log_has_one_writer(cluster):
    with fastwrap.make(Placed, log_dir="logs", n_workers=0):
        before = Path("logs/0.monitor.csv").read_bytes()
        with pytest.raises(WorkerError, match="another monitor is writing"):
            fastwrap.make(Placed, log_dir="logs", n_workers=1, cluster=cluster)
        assert Path("logs/0.monitor.csv").read_bytes() == before


def test_images_are_right_wherever_ctrl_c_has_landed(cluster):
    def make():  # Half of an image stays the same, so its bytes depend on the images before.
        env = Random(image_space(64, 64))
        return TransformObservation(env, lambda x: x * (x[:, :1] > 127), None)

    def interrupting(frame, event, _):
        if "_engine/mpi" not in frame.f_code.co_filename:
            return None
        if event == "line" and next(lines_left) == 0:
            raise KeyboardInterrupt
        return interrupting

    with SubprocVecEnv([make], cluster=cluster) as ours:
        both = ours, fastwrap.DummyVecEnv([make])
        interrupts = 0
        for line in range(120):
            for venv in both:
                venv.seed(line)
            assert_same(*(venv.reset() for venv in both))
            assert_same(*(venv.step([0])[0] for venv in both))
            lines_left, tracer = itertools.count(line, -1), sys.gettrace()
            try:
                sys.settrace(interrupting)
                ours.step_async([0])
                time.sleep(0.01)  # So that the lines are those of receiving, not of waiting.
                ours.step_wait()
            except KeyboardInterrupt:
                interrupts += 1
            finally:
                sys.settrace(tracer)
        assert interrupts > 50


def test_an_idle_rank_sleeps_and_one_that_stops_answering_is_timed_out(cluster):
    with SubprocVecEnv([Placed], timeout=2, cluster=cluster) as venv:
        venv.reset()
        rank = psutil.Process(*venv.env_method("relay"))
        time.sleep(0.5)
        before, began = rank.num_ctx_switches().voluntary, time.monotonic()
        time.sleep(1)
        assert 0 < rank.num_ctx_switches().voluntary - before < 200 * (time.monotonic() - began)

        rank.suspend()
        try:
            with pytest.raises(WorkerTimeoutError, match=r"\(rank 1\) has not answered"):
                venv.step(np.zeros(1, int))
        finally:
            rank.resume()
