"""Skips over Meta-World and robosuite, which pin an older MuJoCo. `.ci/simulators` runs this."""

import gc

import gymnasium as gym
import metaworld  # noqa: F401
import mujoco
import numpy as np
import pytest
import robosuite
from robosuite.wrappers import GymWrapper

import fastwrap

from support import assert_same


def reach():
    options = {"render_mode": "rgb_array", "width": 32, "height": 32, "max_episode_steps": 10}
    env = gym.make("Meta-World/MT1", env_name="reach-v3", seed=0, **options)
    return gym.wrappers.AddRenderObservation(env, render_only=False)


def lift():
    camera = {"camera_heights": 32, "camera_widths": 32, "camera_depths": True}
    task = robosuite.make("Lift", "Panda", horizon=10, seed=0, hard_reset=False, **camera)
    keys = ["agentview_image", "agentview_depth", "robot0_proprio-state"]
    return GymWrapper(task, keys, flatten_obs=False)


@pytest.mark.parametrize("make", [reach, lift])
def test_only_the_last_frame_is_rendered(make, monkeypatch):
    draws, draw = [], mujoco.mjr_render
    monkeypatch.setattr(mujoco, "mjr_render", lambda *a, **k: draws.append(None) or draw(*a, **k))

    def play(between):
        gc.collect()  # An earlier env's renderer would release this one's context as it dies.
        np.random.seed(0)
        with fastwrap.SkipWrapper(between(make()), 3) as env:
            env.reset(seed=0)
            draws.clear()
            return [env.step(np.ones(env.action_space.shape, "f")) for _ in range(3)], len(draws)

    (fused, few), (general, many) = play(lambda env: env), play(gym.Wrapper)
    assert_same(fused, general, ignore=["t"])
    assert (few, many) == (3, 10)
