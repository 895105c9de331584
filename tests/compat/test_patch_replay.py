"""With ``replay=True``, SB3's algorithms get our buffers and end with the same weights."""

import multiprocessing
import pickle
import sys
from functools import partial

import gymnasium as gym
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import fastwrap
from fastwrap import replay

from envs import Random, image_space, vector_space

# The buffer wraps around before the end.
TINY = {"buffer_size": 40, "learning_starts": 10, "batch_size": 8, "gamma": 0.9, "seed": 0}
TORQUE = spaces.Box(-1, 1, (2,))
CAMERA = image_space(36, 36, 1)


def is_ours(buffer):
    return type(buffer).__module__.startswith("fastwrap.")


def model_of(algorithm, policy, venv, **options):
    return algorithm(policy, venv, policy_kwargs={"net_arch": [8]}, **TINY, **options)


def random_envs(*both_spaces):
    return make_vec_env(partial(Random, *both_spaces), 2)


def dqn(**options):
    return model_of(DQN, "CnnPolicy", VecFrameStack(random_envs(CAMERA), 4), **options)


def sac(**options):
    return model_of(SAC, "MlpPolicy", VecNormalize(random_envs(vector_space(), TORQUE)), **options)


def dict_dqn():
    space = spaces.Dict(camera=CAMERA, joints=vector_space(), gear=spaces.Discrete(3))
    return model_of(DQN, "MultiInputPolicy", random_envs(space))


def her():
    env = BitFlippingEnv(4, max_steps=4)
    return model_of(DQN, "MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer)


def overwriting():
    options = {"handle_timeout_termination": False}
    return sac(optimize_memory_usage=True, replay_buffer_kwargs=options)


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters())


@pytest.mark.parametrize(
    ("build", "kept_because"),
    [
        pytest.param(dqn, None, id="DQN"),
        pytest.param(partial(dqn, n_steps=3), None, id="DQN, n-step"),
        pytest.param(dict_dqn, None, id="DQN, Dict"),
        pytest.param(sac, None, id="SAC"),
        pytest.param(partial(sac, n_steps=4), None, id="SAC, n-step"),
        pytest.param(her, "left HerReplayBuffer as it is: it is a subclass", id="HER"),
        pytest.param(overwriting, "left ReplayBuffer as it is: with optimize_", id="overwriting"),
    ],
)
def test_training_ends_with_the_same_weights(build, kept_because):
    theirs = build()
    untrained = weights(theirs)
    theirs.learn(60)
    with fastwrap.patch(replay=True) as patched:
        ours = build().learn(60)
    assert torch.equal(weights(ours), weights(theirs))
    assert not torch.equal(weights(ours), untrained)
    assert isinstance(ours.replay_buffer, type(theirs.replay_buffer))
    assert is_ours(ours.replay_buffer) == (kept_because is None)
    last_line = patched.report().splitlines()[-1]
    assert (kept_because or "a saved replay buffer needs fastwrap") in last_line


def buffer(cls=buffers.ReplayBuffer, **options):
    return cls(10, vector_space(), TORQUE, **options)


def test_buffers_are_replaced_only_while_that_is_asked_for():
    with fastwrap.patch() as patched:
        assert not is_ours(buffer())
        assert "only under --replay" in patched.report()
        with fastwrap.patch(replay=True):
            fastwrap.patch().close()
            assert is_ours(buffer())
        assert not is_ours(buffer())
        fastwrap.patch(replay=True)
    with fastwrap.patch():
        assert not is_ours(buffer())


def test_an_n_step_buffer_that_is_built_by_hand():
    n_step = partial(buffer, buffers.NStepReplayBuffer)
    theirs = n_step()
    with fastwrap.patch(replay=True):
        ours = n_step()
        assert (is_ours(ours), ours.n_steps, ours.gamma) == (True, theirs.n_steps, theirs.gamma)
        assert not is_ours(n_step(n_steps=1))
        assert type(pickle.loads(pickle.dumps(theirs))) is buffers.NStepReplayBuffer
        with pytest.raises(NotImplementedError):
            buffers.NStepReplayBuffer(10, vector_space(), TORQUE, "cpu", 1, True, False)


def test_a_spawned_process_follows():
    check = """
from gymnasium.spaces import Discrete
from stable_baselines3.common.buffers import ReplayBuffer
assert type(ReplayBuffer(10, Discrete(2), Discrete(2))).__module__ == "fastwrap.replay"
"""
    with fastwrap.patch(replay=True):
        process = multiprocessing.get_context("spawn").Process(target=exec, args=[check])
        process.start()
    process.join()
    assert process.exitcode == 0


def hide_fastwrap(monkeypatch):
    """Importing any part of it fails from now on."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "fastwrap"]:
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored")  # SB3 says so of its own buffer.
@pytest.mark.parametrize("n_steps", [1, 3])
def test_the_model_loads_without_fastwrap_and_the_buffer_with_it(n_steps, monkeypatch):
    with fastwrap.patch(replay=True):
        saved = model_of(DQN, "MlpPolicy", "CartPole-v1", n_steps=n_steps).learn(20)
        saved.save("model")
        saved.save_replay_buffer("buffer")
    with monkeypatch.context() as without_fastwrap:
        hide_fastwrap(without_fastwrap)
        model = DQN.load("model", gym.make("CartPole-v1"))
        assert torch.equal(weights(model), weights(saved))
        model.learn(20)
        with pytest.raises(ModuleNotFoundError, match="fastwrap"):
            model.load_replay_buffer("buffer")
    model.load_replay_buffer("buffer")
    loaded = model.replay_buffer
    assert (type(loaded), loaded.size(), loaded.n_steps) == (replay.ReplayBuffer, 20, n_steps)
    model.learn(20)
