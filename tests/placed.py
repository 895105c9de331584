"""Envs that can say where they run."""

import os
import sys

import gymnasium as gym
from gymnasium import spaces

from envs import Faulty, Random, image_space, vector_space


class Placed(Faulty):
    def folder(self):
        return os.path.basename(os.getcwd())

    def relay(self):
        return os.getppid()

    def variable(self, name):
        return os.environ.get(name)

    def echo(self, value):
        return value, type(value).__module__ in sys.modules


def mixed():
    """An image that does not compress, a vector, and a leaf that is no array."""
    space = spaces.Dict(image=image_space(), joints=vector_space(), word=spaces.Text(5))
    return Random(space, spaces.Dict(move=spaces.Discrete(3), force=vector_space(2)))


def stacked_breakout():
    """As CleanRL has it, with the stack inside each env."""
    env = gym.make("ale_py:BreakoutNoFrameskip-v4")
    env = gym.wrappers.AtariPreprocessing(env, noop_max=0)
    return gym.wrappers.FrameStackObservation(env, 4)
