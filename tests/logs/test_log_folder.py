"""Continuing the logs in a folder, and setting them aside."""

import os
import warnings
from functools import partial
from pathlib import Path

import pytest

import fastwrap
from fastwrap._logs.folder import LogFolder, find_runs

from envs import Counter, Faulty

# Two envs' logs from long ago. The second has the run's last episode, 50 s after it began.
OLD = {
    "0.monitor.csv": '#{"t_start": 100.0}\nr,l,t\r\n1,1,10\r\n',
    "1.monitor.csv": '#{"t_start": 101.0}\nr,l,t\r\n2,1,30\r\n3,1,49\r\n',
}


@pytest.fixture(autouse=True)
def _old_logs(_in_a_scratch_folder):
    os.mkdir("run")
    for name, text in OLD.items():
        Path("run", name).write_bytes(text.encode())


def monitored(folder, index, make_env=Counter, **options):
    with folder.opening(f"{index}.monitor.csv", **options) as path:
        return fastwrap.Monitor(make_env(), path)


def play(folder, num_envs, **options):
    """One episode, with a return of 6, in each env."""
    env_fns = [partial(monitored, folder, index, **options) for index in range(num_envs)]
    with fastwrap.DummyVecEnv(env_fns) as venv:
        venv.reset()
        for _ in range(3):
            venv.step([0] * num_envs)


def returns(path="run"):
    return fastwrap.load_results(path, strict=True)["r"].tolist()


@pytest.mark.parametrize("counts", [(2, 2), (1, 3), (3, 1)])
def test_resuming_goes_on_from_the_last_episode_of_any_env(counts):
    for num_envs in counts:
        play(LogFolder.prepare("run", resume=True), num_envs)
    assert returns() == [1, 2, 3] + [6] * sum(counts)
    assert fastwrap.load_results("run")["t"][3:].between(50, 110).all()


def test_a_replaced_worker_keeps_the_time_of_a_resumed_run():
    folder = LogFolder.prepare("run", resume=True)
    env_fn = partial(monitored, folder, 0, partial(Faulty, "exit"))
    with fastwrap.SubprocVecEnv([env_fn], "fork", restart=1) as venv, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        venv.reset()
        assert venv.step([3])[3][0]["worker_restarted"]
        while not venv.step([0])[2][0]:
            pass
    assert 50 < fastwrap.load_results("run")["t"][3] < 110


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.filterwarnings("error")
def test_a_new_folder(resume):
    play(LogFolder.prepare("new/run", resume=resume), 1)
    assert returns("new/run") == [6]
    assert os.listdir("new/run") == ["0.monitor.csv"]


def test_earlier_logs_are_set_aside_whole():
    Path("run/model.zip").touch()
    for number in (1, 2):
        with pytest.warns(UserWarning, match=f"earlier-logs-{number}.*resume=True"):
            play(LogFolder.prepare("run", resume=False), 1)
        assert returns() == [6]
    assert {log.name: log.read_bytes().decode() for log in Path("run").glob("*-1/*")} == OLD
    assert returns("run/earlier-logs-2") == [6]
    assert Path("run/model.zip").exists()


def test_a_log_that_is_being_written_stays():
    with fastwrap.Monitor(Counter(), "run/eval"), pytest.warns(UserWarning, match="already had"):
        LogFolder.prepare("run", resume=False)
    assert sorted(os.listdir("run")) == ["earlier-logs-1", "eval.monitor.csv"]


def test_what_was_set_aside_is_no_seed():
    assert (find_runs("."), find_runs("run")) == ([Path("run")], [])
    with pytest.warns(UserWarning, match="already had"):
        LogFolder.prepare("run", resume=False)
    assert (find_runs("."), find_runs("run")) == ([], [])


def test_the_header_says_what_a_step_adds_to_the_length():
    folder = LogFolder.prepare("new", resume=True)
    play(folder, 1, length_per_step=4)
    play(folder, 2)
    assert [each.get("l_per_step") for each in fastwrap.load_results("new").headers] == [4, None]
    with pytest.raises(ValueError, match=r"cannot resume .* added 4 .* would add 2"):
        play(folder, 1, length_per_step=2)
