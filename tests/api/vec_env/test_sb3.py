"""SB3's own classes as oracles, and its algorithms training on ours."""

import io
import pickle
import random
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from stable_baselines3.common import callbacks, env_util, monitor, running_mean_std, vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy

import fastwrap

from envs import Counter, Random, image_space, vector_space
from support import assert_same, mutated, run_script

torch.set_num_threads(1)
DICT = spaces.Dict(picture=image_space(), planes=image_space(2, 5, 6), vector=vector_space())
UNEVEN = spaces.Box(np.float32([0, 1]), np.float32([2, 3]))


@pytest.mark.parametrize(
    ("name", "space", "options"),
    [
        ("VecNormalize", vector_space(17, np.float64), {"clip_obs": 1.5, "gamma": 0.9}),
        ("VecNormalize", vector_space(), {"norm_reward": False}),
        ("VecNormalize", vector_space(), {"norm_obs": False, "clip_reward": 0.5}),
        ("VecNormalize", image_space(), {}),
        ("VecNormalize", DICT, {"norm_obs_keys": ["picture", "vector"]}),
        ("VecFrameStack", image_space(), {"n_stack": 3}),
        ("VecFrameStack", UNEVEN, {"n_stack": 2}),
        ("VecFrameStack", DICT, {"n_stack": 4}),
        ("VecFrameStack", DICT, {"n_stack": 2, "channels_order": dict.fromkeys(DICT, "first")}),
        ("VecTransposeImage", image_space(), {}),
        ("VecTransposeImage", image_space(), {"skip": True}),
        ("VecTransposeImage", spaces.Dict(a=image_space(), b=UNEVEN), {}),
        ("VecExtractDictObs", DICT, {"key": "vector"}),
        ("VecMonitor", vector_space(), {"info_keywords": ("luck",)}),
    ],
)
@pytest.mark.parametrize("base", [fastwrap, vec_env])
def test_wrappers_give_sb3s_numbers(base, name, space, options):
    fns = [lambda: Random(pickle.loads(pickle.dumps(space)))] * 4
    ours = getattr(fastwrap, name)(base.DummyVecEnv(fns), **options)
    theirs = getattr(vec_env, name)(vec_env.DummyVecEnv(fns), **options)
    rounding = {"rtol": 2e-5, "atol": 2e-5} if name in ("VecNormalize", "VecMonitor") else {}
    assert isinstance(ours, type(theirs))
    assert ours.observation_space == theirs.observation_space
    assert ours.seed(0) == theirs.seed(0)
    assert_same(ours.reset(), theirs.reset(), **rounding)
    for _ in range(60):
        got, expected = ours.step(np.zeros(4, int)), theirs.step(np.zeros(4, int))
        assert_same(got, expected, ignore=["t"], **rounding)
        assert (got[1].dtype, got[2].dtype) == (expected[1].dtype, expected[2].dtype)
    if name == "VecNormalize":
        assert_same(ours.get_original_obs(), theirs.get_original_obs())
        assert_same(ours.get_original_reward(), theirs.get_original_reward())
        assert_same(ours.unnormalize_obs(got[0]), theirs.unnormalize_obs(got[0]), 1e-4, 1e-4)
        assert_same(ours.unnormalize_reward(got[1]), theirs.unnormalize_reward(got[1]), **rounding)


@pytest.mark.parametrize("order", [None, "first", "last"])
def test_stacked_observations_equal_sb3s(order):
    space, rng = image_space(4, 5, 3), np.random.default_rng(0)
    ours, theirs = (m.StackedObservations(2, 3, space, order) for m in (fastwrap, vec_env))
    assert ours.compute_stacking(3, space, order) == theirs.compute_stacking(3, space, order)
    first, *rest = rng.integers(0, 256, (6, 2, *space.shape), np.uint8)
    assert_same(ours.reset(first), theirs.reset(first))
    for step, frames in enumerate(rest):
        dones = np.array([step == 2, False])
        got, expected = (
            each.update(frames, dones, [{"terminal_observation": first[0]}, {}])
            for each in (ours, theirs)
        )
        assert_same(got, expected)


def test_update_from_moments_equals_sb3s():
    ours, theirs = (m.RunningMeanStd(shape=(3,)) for m in (fastwrap, running_mean_std))
    for count, (mean, var) in enumerate(np.random.default_rng(0).random((4, 2, 3)), 5):
        for rms in (ours, theirs):
            rms.update_from_moments(mean, var, count)
    assert_same([ours.mean, ours.var, ours.count], [theirs.mean, theirs.var, theirs.count], 1e-12)


def test_subproc_and_tiles_equal_sb3s():
    fns = [partial(gym.make, "Pendulum-v1")] * 2
    ours, theirs = fastwrap.SubprocVecEnv(fns, "fork"), vec_env.SubprocVecEnv(fns, "fork")
    for venv in (ours, theirs):
        venv.seed(0)
        venv.reset()
    for actions in np.random.default_rng(0).normal(size=(210, 2, 1)):
        *arrays, infos = theirs.step(actions)
        assert_same(ours.step(actions), (*arrays, list(infos)))
    ours.close()
    theirs.close()
    images = np.random.default_rng(0).integers(0, 255, (7, 3, 4, 3), np.uint8)
    assert np.array_equal(fastwrap.tile_images(images), vec_env.base_vec_env.tile_images(images))


@pytest.mark.parametrize("first", ["import stable_baselines3", "pass"])
def test_recognised_in_either_import_order(first):
    source = f"""
        {first}
        import copy, pickle, fastwrap, envs
        venv = fastwrap.VecNormalize(fastwrap.make_vec_env(envs.Counter))
        from stable_baselines3.common import monitor, running_mean_std, vec_env
        env = pickle.loads(pickle.dumps(venv.envs[0]))
        print(
            vec_env.unwrap_vec_normalize(venv) is venv,
            isinstance(venv.venv, vec_env.VecEnv) > isinstance(venv.venv, vec_env.VecEnvWrapper),
            isinstance(copy.deepcopy(venv.obs_rms), running_mean_std.RunningMeanStd),
            isinstance(env, monitor.Monitor) and type(env) is fastwrap.Monitor,
        )
    """
    assert run_script(source) == "True True True True\n"


def mixed(env_id, inner, outer, **options):
    base = fastwrap.make_vec_env(env_id, 2, seed=0)
    return outer.VecCheckNan(inner.VecNormalize(outer.VecFrameStack(base, 2), **options))


@pytest.mark.parametrize(("inner", "outer"), [(fastwrap, vec_env), (vec_env, fastwrap)])
@pytest.mark.parametrize("algorithm", [partial(sb3.PPO, n_steps=32, n_epochs=1), sb3.A2C])
def test_on_policy_with_callbacks(algorithm, inner, outer):
    train, held_out = (
        mixed("CartPole-v1", inner, outer),
        mixed("CartPole-v1", outer, inner, training=False),
    )
    hooks = [
        callbacks.EvalCallback(held_out, eval_freq=32, n_eval_episodes=2, verbose=0),
        callbacks.CheckpointCallback(32, "saved", save_vecnormalize=True),
    ]
    algorithm("MlpPolicy", train, seed=0).learn(64, hooks)
    assert held_out.obs_rms.count == pytest.approx(66, abs=0.01)
    assert hooks[0].last_mean_reward > 5  # Whole, unscaled returns.
    for module in (fastwrap, vec_env):
        base = fastwrap.VecFrameStack(fastwrap.make_vec_env("CartPole-v1"), 2)
        loaded = module.VecNormalize.load("saved/rl_model_vecnormalize_64_steps.pkl", base)
        assert np.array_equal(loaded.obs_rms.mean, held_out.obs_rms.mean)
    fastwrap.sync_envs_normalization(train, held_out)
    assert held_out.ret_rms.count == train.ret_rms.count


@pytest.mark.parametrize(
    ("algorithm", "env_id"), [(sb3.DQN, "CartPole-v1"), (sb3.SAC, "Pendulum-v1")]
)
def test_off_policy_buffers_hold_raw_observations(algorithm, env_id):
    def buffer(module, factories):
        venv = module.VecNormalize(factories.make_vec_env(env_id, 2, seed=0))
        model = algorithm("MlpPolicy", venv, seed=0, buffer_size=500, learning_starts=440).learn(
            450
        )
        return model.replay_buffer

    ours, theirs = buffer(fastwrap, fastwrap), buffer(vec_env, env_util)
    assert np.array_equal(ours.observations[:200], theirs.observations[:200])
    assert np.array_equal(ours.rewards[:200], theirs.rewards[:200])
    assert np.allclose(ours.next_observations[:200], theirs.next_observations[:200], atol=1e-4)


def test_her_and_maskable_ppo_reach_into_workers():
    with fastwrap.make(BitFlippingEnv, 2, env_kwargs={"n_bits": 4}, n_workers=1) as venv:
        options = {
            "replay_buffer_class": sb3.HerReplayBuffer,
            "learning_starts": 40,
            "buffer_size": 500,
        }
        assert sb3.DQN("MultiInputPolicy", venv, **options).learn(120)._n_updates > 0
    options = {
        "env_kwargs": {"dim": 8, "n_invalid_actions": 4},
        "vec_env_kwargs": {"start_method": "fork"},
    }
    with env_util.make_vec_env(
        InvalidActionEnvDiscrete, 2, vec_env_cls=fastwrap.SubprocVecEnv, **options
    ) as venv:
        assert (
            venv.env_is_wrapped(fastwrap.Monitor)
            == venv.env_is_wrapped(monitor.Monitor)
            == [True] * 2
        )
        model = MaskablePPO("MlpPolicy", venv, n_steps=32, n_epochs=1).learn(64)
    assert (model.rollout_buffer.action_masks.sum(-1) == 4).all()


def test_true_returns_and_no_second_monitor():
    model = sb3.PPO("MlpPolicy", fastwrap.ClipRewardEnv(fastwrap.Monitor(Counter())))
    assert str(model.get_env().envs[0]).count("Monitor") == 1
    vec_monitored = fastwrap.VecNormalize(fastwrap.VecMonitor(fastwrap.DummyVecEnv([Counter])))
    for venv in (model.get_env(), fastwrap.make(Counter, 2), vec_monitored):
        assert evaluate_policy(model, venv, 2) == (6, 0)
        assert fastwrap.evaluate(model, venv, 2).mean == 6


def test_ppo_on_breakout_ends_with_identical_weights():
    def train(venv):
        return sb3.PPO("CnnPolicy", venv, n_steps=48, batch_size=48, n_epochs=1, seed=0).learn(192)

    game = "BreakoutNoFrameskip-v4"
    with fastwrap.make(game, 2, seed=0) as venv:
        ours = train(venv)
        theirs = train(vec_env.VecFrameStack(env_util.make_atari_env(game, 2, 0), 4))
        for name, weights in theirs.policy.state_dict().items():
            assert torch.equal(ours.policy.state_dict()[name], weights), name
        ours.save("ours")
        theirs.save("theirs")
        assert sb3.PPO.load("theirs", venv).get_env() is venv
        assert sb3.PPO.load("ours", theirs.get_env()).get_env() is theirs.get_env()
    channels_last = fastwrap.VecFrameStack(fastwrap.make_atari_env(game), 4)
    assert sb3.PPO.load("ours", channels_last).get_env().reset().shape == (1, 4, 84, 84)


def test_sb3_trains_on_a_gymnasium_vector_env():
    venv = fastwrap.VecMonitor(fastwrap.vector.to_vec_env(gym.make_vec("CartPole-v1", 2, "sync")))
    model = sb3.PPO("MlpPolicy", venv, n_steps=64, n_epochs=1).learn(128)
    assert all(episode["r"] == episode["l"] > 5 for episode in model.ep_info_buffer)
    assert model.ep_info_buffer


def test_old_gym_envs_and_spaces():
    import gym as old_gym

    class Old(old_gym.Env):
        observation_space = old_gym.spaces.Box(0, 9, (1,))
        action_space = old_gym.spaces.Discrete(2)

        def seed(self, seed=None):
            return [seed]

        def reset(self):
            return np.float32([0])

        def step(self, action):
            return np.float32([1]), 2.0, True, {}

    venv = fastwrap.make(Old, pipeline="raw")
    venv.reset()
    assert venv.step([0])[3][0]["episode"]["r"] == 2

    class Duck:
        num_envs, action_space = 2, Old.action_space
        observation_space = old_gym.spaces.Dict(
            {"rgb": old_gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)}
        )

        def reset(self):
            return {"rgb": np.zeros((2, 8, 8, 3), np.uint8)}

        def step_async(self, actions):
            pass

        def step_wait(self):
            return self.reset(), np.ones(2), np.array([True, False]), [{}, {}]

    venv = fastwrap.VecNormalize(
        fastwrap.VecMonitor(fastwrap.VecExtractDictObs(Duck(), "rgb")), ob=False
    )
    venv = vec_env.VecTransposeImage(venv)
    assert venv.reset().shape == (2, 3, 8, 8)
    assert venv.step([0, 0])[3][0]["episode"]["l"] == 1


def test_state_dict_fits_in_a_safe_checkpoint():
    venv, file = fastwrap.make("CartPole-v1"), io.BytesIO()
    venv.reset()
    torch.save({"statistics": venv.state_dict()}, file)
    file.seek(0)
    assert torch.load(file, weights_only=True)["statistics"] == venv.state_dict()


def sb3_statistics(space, protocol):
    venv = vec_env.VecNormalize(vec_env.DummyVecEnv([partial(Random, space)] * 2), gamma=0.9)
    venv.action_space.sample()  # So that the file names numpy.random too.
    venv.reset()
    venv.step([0, 0])
    return venv, pickle.dumps(venv, protocol)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("space", [vector_space(), spaces.Dict(a=vector_space(), b=UNEVEN)])
def test_sb3s_own_files_open(space, protocol):
    theirs, data = sb3_statistics(space, protocol)
    if protocol < 4:  # Names are plain lines there, so the file can be made to look old.
        data = data.replace(b"cgymnasium.", b"cgym.").replace(b"numpy._core", b"numpy.core")
    Path("theirs.pkl").write_bytes(data)
    ours = fastwrap.VecNormalize.load("theirs.pkl", fastwrap.DummyVecEnv([partial(Random, space)]))
    assert (ours.gamma, ours.ret_rms.var) == (0.9, theirs.ret_rms.var)
    assert_same(ours.normalize_obs(theirs.old_obs), theirs.normalize_obs(theirs.old_obs), 1e-6)


def test_sb3s_files_open_without_importing_it():
    Path("theirs.pkl").write_bytes(sb3_statistics(vector_space(2), 4)[1])
    source = """
        import sys, fastwrap, envs
        venv = fastwrap.VecNormalize.load("theirs.pkl", fastwrap.DummyVecEnv([envs.Counter]))
        print(venv.gamma, "stable_baselines3" in sys.modules)
    """
    assert run_script(source) == "0.9 False\n"


@pytest.mark.parametrize("whose", ["ours", "theirs"])
def test_fuzzed_statistics_load_or_raise_value_error(whose):
    space, path, rng = spaces.Dict(a=vector_space(2)), Path("fuzzed.pkl"), random.Random(0)
    base = fastwrap.DummyVecEnv([partial(Random, space)])
    fastwrap.VecNormalize(base).save(path)
    original = path.read_bytes() if whose == "ours" else sb3_statistics(space, 4)[1]
    outcomes = set()
    for _ in range(3000):
        path.write_bytes(mutated(original, rng))
        try:
            loaded = fastwrap.VecNormalize.load(path, base)
            outcomes.add(loaded.normalize_obs(base.reset())["a"].shape)
        except ValueError as error:
            outcomes.add(str(error).partition(":")[0])
    assert outcomes == {(1, 2), "cannot load fuzzed.pkl"}


def test_a_frozen_normaliser_gives_sb3s_numbers():
    ours, theirs = (
        x.VecNormalize(x.DummyVecEnv([partial(Random, vector_space())] * 4))
        for x in (fastwrap, vec_env)
    )
    for venv in (ours, theirs):
        venv.seed(0)
        venv.reset()
        venv.training = False
    for _ in range(60):
        assert_same(ours.step([0] * 4), theirs.step([0] * 4), rtol=2e-5, atol=2e-5)


def test_makes_evaluation_env_works_under_eval_callback():
    venv = fastwrap.make("CartPole-v1", 2, seed=0, frame_stack=2, normalize=True)
    options = {"statistics": venv.state_dict(), "training": False, "frame_stack": 2}
    held_out = fastwrap.make("CartPole-v1", seed=9, **options)
    callback = callbacks.EvalCallback(
        held_out, n_eval_episodes=2, eval_freq=32, log_path="log", verbose=0
    )
    sb3.PPO("MlpPolicy", venv, n_steps=32, n_epochs=1).learn(64, callback)
    assert held_out.state_dict() == {**venv.state_dict(), "training": False}
    assert callback.evaluations_results == callback.evaluations_length  # A step pays 1.
