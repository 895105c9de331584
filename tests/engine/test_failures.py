"""Real worker processes that die, hang, and lose their parent."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap import SubprocVecEnv, WorkerError, vector

from envs import Counter, Faulty
from support import (
    assert_same,
    is_gone,
    run_python,
    run_script,
    script_environment,
    wait_for,
    write_script,
)

SLOW_TO_START = [pytest.param(method, marks=pytest.mark.sweep) for method in ("spawn", "fresh")]


@pytest.fixture(params=["fork", "forkserver", "portable", *SLOW_TO_START])
def method(request, monkeypatch):
    """Each start method, and one without Linux's futex and memfd."""
    if request.param != "portable":
        return request.param
    monkeypatch.setenv("FASTWRAP_PORTABLE_IPC", "1")
    return "fork"


@contextmanager
def started(faults, method, **options):
    """Reset Faulty envs. Afterwards, closing must work and leave no worker."""
    fns = [partial(Faulty, fault, tag=tag) for tag, fault in enumerate(faults)]
    with SubprocVecEnv(fns, method, **options) as venv:
        venv.reset()
        pids = venv.env_method("pid")
        yield venv
    assert all(map(is_gone, pids))


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("raise", "(?s)ValueError: boom.*Traceback.*envs.py"),
        ("locked", "LockedError: holding a lock"),
        ("sys.exit", "SystemExit"),
        ("exit", "status 7"),
        ("kill", "SIGKILL"),
        ("segfault", "SIGSEGV"),
        ("info", r"info\['culprit'\]"),
        ("info_loads", r"info\['culprit'\]"),
        ("shape", r"\(1,\).*\(2,\)"),
    ],
)
def test_a_failure_is_reported_by_name(method, fault, says):
    with started([None, fault], method, n_workers=1) as venv:
        with pytest.raises(WorkerError, match=says) as caught:
            venv.step([3, 3])
        assert caught.value.env_index == 1
        for call in (
            venv.reset,
            venv.step_wait,
            partial(venv.step, [0, 0]),
            partial(venv.get_attr, "t"),
        ):
            with pytest.raises(WorkerError, match="earlier failure"):
                call()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.env_index, str(copy)) == (1, str(caught.value))


@pytest.mark.parametrize("n_workers", [0, 1])
def test_an_exception_that_cannot_be_printed_is_still_reported(n_workers):
    with fastwrap.make(partial(Faulty, "speechless"), 1, n_workers=n_workers) as venv:
        venv.reset()
        with pytest.raises(WorkerError, match="env 0 raised SpeechlessError"):
            venv.step([3])


def test_the_original_exception_is_the_cause():
    with started(["raise"], "fork") as venv, pytest.raises(WorkerError) as caught:
        venv.step([3])
    assert isinstance(caught.value.__cause__, ValueError)
    assert 'raise ValueError("boom")' in caught.value.remote_traceback


@pytest.mark.parametrize("faults", [["hang", "kill"], ["raise", "hang"]])
def test_a_hung_worker_does_not_hide_a_failed_one(faults):
    with started(faults, "fork") as venv, pytest.raises(WorkerError) as caught:
        venv.step([3, 3])
    assert caught.value.env_index == 1 - faults.index("hang")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_worker_killed_while_idle(method, how):
    with started([None, None], method) as venv:
        os.kill(venv.processes[0].pid, how)
        wait_for(lambda: not venv.processes[0].is_alive())
        with pytest.raises(WorkerError, match=how.name):
            venv.step([0, 0])


def test_a_failed_constructor_leaves_no_child(method):
    before = set(multiprocessing.active_children())
    with pytest.raises(WorkerError, match="cannot be built") as caught:
        SubprocVecEnv(
            [partial(Faulty, None, os.path.abspath("closed")), partial(Faulty, "construct")], method
        )
    assert caught.value.env_index == 1
    assert set(multiprocessing.active_children()) == before


@pytest.mark.filterwarnings("ignore:envs .* did not close")
@pytest.mark.parametrize("fault", ["hang", "hog"])
def test_timeout(method, fault):
    with started([None, fault, None], method, timeout=1, n_workers=2) as venv:
        with pytest.raises(TimeoutError, match=r"env 1 .*'step' within 1 ") as caught:
            venv.step([3, 3, 3])
        assert isinstance(caught.value, WorkerError)


def test_a_stopped_worker_cannot_block_a_large_request():
    with started([None], "fork", timeout=0.5) as venv:
        os.kill(venv.processes[0].pid, signal.SIGSTOP)
        with pytest.raises(fastwrap.WorkerTimeoutError):
            venv.set_attr("big", np.zeros(10**6))


def test_closing_a_hung_worker_closes_its_env_and_ends_its_children():
    venv = SubprocVecEnv([partial(Faulty, "hang", os.path.abspath("closed"))], "fork")
    venv.reset()
    (child,) = venv.env_method("start_child")
    venv.step_async([3])
    venv.close()
    assert os.path.exists("closed")
    wait_for(partial(is_gone, child))


def test_values_that_cannot_cross_leave_the_workers_alive():
    with started([None], "fork") as venv:
        with pytest.raises(TypeError, match="cannot be sent"):
            venv.set_attr("x", (i for i in ()))
        venv.env_method("start_child")
        with pytest.raises(WorkerError, match="cannot be pickled"):
            venv.get_attr("child")
        assert venv.has_attr("child")
        assert venv.step([0])[1].tolist() == [1]
    generator = (i for i in ())
    with pytest.raises(TypeError, match="factory cannot be sent"):
        SubprocVecEnv([lambda: generator], "spawn")


def monitored(fault, tag, folder):
    return fastwrap.Monitor(Faulty(fault, tag=tag, length=3), os.path.join(folder, str(tag)))


@pytest.mark.parametrize("fault", ["kill", "raise", "hang"])
def test_restart_loses_nothing_else(method, fault, tmp_path):
    fns = [partial(monitored, each, tag, tmp_path) for tag, each in enumerate([None, fault, None])]
    with SubprocVecEnv(fns, method, n_workers=2, restart=1, timeout=2) as venv:
        venv.seed(0)
        venv.reset()
        venv.set_attr("level", 9)
        for _ in range(4):
            venv.step([0, 0, 0])
        with pytest.warns(RuntimeWarning, match="restart 1 of 1"):
            observations, rewards, dones, infos = venv.step([3, 3, 3])
        assert observations.tolist() == [[0, 0], [1, 0], [2, 2]]
        assert (rewards.tolist(), dones.tolist()) == ([0, 0, 2], [True, True, False])
        assert [info.get("worker_restarted") for info in infos] == [True, True, None]
        assert [info["terminal_observation"].tolist() for info in infos[:2]] == [[0, 1], [1, 1]]
        assert infos[0]["TimeLimit.truncated"]
        assert venv.get_attr("level") == [9] * 3
        assert venv.get_attr("last_reset", 0)[0][0] not in (None, 0)
        for _ in range(3):
            venv.step([0, 0, 0])
        with pytest.raises(WorkerError):
            venv.step([3, 3, 3])
    lengths = [
        fastwrap.load_results(f"{tag}.monitor.csv", strict=True)["l"].tolist() for tag in (0, 1)
    ]
    assert lengths == [[3, 3], [3, 3]]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.filterwarnings("ignore:replacing a worker")
def test_restart_in_each_autoreset_mode(mode):
    with vector.AsyncVectorEnv(
        [partial(Faulty, "kill"), Faulty], autoreset_mode=mode, restart=1
    ) as env:
        env.reset()
        env.step([0, 0])
        observations, _, terminated, truncated, infos = env.step([3, 0])
        assert (terminated.tolist(), truncated.tolist()) == ([False, False], [True, False])
        assert infos.get("final_info", infos)["worker_restarted"].tolist() == [True, False]
        assert infos.get("final_obs", observations)[0].tolist() == [0, 1]
        if mode == "Disabled":
            env.reset(options={"reset_mask": truncated})
        assert env.step([0, 0])[0][:, 1].tolist() == [mode != "NextStep", 3]


@pytest.mark.filterwarnings("ignore:replacing a worker")
def test_restart_during_a_reset_and_during_a_call(tmp_path):
    with started(["kill"], "fork", restart=2) as venv:
        (tmp_path / "once").touch()
        venv.set_options({"fail_once": str(tmp_path / "once")})
        assert venv.reset().tolist() == [[0, 0]]
        assert venv.step([0])[2].tolist() == [False]
        venv.processes[0].kill()
        assert venv.get_attr("tag") == [0]
        _, _, dones, infos = venv.step([0])
        assert (dones[0], infos[0]["terminal_observation"].tolist()) == (True, [0, 1])


BUSY_PARENT = """
    import os, sys, time, fastwrap
    from functools import partial
    from envs import Faulty
    if __name__ == "__main__":
        method, fault = sys.argv[1:]
        fns = [partial(Faulty, fault), partial(Faulty, None, "closed")]
        venv = fastwrap.SubprocVecEnv(fns, method)
        venv.reset()
        pids = venv.env_method("pid") + venv.env_method("start_child")
        try:
            venv.step_async([3, 3])
            print(*pids, flush=True)
            venv.step_wait()
        finally:
            venv.close()
"""


@contextmanager
def busy_parent(method, fault):
    command = [sys.executable, write_script(BUSY_PARENT), method, fault]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, env=script_environment(), start_new_session=True, **pipes
    ) as parent:
        try:
            pids = [int(pid) for pid in parent.stdout.readline().split()]
            assert len(pids) == 4
            time.sleep(0.2)
            yield parent
            wait_for(lambda: all(map(is_gone, pids)))
        finally:
            parent.kill()


def test_workers_do_not_outlive_a_killed_parent(method):
    with busy_parent(method, "hog") as parent:
        parent.kill()
    assert os.path.exists("closed")


def test_ctrl_c_gives_one_traceback(method):
    with busy_parent(method, "hang") as parent:
        os.killpg(parent.pid, signal.SIGINT)
        errors = parent.communicate(timeout=60)[1]
    assert errors.count("Traceback") == 1
    assert errors.endswith("KeyboardInterrupt\n")


def test_after_ctrl_c_a_reset_goes_on():
    def interrupt(*_):
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with started(["slow"], "fork") as venv:
            os.kill(venv.processes[0].pid, signal.SIGSTOP)
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)).start()
            with pytest.raises(KeyboardInterrupt):
                venv.step([3])
            os.kill(venv.processes[0].pid, signal.SIGCONT)
            with pytest.raises(Exception, match=r"interrupted.*call reset"):
                venv.step([0])
            assert venv.reset().tolist() == [[0, 0]]
            assert venv.step([0])[1].tolist() == [1]
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_an_env_never_closed_does_not_block_exit(method):
    source = """
        import sys, fastwrap
        from functools import partial
        from envs import Faulty
        if __name__ == "__main__":
            venv = fastwrap.SubprocVecEnv([partial(Faulty, "hang")], sys.argv[1])
            venv.reset()
            print(*venv.env_method("pid"))
            venv.step_async([3])
    """
    assert is_gone(int(run_script(source, method)))


def test_a_dropped_env_ends_its_workers():
    (pid,) = SubprocVecEnv([Counter], "fork").env_method("pid")
    gc.collect()
    assert is_gone(pid)


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_a_missing_guard_gets_one_error(method):
    source = f"""
        import fastwrap, envs
        ballast = bytes(10**6)
        fastwrap.SubprocVecEnv([lambda: envs.Counter(len(ballast))] * 2, {method!r})
    """
    errors = run_python(write_script(source)).stderr
    assert errors.count("Traceback") == 1
    assert "if __name__ == '__main__':" in errors.splitlines()[-1]


class Parental(Counter):
    def __init__(self, shared):
        super().__init__()
        self.inner = SubprocVecEnv([Counter], "fork")
        if "PMI_RANK" not in os.environ:
            shared.set()


def test_envs_may_have_workers_and_shared_events_but_see_no_mpi(method, monkeypatch):
    monkeypatch.setenv("PMI_RANK", "0")
    shared = multiprocessing.get_context("spawn").Event()
    SubprocVecEnv([partial(Parental, shared)], method).close()
    assert (shared.is_set(), os.environ["PMI_RANK"]) == (True, "0")


@pytest.mark.sweep
@pytest.mark.parametrize("portable", ["0", "1"])
def test_nothing_leaks_over_200_rounds(portable, monkeypatch):
    monkeypatch.setenv("FASTWRAP_PORTABLE_IPC", portable)
    source = """
        import os, fastwrap, envs
        def count():
            maps = open("/proc/self/maps").read()
            return len(os.listdir("/proc/self/fd")), maps.count("(deleted)")
        before, kept = count(), []
        for _ in range(200):
            with fastwrap.SubprocVecEnv([envs.Counter] * 2, "fork") as venv:
                kept += [venv, venv.reset()]
        print(count() == before)
    """
    assert run_script(source) == "True\n"


def test_idle_workers_sleep(method):
    with started([None], method) as venv:
        worker = psutil.Process(venv.processes[0].pid)
        wait_for(lambda: worker.status() == psutil.STATUS_SLEEPING)
        before = worker.num_ctx_switches(), worker.cpu_times()
        time.sleep(0.3)
        assert (worker.num_ctx_switches(), worker.cpu_times()) == before


def test_buffers_do_not_live_in_dev_shm():
    with started([None], "fresh") as venv:
        maps = Path(f"/proc/{venv.processes[0].pid}/maps").read_text()
    assert "memfd:fastwrap" in maps
    assert "/dev/shm" not in maps


def test_no_room_for_the_buffers_is_a_clear_error(monkeypatch):
    monkeypatch.setenv("FASTWRAP_PORTABLE_IPC", "1")
    source = """
        import resource, fastwrap, envs
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
        fastwrap.SubprocVecEnv([lambda: envs.Random(envs.image_space(999, 999, 3))], "fork")
    """
    assert "raise room in" in run_python(write_script(source)).stderr


@pytest.mark.filterwarnings("ignore:replacing a worker")
def test_a_monitor_with_keywords_leaves_out_the_episode_that_a_restart_cut():
    with (
        started(["kill"], "fork", restart=1) as base,
        fastwrap.VecMonitor(base, ".", ["step"]) as venv,
    ):
        *_, (done,), (info,) = venv.step([3])
    assert done and "episode" not in info
    assert fastwrap.load_results(".", strict=True).empty


def test_polling_does_not_put_off_the_timeout():
    with vector.AsyncVectorEnv([partial(Faulty, "hang")], timeout=0.5) as env:
        env.reset()
        env.step_async([3])
        with pytest.raises(fastwrap.WorkerTimeoutError):
            for _ in range(100):
                with suppress(multiprocessing.TimeoutError):
                    env.step_wait(0.1)


def test_ctrl_c_between_two_workers_is_noticed(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with started([None, None], "fork") as venv:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(venv.remotes[1], "submit", interrupt)
            venv.step([0, 0])
        with pytest.raises(Exception, match="interrupted"):
            venv.step([0, 0])
        assert venv.reset()[:, 1].tolist() == [0, 0]


def test_ctrl_c_while_a_worker_is_being_killed_is_not_swallowed(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    with started([None], "fork") as venv:
        (worker,) = venv.remotes
        os.kill(worker.pid, signal.SIGSTOP)  # So that it cannot have closed already.
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(worker._process, "kill", interrupt)
            worker.close(force=True)
        os.kill(worker.pid, signal.SIGCONT)


def test_a_death_is_noticed_when_sigchld_is_ignored():
    source = """
        import signal, fastwrap, envs
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        with fastwrap.SubprocVecEnv([lambda: envs.Faulty("kill")], "fork") as venv:
            venv.reset()
            venv.step([3])
    """
    assert "WorkerError: the worker of env 0" in run_python(write_script(source)).stderr


class Wordy(Faulty):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        parts = {"numbers": self.observation_space, "words": spaces.Text(9, charset="step 0123")}
        self.observation_space = spaces.Dict(parts)

    def _observe(self):
        numbers, info = super()._observe()
        return {"numbers": numbers, "words": f"step {self.t}"}, info


@pytest.mark.filterwarnings("ignore:replacing a worker")
def test_restart_with_dict_and_text_observations():
    with SubprocVecEnv([partial(Wordy, "kill"), Wordy], "fork", restart=1) as venv:
        venv.reset()
        venv.step([0, 0])
        observations, _, _, infos = venv.step([3, 0])
    assert observations["words"].tolist() == ["step 0", "step 2"]
    last = {"numbers": np.float32([0, 1]), "words": "step 1"}
    assert_same(infos[0]["terminal_observation"], last)


def test_buffers_are_in_memory_on_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with started([None], "fork") as venv:
        assert "memfd:fastwrap" in Path(f"/proc/{venv.processes[0].pid}/maps").read_text()


def test_64_workers_fit_in_256_descriptors(monkeypatch):
    monkeypatch.setenv("FASTWRAP_PORTABLE_IPC", "1")
    source = """
        import resource, fastwrap, envs
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        with fastwrap.SubprocVecEnv([envs.Counter] * 64, "fork") as venv:
            venv.reset()
            print(venv.step([0] * 64)[1].sum())
    """
    assert run_script(source) == "64.0\n"


def test_closing_a_forked_copy_leaves_the_workers_alone():
    with started([None], "fork") as venv:
        copy = multiprocessing.get_context("fork").Process(target=venv.close)
        copy.start()
        copy.join()
        assert (copy.exitcode, venv.step([0])[1].tolist()) == (0, [1])
