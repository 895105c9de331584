"""Continuing the logs in a folder, and archiving them."""

import os
import warnings
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest

import fastwrap
from fastwrap._logs.curves import find_runs
from fastwrap._logs.folder import LogFolder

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


def test_earlier_logs_are_archived_whole():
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


def test_what_was_archived_is_no_seed():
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


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("make", [fastwrap.make, fastwrap.vector.make])
@pytest.mark.parametrize("logs", [{}, {"resume": True}, {"log_dir": "new"}])
@pytest.mark.parametrize(
    "mistake",
    [{"env_kwargs": {"x": 1}}, {"env_kwargs": [{}, {}, {"x": 1}]}, {"outer_wrapper": len}],
)
@pytest.mark.filterwarnings("ignore:.*already had")
def test_a_failed_make_leaves_the_folder_as_it_was(make, logs, mistake):
    before = contents()
    with pytest.raises(fastwrap.WorkerError, match="TypeError"):
        make("CartPole-v1", 3, n_workers=0, **{"log_dir": "run", **logs}, **mistake)
    assert contents() == before


@pytest.mark.filterwarnings("ignore:.*already had")
def test_logs_are_put_back_after_a_failure_in_a_worker():
    before, kwargs = contents(), [{}, {"x": 1}]
    with pytest.raises(fastwrap.WorkerError, match="'x'"):
        fastwrap.make(
            "CartPole-v1", log_dir="run", env_kwargs=kwargs, n_workers=2, start_method="fork"
        )
    assert contents() == before


def test_overwriting_a_log_archives_the_dead_ones_beside_it():
    Path("run/0.writer-2.monitor.csv").write_text(OLD["0.monitor.csv"])
    fastwrap.Monitor(Counter(), "run/0", override_existing=False).close()
    assert returns() == [1, 1, 2, 3]
    with fastwrap.Monitor(Counter(), "run/0.writer-3"), pytest.warns(UserWarning, match="logs-1"):
        fastwrap.Monitor(Counter(), "run/0").close()
    assert returns() == [2, 3]
    assert os.listdir("run/earlier-logs-1") == ["0.writer-2.monitor.csv"]


def test_resuming_with_other_keywords_is_refused():
    resume = partial(fastwrap.make, "CartPole-v1", log_dir="new", resume=True, n_workers=0)
    resume().close()
    with pytest.raises(fastwrap.WorkerError, match=r"are r,l,t, .* r,l,t,won\. .*info_keywords"):
        resume(info_keywords=["won"])


@pytest.mark.parametrize("make", [fastwrap.make, fastwrap.vector.make])
def test_another_env_cannot_join_the_logs_of_a_folder(make):
    def refused(**options):
        before = contents()
        with pytest.raises(ValueError, match=r"of CartPole-v1.* Acrobot-v1"):
            make("Acrobot-v1", 3, log_dir="new", n_workers=0, **options)
        assert contents() == before

    with fastwrap.make("CartPole-v1", log_dir="new", n_workers=0):
        refused()
    refused(resume=True)
    with pytest.raises((ValueError, fastwrap.WorkerError), match=r"of CartPole-v1.* Acrobot-v1"):
        make(lambda: gym.make("Acrobot-v1"), log_dir="new", resume=True, n_workers=0)
    with pytest.raises(ValueError, match=r"of CartPole-v1.* Acrobot-v1"):
        fastwrap.Monitor(gym.make("Acrobot-v1"), "new/0", override_existing=False)


def test_a_run_of_several_envs_resumes():
    for _ in range(2):
        ids = ["CartPole-v1", "CartPole-v0"]
        fastwrap.make(ids, log_dir="new", resume=True, n_workers=0).close()
    assert [header["env_id"] for header in fastwrap.load_results("new").headers] == ids
