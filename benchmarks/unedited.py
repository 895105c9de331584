"""The env loops of scripts that ask for one process, under the patch and without it."""

from contextlib import ExitStack, closing
from functools import partial

import ale_py
import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

import fastwrap
from fastwrap._cli.timing import stepping

from harness import per_second, publish, timed, times

COUNT, GAME, ROBOT = 8, "BreakoutNoFrameskip-v4", "Walker2d-v5"
gym.register_envs(ale_py)


def atari():
    return VecFrameStack(make_atari_env(GAME, COUNT, seed=0), 4)


def continuous_control():
    """The wrappers that CleanRL puts around each env."""

    def one():
        env = wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(gym.make(ROBOT)))
        env = wrappers.NormalizeObservation(wrappers.ClipAction(env))
        space = env.observation_space
        env = wrappers.TransformObservation(env, lambda seen: np.clip(seen, -10, 10), space)
        env = wrappers.NormalizeReward(env)
        return wrappers.TransformReward(env, lambda reward: np.clip(reward, -10, 10))

    envs = gym.vector.SyncVectorEnv([one] * COUNT)
    envs.reset(seed=0)
    return envs


class Sharing(gym.RewardWrapper):
    def __init__(self, env, rewards):
        super().__init__(env)
        self.rewards = rewards

    def reward(self, reward):
        self.rewards[0] = reward + np.random.normal()
        return self.rewards[0]


def sharing():
    return make_vec_env(ROBOT, COUNT, 0, wrapper_class=partial(Sharing, rewards=[0.0]))


def started(env):
    """A function that steps ``env``, and the bytes of 300 steps, most of them after any move."""
    step = stepping(env)
    np.random.seed(0)
    return step, [[part.tobytes() for part in step()[:3]] for _ in range(300)]


def row(name, build, env_id=None, *, parallel=False):
    with fastwrap.patch(parallel=parallel) as patched:
        envs = {"ours": build()}
    envs["theirs"] = build()
    with ExitStack() as stack:
        if env_id:
            envs["make"] = fastwrap.make(env_id, COUNT, seed=0)
        for env in envs.values():
            stack.enter_context(closing(env))
        steps, results = {}, {}
        for key, env in envs.items():
            steps[key], results[key] = started(env)
        assert results["ours"] == results["theirs"]
        rates = timed(steps)
    print(patched.report())
    of_make = times(rates["ours"], rates["make"]) if env_id else ""
    return [name, per_second(rates["ours"], COUNT), times(rates["ours"], rates["theirs"]), of_make]


if __name__ == "__main__":
    rows = [
        row("SB3's `make_atari_env` and `VecFrameStack`, Breakout", atari, GAME),
        row("SB3's `make_vec_env`, Walker2d", partial(make_vec_env, ROBOT, COUNT, 0), ROBOT),
        row("CleanRL's wrappers, Walker2d, with `--parallel`", continuous_control, parallel=True),
        row("Walker2d, sharing a list and `np.random`, which stays", sharing),
    ]
    publish("unedited", ["8 envs", "Steps/s", "Against plain `python`", "Of `make`"], rows)
