"""``fastwrap exec`` runs a program as ``python`` does."""

import multiprocessing
import signal
import sys
from pathlib import Path

import pytest

from support import run_python, write_script

pytestmark = [pytest.mark.light, pytest.mark.native_only]

DESCRIBE = """
    import atexit, sys
    atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
    print(__name__, __file__, __package__, sys.argv, sys.path, sys.stdin.read())
    sys.exit(7)
"""

START_METHODS = [method for method in multiprocessing.get_all_start_methods() if method != "fork"]


def execute(*arguments, **options):
    return run_python("-m", "fastwrap", "exec", *arguments, **options)


def execute_as_installed(*arguments, **options):
    """Like the installed command, this has a folder of its own, and not the working one."""
    Path("bin").mkdir()
    command = write_script("from fastwrap._cli.main import main; exit(main())", "bin/command")
    return run_python(command, "exec", *arguments, **options)


@pytest.mark.parametrize("target", ["app/__main__.py", "app", "-m app"])
def test_the_program_sees_what_it_would_under_python(target):
    Path("app").mkdir()
    write_script(DESCRIBE, "app/__main__.py")
    command = [*target.split(), "--help", "-m", "--", "", "a b"]
    ours, theirs = execute(*command, input="text"), run_python(*command, input="text")
    assert (ours.returncode, ours.stdout) == (7, theirs.stdout)
    [line] = ours.stderr.splitlines()
    assert line.startswith("fastwrap: replaced")


@pytest.mark.skipif(sys.platform == "win32", reason="there are no such exit statuses")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_ends_it_as_it_would_python(name):
    script = write_script(f"import signal; signal.raise_signal(signal.{name})")
    assert execute(script).returncode == -getattr(signal, name)


def test_an_error_keeps_its_traceback():
    result = execute(write_script("raise KeyError('mine')"))
    assert result.returncode == 1
    assert result.stderr.endswith("raise KeyError('mine')\nKeyError: 'mine'\n")


def test_spawned_processes_find_the_script_and_are_patched():
    script = """
        import multiprocessing, sys
        import gymnasium as gym

        def report():
            print(type(gym.make_vec("CartPole-v1", 1, "sync")).__module__.split(".")[0])
            print(sys.modules.keys() & {"torch", "stable_baselines3"})

        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=report).start()
    """
    result = execute(write_script(script))
    assert result.stdout.split() == ["fastwrap", "set()"]
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize("method", START_METHODS)
def test_a_process_can_send_back_a_class_of_the_scripts(method):
    script = f"""
        import dataclasses, multiprocessing

        @dataclasses.dataclass
        class Result:
            score: int

        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                print(pool.apply_async(Result, [3]).get(60))
    """
    assert execute(write_script(script)).stdout == "Result(score=3)\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "TARGET"), (["absent.py"], "no script absent.py"), (["-m", "absent"], "named absent")],
)
def test_a_missing_program_is_named(arguments, message):
    result = execute(*arguments)
    assert result.returncode in (1, 2)
    assert message in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("python", ["python", "python3.11", sys.executable])
def test_python_itself_is_to_be_dropped(python):
    result = execute(python, "train.py")
    assert result.returncode in (1, 2)
    assert f"drop {python}" in result.stderr.splitlines()[-1]
