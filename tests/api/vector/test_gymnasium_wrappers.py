"""Wrappers under Gymnasium's names, beside Gymnasium's."""

from contextlib import closing
from functools import partial

import ale_py
import envpool
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

from fastwrap import vector, wrappers
from fastwrap._simulators import ale

from envs import Random, image_space, vector_space
from support import assert_same, side_by_side

ROUNDING = {"rtol": 1e-3, "atol": 1e-4}  # Gymnasium keeps some statistics in float32.
NESTED = spaces.Dict(a=spaces.Box(1, 2, (2,)), b=spaces.Discrete(3, start=4))


@pytest.mark.parametrize(
    ("name", "space", "options"),
    [
        ("GrayscaleObservation", image_space(), {}),
        ("GrayscaleObservation", image_space(), {"keep_dim": True}),
        ("ResizeObservation", image_space(), {"shape": (9, 40)}),
        ("ResizeObservation", image_space(20, 30), {"shape": (9, 7)}),
        ("FrameStackObservation", NESTED, {"stack_size": 3}),
        ("FrameStackObservation", NESTED, {"stack_size": 3, "padding_type": "zero"}),
        (
            "FrameStackObservation",
            vector_space(2),
            {"stack_size": 2, "padding_type": np.float32([1, 2])},
        ),
        ("NormalizeObservation", vector_space(), {}),
        ("NormalizeReward", vector_space(), {"gamma": 0.9}),
        ("RecordEpisodeStatistics", vector_space(), {"stats_key": "stats"}),
    ],
)
def test_single_env_wrappers(name, space, options):
    ours, theirs = (
        getattr(module, name)(Random(space), **options) for module in (wrappers, gym.wrappers)
    )
    tolerance = ROUNDING if "Normalize" in name else {}
    assert ours.observation_space == theirs.observation_space
    assert_same(ours.reset(seed=0), theirs.reset(seed=0), **tolerance)
    for _ in range(100):
        expected = theirs.step(0)
        assert_same(ours.step(0), expected, ignore=["t"], **tolerance)
        if any(expected[2:4]):
            assert_same(ours.reset(), theirs.reset(), **tolerance)


NEXT, SAME, DISABLED = AutoresetMode


@pytest.mark.parametrize("base", [vector.SyncVectorEnv, gym.vector.SyncVectorEnv])
@pytest.mark.parametrize(
    ("name", "space", "options", "modes"),
    [
        ("GrayscaleObservation", image_space(), {"keep_dim": True}, [NEXT, DISABLED]),
        ("ResizeObservation", image_space(), {"shape": (9, 7)}, [NEXT, DISABLED]),
        ("ClipReward", vector_space(), {"max_reward": 1.0}, [NEXT, SAME, DISABLED]),
        ("NormalizeObservation", vector_space(), {}, [NEXT]),
        ("NormalizeReward", vector_space(), {"gamma": 0.9}, [NEXT, SAME]),
        ("RecordEpisodeStatistics", vector_space(), {}, [NEXT, SAME]),
    ],
)
def test_vector_wrappers_in_the_modes_that_gymnasium_gets_right(base, name, space, options, modes):
    fns = [partial(Random, space)] * 3
    for mode in modes:
        ours = getattr(vector, name)(base(fns, autoreset_mode=mode), **options)
        theirs = gym.vector.SyncVectorEnv(fns, autoreset_mode=mode)
        theirs = getattr(gym.wrappers.vector, name)(theirs, **options)
        side_by_side(ours, theirs, **(ROUNDING if "Normalize" in name else {}))


@pytest.mark.parametrize("n_workers", [0, 2])
def test_make_is_gymnasiums_pipeline(n_workers):
    theirs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", 3, "sync"))
    theirs = gym.wrappers.vector.NormalizeReward(gym.wrappers.vector.NormalizeObservation(theirs))
    with vector.make("CartPole-v1", 3, n_workers=n_workers, normalize=True) as ours:
        side_by_side(ours, theirs, rtol=1e-3, atol=1e-4, check_spaces=False, dtypes=False)


def ale_pong(mode):
    options = {"stack_num": 1, "max_num_frames_per_episode": 200, "autoreset_mode": mode}
    return ale_py.AtariVectorEnv("pong", 3, **options)


@pytest.mark.parametrize(
    "make",
    [
        partial(ale_pong, "NextStep"),
        partial(ale_pong, "SameStep"),
        partial(envpool.make, "CartPole-v1", "gymnasium", num_envs=3),
    ],
)
def test_over_native_vector_envs(make):
    recorder = vector.RecordEpisodeStatistics(make())
    stack = vector.FrameStackObservation(recorder, 2)
    env, actions = vector.NormalizeReward(vector.NormalizeObservation(stack)), np.zeros(3, int)
    env.reset()
    for _ in range(120):
        observations, _, _, _, infos = env.step(actions)
        assert observations in env.observation_space
        for final in infos.get("final_obs", []):
            assert final is None or final in env.single_observation_space
    assert recorder.episode_count >= 6
    stack.reset()
    before = stack.step(actions)[0]
    after, _ = stack.reset(options={"reset_mask": np.array([False, True, False])})
    assert np.array_equal(after[::2], before[::2])
    assert np.array_equal(after[1, 0], after[1, 1])
    assert recorder.episode_lengths.tolist() == [1, 0, 1]


def test_envpool_as_a_vec_env():
    venv = vector.to_vec_env(envpool.make("CartPole-v1", "gymnasium", num_envs=3))
    venv.reset()
    ends = 0
    for _ in range(50):
        observations, rewards, dones, infos = venv.step(np.zeros(3, int))
        assert rewards.tolist() == [1, 1, 1]
        for row in np.flatnonzero(dones):
            assert abs(observations[row]).max() <= 0.05 < abs(infos[row]["terminal_observation"][2])
            ends += 1
    assert ends > 6


def test_ale_as_a_vec_env():
    env = ale_py.AtariVectorEnv("pong", 2, max_num_frames_per_episode=100)
    if not ale.takes_reset_mask():
        with pytest.raises(ValueError, match="cannot be reset in part"):
            vector.to_vec_env(env)
        return
    with closing(vector.to_vec_env(env)) as venv:
        venv.reset()
        infos = [info for _ in range(210) for info in venv.step(np.zeros(2, int))[3]]
    endings = [info for info in infos if "terminal_observation" in info]
    assert len(endings) >= 4
    assert all(info["TimeLimit.truncated"] for info in endings)


def pong():
    return gym.make("PongNoFrameskip-v4")


gym.register("Pixels-v0", partial(Random, image_space()))
CARTPOLE, PIXELS = partial(gym.make, "CartPole-v1"), partial(gym.make, "Pixels-v0")
RECIPES = {
    "AtariPreprocessing": (pong, {"screen_size": 40}),
    "AtariWrapper": (pong, {"screen_size": 40, "action_repeat_probability": 0.2}),
    "EpisodicLifeEnv": (pong, {}),
    "FireResetEnv": (pong, {}),
    "MontezumaInfoWrapper": (pong, {}),
    "NoopResetEnv": (pong, {"noop_max": 3}),
    "StickyActionEnv": (pong, {"action_repeat_probability": 0.5}),
    "ActionSubset": (CARTPOLE, {"actions": [1]}),
    "MarloWrapper": (CARTPOLE, {"allowed_action_list": [1]}),
    "ClipActionsWrapper": (partial(gym.make, "Pendulum-v1"), {}),
    "ExtraTimeLimit": (CARTPOLE, {"max_episode_steps": 5}),
    "FrameStackObservation": (CARTPOLE, {"stack_size": 2}),
    "StochasticFrameSkip": (CARTPOLE, {"n": 2, "stickprob": 0.5}),
    "Downsample": (PIXELS, {"ratio": 2}),
    "PartialFrameStack": (PIXELS, {"k": 2}),
    "ResizeObservation": (PIXELS, {"shape": (4, 5)}),
    **dict.fromkeys(
        [
            "AllowBacktracking",
            "ClipRewardEnv",
            "MaxAndSkipEnv",
            "MaxAndSkipObservation",
            "Monitor",
            "RewardScaler",
            "NormalizeObservation",
            "NormalizeReward",
            "RecordEpisodeStatistics",
            "SkipWrapper",
            "TotalEpisodeReward",
            "AddRandomStateToInfo",
        ],
        (CARTPOLE, {}),
    ),
    **dict.fromkeys(
        [
            "GrayscaleObservation",
            "NoisyTVEnvWrapper",
            "PreprocessImage",
            "ProcessFrame84",
            "Rgb2gray",
            "WarpFrame",
            "ScaledFloatFrame",
            "ThresholdResizeFrame",
            "TransposeImage",
            "WrapPyTorch",
        ],
        (PIXELS, {}),
    ),
}


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.sweep
def test_check_env_and_rebuilding_from_the_spec(name):
    make, options = RECIPES[name]
    env = getattr(wrappers, name)(make(), **options)
    rebuilt = gym.make(env.spec)
    assert str(rebuilt) == str(env)
    assert_same(rebuilt.reset(seed=0)[0], env.reset(seed=0)[0])
    if name.startswith("Normalize"):  # Statistics that move make no two runs alike.
        env.update_running_mean = False
    if name != "AddRandomStateToInfo":  # Its info holds what came before the seed, by design.
        check_env(env, skip_render_check=True)
