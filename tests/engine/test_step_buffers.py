"""Arrays of actions take a short way to idle workers, which changes nothing that can be seen."""

import multiprocessing
import time
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import fastwrap

from envs import Counter, Faulty, Random, vector_space
from support import assert_same

pytestmark = pytest.mark.light

in_workers = partial(fastwrap.SubprocVecEnv, start_method="fresh", n_workers=1)


@pytest.mark.parametrize("shape", [(), (3,), (1,) * 4, (1,) * 5, (4000,)], ids=str)
def test_actions_arrive_as_they_were_given(shape):
    with in_workers([partial(Random, vector_space(), spaces.Box(0, 99, shape))] * 3) as venv:
        venv.reset()
        for dtype in (np.float32, np.float64, np.int8, bool, ">f4", np.float16):
            actions = np.random.default_rng(0).uniform(0, 2, (3, *shape)).astype(dtype)
            venv.step(actions)
            assert_same(venv.get_attr("last_action"), list(actions), dtypes=dtype != ">f4")


@pytest.mark.parametrize("restart", [0, 1])
def test_a_call_runs_after_the_step_whether_or_not_that_is_done(restart):
    with in_workers([partial(Counter, 999)] * 2, restart=restart) as venv:
        venv.reset()
        for step in range(1, 300):
            venv.step_async(np.zeros(2, int))
            deadline = time.perf_counter() + step % 30 * 1e-5
            while time.perf_counter() < deadline:
                pass
            assert venv.get_attr("t") == [step] * 2
            assert [info["step"] for info in venv.step_wait()[3]] == [step] * 2


def test_a_slow_step_is_waited_for_and_the_next_is_as_ever():
    with in_workers([partial(Faulty, "slow")]) as venv:
        venv.reset()
        assert [venv.step(np.array([x]))[3][0]["step"] for x in (0, 3, 0, 0)] == [1, 2, 3, 4]


@pytest.mark.parametrize("fault", ["raise", "exit", "hang", "info"])
def test_a_failure_is_reported_and_mended(fault):
    fns = [partial(Counter, 999), partial(Faulty, fault)]
    with in_workers(fns, restart=1, timeout=1 if fault == "hang" else None) as venv:
        venv.reset()
        last = venv.step(np.array([0, 0]))[0]
        with pytest.warns(RuntimeWarning, match="env 1"):
            _, _, dones, infos = venv.step(np.array([0, 3]))
        assert dones.all()
        assert_same(np.stack([info["terminal_observation"] for info in infos]), last)
        assert [info["step"] for info in venv.step(np.array([0, 0]))[3]] == [1, 1]
        with pytest.raises(fastwrap.WorkerError, match="env 1"):
            venv.step(np.array([0, 3]))


def test_workers_beyond_the_bits_of_one_futex_are_woken():
    method = "fork" if "fork" in multiprocessing.get_all_start_methods() else "fresh"
    with fastwrap.SubprocVecEnv([partial(Counter, 999)] * 35, method, timeout=30) as venv:
        venv.reset()
        for step in range(1, 20):
            assert venv.get_attr("t", 32 + step % 3) == [step - 1]
            assert np.all(venv.step(np.zeros(35, int))[0][:, 1] == step)
