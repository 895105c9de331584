"""A policy sees what it was trained on, and entries keep their meaning, or the call is refused."""

import json
from functools import partial
from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

import fastwrap
from fastwrap import vector

from envs import Counter, Random, Scripted, image_space, normalised, vector_space

both = pytest.mark.parametrize("make", [fastwrap.make, vector.make], ids=["vec_env", "vector"])


def first(env):
    observations = env.reset()
    return observations[0] if isinstance(observations, tuple) else observations


def switches(env):
    with env:
        state = env.state_dict()
    return state.get("norm_obs", False), state.get("norm_reward", False)


def learnt(make, **options):
    with make(Counter, n_workers=0, **options) as env:
        env.reset()
        env.step([0])
        return env.state_dict()


@both
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (False, False)),
        ({"pipeline": "mujoco"}, (False, False)),
        ({"pipeline": "procgen"}, (False, False)),
        ({"normalize": False, "norm_obs": False, "clip_reward": 1}, (False, False)),
        ({"normalize": True}, (True, True)),
        ({"normalize": True, "norm_reward": False}, (True, False)),
        ({"norm_obs": True}, (True, False)),
        ({"clip_obs": 10}, (True, False)),
        ({"norm_reward": True}, (False, True)),
        ({"gamma": 0.99}, (False, True)),
    ],
    ids=str,
)
def test_a_normaliser_is_there_only_if_it_is_asked_for(make, options, expected):
    assert switches(make(Counter, n_workers=0, **options)) == expected
    if any(expected):
        assert switches(make(Counter, n_workers=0, statistics=learnt(make, **options))) == expected


@both
def test_keys_ask_for_the_normaliser_of_observations_alone(make):
    env = partial(Random, spaces.Dict(a=vector_space(), b=image_space()))
    assert switches(make(env, norm_obs_keys=["a"])) == (True, False)
    assert switches(make(env, pipeline="pixels")) == (False, False)
    assert switches(make(partial(Random, image_space()), pipeline="procgen", normalize=True)) == (
        False,
        True,
    )


@both
@pytest.mark.parametrize("options", [{}, {"norm_reward": True}], ids=str)
def test_statistics_that_find_no_normaliser_name_the_option(make, options):
    if make is fastwrap.make and options:  # A VecNormalize has both.
        options = {"frame_stack": 2}
    with make(Counter, **options) as env, pytest.raises(ValueError, match="normalize=True"):
        env.load_state_dict(learnt(make, normalize=True))


def test_sb3s_habit_gives_what_training_showed():
    with fastwrap.make(Counter, normalize=True) as venv:
        venv.reset(), venv.step([0])
        venv.training = False
        venv.save("statistics.pkl")
        with fastwrap.VecNormalize.load("statistics.pkl", fastwrap.make(Counter)) as loaded:
            np.testing.assert_array_equal(loaded.reset(), venv.reset())


def test_evaluate_refuses_sb3s_normaliser_around_makes():
    with fastwrap.make(Counter, normalize=True) as inner:
        (venv := VecNormalize(inner)).reset()
        with pytest.raises(ValueError, match="normalised twice"):
            fastwrap.evaluate(lambda _: [0], venv, 1)


def test_the_suffix_of_a_json_file_may_be_in_capitals():
    Path("stats.JSON").write_text(json.dumps(learnt(vector.make, norm_obs=True)))
    assert switches(vector.make(Counter, statistics="stats.JSON")) == (True, False)


@both
def test_statistics_inside_each_env_are_not_left_out_in_silence(make):
    with make(Counter, wrapper=normalised) as env, pytest.raises(ValueError, match="each env has"):
        env.state_dict()


@pytest.mark.parametrize(
    ("saver", "loader"), [(fastwrap.make, vector.make), (vector.make, fastwrap.make)]
)
def test_stacks_with_other_padding_are_refused(saver, loader):
    state = learnt(saver, norm_obs=True, frame_stack=3)
    older = {key: value for key, value in state.items() if key != "padding"}
    for each in (state, older):
        saver(Counter, statistics=each, frame_stack=3).close()
        with pytest.raises(ValueError, match="an episode begins with"):
            loader(Counter, statistics=each, frame_stack=3)


def test_an_off_policy_learner_stores_unscaled_stacks():
    with fastwrap.make("Pendulum-v1", seed=0, norm_obs=True, frame_stack=3) as venv:
        model = SAC("MlpPolicy", venv, learning_starts=10, batch_size=4, buffer_size=99).learn(20)
        stored = model.replay_buffer.observations[2:20, 0].reshape(-1, 3)
        np.testing.assert_allclose(np.hypot(stored[:, 0], stored[:, 1]), 1, 1e-6)
        venv.training = False
        for shown in (venv.reset, lambda: venv.step([[0.0]])[0]):
            expected = shown()
            np.testing.assert_allclose(
                venv.normalize_obs(venv.get_original_obs()), expected, atol=1e-5
            )


@both
def test_a_mask_of_actions_stays_0_and_1(make):
    space = spaces.Dict(state=vector_space(), action_mask=spaces.Box(0, 1, (9,), np.int8))
    with make(partial(Random, space), 2, seed=0, norm_obs=True, n_workers=0) as env:
        mask = first(env)["action_mask"]
        assert list(env.state_dict()["obs_rms_by_key"]) == ["state"]
    assert (mask.dtype, set(mask.ravel())) == (np.int8, {0, 1})


def shown(make, raw, bounds, **options):
    """What the pixels recipe makes of one camera beside a picture, as (H, W, C)."""

    def env():
        space = spaces.Dict(picture=image_space(), depth=spaces.Box(*bounds, raw.shape, raw.dtype))
        observation = {"picture": np.zeros((24, 30, 3), np.uint8), "depth": raw}
        return gym.wrappers.TransformObservation(Scripted([0, 0]), lambda _: observation, space)

    with make(env, pipeline="pixels", screen_size=(7, 9), frame_stack=2, **options) as batch:
        camera = first(batch)["depth"]
    assert camera.shape == ((1, 2, 7, 9) if make is fastwrap.make else (1, 2, 7, 9, 1))
    return camera[0, -1].reshape(7, 9)


@both
@pytest.mark.parametrize(
    ("dtype", "high", "shape"),
    [
        ("u1", 10, (40, 50)),
        ("f4", 10, (40, 50)),
        ("u2", 9000, (40, 50, 1)),
        ("f4", 10, (1, 40, 50)),
    ],
)
def test_labels_and_depths_are_resized_and_stacked_without_new_values(make, dtype, high, shape):
    raw = (np.random.default_rng(0).integers(2, size=shape) * high).astype(dtype)
    for interpolation, method in [(None, cv2.INTER_NEAREST), ({"depth": "area"}, cv2.INTER_AREA)]:
        camera = shown(make, raw, (0, high), interpolation=interpolation)
        expected = cv2.resize(raw.reshape(40, 50), (9, 7), interpolation=method)
        assert camera.dtype == raw.dtype
        np.testing.assert_allclose(
            camera, expected, 1e-5, int(dtype == "u2" and bool(interpolation))
        )


def test_cameras_and_their_interpolation_can_be_named():
    space = spaces.Dict(picture=image_space(), points=spaces.Box(0, 1, (40, 40)))
    build = partial(vector.make, partial(Random, space), pipeline="pixels", screen_size=8)
    assert build().single_observation_space["points"].shape == (40, 40)
    assert build(camera_keys=["points"]).single_observation_space["points"].shape == (8, 8, 1)
    with pytest.raises(ValueError, match="interpolation must be one of"):
        build(interpolation="cubic")
    with pytest.raises(fastwrap.WorkerError, match="'points', which is no camera"):
        build(camera_keys=["picture"], interpolation={"points": "area"})


def test_her_is_refused_under_a_frame_skip():
    class Goals(Random):
        def __init__(self):
            goals = dict.fromkeys(("observation", "achieved_goal", "desired_goal"), vector_space())
            super().__init__(spaces.Dict(**goals, camera=image_space()), spaces.Box(-1, 1, (1,)))

        def compute_reward(self, achieved, desired, info):
            return -np.ones(len(achieved))

    def train(skip):
        with fastwrap.make(
            Goals, seed=0, pipeline="pixels", screen_size=36, frame_skip=skip
        ) as venv:
            her = {"replay_buffer_class": HerReplayBuffer, "buffer_size": 99, "batch_size": 8}
            return SAC("MultiInputPolicy", venv, learning_starts=40, **her).learn(41)

    assert train(1).num_timesteps == 41
    with pytest.raises(fastwrap.WorkerError, match="HER would mix two scales"):
        train(4)
