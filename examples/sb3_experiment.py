"""A whole experiment with SB3's PPO: three seeds of two settings, evaluated and plotted.

Usage: python sb3_experiment.py [STEPS]. Kill it at any time and run it again, and it ends with the
weights and the logs that it would have had. sb3_experiment.sbatch runs it under Slurm.
"""

import sys
from pathlib import Path

import torch
from stable_baselines3 import PPO

import fastwrap
import fastwrap.sb3

ENV_ID, STEPS = "CartPole-v1", int(sys.argv[1]) if len(sys.argv) > 1 else 40_000
SETTINGS = {"lr-1e-3": 1e-3, "lr-1e-4": 1e-4}
torch.set_num_threads(1)  # The weights depend on it, and threads only slow so small a network down.


def train(folder, learning_rate, seed):
    """Start, resume or load a run."""
    with fastwrap.make(ENV_ID, 8, normalize=True, log_dir=folder, snapshots=True) as venv:
        model = PPO("MlpPolicy", venv, learning_rate, n_steps=64, batch_size=256, seed=1000 * seed)
        return fastwrap.sb3.learn(model, STEPS, folder, every=5000)


def evaluate(model, folder):
    with fastwrap.Pipeline.load(folder / "pipeline.json").make(8, seed=123) as venv:
        return fastwrap.evaluate(model, venv, 8).mean


if __name__ == "__main__":
    for name, learning_rate in SETTINGS.items():
        for seed in range(3):
            folder = Path("runs", name, str(seed))
            model = train(folder, learning_rate, seed)
            print(f"{folder}: mean return {evaluate(model, folder):.0f}")
    folders = [Path("runs", name) for name in SETTINGS]
    fastwrap.plot_results(folders, task_name=ENV_ID, window=20, output="curves.png")
    print("wrote curves.png")
