"""``fastwrap exec`` runs a program as ``python`` does."""

import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path

import gymnasium
import pytest

from support import run_python, script_environment, write_script

pytestmark = [pytest.mark.light, pytest.mark.native_only]

DESCRIBE = """
    import atexit, sys
    atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
    print(__name__, __file__, __package__, sys.argv, sys.path, sys.stdin.read())
    sys.exit(7)
"""

NOTHING = "fastwrap: nothing was replaced in this process\n"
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
    assert ours.stderr == NOTHING


def test_a_folder_runs_where_python_adds_none_to_the_path():
    Path("app").mkdir()
    write_script(DESCRIBE, "app/__main__.py")
    options = {"input": "", "env": {**script_environment(), "PYTHONSAFEPATH": "1"}}
    assert execute("app", **options).stdout == run_python("app", **options).stdout


@pytest.mark.skipif(sys.platform == "win32", reason="there are no such exit statuses")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_ends_it_as_it_would_python(name):
    script = write_script(f"import signal; signal.raise_signal(signal.{name})")
    assert execute(script).returncode == -getattr(signal, name)


def test_an_error_keeps_its_traceback():
    result = execute(write_script("raise KeyError('mine')"))
    assert result.returncode == 1
    assert result.stderr.endswith("raise KeyError('mine')\nKeyError: 'mine'\n" + NOTHING)


REPORTED = """
    import atexit, io, os, sys
    import gymnasium as gym

    atexit.register(gym.wrappers.RecordEpisodeStatistics, gym.make("CartPole-v1"))
    sys.stderr = io.StringIO()
    if hasattr(os, "fork") and os.fork():
        os.wait()
"""


@pytest.mark.parametrize(
    ("flags", "expected"), [([], "fastwrap: replaced RecordEpisodeStatistics\n"), (["--quiet"], "")]
)
def test_the_report_comes_last_and_once_unless_it_is_silenced(flags, expected):
    result = execute(*flags, write_script(REPORTED))
    assert (result.returncode, result.stderr) == (0, expected)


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


SHADOWING = """
    import multiprocessing, statistics, sys  # A new process has these before it is patched.
    import gymnasium as gym

    def report(generation):
        import tqdm, email.message, os, uuid
        modules = statistics, tqdm, email.message, os, uuid
        print([hasattr(module, "IS_MINE") for module in modules], flush=True)
        envs = gym.make_vec("CartPole-v1", 1, "sync")
        print(type(envs).__module__.split(".")[0], file=sys.stderr)
        if generation < int(sys.argv[2]):
            process = multiprocessing.get_context(sys.argv[1]).Process
            process(target=report, args=[generation + 1]).start()

    if __name__ == "__main__":
        report(0)
"""


@pytest.mark.parametrize(
    ("target", "method", "generations"),
    [("app/train.py", "spawn", 2), ("-m train", START_METHODS[-1], 1), ("app", "spawn", 0)],
)
def test_modules_beside_the_program_come_first(target, method, generations):
    """Python has loaded ``os`` before any program, and a bare folder is no match for ``uuid``."""
    folder = Path("." if target.startswith("-m") else "app")
    for name in ("email", "uuid"):
        (folder / name).mkdir(parents=True)
    for name in ("statistics", "tqdm", "email/__init__", "email/message", "os"):
        (folder / f"{name}.py").write_text("IS_MINE = True")
    for name in ("train.py", "__main__.py"):
        write_script(SHADOWING, folder / name)
    command = [*target.split(), method, str(generations)]
    ours, theirs = execute_as_installed(*command), run_python(*command)
    assert ours.stdout == theirs.stdout == "[True, True, True, False, False]\n" * (generations + 1)
    assert ours.stderr.splitlines().count("fastwrap") == generations + 1


def test_modules_of_the_working_folder_are_not_a_scripts():
    Path("statistics.py").write_text("")  # `python -m fastwrap` imports this one.
    Path("app").mkdir()
    script = write_script("import statistics; print(statistics.mean([1, 3]))", "app/train.py")
    assert execute(script).stdout == "2\n"


def test_a_gymnasium_beside_the_program_is_refused_with_the_cure():
    shutil.copytree(Path(gymnasium.__file__).parent, "gymnasium")
    script = """
        import gymnasium as gym
        print(gym.__file__, type(gym.make_vec("CartPole-v1", 1, "sync")).__module__)
    """
    refused = execute_as_installed(write_script(script))
    assert (refused.returncode, refused.stdout) == (1, "")
    assert f"put {Path.cwd()} first in PYTHONPATH" in refused.stderr
    environment = script_environment()
    environment["PYTHONPATH"] = os.pathsep.join([os.getcwd(), environment["PYTHONPATH"]])
    cured = run_python("bin/command", "exec", "script.py", env=environment)
    assert cured.stdout.startswith(f"{Path.cwd() / 'gymnasium' / '__init__.py'} fastwrap.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "TARGET"), (["absent.py"], "no script absent.py"), (["-m", "absent"], "named absent")],
)
def test_a_missing_program_is_named(arguments, message):
    result = execute(*arguments)
    assert result.returncode in (1, 2)
    assert message in result.stderr.splitlines()[0]
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("python", ["python", "python3.11", sys.executable])
def test_python_itself_is_to_be_dropped(python):
    result = execute(python, "train.py")
    assert result.returncode in (1, 2)
    assert f"drop {python}" in result.stderr.splitlines()[-1]
