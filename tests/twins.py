"""Playing a pipeline and its restored twin side by side, in any API."""

from contextlib import closing

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

import fastwrap

from support import assert_same

CLOCKS = ["t"]


def start(env, seed=0):
    if hasattr(env, "seed") and hasattr(env, "step_wait"):
        env.seed(seed)
        return env.reset()
    return env.reset(seed=seed)[0]


def actions_for(env, count, seed=0):
    is_vec_env = hasattr(env, "get_images")
    space = batch_space(env.action_space, env.num_envs if is_vec_env else 1)
    space.seed(seed)
    if is_vec_env:
        return [space.sample() for _ in range(count)]
    return [next(gym.vector.utils.iterate(space, space.sample())) for _ in range(count)]


def play(env, actions):
    """The results of each step, and of each reset that the API leaves to its caller."""
    results = []
    for action in actions:
        results.append(step := env.step(action))
        if len(step) == 4 or not np.any(ended := np.logical_or(step[2], step[3])):
            continue
        if isinstance(env, gym.Env):
            results.append(env.reset())
        elif env.metadata["autoreset_mode"].value == "Disabled":
            results.append(env.reset(options={"reset_mask": ended}))
    return results


def count_endings(results):
    return sum(int(np.sum(step[2:-1])) for step in results if len(step) > 2)


def assert_restores(make, make_other=None, *, before=13, after=40, ends=True, shows=True):
    """A twin with another seed must go on as the original does. They never live together."""
    with closing(make()) as env:
        latest = start(env)
        latest = [latest, *(x[0] for x in play(env, actions_for(env, before)))][-1]
        data, actions = fastwrap.snapshot(env), actions_for(env, after, 1)
        expected = play(env, actions)
    assert count_endings(expected) or not ends
    with closing((make_other or make)()) as twin:
        observations = fastwrap.restore(twin, data)
        assert_same(observations, latest if shows else None)
        assert_same(play(twin, actions), expected, ignore=CLOCKS)
    return data
