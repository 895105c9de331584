"""SB3 runs that get killed. ``python runs.py NAME...`` checks each, and prints its name.

Importing torch takes longer than these runs, so each job is a fork of this process, which has
built nothing. It starts with generators of its own, as a new process would.
"""

import os
import random
import signal
import sys
import traceback
import zipfile
from pathlib import Path

import numpy as np
import torch
import torch._dynamo  # The first optimiser would import it in each job.
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common import callbacks, env_util, noise, vec_env

import fastwrap
from fastwrap import sb3
from fastwrap.replay import ReplayBuffer

from support import normalizing

STEPS, EVERY = 400, 90
SMALL = {"policy_kwargs": {"net_arch": [16]}, "learning_rate": lambda left: 3e-3 * left}
ON_POLICY = {"n_steps": 16, **SMALL}
OFF_POLICY = {
    "learning_starts": 120,
    "train_freq": 4,
    "batch_size": 16,
    "buffer_size": 300,
    **SMALL,
}
SDE = {"use_sde": True, "sde_sample_freq": 5}
FRAMES = {"policy_kwargs": {"net_arch": [], "features_extractor_kwargs": {"features_dim": 8}}}


def drifting():
    return noise.OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.3))


#: By name, the algorithm, the env and the model's arguments.
SETUPS = {
    "ppo": lambda: (PPO, "CartPole-v1", {**ON_POLICY, "batch_size": 16, "n_epochs": 1}),
    "a2c-sde": lambda: (A2C, "Pendulum-v1", {**ON_POLICY, **SDE}),
    "dqn": lambda: (DQN, "CartPole-v1", {**OFF_POLICY, "target_update_interval": 50}),
    "sac-sde": lambda: (SAC, "Pendulum-v1", {**OFF_POLICY, **SDE}),
    "td3-noise": lambda: (TD3, "Pendulum-v1", {**OFF_POLICY, "action_noise": drifting()}),
    "ppo-sde": lambda: (
        PPO,
        "Hopper-v5",
        {**ON_POLICY, **SDE, "batch_size": 32, "clip_range": lambda left: 0.1 + left / 5},
    ),
    "ppo-lander": lambda: (PPO, "LunarLander-v3", {**ON_POLICY, "batch_size": 32}),
    "ppo-lstm": lambda: (RecurrentPPO, "CartPole-v1", {**ON_POLICY, "n_epochs": 1}),
    "a2c-peers": lambda: (A2C, "CartPole-v1", ON_POLICY),
    "sac-n-steps": lambda: (SAC, "Pendulum-v1", {**OFF_POLICY, "n_steps": 3}),
    "dqn-workers": lambda: (DQN, "CartPole-v1", OFF_POLICY),
    "dqn-atari": lambda: (
        DQN,
        "ALE/Breakout-v5",
        {**OFF_POLICY, **FRAMES, "train_freq": 16, "replay_buffer_class": ReplayBuffer},
    ),
}


class Killer(callbacks.BaseCallback):
    """What it is to do is in the class, which no checkpoint holds."""

    order = None

    def _on_step(self):
        step, how = Killer.order or (STEPS * 2, None)
        if self.num_timesteps >= step and how == "mid-save":
            zipfile.ZipFile.close = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        elif self.num_timesteps >= step:
            os.kill(os.getpid(), how)
        return True


def make(name, env_id, seed, folder=None, workers=0):
    if name.endswith("peers"):
        venv = vec_env.VecNormalize(env_util.make_vec_env(env_id, 2, seed), training=bool(folder))
        return fastwrap.VecMonitor(venv, folder and f"{folder}/", override_existing=False)
    limit = {"max_num_frames_per_episode": 300} if "ALE" in env_id else {"max_episode_steps": 30}
    options = {"log_dir": folder} if folder else {"training": False}
    return normalizing(fastwrap.make)(
        env_id, 2, seed=seed, n_workers=workers, env_kwargs=limit, snapshots=True, **options
    )


def train(name, folder, order=None, *, is_plain=False):
    Killer.order = order
    algorithm, env_id, options = SETUPS[name]()
    workers = 2 * (name.endswith("workers") and order is not None)
    policy = "CnnPolicy" if "ALE" in env_id else "MlpLstmPolicy" if "lstm" in name else "MlpPolicy"
    with make(name, env_id, 0, folder, workers) as venv:
        model = algorithm(policy, venv, seed=0, **options)
        evaluation = callbacks.EvalCallback(
            make(name, env_id, 9), n_eval_episodes=2, eval_freq=70, deterministic=False, verbose=0
        )
        if is_plain:
            model.learn(STEPS, [evaluation, Killer()])
        else:
            sb3.learn(model, STEPS, folder, EVERY, [evaluation, Killer()])
        weights = torch.nn.utils.parameters_to_vector(model.policy.parameters()).tolist()
        Path(folder, "result").write_text(repr([weights, evaluation.last_mean_reward]))


def job(*arguments, **options):
    """The exit status of ``train`` in a process of its own."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    for seed in (random.seed, np.random.seed, torch.seed):
        seed()
    try:
        train(*arguments, **options)
    except SystemExit as ending:
        os._exit(ending.code)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def outcome(folder):
    logs = {
        path.name: [row.rpartition(",")[0] for row in path.read_text().splitlines()[2:]]
        for path in Path(folder).glob("*monitor.csv")
    }
    assert logs and all(logs.values())
    return Path(folder, "result").read_text(), logs


def verify(name):
    assert job(name, f"{name}/plain", is_plain=True) == 0
    folder = f"{name}/killed"
    assert job(name, folder, (70, signal.SIGKILL)) == -9  # Only the start is saved.
    assert job(name, folder, (140, "mid-save")) == -9
    assert Path(folder, "checkpoint.draft").exists()
    assert job(name, folder, (230, signal.SIGTERM)) == 143
    assert job(name, folder, (390, signal.SIGKILL)) == -9
    assert job(name, folder) == 0
    assert outcome(folder) == outcome(f"{name}/plain")
    Path(folder, "result").unlink()
    assert job(name, folder, (0, signal.SIGKILL)) == 0  # It takes no step.
    assert outcome(folder) == outcome(f"{name}/plain")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        verify(name)
        print(name, flush=True)
