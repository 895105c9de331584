"""A user's own env through ``make``, with its default layout, against SB3's ``make_vec_env``."""

import statistics
import time
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env

import fastwrap
from fastwrap._cli.timing import stepping

from harness import micros, per_second, publish, timed, times


class PointMass(gym.Env):
    """About 10 microseconds of NumPy a step, and so many ``busy_seconds`` of computing besides."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, is_noisy=False, busy_seconds=0.0):
        self.is_noisy, self.busy_seconds = is_noisy, busy_seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed, self.t = self.np_random.uniform(-1, 1, 2), np.zeros(2), 0
        return self.observe(), {}

    def step(self, action):
        if self.busy_seconds:
            end = time.thread_time() + self.busy_seconds
            while time.thread_time() < end:
                pass
        self.speed = 0.9 * self.speed + 0.1 * np.clip(action, -1, 1)
        if self.is_noisy:
            self.speed += np.random.normal(0, 0.01, 2)
        self.place, self.t = self.place + 0.05 * self.speed, self.t + 1
        return self.observe(), -float(np.linalg.norm(self.place)), False, self.t >= 200, {}

    def observe(self):
        return np.concatenate([self.place, self.speed]).astype(np.float32)


OURS = partial(fastwrap.make, norm_obs=False, norm_reward=False)


def seconds_to_start(make, count, kwargs):
    began = time.perf_counter()
    with closing(make(PointMass, count, seed=0, env_kwargs=kwargs)) as venv:
        venv.reset()
        return time.perf_counter() - began


def row(name, count, **kwargs):
    start = statistics.median(seconds_to_start(OURS, count, kwargs) for _ in range(3))
    ours, theirs = (
        make(PointMass, count, seed=0, env_kwargs=kwargs) for make in (OURS, make_vec_env)
    )
    bare = PointMass(**kwargs)
    bare.reset()
    with closing(ours), closing(theirs):
        assert np.array_equal(ours.reset(), theirs.reset())
        if not kwargs.get("is_noisy"):  # SB3's envs share one stream.
            actions = np.ones((count, 2), np.float32)
            assert np.array_equal(ours.step(actions)[0], theirs.step(actions)[0])
        one = partial(bare.step, np.zeros(2, np.float32))
        rates = timed({"ours": stepping(ours), "theirs": stepping(theirs), "bare": one})
    speeds = micros(rates["bare"]), per_second(rates["ours"], count)
    return [name, *speeds, times(rates["ours"], rates["theirs"]), f"{start:.2f}"]


if __name__ == "__main__":
    rows = [
        row("64 envs", 64),
        row("8 envs", 8),
        row("64 envs that draw from `np.random`", 64, is_noisy=True),
        row("8 envs of 5 ms a step", 8, busy_seconds=5e-3),
    ]
    header = ["`make`", "One bare step, µs", "Steps/s", "Against SB3", "To first observation, s"]
    publish("own_env", header, rows)
