"""What snapshots cost: taking one, its size, restoring it, and the recording that some need."""

import statistics
import time
from functools import partial

import gymnasium as gym
import numpy as np

import fastwrap

from harness import publish

#: The label, the id, how many envs, and how many random steps each has taken.
CASES = [
    ("Breakout", "BreakoutNoFrameskip-v4", 32, 200),
    ("Enduro, 3,000 steps into a game", "ALE/Enduro-v5", 2, 3000),
    ("HalfCheetah", "HalfCheetah-v5", 64, 200),
    ("Humanoid", "Humanoid-v5", 64, 50),
    ("LunarLander", "LunarLander-v3", 16, 200),
]
#: How many steps the cost of recording is measured over.
RECORDED = {"BreakoutNoFrameskip-v4": 3000, "LunarLander-v3": 20_000}


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def random_actions(venv, count):
    venv.action_space.seed(0)
    return [np.array([venv.action_space.sample()] * venv.num_envs) for _ in range(count)]


def save_and_restore(label, env_id, count, steps):
    with fastwrap.make(env_id, count, normalize=True, seed=0, n_workers=2, snapshots=True) as venv:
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


def recording_cost(env_id, steps):
    """Two envs play the same episodes, and take turns step by step."""
    make = partial(fastwrap.make, env_id, seed=0, n_workers=0)
    with make(snapshots=True) as recording, make() as plain:
        spent = {recording: [], plain: []}
        for venv in spent:
            venv.reset()
        for count, actions in enumerate(random_actions(plain, steps)):
            for venv in list(spent)[:: (-1) ** count]:
                spent[venv].append(seconds(venv.step, actions))
    ours, theirs = (np.reshape(each, (-1, 10)).sum(1) for each in spent.values())
    return f"{np.median(1 - theirs / ours):.1%}"


class Trader(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (4,), np.float64), gym.spaces.Discrete(2)

    def __init__(self, prices):
        self.prices = prices

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        self.window = self.prices[self.np_random.integers(len(self.prices))]
        return self.window.copy(), 0.0, False, False, {}


def shared_table(count=64, size=10**8):
    """The targets are 1 s for each snapshot after the first, and 1.1 times the table's size."""
    prices = np.random.default_rng(0).random((size // 32, 4))
    with fastwrap.make(partial(Trader, prices), count, seed=0, n_workers=2) as venv:
        venv.reset()
        data = fastwrap.snapshot(venv)
        saving = max(seconds(fastwrap.snapshot, venv) for _ in range(3))
        restoring = seconds(fastwrap.restore, venv, data)
    return [count, f"{saving:.2f}", f"{len(data) / prices.nbytes:.3f}", f"{restoring:.2f}"]


if __name__ == "__main__":
    costs = {env_id: recording_cost(env_id, steps) for env_id, steps in RECORDED.items()}
    rows = [[*save_and_restore(*case), costs.get(case[1], "")] for case in CASES]
    header = ["Game", "Envs", "Snapshot, s", "kB for each env", "Restore, s", "Recording's cost"]
    publish("snapshots", header, rows)
    header = ["Envs", "Snapshot, s", "Size, in tables", "Restore, s"]
    publish("snapshots_table", header, [shared_table()])
