"""skrl tells an env's API from the direct bases of its class, and must still see Gymnasium's."""

import ale_py
import gymnasium as gym
import pytest
import torch
from gymnasium import wrappers
from skrl.envs.wrappers.torch import wrap_env

import fastwrap

from support import assert_same

gym.register_envs(ale_py)


class Game(ale_py.AtariEnv):
    """Gymnasium is not among its direct bases, so only a wrapper can tell skrl."""

    def __init__(self):
        super().__init__("pong", frameskip=1)


BUILDERS = {
    "sync": lambda: gym.make_vec("CartPole-v1", 2, "sync"),
    "async": lambda: gym.make_vec("CartPole-v1", 2, "async"),
    "AtariPreprocessing": lambda: wrappers.AtariPreprocessing(Game()),
    "MaxAndSkipObservation": lambda: wrappers.MaxAndSkipObservation(Game()),
    "ResizeObservation": lambda: wrappers.ResizeObservation(Game(), (8, 8)),
}


def first_step(env):
    env.reset(seed=0)
    wrapped = wrap_env(env, verbose=False)
    result = wrapped.step(torch.zeros((wrapped.num_envs, 1), dtype=torch.int64))
    wrapped.close()
    return [tensor.numpy() for tensor in result[:4]]


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_skrl_wraps_what_the_patch_builds(build):
    with fastwrap.patch():
        ours = build()
    assert type(ours).__module__.startswith("fastwrap.")
    assert_same(first_step(ours), first_step(build()))
