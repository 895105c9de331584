"""Each option of each recipe, in both APIs, changes what the env gives, or is refused."""

import functools
import gc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap import vector
from fastwrap._pipelines import catalog, recipes

from envs import Counter

#: A value to try for each option that is no switch.
VALUES = {
    "action_repeat_probability": 0.9,
    "clip_obs": 0.1,
    "clip_reward": 0.1,
    "combos": [["B"], ["LEFT"]],
    "frame_skip": 2,
    "frame_stack": 2,
    "gamma": 0.5,
    "max_episode_steps": 5,
    "noop_max": 0,
    "norm_obs": True,
    "norm_reward": True,
    "screen_size": 42,
    "stickprob": 0.9,
}


class Robot(Counter):
    """Observes its action, which is out of bounds unless it is clipped."""

    def __init__(self):
        super().__init__()
        self.action_space, self.render_mode = spaces.Box(-1, 1, (1,)), "rgb_array"

    def step(self, action):
        self.tag = float(action[0])
        return super().step(action)

    def render(self):
        return np.zeros((9, 9, 3), np.uint8)


def with_camera():
    picture = np.zeros((9, 9, 3), np.uint8)
    space = spaces.Dict(
        joints=Robot().observation_space, camera=spaces.Box(0, 255, (9, 9, 3), "u1")
    )
    return gym.wrappers.TransformObservation(
        Robot(), lambda joints: {"joints": joints, "camera": picture}, space
    )


def short_game(env):
    """Pays 2 a step, and loses a life on its 60th, which would take the real game long."""
    ale, lives = env.unwrapped.ale, env.unwrapped.ale.lives

    class Lives:
        def __getattr__(self, name):
            return getattr(ale, name)

        def lives(self):
            return lives() - (ale.getEpisodeFrameNumber() > 60)

    env.unwrapped.ale = Lives()
    return paying(env)


def paying(env):
    return gym.wrappers.TimeLimit(gym.wrappers.TransformReward(env, lambda _: 2.0), 100)


ENVS = {
    "atari": ("BreakoutNoFrameskip-v4", short_game),
    "cleanrl_atari": ("BreakoutNoFrameskip-v4", short_game),
    "pixels": (with_camera, None),
    "doom": ("VizdoomBasic-v1", paying),
    "retro": ("Airstriker-Genesis-v0", paying),
}
CASES = [
    (is_vector, name, option, default)
    for is_vector in (False, True)
    for name, recipe in catalog.available(vector=is_vector).items()
    for option, default in catalog.defaults(recipe, vector=is_vector).items()
    if option
    not in (
        "states",
        "norm_obs_keys",
        "stack_keys",
        "normalize_last",
        "camera_keys",
        "interpolation",
    )  # Tested apart.
    and (option != "normalize" or issubclass(recipe, recipes.Standard))
    and (name, option) != ("pixels", "flatten")
]


def seen(is_vector, name, env_id, wrapper, **options):
    """All that 60 steps show, but for the time."""
    make = vector.make if is_vector else fastwrap.make
    with make(env_id, seed=0, pipeline=name, n_workers=0, wrapper=wrapper, **options) as env:
        env.reset()
        space, steps = env.action_space, []
        space.seed(0)
        for _ in range(60):
            action = space.sample() * (5 if isinstance(space, spaces.Box) else 1)
            *values, infos = env.step(action if is_vector else [action])
            steps.append([*values, "episode" in (infos if is_vector else infos[0])])
    del env
    gc.collect(1 + (name == "retro"))  # A process has one Retro emulator at a time.
    return steps


usual = functools.cache(seen)


@pytest.mark.parametrize(("is_vector", "name"), sorted({case[:2] for case in CASES}))
@pytest.mark.sweep
def test_nothing_changes_without_an_option(is_vector, name):
    arguments = is_vector, name, *ENVS.get(name, (Robot, None))
    np.testing.assert_equal(seen(*arguments), usual(*arguments))


@pytest.mark.parametrize(("is_vector", "name", "option", "default"), CASES)
@pytest.mark.sweep
def test_an_option_takes_effect(is_vector, name, option, default):
    robot = with_camera if option in ("channels_first", "flatten") else Robot
    env_id, wrapper = ENVS.get(name, (robot, None))
    fixed = {"flatten": False} if (name, option) == ("mujoco", "channels_first") else {}
    value = not default if isinstance(default, bool) else VALUES[option]
    expected = usual(is_vector, name, env_id, wrapper, **fixed)
    changed = seen(is_vector, name, env_id, wrapper, **fixed, **{option: value})
    with pytest.raises(AssertionError):
        np.testing.assert_equal(changed, expected)


@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
def test_an_option_that_cannot_take_effect_says_so(make):
    with pytest.raises(fastwrap.WorkerError):
        make("Airstriker-Genesis-v0", states=["NoSuchLevel"], n_workers=1)
    with pytest.raises(TypeError, match="no option 'noop_max'"):
        make(Robot, noop_max=3)
    with pytest.warns(UserWarning, match="clip_obs has no effect"):
        make(Robot, norm_obs=False, clip_obs=1)
    with pytest.warns(UserWarning, match="gamma has no effect"):
        make(Robot, norm_reward=False, gamma=0.5)


@pytest.mark.parametrize("option", ["autoreset_mode", "batch_size", "ordered"])
def test_an_argument_of_the_other_api_points_there(option):
    with pytest.raises(TypeError, match=rf"{option}.*fastwrap\.vector\.make"):
        fastwrap.make(Counter, **{option: 1})


@pytest.mark.parametrize("option", ["gamma", "frame_stack"])
def test_true_is_no_number(option):
    with pytest.raises(TypeError, match=f"{option} takes a value"):
        fastwrap.make(Counter, **{option: True})
