"""``fastwrap.make``, on envs that need no extra."""

import multiprocessing
import os
import random
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap import baselines
from fastwrap._engine import layout

from envs import Counter, Faulty, Random, image_space, vector_space
from support import assert_same, normalizing, run_python, run_script

pytestmark = pytest.mark.light

UNGUARDED = """
import gymnasium as gym, fastwrap
from envs import Counter
class Mine(Counter): ...
gym.register("Mine-v0", "__main__:Mine", kwargs={"tag": 5})
print("top")
with fastwrap.make("Mine-v0", 2, n_workers=2, pipeline="raw") as venv:
    print(venv.reset().tolist())
"""


def play(venv, steps=60):
    with venv:
        return [venv.reset(), *(venv.step([step % 2] * venv.num_envs) for step in range(steps))]


@pytest.mark.parametrize("n_workers", ["auto", 0, 2, None])
def test_results_do_not_depend_on_the_layout(n_workers):
    got = play(fastwrap.make("CartPole-v1", 3, seed=1, n_workers=n_workers, normalize=True))
    expected = play(fastwrap.VecNormalize(fastwrap.make_vec_env("CartPole-v1", 3, 1)))
    assert_same(got, expected, ignore=["t"])
    assert (got[1][1].dtype, type(got[1][3])) == (np.float32, list)


@pytest.mark.parametrize("n_workers", ["auto", 0, 1])
def test_an_envs_exception_is_a_worker_error_in_every_layout(n_workers):
    with pytest.raises(fastwrap.WorkerError, match="cannot be built"):
        fastwrap.make(partial(Faulty, "construct"), 2, n_workers=n_workers)
    with fastwrap.make(Faulty, 2, n_workers=n_workers, env_kwargs={"fault": "raise"}) as venv:
        venv.reset()
        with pytest.raises(fastwrap.WorkerError, match="ValueError: boom") as caught:
            venv.step([0, 3])
        assert caught.value.env_index == 1
        with pytest.raises(fastwrap.WorkerError, match="earlier"):
            venv.reset()


EXISTING, LOCK = Counter(), threading.Lock()


@pytest.mark.parametrize(
    ("env_id", "num_envs", "options", "expected"),
    [
        ("CartPole-v1", 8, {}, "8 in this process"),
        ("CartPole-v1", 30, {}, "1 worker(s) with 15 each, 15 in this process"),
        ("CartPole-v1", 2, {"timeout": 9}, "2 worker(s) with 1 each"),
        ("CartPole-v1", 2, {"wrapper": lambda env: env}, "2 worker(s) with 1 each"),
        (Counter, 1, {}, "1 in this process"),
        (Counter, 1, {"restart": 1}, "1 worker(s) with 1 each"),
        (Counter, 4, {}, "2 worker(s) with 2 each"),
        ([lambda: EXISTING, Counter], 2, {}, "2 in this process"),
        (lambda: LOCK and Counter(), 2, {}, "2 worker(s) with 1 each"),
        (lambda: LOCK and Counter(), 2, {"start_method": "fresh"}, "2 in this process"),
    ],
)
@pytest.mark.default_layout
def test_the_layout_follows_from_the_call(monkeypatch, env_id, num_envs, options, expected):
    monkeypatch.setattr(layout, "usable_cores", lambda: 2)
    if "fork" not in multiprocessing.get_all_start_methods() and "start_method" not in options:
        pytest.skip("the cases fork, as that is quick")
    with fastwrap.make(env_id, num_envs, **{"start_method": "fork", **options}) as venv:
        assert f"env(s): {expected}\n" in str(venv)


@pytest.mark.parametrize(
    ("space", "options", "layers"),
    [
        (vector_space(), {}, ["VecNormalize"]),
        (
            vector_space(),
            {"norm_obs": False, "norm_reward": False, "frame_stack": 2},
            ["VecFrameStack"],
        ),
        (vector_space(), {"pipeline": "raw"}, []),
        (spaces.Discrete(3), {}, []),
        (image_space(), {}, ["VecTransposeImage"]),
        (image_space(3, 24, 30), {}, []),
        (image_space(7, 7, 3), {"frame_stack": 4}, ["VecFrameStack", "VecTransposeImage"]),
        (spaces.Dict(a=image_space(), b=vector_space()), {}, ["VecTransposeImage", "VecNormalize"]),
    ],
)
def test_what_auto_does(space, options, layers):
    with normalizing(fastwrap.make)(partial(Random, space), 1, **options) as venv:
        assert [line.split()[0] for line in str(venv).splitlines()[:-3]] == layers
        venv.reset()
        assert len(venv.step([0])[3]) == 1


@pytest.mark.parametrize(
    ("arguments", "error", "says"),
    [
        ({"env_id": "CartPool-v1"}, ValueError, "unknown env id 'CartPool-v1'.*CartPole"),
        ({"env_id": "no_such_module:Env-v0"}, ImportError, "no_such_module"),
        ({"env_id": 3}, TypeError, "env id"),
        ({"num_envs": 0}, ValueError, "num_envs"),
        ({"n_workers": -1}, ValueError, "n_workers"),
        ({"pipeline": "best"}, ValueError, "'atari'"),
        ({"noop_max": 3}, TypeError, "no option 'noop_max'.*norm_obs"),
        ({"n_workers": 0, "timeout": 1}, ValueError, "worker"),
        ({"monitor": False, "log_dir": "x"}, ValueError, "monitor"),
    ],
)
def test_bad_arguments(arguments, error, says):
    with pytest.raises(error, match=says):
        fastwrap.make(**{"env_id": "CartPole-v1", **arguments})


def test_an_env_that_cannot_close_does_not_hide_why_it_was_given_up():
    closed = []

    class Stubborn(gym.Wrapper):
        def close(self):
            closed.append(True)
            raise OSError("cannot close")

    def refuse(env):
        raise ValueError("the first error")

    with pytest.raises(fastwrap.WorkerError, match="the first error") as caught:
        fastwrap.make("CartPole-v1", n_workers=0, wrapper=Stubborn, outer_wrapper=refuse)
    assert "cannot close" not in str(caught.value)
    assert closed == [True]


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['ale_py'] = None; import fastwrap; fastwrap.make('ALE/Pong-v5')"
    assert 'pip install ".[atari]"' in run_python("-c", code).stderr.splitlines()[-1]


def test_it_needs_no_guard_and_no_file():
    expected = "top\n[[5.0, 0.0], [5.0, 0.0]]\n"
    assert run_script(UNGUARDED) == expected
    assert run_python("-", input=UNGUARDED).stdout == expected


def test_importing_is_light():
    heavy = "{'torch', 'stable_baselines3', 'cv2', 'pandas', 'matplotlib', 'ale_py', 'tqdm'}"
    heavy += " | {'filelock', 'boltons', 'wrapt'}"
    assert run_script(f"import sys, fastwrap; print(({heavy}) & set(sys.modules))") == "set()\n"


def test_baselines_ranks_share_no_seed_and_no_log(monkeypatch):
    gym.register("Registered-v0", Counter)
    seeds = []
    for rank in ("0", "1"):
        monkeypatch.setenv("PMI_RANK", rank)
        with baselines.make_vec_env(
            "Registered-v0", "other", 2, 5, reward_scale=2, logger_dir="logs"
        ) as venv:
            venv.reset()
            seeds += [seed for seed, _ in venv.get_attr("last_reset")]
            assert venv.step([0, 0])[1].tolist() == [2, 2]
    del gym.registry["Registered-v0"]
    assert seeds == [5, 6, 10005, 10006]
    assert sorted(os.listdir("logs")) == [f"{a}.{b}.monitor.csv" for a in "01" for b in "01"]
    baselines.set_global_seeds(3)
    assert random.random() == random.Random(1003).random()
    assert baselines.get_env_type("CartPole-v1") == ("classic_control", "CartPole-v1")
