"""Real programs in a real pseudo-terminal, under the signals that people and schedulers send."""

import os
import pty
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial

import psutil
import pytest

import fastwrap

from envs import Faulty
from support import is_gone, run_python, run_script, script_environment, wait_for, write_script

METHODS = ["fork", "forkserver", "spawn", "fresh"]
# Makes the terminal on standard input the controlling one, as a shell's job has it.
IN_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


class Job:
    """A script that runs as the foreground job of a terminal."""

    def __init__(self, terminal, process):
        self.terminal, self.process, self.screen, self._seen = terminal, process, "", 0

    def expect(self, text):
        deadline = time.monotonic() + 120
        while (found := self.screen.find(text, self._seen)) < 0:
            assert time.monotonic() < deadline, f"no {text!r} on the screen:\n{self.screen}"
            if select.select([self.terminal], [], [], 0.1)[0]:
                try:
                    self.screen += os.read(self.terminal, 4096).decode()
                except OSError:
                    pytest.fail(f"the job ended without {text!r}:\n{self.screen}")
        self._seen = found + len(text)

    def type(self, keys):
        os.write(self.terminal, keys.encode())

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)


@contextmanager
def job(source, *arguments):
    terminal, far_end = pty.openpty()
    command = [sys.executable, "-c", IN_TERMINAL, write_script(source), *arguments]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), far_end)
    process = subprocess.Popen(command, env=script_environment(), start_new_session=True, **streams)
    os.close(far_end)
    try:
        yield Job(terminal, process)
    finally:
        process.kill()
        process.wait()
        os.close(terminal)


TOUCHES_THE_TERMINAL = """
    import getpass, pdb, subprocess, sys, fastwrap, envs, imageio_ffmpeg
    class Talkative(envs.Counter):
        def step(self, action):
            if action == 0:
                source = ["-f", "lavfi", "-i", "color=s=16x16:d=0.1", "-f", "null", "-"]
                subprocess.check_call([imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *source])
            elif action == 1:
                print("it was", getpass.getpass("secret? "), flush=True)
            elif action == 2:
                pdb.Pdb(stdin=open("/dev/stdin"), stdout=sys.stdout, nosigint=True).set_trace()
            else:
                subprocess.check_call(["sh", "-c", 'echo name?; read name; echo "hello $name"'])
            return super().step(action)
    if __name__ == "__main__":
        subprocess.run(["stty", "tostop"], check=True)
        with fastwrap.SubprocVecEnv([Talkative], sys.argv[1]) as venv:
            venv.reset()
            for action in range(4):
                venv.step([action])
        print("finished")
"""


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_an_env_may_use_the_terminal(method):
    with job(TOUCHES_THE_TERMINAL, method) as running:
        for prompt, keys, answer in [
            ("secret? ", "swordfish\n", "it was swordfish"),
            ("(Pdb)", "p action * 21\nc\n", "42"),
            ("name?", "Ada\n", "hello Ada"),
        ]:
            running.expect(prompt)
            running.type(keys)
            running.expect(answer)
        running.expect("finished")
    assert running.screen.count("swordfish") == 1


@pytest.mark.parametrize("method", METHODS)
def test_ctrl_c_during_start_up_gives_one_traceback(method):
    source = """
        import sys, time, fastwrap, envs
        def slowly():
            print("starting", flush=True)
            time.sleep(1000)
        if __name__ == "__mp_main__":
            slowly()
        if __name__ == "__main__":
            try:
                fastwrap.SubprocVecEnv([slowly] * 3, sys.argv[1])
            finally:
                print("left", flush=True)
    """
    with job(source, method) as running:
        running.expect("starting")
        family = running.family()
        running.type("\x03")
        running.expect("left")
        running.expect("\nKeyboardInterrupt")
        wait_for(lambda: all(is_gone(each.pid) for each in family))
    assert running.screen.count("Traceback") == 1


def test_doom_goes_on_after_ctrl_c():
    source = """
        import fastwrap
        with fastwrap.make("VizdoomBasic-v1", 2) as venv:
            venv.reset()
            try:
                print("playing", flush=True)
                while True:
                    venv.step([0, 0])
            except KeyboardInterrupt:
                venv.reset()
                print("went on", venv.step([0, 0])[0].shape, flush=True)
        print("closed")
    """
    with job(source) as running:
        running.expect("playing")
        family = running.family()
        running.type("\x03")
        running.expect("went on (2, 4, 84, 84)")
        running.expect("closed")
        wait_for(lambda: all(is_gone(each.pid) for each in family))


@pytest.mark.parametrize("method", ["fork", "forkserver"])
@pytest.mark.parametrize("to", ["the group", "every process"])
def test_workers_survive_the_signals_that_their_main_process_does(method, to):
    source = """
        import os, signal, sys, time, psutil, fastwrap, envs
        if __name__ == "__main__":
            with fastwrap.SubprocVecEnv([envs.Faulty] * 2, sys.argv[1]) as venv:
                venv.reset()
                children = venv.env_method("start_child") if sys.argv[2] == "the group" else []
                for name in ("SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP", "SIGINT"):
                    number = getattr(signal, name)
                    signal.signal(number, lambda *_: print(name, end=" "))
                    os.killpg(0, number)
                    for each in psutil.Process().children(True) if not children else []:
                        each.send_signal(number)
                    time.sleep(0.15)
                    observations = venv.step([0, 0])[0]
                statuses = {psutil.Process(pid).status() for pid in children}
                print(observations[:, 1].tolist(), "zombie" in statuses)
    """
    result = run_python(write_script(source), method, to, start_new_session=True)
    assert result.stderr == ""
    assert result.stdout == "SIGTERM SIGUSR1 SIGUSR2 SIGHUP SIGINT [5.0, 5.0] False\n"


def test_a_worker_outlives_its_fork_server_and_is_gone_before_its_replacement():
    source = """
        import psutil, time, warnings, fastwrap, envs, support
        if __name__ == "__main__":
            warnings.simplefilter("ignore")
            fns = [lambda: envs.Faulty("slow"), lambda: envs.Faulty("hang")]
            with fastwrap.SubprocVecEnv(fns, "forkserver", restart=1, timeout=2) as venv:
                venv.reset()
                before = venv.env_method("pid")
                psutil.Process(before[0]).parent().kill()
                print(venv.step([3, 0])[2].tolist(), venv.step([0, 3])[2].tolist())
                print(venv.env_method("pid")[0] == before[0], support.is_gone(before[1]))
                after = venv.env_method("pid")
            print(all(map(support.is_gone, after)))
    """
    assert run_script(source) == "[False, False] [False, True]\nTrue True\nTrue\n"


def test_other_libraries_processes_do_not_inherit_blocked_signals():
    source = """
        import multiprocessing, signal, fastwrap, envs
        def report():
            print(signal.pthread_sigmask(signal.SIG_BLOCK, ()))
        if __name__ == "__main__":
            fastwrap.SubprocVecEnv([envs.Counter], "forkserver").close()
            report()
            process = multiprocessing.get_context("forkserver").Process(target=report)
            process.start()
            process.join()
    """
    assert run_script(source) == "set()\nset()\n"


@pytest.mark.parametrize("method", ["fork", "fresh"])
def test_a_process_that_an_env_forks_takes_signals_as_usual(method):
    source = """
        import multiprocessing, os, signal, sys, time, fastwrap, envs
        class Forking(envs.Counter):
            def end_a_child(self, number):
                child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[999])
                child.start()
                os.kill(child.pid, number)  # At once, so that it may come during the fork.
                child.join(5)
                child.kill()
                return child.exitcode
            def handle(self, number):
                signal.signal(number, lambda *_: os._exit(9))
        with fastwrap.SubprocVecEnv([Forking], sys.argv[1]) as venv:
            for number in [signal.SIGTERM] * 10 + [signal.SIGHUP]:
                assert venv.env_method("end_a_child", number) == [-number]
            venv.env_method("handle", signal.SIGTERM)
            assert venv.env_method("end_a_child", signal.SIGTERM) == [9]
    """
    result = run_python(write_script(source), method)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("method", ["fork", "forkserver", "fresh"])
def test_a_process_that_an_env_forks_is_interrupted_as_usual(method):
    source = """
        import os, signal, sys, fastwrap, envs
        class Forking(envs.Counter):
            def interrupt_a_child(self):
                if (child := os.fork()) == 0:
                    try:
                        signal.raise_signal(signal.SIGINT)
                    except KeyboardInterrupt:
                        os._exit(5)
                    os._exit(0)
                return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if __name__ == "__main__":
            with fastwrap.SubprocVecEnv([Forking], sys.argv[1], restart=1) as venv:
                print(*venv.env_method("interrupt_a_child"))
                venv.processes[0].kill()
                print(*venv.env_method("interrupt_a_child"))
    """
    assert run_script(source, method) == "5\n5\n"


def test_suspended_time_does_not_count():
    source = """
        import fastwrap, envs, time
        class Steady(envs.Counter):
            def step(self, action):
                print("stepping", flush=True)
                for _ in range(30):
                    time.sleep(0.01)
                return super().step(action)
        with fastwrap.SubprocVecEnv([Steady], "fork", timeout=1.5) as venv:
            venv.reset()
            print("paid", venv.step([0])[1])
    """
    with job(source) as running:
        running.expect("stepping")
        time.sleep(0.1)
        everyone = [psutil.Process(running.process.pid), *running.family()]
        for each in everyone:
            each.suspend()
        time.sleep(2)
        for each in everyone:
            each.resume()
        running.expect("paid [1.]")


def test_a_worker_that_stays_stopped_is_reported(monkeypatch):
    monkeypatch.setattr("fastwrap._engine.workers.shard._STOPPED_SECONDS", 0.3)
    with fastwrap.SubprocVecEnv([partial(Faulty, None, os.path.abspath("closed"))], "fork") as venv:
        venv.reset()
        os.kill(venv.processes[0].pid, signal.SIGSTOP)
        with pytest.raises(fastwrap.WorkerError, match=r"env 0 .* stopped by a signal"):
            venv.step([0])
    assert os.path.exists("closed")


@contextmanager
def handled_soon(handler):
    """Run ``handler`` as a signal's, 0.1 s from now. The timer of pytest-timeout is left alone."""
    previous = signal.signal(signal.SIGUSR1, lambda *_: handler())
    sender = subprocess.Popen(["sh", "-c", f"sleep 0.1; kill -USR1 {os.getpid()}"])
    try:
        yield
    finally:
        sender.wait()
        signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("portable", ["0", "1"])
@pytest.mark.parametrize("cls", [fastwrap.SubprocVecEnv, fastwrap.vector.AsyncVectorEnv])
def test_closing_from_a_signal_handler(cls, portable, monkeypatch):
    monkeypatch.setenv("FASTWRAP_PORTABLE_IPC", portable)
    env = cls([partial(Faulty, "slow")], context="fork")
    env.reset()
    with handled_soon(env.close), pytest.raises(RuntimeError, match="closed"):
        env.step([3])


def test_a_signal_handler_may_call_into_the_envs_during_a_step():
    with fastwrap.SubprocVecEnv([partial(Faulty, "slow")], "fork") as venv:
        venv.reset()
        seen = []
        with handled_soon(lambda: seen.extend(venv.get_attr("t"))):
            assert venv.step([3])[1].tolist() == [1]
        assert seen == [1]


ORPHANED = """
    import os, subprocess, sys, time, fastwrap, envs
    class Parent(envs.Counter):
        def start_child(self):
            sys.stdout = open(1, "w", closefd=False)
            print("unflushed", end="")
            command = ["sh", "-c", "trap '' TERM; echo; exec sleep 1000"]
            self.child = subprocess.Popen(command, stdout=subprocess.PIPE)
            self.child.stdout.readline()
            return self.child.pid
        def close(self):
            open("closing", "w").close()
            time.sleep(float(sys.argv[1]))
    venv = fastwrap.SubprocVecEnv([Parent], "fork")
    print(*venv.env_method("pid"), *venv.env_method("start_child"), flush=True)
    venv.close() if sys.argv[2] == "closing" else time.sleep(1000)
"""


@pytest.mark.parametrize("closes_in", ["0", "1000"])
@pytest.mark.parametrize("when", ["idle", "closing"])
def test_an_envs_child_does_not_outlive_a_killed_main_process(when, closes_in):
    closes_in = "0.5" if (when, closes_in) == ("closing", "0") else closes_in
    command = [sys.executable, write_script(ORPHANED), closes_in, when]
    with subprocess.Popen(command, env=script_environment(), stdout=subprocess.PIPE) as caller:
        family = [psutil.Process(caller.pid)]
        try:
            family += [psutil.Process(int(pid)) for pid in caller.stdout.readline().split()]
            wait_for(lambda: when == "idle" or os.path.exists("closing"))
            caller.stdout.close()
            caller.kill()
            assert len(family) == 3
            wait_for(lambda: all(is_gone(each.pid) for each in family))
        finally:
            for each in family:
                with suppress(psutil.NoSuchProcess):
                    each.kill()


STOPPED_AND_ORPHANED = """
    import ctypes, os, signal, sys, psutil, fastwrap, envs, support
    if __name__ == "__main__":
        method, adopts = sys.argv[1], sys.argv[2] == "True"
        # As the shell that is a container's first process does, adopt orphans in this session.
        ctypes.CDLL(None).prctl(36, adopts, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
        if (caller := os.fork()) == 0:
            venv = fastwrap.SubprocVecEnv([envs.Counter], method, restart=1)
            venv.processes[0].kill()
            worker = psutil.Process(*venv.env_method("pid"))
            worker.suspend()
            support.wait_for(lambda: worker.status() == psutil.STATUS_STOPPED)
            signal.raise_signal(signal.SIGSTOP)
        os.waitpid(caller, os.WUNTRACED)
        family = psutil.Process(caller).children(recursive=True)
        os.kill(caller, signal.SIGKILL)
        try:
            support.wait_for(lambda: all(support.is_gone(each.pid) for each in family), 10)
        finally:
            for each in family:
                if not support.is_gone(each.pid):
                    each.kill()
"""


@pytest.mark.parametrize(
    ("method", "portable"), [("fork", "0"), ("fork", "1"), ("forkserver", "0"), ("forkserver", "1")]
)
def test_a_stopped_worker_does_not_outlive_a_killed_main_process(method, portable, monkeypatch):
    monkeypatch.setenv("FASTWRAP_PORTABLE_IPC", portable)
    run_script(STOPPED_AND_ORPHANED, method, str(portable == "0"), start_new_session=True)
