"""Freezing, syncing and assigning reach every normaliser, whoever wrote it and wherever it is."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO, SAC
from stable_baselines3.common import vec_env as sb3
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback

import fastwrap
from fastwrap import vector, wrappers

from envs import Counter, Faulty, normalised
from support import normalizing

make_vec, make_vector = map(normalizing, (fastwrap.make, fastwrap.vector.make))

both = pytest.mark.parametrize("make", [make_vec, make_vector], ids=["vec_env", "vector"])


def in_each_env(base, *arguments):
    return list((base.call if hasattr(base, "call") else base.env_method)(*arguments))


def play(env, steps=2):
    env.reset()
    for _ in range(steps):
        env.step(np.zeros(env.num_envs, int))


def evaluate(env):
    return fastwrap.evaluate(lambda _: np.zeros(env.num_envs, int), env, 2)


@pytest.mark.parametrize(
    "build",
    [
        partial(make_vec, Counter, 2, pipeline="raw", n_workers=1, wrapper=normalised),
        partial(make_vector, Counter, 2, pipeline="raw", spares=1, outer_wrapper=normalised),
        partial(sb3.DummyVecEnv, [lambda: normalised(fastwrap.Monitor(Counter()), wrappers)] * 2),
        partial(gym.vector.SyncVectorEnv, [lambda: normalised(fastwrap.Monitor(Counter()))] * 2),
    ],
)
@pytest.mark.filterwarnings("ignore:these scores may not")
def test_evaluate_freezes_the_normalisers_inside_each_env(build):
    env = build()
    play(env)
    evaluate(env)
    assert max(in_each_env(env.unwrapped, "counts")) == [2, 3]
    play(env)
    assert min(in_each_env(env.unwrapped, "counts")) >= [2, 3]
    assert max(in_each_env(env.unwrapped, "counts")) > [2, 3]
    env.close()


@pytest.mark.parametrize("cls", [sb3.SubprocVecEnv, gym.vector.AsyncVectorEnv])
@pytest.mark.filterwarnings("ignore:these scores may not")
def test_two_normalisers_in_a_peers_workers_cannot_both_be_frozen(cls):
    method = {"start_method" if cls is sb3.SubprocVecEnv else "context": "fork"}
    env = cls([lambda: normalised(Counter())], **method)
    play(env)
    with pytest.raises(ValueError, match="only the outermost normaliser"):
        evaluate(env)
    assert in_each_env(env, "get_wrapper_attr", "update_running_mean") == [True]
    env.close()


@both
@pytest.mark.parametrize("options", [{}, {"frame_stack": 2}, {"pipeline": "raw"}], ids=str)
def test_training_reaches_the_normalisers_inside_each_env(make, options):
    with pytest.raises(ValueError, match="has seen no data"):
        make(Counter, outer_wrapper=normalised, training=False, **options)
    with make(Counter, outer_wrapper=normalised, **options) as env:
        for env.training, counts in [(True, [2, 3]), (False, [2, 3]), (True, [4, 6])]:
            play(env)
            assert in_each_env(env.unwrapped, "counts") == [counts]


@pytest.mark.filterwarnings("ignore:replacing a worker")
def test_a_replacement_is_frozen_too():
    with make_vec(partial(Faulty, "raise"), outer_wrapper=normalised, restart=1) as venv:
        play(venv)
        venv.training = False
        venv.step([3]), venv.step([0])
        assert venv.env_method("counts") == [[0, 0]]


@both
@pytest.mark.parametrize("use", [lambda env: env.reset(), evaluate], ids=["frozen", "evaluate"])
def test_a_frozen_normaliser_without_data_refuses_until_it_is_synced(make, use, recwarn):
    env, trained = make(Counter, training=use is evaluate), make_vec(Counter)
    assert not recwarn
    with pytest.raises(ValueError, match=r"has seen no data.*statistics="):
        use(env)
    play(trained)
    fastwrap.sync_envs_normalization(trained, env)
    use(env)
    assert env.state_dict()["obs_rms"] == trained.state_dict()["obs_rms"]
    assert not recwarn


def test_a_name_alone_makes_no_normaliser():
    class NormalizeObservation(gym.ObservationWrapper):
        def observation(self, observation):
            return observation / 2

    assert fastwrap.evaluate(lambda _: 0, NormalizeObservation(Counter()), 1).mean == 6
    play(make_vector(Counter, wrapper=NormalizeObservation, training=False, pipeline="raw"))


def test_a_programs_own_normaliser_is_known_by_its_statistics():
    class Mine(gym.vector.VectorWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.obs_rms, self.update_running_mean = fastwrap.RunningMeanStd(5, (2,)), True

    env = vector.RecordEpisodeStatistics(Mine(vector.SyncVectorEnv([Counter])))
    env.training = False
    assert (env.env.update_running_mean, env.state_dict()["obs_rms"]["count"]) == (False, 5)


def test_a_setting_assigned_outside_the_normaliser_takes_effect():
    venv = make_vec(Counter, frame_stack=2)
    venv.norm_reward, venv.clip_obs = False, 0.5
    venv.reset()
    observations, rewards, *_ = venv.step([0])
    assert (venv.norm_reward, rewards[0], observations.max()) == (False, 1, 0.5)


@pytest.mark.parametrize("options", [{}, {"frame_stack": 2}])
def test_a_vector_env_takes_such_a_setting_too_or_refuses_it(options):
    env = make_vector(Counter, **options)
    env.norm_reward, env.clip_obs = False, 0.5
    env.reset()
    observations, rewards, *_ = env.step([0])
    assert (env.norm_reward, rewards[0], observations.max()) == (False, 1, 0.5)
    assert env.single_observation_space.high.max() == 0.5
    with pytest.raises(ValueError, match="pass norm_obs=False to"):
        env.norm_obs = False
    with (
        vector.make(Counter, **options) as plain,
        pytest.raises(ValueError, match="norm_reward=True"),
    ):
        plain.norm_reward = False
        plain.norm_reward = True


@pytest.mark.parametrize("algorithm", [partial(PPO, n_steps=64), partial(SAC, learning_starts=99)])
def test_sb3s_callbacks_sync_and_save_a_vector_envs_statistics(algorithm, recwarn):
    venv, held_out = (
        vector.to_vec_env(make_vector("Pendulum-v1", training=training, autoreset_mode="SameStep"))
        for training in (True, False)
    )
    callbacks = [
        EvalCallback(held_out, n_eval_episodes=1, eval_freq=64, verbose=0),
        CheckpointCallback(64, ".", save_vecnormalize=True),
    ]
    model = algorithm("MlpPolicy", venv, device="cpu").learn(64, callbacks)
    saved = make_vector("Pendulum-v1", statistics="rl_model_vecnormalize_64_steps.pkl")
    assert held_out.state_dict() == saved.state_dict() == venv.state_dict()
    assert held_out.obs_rms.count > 64
    assert not any("no data" in str(each.message) for each in recwarn)
    if isinstance(model, SAC):  # It learns from what the vector env gave.
        np.testing.assert_equal(model.replay_buffer.next_observations[63], model._last_obs)


def test_under_the_patch_such_an_assignment_stays_idle_as_in_sb3():
    with fastwrap.patch():
        venv = sb3.VecFrameStack(sb3.VecNormalize(sb3.DummyVecEnv([Counter])), 2)
    venv.norm_reward = False
    assert isinstance(venv, fastwrap.VecFrameStack)
    assert venv.venv.norm_reward
