"""A whole experiment with SB3's PPO: three seeds of two settings, one of them killed and resumed.

Usage: python sb3_experiment.py [STEPS]. Run it again at any time, and it goes on where it stopped.
"""

import multiprocessing
import os
import signal
import sys
from pathlib import Path

import torch
from stable_baselines3 import PPO

import fastwrap

ENV_ID, STEPS = "CartPole-v1", int(sys.argv[1]) if len(sys.argv) > 1 else 40_000
SETTINGS = {"lr-1e-3": 1e-3, "lr-1e-4": 1e-4}
CHECKPOINTS = 4
torch.set_num_threads(1)  # Threads only slow so small a network down.


def train(folder, learning_rate, seed, kill_at=None):
    """Start or resume a run. A checkpoint is one file, with the statistics beside the weights."""
    path = folder / "checkpoint.pt"
    saved = torch.load(path) if path.exists() else {"steps": 0, "statistics": None}
    seed = 10_000_000 * seed + saved["steps"]  # A resumed run should not replay its start.
    with fastwrap.make(
        ENV_ID, 8, seed=seed, log_dir=folder, resume=True, statistics=saved["statistics"]
    ) as venv:
        model = PPO("MlpPolicy", venv, learning_rate, n_steps=64, batch_size=256, seed=seed)
        if saved["steps"]:
            model.set_parameters(saved["parameters"])
            model.num_timesteps = saved["steps"]

        def go_on(*_):
            if kill_at is not None and model.num_timesteps > kill_at:
                os.kill(os.getpid(), signal.SIGKILL)  # As a cluster's scheduler might.
            return True

        while model.num_timesteps < STEPS:
            steps = min(STEPS // CHECKPOINTS, STEPS - model.num_timesteps)
            model.learn(steps, go_on, reset_num_timesteps=False)
            state = {"parameters": model.get_parameters(), "statistics": venv.state_dict()}
            torch.save({"steps": model.num_timesteps, **state}, folder / "checkpoint.draft")
            (folder / "checkpoint.draft").replace(path)  # A kill leaves the old one or the new one.


def evaluate(folder):
    saved = torch.load(folder / "checkpoint.pt")
    with fastwrap.make(ENV_ID, 8, seed=123, statistics=saved["statistics"], training=False) as venv:
        model = PPO("MlpPolicy", venv)
        model.set_parameters(saved["parameters"])
        return fastwrap.evaluate(model, venv, 8).mean


if __name__ == "__main__":
    first = Path("runs/lr-1e-3/0")
    job = multiprocessing.Process(target=train, args=(first, 1e-3, 0, 0.6 * STEPS))
    job.start()
    job.join()
    before = fastwrap.load_results(first)[["r", "l"]]
    print(f"the first job ended with status {job.exitcode}, after {len(before)} episodes")

    for name, learning_rate in SETTINGS.items():
        for seed in range(3):
            folder = Path("runs", name, str(seed))
            train(folder, learning_rate, seed)
            print(f"{folder}: mean return {evaluate(folder):.0f}")

    if not fastwrap.load_results(first)[["r", "l"]].head(len(before)).equals(before):
        raise SystemExit("the resumed run has lost episodes")
    folders = [Path("runs", name) for name in SETTINGS]
    fastwrap.plot_results(folders, task_name=ENV_ID, window=20, output="curves.png")
    print(
        f"wrote curves.png; all {len(before)} episodes from before status {job.exitcode} are in it"
    )
