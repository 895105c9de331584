"""Five million steps with workers killed at random. Every observation is checked.

An env's observation is a function of its index, its step and the action that it was given, so a
stale, torn or misplaced one shows.
"""

import os
import random
import signal
import sys
import threading
import warnings
from contextlib import suppress
from functools import partial

import gymnasium as gym
import numpy as np
import psutil

import fastwrap

from harness import publish, tree_memory

ENVS, WORKERS, LENGTH, REPORTS = 32, 4, 97, 5
RAMP = np.arange(512)


def expected(index, step, action):
    return ((np.asarray(index) * 1000 + step) * 1000 + action)[..., None] * 1000 + RAMP


class Witness(gym.Env):
    observation_space = gym.spaces.Box(0, 2**62, RAMP.shape, np.int64)
    action_space = gym.spaces.Discrete(1000)

    def __init__(self, index):
        self.index = index

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return expected(self.index, 0, 0), {}

    def step(self, action):
        self.t += 1
        return (
            expected(self.index, self.t, action),
            float(action),
            self.t == LENGTH,
            False,
            {"t": self.t},
        )


def kill_at_random(venv, stop):
    while not stop.wait(random.uniform(0.1, 1.5)):
        with suppress(AttributeError, ValueError, ProcessLookupError):  # It is being replaced.
            os.kill(random.choice(venv.processes).pid, signal.SIGKILL)


def soak(venv, batches):
    rng, indices, ages = np.random.default_rng(0), np.arange(ENVS), np.zeros(ENVS, int)
    last, truncated = venv.reset(), 0
    for batch in range(1, batches + 1):
        actions = rng.integers(1000, size=ENVS)
        observations, rewards, dones, infos = venv.step(actions)
        lost = np.array(["worker_restarted" in info for info in infos])
        ages += 1
        produced = expected(indices, ages, actions)
        assert np.array_equal(dones, lost | (ages == LENGTH))
        assert np.array_equal(rewards, np.where(lost, 0, actions))
        for row in np.flatnonzero(dones):
            assert np.array_equal(
                infos[row]["terminal_observation"], (last if lost[row] else produced)[row]
            )
        ages[dones] = 0
        assert np.array_equal(
            observations, np.where(dones[:, None], expected(indices, 0, 0), produced)
        )
        last, truncated = observations, truncated + lost.sum()
        if batch % (batches // REPORTS) == 0:
            yield batch * ENVS, truncated // (ENVS // WORKERS)


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else 5_000_000
    warnings.filterwarnings("ignore", "replacing a worker")
    fns, stop, rows = [partial(Witness, index) for index in range(ENVS)], threading.Event(), []
    with fastwrap.SubprocVecEnv(fns, n_workers=WORKERS, restart=10**6, timeout=30) as venv:
        killer = threading.Thread(target=kill_at_random, args=(venv, stop))
        killer.start()
        try:
            for done, restarts in soak(venv, steps // ENVS):
                me = psutil.Process()
                memory = f"{me.memory_info().rss / 1e6:.1f}", f"{tree_memory(me) / 1e6:.0f}"
                rows.append([f"{done:,}", restarts, *memory, me.num_fds()])
        finally:
            stop.set()
            killer.join()
    publish(
        "soak",
        ["Steps checked", "Workers replaced", "Parent RSS, MB", "Total PSS, MB", "Descriptors"],
        rows,
    )
