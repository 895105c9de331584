"""How much of the gain reaches a learner: SB3's PPO on Breakout, with only the envs changed."""

import time
from contextlib import closing

from stable_baselines3 import PPO

import fastwrap
from fastwrap._cli import peers
from fastwrap._pipelines.sources import resolve

from harness import per_second, publish, times

ENV_ID, COUNT, ROLLOUT = "BreakoutNoFrameskip-v4", 8, 128

if __name__ == "__main__":
    with (
        fastwrap.make(ENV_ID, COUNT, seed=0) as ours,
        closing(peers.sb3(resolve(ENV_ID), COUNT, "SubprocVecEnv")) as theirs,
    ):
        options = {"n_steps": ROLLOUT, "batch_size": 256, "n_epochs": 4, "seed": 0, "device": "cpu"}
        models, rates = [PPO("CnnPolicy", venv, **options) for venv in (ours, theirs)], ([], [])
        for _ in range(10):
            for model, each in zip(models, rates, strict=True):
                began = time.perf_counter()
                model.learn(COUNT * ROLLOUT, reset_num_timesteps=False)
                each.append(1 / (time.perf_counter() - began))
    rates = [each[1:] for each in rates]  # The first round starts the envs.
    row = [
        f"Breakout x{COUNT}",
        *(per_second(each, COUNT * ROLLOUT) for each in rates),
        times(*rates),
    ]
    publish(
        "training", ["PPO on the CPU", "Steps/s on `make`", "On SB3 subprocess", "Ratio"], [row]
    )
