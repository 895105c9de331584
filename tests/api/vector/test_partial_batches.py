"""Stepping part of the batch: ``batch_size``, ``send`` and ``recv``."""

import multiprocessing
import os
import signal
from collections import Counter as Tally
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import fastwrap
from fastwrap import vector
from fastwrap._api.vector.base import split_infos
from fastwrap._utils.spaces import Tree

from envs import Counter, Faulty, Gated, Random, image_space
from support import assert_same

pytestmark = pytest.mark.light

ENVS, STEPS = 6, 30
MODES = ["NextStep", "SameStep"]


class Steered(Random):
    def step(self, action):
        self.np_random.random(int(action))
        return super().step(action)


def every_wrapper(env, log):
    env = vector.Monitor(env, log, ["luck"])
    env = vector.GrayscaleObservation(vector.ResizeObservation(env, (12, 14)), keep_dim=True)
    env = vector.FrameStackObservation(vector.WarpFrame(env, 5, 6), 3)
    return vector.RecordEpisodeStatistics(vector.ClipReward(env, -1, 2), stats_key="clipped")


def streams(env, first, step):
    """What each env gave, in order, until all have given STEPS results."""
    seen, result = [[] for _ in range(ENVS)], first
    while min(map(len, seen)) < STEPS:
        *columns, infos = result
        ids = infos.pop("env_id", range(ENVS))
        infos.pop("_env_id", None)
        for place, (row, info) in enumerate(zip(ids, split_infos(infos, len(ids)), strict=True)):
            observation = Tree(env.single_observation_space).row(columns[0], place)
            seen[row].append([observation, *(column[place] for column in columns[1:]), info])
        result = step(np.array([(row + len(seen[row]) ** 2 // 7) % 3 for row in ids]))
    return [each[:STEPS] for each in seen]


def as_step(observations, infos):
    no = np.zeros(len(observations), bool)
    return observations, np.zeros(len(no)), no, no, infos


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4, "n_workers": 2},
        {"batch_size": 1, "n_workers": 1, "caller_steps": True},
        {"batch_size": 6, "n_workers": 2},
        {"batch_size": 3, "n_workers": 2, "ordered": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("calls", ["send and recv", "step"])
def test_each_envs_stream_is_its_lock_step_stream(mode, options, calls):
    fns = [partial(Steered, image_space())] * ENVS
    with every_wrapper(vector.SyncVectorEnv(fns, autoreset_mode=mode), "lock") as env:
        expected = streams(env, as_step(*env.reset(seed=3)), env.step)
    with every_wrapper(vector.AsyncVectorEnv(fns, autoreset_mode=mode, **options), "part") as env:
        assert env.observation_space.shape == (options["batch_size"], 3, 6, 5, 1)
        assert (env.num_envs, env.action_space.shape) == (ENVS, (options["batch_size"],))
        env.reset(seed=99)
        env.step(env.action_space.sample())  # A reset must leave nothing of this behind.
        if calls == "step":
            got = streams(env, as_step(*env.reset(seed=3)), env.step)
        else:
            env.async_reset(seed=3)
            got = streams(env, env.recv(), lambda actions: env.send(actions) or env.recv())
    assert_same(got, expected, ignore=["t"])
    episodes = [step[-1]["episode"] for each in got for step in each if "episode" in step[-1]]
    rows = [line.split(",") for line in Path("part.monitor.csv").read_text().splitlines()[2:]]
    assert episodes
    assert {round(each["r"], 6) for each in episodes} <= {float(row[0]) for row in rows}


@pytest.mark.parametrize("mode", MODES)
def test_normalisers_count_each_result_once_and_keep_returns_by_env(mode):
    fns = [partial(Counter, 3 + tag, tag) for tag in range(ENVS)]
    base = vector.AsyncVectorEnv(fns, autoreset_mode=mode, batch_size=2, n_workers=2)
    with vector.NormalizeReward(vector.NormalizeObservation(base), gamma=1) as env:
        env.async_reset()
        observations = rewards = 0
        for _ in range(60):
            _, _, dones, _, infos = env.recv()
            observations += 2 + (mode == "SameStep") * dones.sum()
            rewards += np.count_nonzero(infos["step"] + dones)
            for row, step in zip(infos["env_id"], infos["step"], strict=True):
                if mode == "SameStep":  # In the other mode, Gymnasium carries a return over.
                    assert env.accumulated_reward[row] == step * (step + 1) / 2
            env.send([0, 0])
        assert env.env.obs_rms.count == pytest.approx(observations, abs=1e-3)
        assert env.return_rms.count == pytest.approx(rewards, abs=1e-3)


def test_a_slow_env_holds_up_no_other_and_none_starves():
    fns = [partial(Gated, "open", "step"), *[partial(Counter, 999)] * 3]
    with vector.AsyncVectorEnv(fns, batch_size=1) as env:
        env.async_reset()
        for _ in range(4):
            env.recv()
        env.send([0] * 4, [0, 1, 2, 3])
        served = Tally()
        while len(served) < 3 or served.total() < 50:
            served.update(env.recv()[4]["env_id"].tolist())
            env.send([0])
        assert served.keys() == {1, 2, 3}
        Path("open").touch()
        env.call("pid")  # Behind every step, so all four results have now arrived.
        turns = [env.recv()[4]["env_id"][0], *(env.step([0])[4]["env_id"][0] for _ in range(3))]
        assert sorted(turns) == [0, 1, 2, 3]


def test_a_busy_worker_accepts_actions_for_its_other_envs():
    fns = [partial(Gated, "open", "step"), Counter]
    with vector.AsyncVectorEnv(fns, batch_size=2, n_workers=1) as env:
        env.reset()
        env.send([0], [0])
        env.send([2], [1])
        with pytest.raises(multiprocessing.TimeoutError):
            env.recv(timeout=0.05)
        Path("open").touch()
        assert env.recv()[0].tolist() == [[0, 1], [0, 1]]
        assert env.get_attr("last_action") == (0, 2)


def test_ordered_groups_return_as_they_were_sent_and_a_run_repeats():
    def run(n_workers):
        options = {"batch_size": 2, "ordered": True, "seed": 1, "n_workers": n_workers}
        with vector.make("CartPole-v1", 6, **options) as env:
            env.async_reset()
            results = [env.recv() for _ in range(3)]
            env.send([1, 0, 0, 1], [5, 4, 0, 1])
            results += [env.recv(), env.step([0, 1], [2, 3])]
            return results + [env.step([step % 2, 1]) for step in range(60)]

    results = run(2)
    assert [result[4]["env_id"][0] for result in results[:7]] == [0, 2, 4, 4, 0, 2, 0]
    assert_same(results, run(0), ignore=["t"])


@pytest.fixture(scope="module")
def shared():
    base = vector.AsyncVectorEnv([partial(Counter, 999)] * 4, batch_size=2, ordered=True)
    with vector.FrameStackObservation(base, 2) as env:
        yield env


class Foreign(gym.vector.VectorWrapper):
    def close(self):
        """Gymnasium 1.1 calls this when a wrapper becomes garbage."""


@pytest.mark.parametrize(
    ("misuse", "error", "says"),
    [
        (lambda env: env.send([0, 0], [2, 3]), gym.error.AlreadyPendingCallError, r"\[2, 3\]"),
        (lambda env: env.send([0] * 4, range(4)), gym.error.AlreadyPendingCallError, "busy"),
        (lambda env: env.send([0, 0], [1, 1]), ValueError, "only once"),
        (lambda env: env.step([0, 0], [0, 4]), ValueError, "from 0 to 3"),
        (lambda env: env.send([0], [-1]), ValueError, "from 0 to 3"),
        (lambda env: env.send([0], [0.0]), ValueError, "integers"),
        (lambda env: env.send([0], [0]), ValueError, "sent together"),
        (lambda env: env.send([0] * 4), ValueError, "2 envs"),
        (lambda env: env.reset(options={"reset_mask": np.arange(4) < 1}), ValueError, "reset_mask"),
        (vector.to_vec_env, ValueError, "batch_size"),
        (lambda env: vector.ClipReward(Foreign(env), 0, 1), ValueError, "cannot"),
    ],
)
def test_misuse_is_an_error_at_once_and_changes_nothing(shared, misuse, error, says):
    shared.reset()
    with pytest.raises(error, match=says):
        misuse(shared)
    assert shared.step([0, 0])[4]["env_id"].tolist() == [2, 3]
    assert shared.recv()[0][..., 1].tolist() == [[0, 1]] * 2


def test_a_recv_that_could_never_be_filled_is_an_error():
    with vector.AsyncVectorEnv([Counter] * 3, batch_size=2, n_workers=1) as env:
        with pytest.raises(gym.error.NoAsyncCallError, match="only 0 are at work"):
            env.recv()
        with pytest.raises(gym.error.NoAsyncCallError, match="no batch"):
            env.send([0, 0])
        env.reset()
        with pytest.raises(gym.error.NoAsyncCallError, match="only 1 are at work"):
            env.recv()
        assert len(env.step([0], [0])[1]) == 2


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 5}, "batch_size"),
        ({"batch_size": 3, "ordered": True}, "must divide"),
        ({"ordered": True}, "needs a batch_size"),
        ({"batch_size": 2, "spares": 1}, "lock step"),
        ({"batch_size": 2, "autoreset_mode": "Disabled"}, "autoreset"),
    ],
)
def test_bad_options(options, says):
    with pytest.raises(ValueError, match=says):
        vector.make(Counter, 4, **options)


def test_lock_step_refuses_the_calls_and_auto_uses_workers():
    with pytest.raises(ValueError, match="batch_size"):
        vector.make(Counter, 2, n_workers=0).recv()
    with vector.make(Counter, 2, batch_size=1) as env:
        assert os.getpid() not in env.unwrapped.call("pid")


@pytest.mark.filterwarnings("ignore:replacing a worker")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", ["exit", "raise", "hang"])
def test_after_a_restart_each_lost_env_reports_one_truncation(mode, fault):
    fns = [partial(Faulty, fault, length=10**9), *[partial(Faulty, length=10**9)] * 5]
    options = {"batch_size": 2, "n_workers": 2, "restart": 1, "timeout": 1.5}
    with vector.AsyncVectorEnv(fns, autoreset_mode=mode, **options) as env:
        env.async_reset()
        for _ in range(3):
            env.recv()
        env.send([3, 0, 0, 0], [0, 1, 2, 3])  # Env 4 is idle when its worker is lost.
        env.call("pid")
        env.send([0, 0], [4, 5])
        served, truncations = Tally(), Tally()
        while len(served) < 6 or min(served.values()) < 4:
            _, _, _, truncated, infos = env.recv()
            served.update(infos["env_id"].tolist())
            truncations.update(infos["env_id"][truncated].tolist())
            env.send([0, 0])
    assert truncations == {0: 1, 2: 1, 4: 1}


@pytest.mark.parametrize(("fault", "says"), [("hang", "within 0.5"), ("exit", "status 7")])
def test_a_lost_worker_is_reported_though_the_others_fill_every_batch(fault, says):
    with vector.AsyncVectorEnv([partial(Faulty, fault), Faulty], batch_size=1, timeout=0.5) as env:
        env.reset()
        env.recv()
        env.send([3, 0], [0, 1])
        with pytest.raises(fastwrap.WorkerError, match=says):
            while True:
                env.recv()
                env.send([0])


def test_after_ctrl_c_only_a_reset_goes_on(monkeypatch):
    with vector.AsyncVectorEnv([Counter] * 2, batch_size=1) as env:
        env.reset()
        env.send([0])
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            worker = env._engine.shards.workers[0]
            patch.setattr(worker, "poll", partial(signal.raise_signal, signal.SIGINT))
            env.recv()
        for use in (env.recv, partial(env.send, [0])):
            with pytest.raises(gym.error.ResetNeeded):
                use()
        assert env.reset()[0][0, 1] == 0


class NotANumber(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return np.full_like(observation, np.nan), np.nan, *rest


@pytest.mark.parametrize("wrapper", [vector.NormalizeObservation, vector.NormalizeReward])
def test_a_nan_is_blamed_on_its_env_and_not_on_its_row(wrapper):
    fns = [Counter, Counter, Counter, NotANumber]
    with wrapper(vector.AsyncVectorEnv(fns, batch_size=2, ordered=True)) as env:
        env.reset()
        env.step([0, 0])
        env.step([0, 0])
        with pytest.raises(ValueError, match="of env 3 holds NaN"):
            env.step([0, 0])


def test_an_ordered_reset_looks_through_the_work_under_way_once(monkeypatch):
    """Doing so for every group would take a time that grows with the square of the envs."""
    with vector.make(Counter, 40, batch_size=2, ordered=True, n_workers=0) as env:
        env.reset()
        env.send([0, 0])
        engine, dropped = env.unwrapped._engine, []
        monkeypatch.setattr(engine, "drop", partial(spy, engine.drop, dropped))
        env.async_reset()
        assert [env.recv()[4]["env_id"][0] for _ in range(20)] == list(range(0, 40, 2))
        assert dropped == [list(range(40))]
        assert not any(env.unwrapped.call("has_wrapper_attr", "last_action"))


def spy(function, seen, argument):
    seen.append(argument)
    return function(argument)
