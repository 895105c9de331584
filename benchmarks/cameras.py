"""Two large cameras and a state vector, beside the same pipeline of OpenCV and SB3."""

from contextlib import closing

import cv2
import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict
from stable_baselines3.common import env_util, vec_env

import fastwrap
from fastwrap._cli.timing import stepping

from harness import per_second, publish, timed, times

CAMERAS, SIZE, DEPTH = ("head", "wrist"), 84, 3


class Robot(gym.Env):
    """Plays back pictures that are drawn already, so that only the pipeline is timed."""

    action_space = Box(-1, 1, (7,))
    observation_space = Dict(
        state=Box(-np.inf, np.inf, (16,)),
        **dict.fromkeys(CAMERAS, Box(0, 255, (480, 640, 3), np.uint8)),
    )

    def __init__(self):
        self.film = np.random.default_rng(0).integers(0, 256, (5, 480, 640, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), 1.0, False, self.t == 200, {}

    def observe(self):
        pictures = {name: self.film[(self.t + n) % 5] for n, name in enumerate(CAMERAS)}
        return {"state": self.np_random.normal(size=16).astype(np.float32), **pictures}


class Shrink(gym.ObservationWrapper):
    """Resizes in the worker, which is the faster place for SB3 too."""

    def __init__(self, env):
        super().__init__(env)
        cv2.setNumThreads(1)  # The workers fill the cores already.
        small = dict.fromkeys(CAMERAS, Box(0, 255, (SIZE, SIZE, 3), np.uint8))
        self.observation_space = Dict({**env.observation_space, **small})

    def observation(self, seen):
        size, area = (SIZE, SIZE), cv2.INTER_AREA
        return {**seen, **{x: cv2.resize(seen[x], size, interpolation=area) for x in CAMERAS}}


def opencv_and_sb3(count):
    base = env_util.make_vec_env(
        Robot, count, 0, wrapper_class=Shrink, vec_env_cls=vec_env.SubprocVecEnv
    )
    stacked = vec_env.VecTransposeImage(vec_env.VecFrameStack(base, DEPTH))
    return vec_env.VecNormalize(stacked, norm_obs_keys=["state"])


def compare(count):
    options = {"pipeline": "pixels", "normalize": True, "screen_size": SIZE, "frame_stack": DEPTH}
    with (
        closing(opencv_and_sb3(count)) as theirs,
        fastwrap.make(Robot, count, seed=0, **options) as ours,
    ):
        steps = {"ours": stepping(ours), "theirs": stepping(theirs)}
        for _ in range(5):
            got, expected = steps["ours"]()[0], steps["theirs"]()[0]
            assert all(np.array_equal(got[name], expected[name]) for name in CAMERAS)
        rates = timed(steps)
    speeds = [per_second(each, count) for each in rates.values()]
    return [count, *speeds, times(*rates.values())]


if __name__ == "__main__":
    header = ["Envs", "`pixels`, steps/s", "OpenCV and SB3", "Ratio"]
    publish("cameras", header, [compare(2), compare(8)])
