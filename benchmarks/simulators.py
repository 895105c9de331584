"""Retro and Doom, beside the same pipelines in pure Python on SB3's vec envs."""

from contextlib import ExitStack, closing
from functools import partial

import gymnasium as gym
import numpy as np
from stable_baselines3.common import atari_wrappers, env_util, vec_env

import fastwrap
from fastwrap._cli.timing import stepping
from fastwrap._pipelines.sources import resolve

from harness import per_second, publish, timed, times

COUNT = 8


class Skip(gym.Wrapper):
    def __init__(self, env, stickprob):
        super().__init__(env)
        self.stickprob = stickprob

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng([seed, 1])
        self.previous = None
        return self.env.reset(seed=seed)

    def step(self, action):
        sticks = self.previous is not None and self.rng.random() < self.stickprob
        total = 0
        for each in [self.previous if sticks else action, action, action, action]:
            observation, reward, terminated, truncated, info = self.env.step(each)
            total += reward
            if terminated or truncated:
                break
        self.previous = action
        return observation, total, terminated, truncated, info


def python_retro(env_id):
    env = gym.wrappers.TimeLimit(Skip(resolve(env_id).make(), 0.25), 4500)
    return atari_wrappers.ClipRewardEnv(atari_wrappers.WarpFrame(env))


def python_doom(env_id):
    env = Skip(resolve(env_id).make(), 0)
    screen = env.observation_space["screen"]
    return atari_wrappers.WarpFrame(
        gym.wrappers.TransformObservation(env, lambda o: o["screen"], screen)
    )


def compare(env_id, make_env):
    with ExitStack() as stack:
        base = env_util.make_vec_env(
            partial(make_env, env_id), COUNT, 0, vec_env_cls=vec_env.SubprocVecEnv
        )
        theirs = stack.enter_context(
            closing(vec_env.VecTransposeImage(vec_env.VecFrameStack(base, 4)))
        )
        ours = stack.enter_context(fastwrap.make(env_id, COUNT, seed=0))
        steps = {"ours": stepping(ours), "theirs": stepping(theirs)}
        for _ in range(20):
            assert np.array_equal(steps["ours"]()[0], steps["theirs"]()[0])
        rates = timed(steps)
    speeds = [per_second(each, COUNT) for each in rates.values()]
    return [f"{env_id} x{COUNT}", *speeds, times(*rates.values())]


if __name__ == "__main__":
    rows = [compare("Airstriker-Genesis-v0", python_retro), compare("VizdoomBasic-v1", python_doom)]
    publish("simulators", ["`make`", "Steps/s", "Pure Python", "Ratio"], rows)
