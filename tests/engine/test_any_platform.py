"""Ctrl-C, and the programs that envs start, tested by means that Windows has too."""

import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial

import pytest

import fastwrap

from envs import Launcher
from support import CTRL_C, run_as_a_job, script_environment, write_script

pytestmark = pytest.mark.light


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(200)
        yield server


def assert_ends(listener, ending):
    """The program that calls ``listener`` runs until ``ending`` is called, and no longer."""
    with listener.accept()[0] as line:
        line.settimeout(30)
        line.send(b"?")
        assert line.recv(1) == b"?"
        ending()
        with suppress(ConnectionResetError):
            assert line.recv(1) == b""


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_envs_program_ends_with_its_worker(listener, is_killed):
    with fastwrap.SubprocVecEnv([partial(Launcher, listener.getsockname()[1])]) as venv:

        def end():
            if is_killed:
                venv.processes[0].kill()
            venv.close()

        assert_ends(listener, end)


def test_an_envs_program_ends_with_a_killed_main_process(listener):
    script = f"""
        import functools, time, fastwrap
        from envs import Launcher
        make = functools.partial(Launcher, {listener.getsockname()[1]})
        venv = fastwrap.SubprocVecEnv([make], "fresh")
        time.sleep(300)
    """
    with subprocess.Popen([sys.executable, write_script(script)], env=script_environment()) as job:
        try:
            assert_ends(listener, job.kill)
        finally:
            job.kill()


def test_ctrl_c_reaches_the_main_process_alone():
    script = f"""
        import os, signal, subprocess, sys, threading, time
        import fastwrap
        from envs import Counter

        class Slow(Counter):
            def start_program(self):
                code = "import time; print(flush=True); time.sleep(120)"
                self.program = subprocess.Popen([sys.executable, "-c", code], stdout=-1)
                self.program.stdout.readline()

            def program_status(self):
                return self.program.poll()

            def step(self, action):
                time.sleep(2 * action)
                return super().step(action)

        with fastwrap.SubprocVecEnv([Slow] * 2, "fresh") as venv:
            pids = venv.env_method("pid")
            venv.env_method("start_program", indices=0)
            venv.reset()
            try:
                threading.Timer(0.3, lambda: {CTRL_C}).start()
                venv.step([0, 1])  # One worker is idle when it comes, and one is busy.
                time.sleep(60)
            except KeyboardInterrupt:
                venv.reset()
                print(venv.step([0, 0])[0].tolist(), venv.env_method("pid") == pids)
                print(venv.env_method("program_status", indices=0))
    """
    assert run_as_a_job(script).splitlines() == ["[[0.0, 1.0], [0.0, 1.0]] True", "[None]"]
