"""Envs on three ranks give what they give in one process. test_jobs.py runs this in a job."""

import gc
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from mpe2 import simple_spread_v4

import fastwrap
from fastwrap._checkpoint.runs.outputs import restore_outputs, save_outputs
from fastwrap._engine.mpi.link import Link
from fastwrap._logs.files import Phase
from fastwrap.vector import AsyncVectorEnv, SyncVectorEnv

from envs import Counter, Gated
from placed import Placed, mixed, stacked_breakout
from support import assert_same, is_gone, side_by_side, wait_for


@pytest.fixture
def traffic(monkeypatch):
    """The size of each message that this rank sends, and of each that it takes."""
    sent, taken, send, pop = [], [], Link.send, Link.pop
    monkeypatch.setattr(Link, "send", lambda x, *a: (sent.append(len(a[1])), send(x, *a)))
    monkeypatch.setattr(Link, "pop", lambda x: (taken.append(len(x.peek()[1])), pop(x)))
    return sent, taken


def play(venv, steps):
    venv.action_space.seed(0)
    actions = [[venv.action_space.sample() for _ in range(venv.num_envs)] for _ in range(steps)]
    return [venv.reset(), *(venv.step(np.array(each)) for each in actions)]


def test_any_space_crosses_tcp_unchanged(cluster):
    before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    options = {"autoreset_mode": "SameStep"}
    with closing(AsyncVectorEnv([mixed] * 8, n_workers=2, cluster=cluster, **options)) as ours:
        side_by_side(ours, SyncVectorEnv([mixed] * 8, **options), 100)
    noise = 100 * 5 * 24 * 30 * 3
    assert psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before > noise


def test_calls_reach_each_env_where_it_runs_while_other_batches_are_open(cluster, monkeypatch):
    class Token:
        pass

    def make(tag):
        return Placed(tag=tag, render_mode="rgb_array", closed_mark=f"closed{tag}")

    fns, variables = [partial(make, tag) for tag in range(6)], lambda index: {"GPU": str(index)}
    venv = fastwrap.SubprocVecEnv(fns, "fresh", worker_env=variables, cluster=cluster)
    monkeypatch.setenv("LEVEL", "hard")
    gym.register("OnlyHere-v0", Placed, disable_env_checker=True, kwargs={"tag": 7})
    other = fastwrap.make("OnlyHere-v0", 3, pipeline="raw", cluster=cluster)
    at_home = fastwrap.make(Placed, 2, n_workers=0, cluster=cluster)
    assert at_home.env_method("folder") == [Path.cwd().name] * 2
    assert venv.env_method("folder")[2:] == ["rank1", "rank1", "rank2", "rank2"]
    assert venv.env_method("variable", "GPU") == ["0", "1"] * 3
    assert other.env_method("variable", "LEVEL") == ["hard"] * 3
    assert "(rank 2)" in str(venv)

    venv.reset(), other.reset()
    venv.step_async(np.zeros(6, int))
    assert other.step([0] * 3)[0].tolist() == [[7, 1]] * 3
    assert venv.step_wait()[0].tolist() == [[tag, 1] for tag in range(6)]
    venv.set_attr("tag", 9, [3])
    assert venv.env_method("add", 10, b=20, indices=[5, 3, 0, 2]) == [35, 39, 30, 32]
    assert [type(x) for x, _ in venv.env_method("echo", Token())] == [Token] * 6
    assert [image[0, 0, 0] for image in venv.get_images()] == [20, 21, 22, 29, 24, 25]

    pids = venv.env_method("pid") + other.env_method("pid")[1:]
    folder = Path(psutil.Process(pids[5]).cwd())
    venv.close()
    assert sorted(path.name for path in folder.glob("closed*")) == ["closed4", "closed5"]
    del other
    gc.collect()
    wait_for(lambda: all(map(is_gone, pids)))


def test_envs_follow_the_script_to_another_folder(cluster, monkeypatch):
    Path("outputs").mkdir()
    monkeypatch.chdir("outputs")
    with fastwrap.SubprocVecEnv([Placed] * 3, "spawn", cluster=cluster) as venv:
        assert venv.env_method("folder") == ["outputs"] * 3
        assert venv._engine.shards._pool.start_method == "fresh"  # As the remote ones start.


def test_atari_is_the_same_in_few_bytes_and_one_message_each_way(cluster, traffic):
    make = partial(fastwrap.make, "BreakoutNoFrameskip-v4", 3, seed=0, snapshots=True)
    with make(cluster=cluster) as ours, make(n_workers=0) as theirs:
        assert_same(play(ours, 100), play(theirs, 100), ignore=["t"])
        for each in traffic:
            each.clear()
        for _ in range(50):
            ours.step(np.ones(3, int))
        sent, taken = traffic
        assert len(sent) == 2 * 50 <= len(taken) < 2 * 55  # A busy machine may add a heartbeat.
        assert sum(sent + taken) / (2 * 50) < 1500

        fastwrap.restore(ours, fastwrap.snapshot(theirs))
        for _ in range(20):
            assert_same(ours.step([2] * 3), theirs.step([2] * 3), ignore=["t"])


def test_a_stack_inside_an_env_sends_only_its_new_frame(cluster, traffic):
    fns = [stacked_breakout] * 2
    with closing(AsyncVectorEnv(fns, cluster=cluster)) as ours:
        traffic[1].clear()
        side_by_side(ours, SyncVectorEnv(fns), 200)
        assert sum(traffic[1]) / 200 < 400


def test_games_are_the_same(cluster):
    make = partial(fastwrap.make, simple_spread_v4.parallel_env, 3, seed=0)
    with make(cluster=cluster) as ours, make(n_workers=0) as theirs:
        assert_same(play(ours, 30), play(theirs, 30), ignore=["t"])


def test_a_stuck_env_holds_up_no_other_of_its_rank_in_partial_batches(cluster, tmp_path):
    fns = [partial(Counter, 999, tag) for tag in range(6)]
    fns[1] = partial(Gated, str(tmp_path / "gate"), "step")
    with closing(AsyncVectorEnv(fns, batch_size=1, cluster=cluster)) as envs:
        seen = {env: [] for env in range(6)}

        def step_until(is_done):
            while not is_done():
                observations, *_, infos = envs.recv()
                seen[infos["env_id"][0]].append(observations[0].tolist())
                envs.send(np.zeros(1, int))

        envs.async_reset()
        step_until(lambda: seen[1] and len(seen[4]) > 20)  # Env 4 is on the rank of env 1.
        assert len(seen[1]) == 1
        (tmp_path / "gate").touch()
        step_until(lambda: len(seen[1]) > 3)
        for env, rows in seen.items():
            assert rows == [[env * (env != 1), step % 1000] for step in range(len(rows))]


def logged(folder):
    """Each env's episodes, without their times."""
    logs = (Path(folder, f"{env}.monitor.csv").read_text().splitlines() for env in range(3))
    return [[line.rpartition(",")[0] for line in lines[2:]] for lines in logs]


def test_logs_are_written_here_and_go_back_with_a_snapshot(cluster):
    def walk(venv):
        return [venv.step([step % 3 % 2] * 3) for step in range(100)]

    make = partial(fastwrap.make, "CartPole-v1", 3)
    with make(seed=0, log_dir="ours", cluster=cluster) as ours, make(seed=0, log_dir="ref") as ref:
        play(ours, 100), play(ref, 100)
        early, snapshot = logged("ours"), fastwrap.snapshot(ours)
        assert early == logged("ref")
        assert all(early)
        assert list(Path(tempfile.gettempdir()).glob("fastwrap-*/2.monitor.csv"))
        expected, _ = walk(ref), walk(ours)
        fastwrap.restore(ref, snapshot)
        assert_same(walk(ref), expected, ignore=["t"])

    whole = logged("ours")
    with make(seed=1, log_dir="ours", resume=True, cluster=cluster) as ours:
        fastwrap.restore(ours, snapshot)
        assert logged("ours") == early
        undone = logged("ours/earlier-logs-1")
        assert [a + b for a, b in zip(early, undone, strict=True)] == whole
        assert_same(walk(ours), expected, ignore=["t"])
    assert logged("ours") == whole


@pytest.mark.filterwarnings("ignore:.*already had logs")
def test_a_checkpoint_puts_back_logs_that_were_begun_anew(cluster):
    make = partial(fastwrap.make, "CartPole-v1", 3, seed=0, log_dir="run", cluster=cluster)
    with make() as venv:
        play(venv, 100)
        saved = save_outputs([venv], False)
    before = {path: path.read_bytes() for path in Path("run").glob("*.csv")}
    with make() as venv:
        restore_outputs([venv], saved, Phase.INTERRUPTED)
    assert {path: path.read_bytes() for path in before} == before != {}


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_monitor_in_the_factory_logs_here(cluster, is_shared):
    """Each rank has a folder of its own, so only an absolute path leads to one file."""

    def play_in(folder, **options):
        def make(env):
            return fastwrap.Monitor(gym.make("CartPole-v1"), f"{folder}/{env}.monitor.csv")

        with fastwrap.SubprocVecEnv([partial(make, env) for env in range(3)], **options) as venv:
            venv.seed(0)
            play(venv, 100)
            return logged(folder)

    folder = Path("own").absolute() if is_shared else Path("own")
    expected = play_in("ref", n_workers=1, start_method="fresh")
    assert all(expected)
    assert play_in(folder, cluster=cluster) == expected
    assert play_in(folder, cluster=cluster) == expected  # It overwrites, as on one machine.
    assert not list(Path(tempfile.gettempdir()).parent.rglob("*.monitor.csv.*"))
