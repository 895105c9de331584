"""Nested Dict observations, against SB3's buffers of their single entries."""

import pickle
from contextlib import closing
from functools import reduce
from operator import getitem

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers

import fastwrap
from fastwrap.replay import DictReplayBuffer

from support import TESTS, assert_same

FIXTURE = TESTS / "fixtures" / "replay-1-nested.pkl"
ACTIONS = spaces.Discrete(50)
# The keys are out of order, and one name is used twice.
ARM = spaces.Dict([("state", spaces.Box(0, 99, (2,))), ("grip", spaces.Discrete(99))])
CAMERAS = spaces.Dict(wrist=spaces.Dict(rgb=spaces.Box(0, 255, (4, 16, 16), np.uint8)))
SPACE = spaces.Dict(
    [("state", spaces.Box(0, 99, (3,))), ("cameras", CAMERAS), ("arm", ARM), ("no", spaces.Dict())]
)
PATHS = [("state",), ("cameras", "wrist", "rgb"), ("arm", "state"), ("arm", "grip")]


def at(path, value):
    return reduce(getitem, path, value)


def observe(time):
    """A batch of two, in which every entry differs from the others."""
    times = np.array([time, 60 - time])
    frames = np.uint8(times[:, None] + np.arange(4)).repeat(256).reshape(2, 4, 16, 16)
    arm = {"grip": times + 1, "state": np.float32(times[:, None] + [2, 3])}
    state = np.float32(times[:, None] + [4, 5, 6])
    return {"arm": arm, "cameras": {"wrist": {"rgb": frames}}, "no": {}, "state": state}


def step(i):
    ends = np.array([i % 5 == 4, i % 7 == 6])
    infos = [{"TimeLimit.truncated": ends[0]}, {}]
    return observe(i), observe(i + 1), np.array([i, i + 1]), np.array([i / 4, 1]), ends, infos


def filled(n_steps=2):
    buffer = DictReplayBuffer(16, SPACE, ACTIONS, "cpu", 2, n_steps=n_steps, gamma=0.5)
    for i in range(11):
        buffer.add(*step(i))
    return buffer


def seeded(sample, env=None):
    np.random.seed(0)
    return sample(40, env)


@pytest.mark.parametrize("path", PATHS, ids="/".join)
@pytest.mark.parametrize("n_steps", [1, 3])
def test_each_entry_is_sampled_as_sb3_samples_it_alone(path, n_steps):
    theirs = buffers.NStepReplayBuffer(
        16, at(path, SPACE), ACTIONS, "cpu", 2, n_steps=n_steps, gamma=0.5
    )
    for obs, next_obs, *rest in map(step, range(11)):
        theirs.add(at(path, obs), at(path, next_obs), *rest)
    found, expected = seeded(filled(n_steps).sample), seeded(theirs.sample)
    assert torch.equal(at(path, found.observations), expected.observations)
    assert torch.equal(at(path, found.next_observations), expected.next_observations)
    for name in ("actions", "dones", "rewards", "discounts")[: 3 + (n_steps > 1)]:
        assert torch.equal(getattr(found, name), getattr(expected, name))


def test_samples_nest_as_the_space_does():
    buffer = filled()
    found = buffer.sample_arrays(5).observations
    assert (list(found), list(found["arm"]), found["no"]) == (list(SPACE), list(ARM), {})
    assert buffer.obs_shape["arm"] == {"state": (2,), "grip": (1,)}


class Robot(gym.Env):
    observation_space = spaces.Dict(state=SPACE["state"], cameras=CAMERAS, arm=ARM)
    action_space = ACTIONS

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


def test_a_vec_envs_observations_are_stored_and_normalised():
    robots = fastwrap.DummyVecEnv([Robot] * 2)
    with closing(fastwrap.VecNormalize(robots, norm_obs_keys=["state"])) as venv:
        buffer = DictReplayBuffer(16, robots.observation_space, ACTIONS, n_envs=2)
        venv.reset()
        for _ in range(5):
            obs = venv.get_original_obs()
            _, _, dones, infos = venv.step([0, 0])
            buffer.add(obs, venv.get_original_obs(), [0, 0], [1, 1], dones, infos)
        raw, scaled = seeded(buffer.sample_arrays), seeded(buffer.sample_arrays, venv)
        assert_same(scaled.observations, venv.normalize_obs(raw.observations))
        assert_same(scaled.next_observations, venv.normalize_obs(raw.next_observations))
        assert not np.array_equal(scaled.observations["state"], raw.observations["state"])


@pytest.mark.parametrize(
    "saved", [lambda: pickle.dumps(filled()), FIXTURE.read_bytes], ids=["now", "fixture"]
)
def test_a_loaded_buffer_goes_on_as_the_saved_one(saved):
    loaded, expected = pickle.loads(saved()), filled()
    assert (loaded.observation_space, list(loaded.obs_shape["arm"])) == (SPACE, list(ARM))
    for i in range(11, 21):
        assert_same(seeded(loaded.sample_arrays), seeded(expected.sample_arrays))
        loaded.add(*step(i))
        expected.add(*step(i))


@pytest.mark.parametrize(
    "entry", [spaces.Text(9), spaces.Tuple([ACTIONS]), spaces.Sequence(ACTIONS)]
)
def test_an_entry_that_cannot_be_stored_is_named(entry):
    space = spaces.Dict(arm=ARM, task=spaces.Dict(goal=entry))
    with pytest.raises(TypeError, match=r"cannot store observation_space\['task'\]\['goal'\]"):
        DictReplayBuffer(16, space, ACTIONS)


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({"grip": [1, 2]}, r"\['arm'\] must be a dict with the keys \['state', 'grip'\]"),
        (np.zeros((2, 2)), r"\['arm'\] must be a dict"),
        ({"grip": [1, 2], "state": [1, 2]}, r"\['arm'\]\['state'\] must have shape \(2, 2\)"),
    ],
)
def test_a_wrong_entry_is_named_and_changes_nothing(arm, message):
    buffer, (obs, next_obs, *rest) = filled(), step(11)
    with pytest.raises(ValueError, match=f"next_obs{message}"):
        buffer.add(obs, {**next_obs, "arm": arm}, *rest)
    assert pickle.dumps(buffer) == pickle.dumps(filled())
