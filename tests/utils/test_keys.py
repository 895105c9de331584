"""A wrapper acts on chosen entries of a nested Dict as on each alone, and leaves the others."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap import DummyVecEnv, vector, wrappers

from envs import Random, image_space, vector_space
from support import assert_same

pytestmark = pytest.mark.light

SPACE = spaces.Dict(
    cameras=spaces.Dict(head=image_space(), wrist=image_space(16, 20, 3)),
    goal=image_space(8, 8, 3),
    mission=spaces.Text(9),
    robot=spaces.Dict(joints=vector_space(), mode=spaces.Discrete(3)),
)
robot = partial(Random, SPACE)
CAMERAS, JOINTS = [("cameras", "head"), ("cameras", "wrist")], ("robot", "joints")
PATHS = [*CAMERAS, ("goal",), ("mission",), JOINTS, ("robot", "mode")]


def at(value, path):
    for name in path:
        value = value[name]
    return value


def only(path):
    return fastwrap.ExtractDictObs(robot(), path)


def single(make):
    return make()


def vec_env(make):
    return DummyVecEnv([make] * 2)


def vector_env(mode, make):
    return vector.SyncVectorEnv([make] * 2, autoreset_mode=mode)


def observations(env):
    """All that 10 steps show, with the last observation of each episode."""
    if isinstance(env, fastwrap.VecEnv):
        env.seed(0)
        seen = [env.reset()]
        for _ in range(10):
            batch, _, _, infos = env.step([0, 0])
            seen += [
                batch,
                *(x["terminal_observation"] for x in infos if "terminal_observation" in x),
            ]
        return seen
    is_batch, seen = hasattr(env, "num_envs"), [env.reset(seed=0)[0]]
    for _ in range(10):
        observation, _, terminated, truncated, info = env.step([0, 0] if is_batch else 3)
        seen += [observation, *(x for x in info.get("final_obs", ()) if x is not None)]
        if not is_batch and (terminated or truncated):
            seen.append(env.reset()[0])
    return seen


FOR_IMAGES = [
    (single, partial(wrappers.WarpFrame, width=6, height=5)),
    (single, partial(wrappers.ThresholdResizeFrame, width=6, height=5, threshold=120)),
    (single, wrappers.ScaledFloatFrame),
    (single, partial(wrappers.Downsample, ratio=2)),
    (single, wrappers.Rgb2gray),
    (single, wrappers.GrayscaleObservation),
    (single, partial(wrappers.ResizeObservation, shape=(5, 6))),
    (single, wrappers.TransposeImage),
    (single, wrappers.ProcessFrame84),
    (single, partial(wrappers.PreprocessImage, height=5, width=6, crop=lambda x: x[2:])),
    (single, partial(wrappers.PartialFrameStack, k=3)),
    (vec_env, fastwrap.VecTransposeImage),
    (vec_env, partial(fastwrap.VecWarpFrame, width=6, height=5)),
    (vec_env, fastwrap.VecScaledFloatFrame),
    (partial(vector_env, "SameStep"), vector.GrayscaleObservation),
    (partial(vector_env, "SameStep"), partial(vector.ResizeObservation, shape=(5, 6))),
    (partial(vector_env, "NextStep"), partial(vector.WarpFrame, width=6, height=5)),
]
FOR_ARRAYS = [
    (single, partial(wrappers.FrameStack, k=3)),
    (single, partial(wrappers.FrameStackObservation, stack_size=3)),
    (single, partial(wrappers.FrameStackObservation, stack_size=3, padding_type="zero")),
    (single, partial(wrappers.MaxAndSkipEnv, skip=1)),
    (single, wrappers.NormalizeObservation),
    (vec_env, partial(fastwrap.VecFrameStack, n_stack=3)),
    (vec_env, lambda venv, keys=None: fastwrap.VecNormalize(venv, norm_obs_keys=keys)),
    *(
        (partial(vector_env, mode), wrap)
        for mode in ("SameStep", "NextStep")
        for wrap in (
            partial(vector.FrameStackObservation, stack_size=3),
            vector.NormalizeObservation,
        )
    ),
]


@pytest.mark.parametrize(
    ("batch", "wrap", "keys", "chosen"),
    [
        *((*case, ["cameras"], CAMERAS) for case in FOR_IMAGES),
        *((*case, None, [*CAMERAS, ("goal",)]) for case in FOR_IMAGES),
        *((*case, ["cameras", JOINTS], [*CAMERAS, JOINTS]) for case in FOR_ARRAYS),
    ],
)
@pytest.mark.sweep
def test_each_entry_is_as_it_would_be_alone(batch, wrap, keys, chosen):
    env = wrap(batch(robot), keys=keys)
    space = getattr(env, "single_observation_space", env.observation_space)
    seen = observations(env)
    for path in PATHS:
        alone = batch(partial(only, path))
        alone = wrap(alone) if path in chosen else alone
        assert at(space, path) == getattr(
            alone, "single_observation_space", alone.observation_space
        )
        for ours, expected in zip(seen, observations(alone), strict=True):
            assert np.array_equal(at(ours, path), expected)


def test_a_skip_pools_the_chosen_entries_and_shows_the_last_of_the_others():
    env = wrappers.MaxAndSkipObservation(robot(), 2, keys="goal")
    twin = robot()
    env.reset(seed=2), twin.reset(seed=2)
    (first, _, *ended, _), (second, *_) = twin.step(0), twin.step(0)
    assert not any(ended)
    assert_same(env.step(0)[0], {**second, "goal": np.maximum(first["goal"], second["goal"])})


def test_a_tv_shows_in_the_chosen_image():
    env, twin = wrappers.NoisyTVEnvWrapper(robot(), keys=[CAMERAS[1]]), robot()
    env.reset(seed=1), twin.reset(seed=1)
    ours, plain = env.step(3)[0]["cameras"], twin.step(0)[0]["cameras"]
    assert (ours["head"] == plain["head"]).all()
    assert (ours["wrist"][:8] == plain["wrist"][:8]).all()
    assert (ours["wrist"][8:, 10:] != plain["wrist"][8:, 10:]).mean() > 0.9


def test_dict_space_key_covers_a_dict_of_cameras():
    observation, _ = fastwrap.WarpFrame(robot(), dict_space_key="cameras").reset()
    assert [at(observation, path).shape for path in CAMERAS] == [(84, 84, 1)] * 2
    assert observation["goal"].shape == (8, 8, 3)


@pytest.mark.parametrize(("batch", "wrap"), FOR_IMAGES + FOR_ARRAYS)
def test_a_wrong_key_is_named(batch, wrap):
    with pytest.raises(ValueError, match=r"names \('cameras', 'tail'\).*\('cameras', 'head'\)"):
        wrap(batch(robot), keys=[("cameras", "tail")])
    with pytest.raises((TypeError, ValueError), match=r"\['mission'\]"):
        wrap(batch(robot), keys=["goal", "mission"])
    with pytest.raises(ValueError, match="needs a Dict"):
        wrap(batch(partial(only, ("goal",))), keys=["goal"])


@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
def test_make_names_the_entry_that_it_cannot_stack_and_the_cure(make):
    with pytest.raises(TypeError, match=r"\['mission'\].*stack_keys"):
        make(robot, frame_stack=2)
    with pytest.raises(ValueError, match="stack_keys names 'arm'"):
        make(robot, frame_stack=2, stack_keys=["arm"])
    with pytest.raises(ValueError, match="norm_obs_keys names 'arm'"):
        make(robot, norm_obs_keys=["arm"])
    with pytest.raises(ValueError, match="stack_keys needs a frame_stack"):
        make(robot, stack_keys=["goal"])


@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
@pytest.mark.parametrize("loader", [fastwrap.make, vector.make])
@pytest.mark.parametrize("options", [{"norm_obs_keys": [JOINTS]}, {"norm_obs": True}], ids=str)
@pytest.mark.filterwarnings("error")
def test_nested_statistics_are_saved_and_loaded(make, loader, options):
    make, loader = partial(make, n_workers=0), partial(loader, n_workers=0)
    env = make(robot, 2, frame_stack=2, stack_keys="cameras", **options)
    observations(env)
    state = json.loads(json.dumps(env.state_dict()))
    (entry,) = state["obs_rms_by_path"]
    assert (entry["path"], entry["count"] > 20) == (list(JOINTS), True)
    twin = loader(robot, 2, statistics=state, training=False)
    assert twin.state_dict()["obs_rms_by_path"] == state["obs_rms_by_path"]
    raw = at(observations(loader(robot, 2, pipeline="raw"))[0], JOINTS)
    expected = (raw - entry["mean"]) / np.sqrt(entry["var"])
    assert_same(at(observations(twin)[0], JOINTS), expected, atol=1e-5, dtypes=False)


def test_nested_statistics_go_to_a_file_but_not_to_sb3s():
    venv = fastwrap.VecNormalize(vec_env(robot), norm_obs_keys=[JOINTS, "goal"])
    observations(venv)
    venv.save("saved.pkl")
    assert fastwrap.VecNormalize.load("saved.pkl", vec_env(robot)).state_dict() == venv.state_dict()
    with pytest.raises(ValueError, match="Dict inside a Dict"):
        venv.save("saved.pkl", portable=True)


def test_text_stays_whole_through_an_adapter():
    ours, theirs = vector.to_vec_env(vector_env("NextStep", robot)), vec_env(robot)
    for got, expected in zip(observations(ours), observations(theirs), strict=True):
        assert_same(got["mission"], expected["mission"])


def test_a_spec_rebuilds_a_wrapper_with_its_keys():
    env = gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"),
        lambda x: {"a": x, "b": x},
        spaces.Dict(a=vector_space(4), b=vector_space(4)),
    )
    env = wrappers.FrameStackObservation(env, 2, keys=["a"])
    assert gym.make(env.spec).observation_space == env.observation_space
