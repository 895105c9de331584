"""An SB3 run that is killed and run again ends as ``model.learn`` alone would have."""

import os
import shutil
import signal
import socket
import zipfile
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from sb3_contrib import ARS
from stable_baselines3 import A2C, DQN, HerReplayBuffer
from stable_baselines3.common import buffers
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.envs import BitFlippingEnv

import fastwrap
from fastwrap import replay
from fastwrap._checkpoint.runs.folder import RunFolder
from fastwrap._checkpoint.snapshots import packing
from fastwrap._compat.patch.sb3.buffers import NStepReplayBuffer
from fastwrap.sb3 import learn

from envs import Counter
from support import TESTS, run_python

RUNS = str(Path(__file__).with_name("runs.py"))
RARER = [
    "ppo-sde",
    "ppo-lander",
    "ppo-lstm",
    "a2c-peers",
    "sac-n-steps",
    "dqn-workers",
    "dqn-atari",
]


@pytest.mark.parametrize(
    "names",
    [
        ["ppo", "dqn"],
        pytest.param(["a2c-sde", "sac-sde", "td3-noise", *RARER], marks=pytest.mark.sweep),
    ],
    ids=["two", "the rest"],
)
def test_killed_runs_end_with_the_same_weights_and_logs(names):
    result = run_python("-W", "ignore", RUNS, *names)
    assert result.stdout.split() == names, result.stderr


def model(algorithm=A2C, env_id="CartPole-v1", gamma_of_env=0.99, **options):
    venv = fastwrap.make(env_id, 2, n_workers=0, normalize=True, gamma=gamma_of_env)
    return algorithm("MlpPolicy", venv, **{"seed": 0, **options})


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"seed": 1}, {}, "seed was 0, and is now 1"),
        ({"learning_rate": lambda left: 7e-4 * left}, {}, "learning_rate was"),
        ({"policy_kwargs": {"net_arch": [8]}}, {}, "policy was"),
        ({"algorithm": DQN}, {}, "is of another run"),
        ({"gamma_of_env": 0.9}, {}, "env's gamma was 0.99, and is now 0.9"),
        ({"env_id": "CartPole-v0"}, {}, "was 500, and is now 200"),
        ({}, {"total_timesteps": 10}, "total_timesteps was 20, and is now 10"),
        ({}, {"callback": CheckpointCallback(5, "models")}, "callback 1 was"),
    ],
)
def test_a_checkpoint_of_other_settings_is_refused_and_kept(options, arguments, message):
    learn(model(), 20, "run")
    before = Path("run/checkpoint.zip").read_bytes()
    with pytest.raises(ValueError, match=message):
        learn(model(**options), **{"total_timesteps": 20, "folder": "run", **arguments})
    assert Path("run/checkpoint.zip").read_bytes() == before


def test_any_changed_byte_is_reported_as_damage():
    learn(model(DQN, buffer_size=10, policy_kwargs={"net_arch": []}), 20, "run")
    path = Path("run/checkpoint.zip")
    data = path.read_bytes()
    places = {*range(100), *range(0, len(data), 37), *range(len(data) - 400, len(data))}
    changed = (data[:i] + bytes([data[i] ^ 1 << i % 8]) + data[i + 1 :] for i in places)
    with closing(RunFolder("run")) as run:
        for damaged in [b"", data[:-100], data + b"\n", *changed]:
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"checkpoint\.zip: it is damaged"):
                run.read()


def test_a_checkpoint_that_was_zipped_to_expand_is_refused():
    Path("run").mkdir()
    with zipfile.ZipFile("run/checkpoint.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("run.json", bytes(1 << 20))
    with pytest.raises(ValueError, match=r"checkpoint\.zip.*max_expansion"):
        learn(model(), 20, "run", max_expansion=1 << 19)


class Connected(BaseCallback):
    def _on_step(self):
        raise AssertionError("it is too late to refuse")


def test_what_cannot_be_saved_is_named_before_any_step():
    callback, handler = Connected(), signal.getsignal(signal.SIGTERM)
    with socket.socket() as callback.link, pytest.raises(ValueError, match=r"\.link: a socket"):
        learn(model(), 20, "run", callback=callback)
    assert signal.getsignal(signal.SIGTERM) == handler


def test_two_jobs_cannot_train_in_one_folder():
    with closing(RunFolder("run")), pytest.raises(RuntimeError, match="another process"):
        learn(model(), 20, "run")


@pytest.mark.filterwarnings("ignore:the run may not go on bit for bit")
def test_format_1_still_loads():
    Path("run").mkdir()
    shutil.copy(TESTS / "fixtures" / "checkpoint-1.zip", "run/checkpoint.zip")
    trained = learn(model(policy_kwargs={"net_arch": []}), 20, "run")
    assert trained.policy.action_net.bias.tolist() == [0.011004334315657616, -0.011004334315657616]
    assert trained.env.obs_rms.count == pytest.approx(22, abs=0.01)


class Meddling(BaseCallback):
    """Changes the model early in the run, and crashes later if it is told to."""

    def _on_step(self):
        if self.num_timesteps == 10:
            self.model.policy.mlp_extractor.requires_grad_(False)
            self.model.rollout_buffer.gae_lambda = 0.5
            self.model.lr_schedule = lambda left: 0.01 * left
        if self.num_timesteps == 36 and Path("crash").exists():
            Path("crash").unlink()
            raise KeyboardInterrupt
        return True


def test_what_a_callback_changes_in_the_model_is_resumed():
    def weights(folder):
        return learn(model(), 60, folder, 10, Meddling()).policy.parameters_to_vector().tolist()

    expected = weights("unbroken")
    Path("crash").touch()
    with pytest.raises(KeyboardInterrupt):
        weights("broken")
    assert weights("broken") == expected


@pytest.mark.parametrize("n_workers", [0, 1])
def test_another_argument_of_the_users_own_env_is_refused(n_workers):
    def train(tag):
        with fastwrap.make(Counter, env_kwargs={"tag": tag}, n_workers=n_workers) as venv:
            learn(A2C("MlpPolicy", venv, seed=0), 5, "run")

    train(1), train(1)
    with pytest.raises(ValueError, match=r"Counter\.tag was 1, and is now 2"):
        train(2)


def test_an_algorithm_with_its_own_loop_is_refused():
    with pytest.raises(ValueError, match="ARS cannot be resumed exactly"):
        learn(model(ARS), 20, "run")


def test_a_checkpoint_from_a_gpu_opens_without_one(monkeypatch):
    """Each tensor is made to say where it would have been."""
    trained, save = learn(model(), 20, "run"), packing.dumps

    def as_on_a_gpu(root):
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "device", "cuda:7", raising=False)
            return save(root)

    with monkeypatch.context() as patch:
        patch.setattr(packing, "dumps", as_on_a_gpu)
        learn(model(), 20, "gpu")
    ours, theirs = (learn(model(), 40, folder).policy for folder in ("run", "gpu"))
    assert ours.parameters_to_vector().tolist() == theirs.parameters_to_vector().tolist()
    assert ours.parameters_to_vector().tolist() != trained.policy.parameters_to_vector().tolist()


class Trader(gym.Env):
    observation_space, action_space = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Discrete(2)

    def __init__(self, data, config):
        self.prices, self.config = np.array(data, np.float32), config
        self.luck = np.random.default_rng().random(3)  # It is drawn afresh in every job.

    def reset(self, *, seed=None, options=None):
        return self.prices[:1].copy(), {}

    def step(self, action):
        return self.prices[:1] * self.config["level"], 0.0, False, False, {}


class Raising(BaseCallback):
    def __init__(self, config):
        super().__init__()
        self.config = config

    def _on_step(self):
        self.config["level"] += 1
        return True


def test_a_number_from_a_config_is_given_data_too():
    class Broker(Counter):
        def __init__(this, config):
            super().__init__()
            this.name, this.fee = "broker", config["fee"]
            this.luck = np.random.default_rng().random()

    def train(fee):
        with fastwrap.make(lambda: Broker({"fee": fee})) as venv:
            learn(A2C("MlpPolicy", venv, seed=0), 5, "run")

    train(1), train(1)
    with pytest.raises(ValueError, match=r"other data: Broker\.fee in env 0"):
        train(2)


@pytest.mark.parametrize("n_workers", [0, 1])
@pytest.mark.sweep
def test_other_training_data_is_refused_by_name(n_workers):
    def train(data, n_workers):
        with fastwrap.make(lambda: Trader(data, {"level": 1}), 2, n_workers=n_workers) as venv:
            learn(A2C("MlpPolicy", venv, seed=0), 10, "run")
            return venv.get_attr("luck")[0].tolist()

    assert train([1, 2], 0) == train([1, 2], n_workers)
    with pytest.raises(ValueError, match=r"other data: Trader\.prices in env 0"):
        train([1, 3], n_workers)


def test_a_dict_that_a_callback_changes_still_reaches_the_envs():
    def train(steps):
        config = {"level": 0}
        with fastwrap.DummyVecEnv([lambda: Trader([1], config)]) as venv:
            learn(A2C("MlpPolicy", venv, seed=0), steps, "run", callback=Raising(config))
            return venv.step([0])[0].item()

    assert [train(5), train(10)] == [5, 10]


@pytest.mark.parametrize(
    "cls",
    [
        *(buffers.ReplayBuffer, buffers.NStepReplayBuffer, buffers.DictReplayBuffer),
        *(replay.ReplayBuffer, NStepReplayBuffer, replay.DictReplayBuffer, HerReplayBuffer),
    ],
    ids=lambda cls: f"{cls.__module__}.{cls.__name__}",
)
def test_every_kind_of_replay_buffer_opens_without_trust(cls):
    has_goals = "Dict" in cls.__name__ or cls is HerReplayBuffer

    def train(steps, folder):
        venv = fastwrap.DummyVecEnv([lambda: BitFlippingEnv(3) if has_goals else CartPoleEnv()])
        options = {"replay_buffer_class": cls, "buffer_size": 50, "learning_starts": 8, "seed": 0}
        policy = "MultiInputPolicy" if has_goals else "MlpPolicy"
        learner = DQN(policy, venv, exploration_initial_eps=0.05, **options)
        learn(learner, steps, folder)
        return learner.policy.parameters_to_vector().tolist()

    assert train(12, "stopped") != train(24, "stopped") == train(24, "whole")


class Touching:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_replay_buffer_runs_no_code_unless_it_is_trusted():
    first = model(DQN, buffer_size=50)
    first.replay_buffer.note = Touching()
    learn(first, 20, "run")
    with pytest.raises(ValueError, match=r"checkpoint\.zip.*mkdir.*trust=True"):
        learn(model(DQN, buffer_size=50), 20, "run")
    assert not Path("ran").exists()
    with pytest.raises(ValueError, match=r"checkpoint\.zip.*max_expansion"):
        learn(model(DQN, buffer_size=50), 20, "run", trust=True, max_expansion=100)
    assert Path("ran").exists()
