"""What snapshots cost: taking one, its size, restoring it, and the recording that some need."""

import statistics
import time
from contextlib import ExitStack
from functools import partial

import numpy as np

import fastwrap

from harness import publish, timed

#: The label, the id, how many envs, and how many random steps each has taken.
CASES = [
    ("Breakout", "BreakoutNoFrameskip-v4", 32, 200),
    ("Seaquest", "ALE/Seaquest-v5", 32, 200),
    ("Enduro, 3,000 steps into a game", "ALE/Enduro-v5", 2, 3000),
    ("HalfCheetah", "HalfCheetah-v5", 64, 200),
    ("Humanoid", "Humanoid-v5", 64, 50),
    ("LunarLander", "LunarLander-v3", 16, 200),
]


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def random_actions(venv, count):
    venv.action_space.seed(0)
    return [np.array([venv.action_space.sample()] * venv.num_envs) for _ in range(count)]


def save_and_restore(label, env_id, count, steps):
    with fastwrap.make(env_id, count, seed=0, n_workers=2, snapshots=True) as venv:
        venv.reset()
        for actions in random_actions(venv, steps):
            observations, *_ = venv.step(actions)
        saving = statistics.median(seconds(fastwrap.snapshot, venv) for _ in range(3))
        data = fastwrap.snapshot(venv)
        venv.reset()
        restoring = seconds(
            lambda: np.testing.assert_equal(fastwrap.restore(venv, data), observations)
        )
    return [label, count, f"{saving:.2f}", f"{len(data) / count / 1000:.0f}", f"{restoring:.2f}"]


def play(venv, actions):
    for action in actions:
        venv.step(action)


def recording_cost(env_id):
    with ExitStack() as stack:
        contenders = {}
        for records in (True, False):
            venv = stack.enter_context(
                fastwrap.make(env_id, 2, seed=0, n_workers=0, snapshots=records)
            )
            venv.reset()
            contenders[records] = partial(play, venv, random_actions(venv, 20))
        rates = timed(contenders, 15)
    costs = [1 - ours / plain for ours, plain in zip(rates[True], rates[False], strict=True)]
    low, median, high = statistics.quantiles(costs)
    return f"{median:.1%} ({low:.1%} to {high:.1%})"


if __name__ == "__main__":
    costs = {
        env_id: recording_cost(env_id) for env_id in ("BreakoutNoFrameskip-v4", "LunarLander-v3")
    }
    rows = [[*save_and_restore(*case), costs.get(case[1], "")] for case in CASES]
    header = ["Game", "Envs", "Snapshot, s", "kB for each env", "Restore, s", "Recording's cost"]
    publish("snapshots", header, rows)
