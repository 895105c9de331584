"""Train SB3's PPO on CartPole to a mean return of 475; then save, reload and evaluate it."""

import torch
from stable_baselines3 import PPO

import fastwrap

TARGET = 475
torch.set_num_threads(1)  # Threads only slow so small a network down.

with fastwrap.make("CartPole-v1", 8, seed=0, normalize=True, log_dir="runs/cartpole") as venv:
    model = PPO("MlpPolicy", venv, n_steps=128, batch_size=256, learning_rate=1e-3, seed=0)
    for _ in range(20):
        model.learn(10_000, reset_num_timesteps=False)
        with fastwrap.Pipeline.of(venv).make(8, seed=100) as held_out:
            score = fastwrap.evaluate(model, held_out, 40).mean
        print(f"{model.num_timesteps} steps: {score:.0f}")
        if score >= 495:  # A margin, so that other episodes reach the target too.
            break
    model.save("runs/cartpole/model")
    fastwrap.Pipeline.of(venv).save("runs/cartpole/pipeline.json")  # The policy needs it.

with fastwrap.Pipeline.load("runs/cartpole/pipeline.json").make(8, seed=200) as venv:
    score = fastwrap.evaluate(PPO.load("runs/cartpole/model"), venv, 40).mean
print(f"mean return after reloading: {score:.0f}")
if score < TARGET:
    raise SystemExit(f"that is below {TARGET}")
