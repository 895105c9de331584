"""The recipes for robots: cameras beside vectors, for on-policy and off-policy learners alike."""

from functools import partial

import cv2
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common import vec_env as sb3

import fastwrap
from fastwrap import vector
from fastwrap.replay import DictReplayBuffer

from envs import Counter, Random, image_space, vector_space
from support import assert_same

both = pytest.mark.parametrize("make", [fastwrap.make, vector.make], ids=["vec_env", "vector"])
ARM = spaces.Box(-1, 1, (2,))
SPACE = spaces.Dict(
    head=image_space(48, 64, 3), joints=vector_space(), wrist=image_space(50, 40, 3)
)
robot = partial(Random, SPACE, ARM)


def first(env):
    observations = env.reset()
    return observations[0] if isinstance(observations, tuple) else observations


def with_opencv(size, gray):
    def shrink(image):
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if gray else image
        return np.atleast_3d(cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA))

    small = image_space(*size, 1 if gray else 3)
    return gym.wrappers.TransformObservation(
        robot(),
        lambda seen: {**seen, "head": shrink(seen["head"]), "wrist": shrink(seen["wrist"])},
        spaces.Dict(head=small, joints=SPACE["joints"], wrist=small),
    )


@pytest.mark.parametrize(("size", "gray"), [((20, 30), False), ((16, 16), True)])
@pytest.mark.parametrize("n_workers", [0, 1])
def test_it_equals_opencv_and_sb3(size, gray, n_workers):
    options = {"screen_size": size, "grayscale": gray, "frame_stack": 3, "n_workers": n_workers}
    plain = partial(sb3.DummyVecEnv, [partial(with_opencv, size, gray)] * 2)
    images = sb3.VecTransposeImage(sb3.VecFrameStack(plain(), 3))
    joints = sb3.VecNormalize(plain(), norm_obs_keys=["joints"])
    with fastwrap.make(robot, 2, seed=0, pipeline="pixels", normalize=True, **options) as ours:
        images.seed(0), joints.seed(0)
        steps = [[venv.reset()] for venv in (ours, images, joints)]
        for _ in range(20):
            got, stacked, scaled = steps
            assert_same(got[0], {**stacked[0], "joints": scaled[0]["joints"]}, atol=1e-4)
            assert_same(got[1:2], scaled[1:2], atol=1e-4)
            assert ours.observation_space["head"] == images.observation_space["head"]
            steps = [venv.step(np.zeros((2, 2))) for venv in (ours, images, joints)]


def test_a_vector_envs_stack_is_a_new_axis():
    env = vector.make(
        robot, 2, seed=0, pipeline="pixels", screen_size=16, frame_stack=3, normalize=True
    )
    observations, twin = first(env), with_opencv((16, 16), False).reset(seed=0)[0]
    assert_same(observations["head"][0], np.stack([twin["head"]] * 3))
    assert observations["joints"].shape == (2, 5)
    assert np.allclose(observations["joints"].sum(axis=0), 0, atol=0.1)


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((24, 30, 3), {}, (3, 84, 84)),
        ((24, 30, 3), {"screen_size": None, "grayscale": True}, (1, 24, 30)),
        ((24, 30), {"screen_size": (8, 9), "frame_stack": 2}, (2, 8, 9)),
        ((3, 24, 30), {"screen_size": 8, "frame_stack": 4}, (12, 8, 8)),
        ((6, 24, 30), {"screen_size": 8}, (6, 8, 8)),
        ((24, 30, 6), {"screen_size": 8}, (6, 8, 8)),
        ((24, 30, 4), {"screen_size": None}, (4, 24, 30)),
        ((24, 30, 1), {"screen_size": 8, "grayscale": True, "channels_first": False}, (8, 8, 1)),
    ],
)
def test_any_camera_ends_up_channels_first(shape, options, expected):
    venv = fastwrap.make(partial(Random, image_space(*shape)), pipeline="pixels", **options)
    assert venv.reset().shape[1:] == venv.observation_space.shape == expected


@both
def test_text_tokens_and_points_are_passed_through(make):
    points = spaces.Box(0, 9, (6, 6, 3))
    words = {"mission": spaces.Text(9), "tokens": spaces.Box(0, 999, (6,), np.int64)}
    flags = {"mode": spaces.Discrete(3), "mask": spaces.Box(0, 1, (6,), bool)}
    space = spaces.Dict(arm=SPACE, points=points, **words, **flags)
    build = partial(make, partial(Random, space), seed=0)
    ours, plain = (
        first(build(pipeline="pixels", frame_stack=2, normalize=True)),
        first(build(pipeline="raw")),
    )
    assert_same(ours, plain, ignore=["arm"])
    assert np.abs(ours["arm"]["joints"]).max() < 0.1


@both
def test_only_the_last_frame_of_a_skip_is_drawn(make):
    class Drawn(Counter):
        frames = ()

        def render(self):
            self.frames += (self.t,)
            return super().render()

    options = {"render": True, "frame_skip": 3, "screen_size": 8, "norm_reward": False}
    kwargs = {"length": 7, "render_mode": "rgb_array"}
    env = make(Drawn, pipeline="pixels", env_kwargs=kwargs, norm_obs=False, **options)
    env.reset()
    steps = [env.step([0]) for _ in range(3)]
    assert [step[1][0] for step in steps] == [6, 15, 7]
    assert (steps[0][0]["pixels"].max(), steps[0][0]["state"].tolist()) == (60, [[0, 3]])
    assert [t for t in env.unwrapped.get_attr("frames")[0] if t] == [3, 6, 7]


@both
@pytest.mark.parametrize(
    ("env", "options", "says"),
    [
        (Counter, {}, "no uint8 image.*render=True"),
        (Counter, {"render": True}, "render_mode"),
        (robot, {"screen_size": (1, 2, 3)}, "screen_size"),
        (robot, {"screen_size": 0}, "screen_size"),
        (robot, {"flatten": True}, "flatten"),
        (partial(Random, spaces.Dict(a=image_space(9, 9, 2))), {"grayscale": True}, r"\['a'\]"),
    ],
)
def test_a_mistake_is_named(make, env, options, says):
    with pytest.raises((ValueError, fastwrap.WorkerError), match=says):
        make(env, pipeline="pixels", **options)


@both
def test_flattening_a_camera_warns_of_the_cure(make):
    with pytest.warns(UserWarning, match='pipeline="pixels"'):
        assert first(make(robot, pipeline="mujoco")).shape == (1, 48 * 64 * 3 + 5 + 50 * 40 * 3)


@both
def test_normalize_last_scales_the_stack(make):
    env = make(Counter, frame_stack=3, norm_obs=True, normalize_last=True)
    env.reset()
    assert np.prod(env.state_dict()["obs_rms"]["shape"]) == 6


class Reaching(Random):
    def compute_reward(self, achieved, desired, infos):
        return -np.abs(achieved - desired).sum(axis=-1)


GOALS = spaces.Dict(achieved_goal=vector_space(), desired_goal=vector_space(), **SPACE.spaces)
SMALL = {"device": "cpu", "batch_size": 4}
sac = partial(SAC, buffer_size=64, learning_starts=26, **SMALL)
PIXELS = {"pipeline": "pixels", "screen_size": 36, "frame_stack": 2}


@pytest.mark.parametrize(
    ("learner", "space", "options"),
    [
        (sac, SPACE, {}),
        (sac, SPACE["head"], {"norm_reward": True}),
        (sac, SPACE["joints"], {"frame_stack": 2, "normalize_last": True}),
        (sac, SPACE, PIXELS),
        (partial(sac, replay_buffer_class=DictReplayBuffer), SPACE, PIXELS),
        (partial(sac, replay_buffer_class=HerReplayBuffer), GOALS, PIXELS),
        (partial(PPO, n_steps=28, n_epochs=1, **SMALL), SPACE, PIXELS),
    ],
)
def test_sb3_trains_on_it_as_it_comes(learner, space, options):
    venv = fastwrap.make(partial(Reaching, space, ARM), seed=0, normalize=True, **options)
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    model = learner(policy, venv, seed=0, policy_kwargs={"net_arch": [8]}).learn(28)
    assert model._n_updates > 0
    assert model.observation_space == venv.observation_space
    assert_same(venv.normalize_obs(venv.get_original_obs()), model._last_obs)
