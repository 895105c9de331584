"""Train SB3's PPO on an Atari game. Usage: python sb3_atari.py [ENV_ID [STEPS]]"""

import sys

from stable_baselines3 import PPO

import fastwrap

env_id = sys.argv[1] if len(sys.argv) > 1 else "BreakoutNoFrameskip-v4"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 10_000_000

with fastwrap.make(env_id, 8, seed=0, log_dir="runs/atari") as venv:
    model = PPO(
        "CnnPolicy",
        venv,
        n_steps=128,
        batch_size=256,
        n_epochs=4,
        learning_rate=lambda remaining: 2.5e-4 * remaining,
        clip_range=0.1,
        ent_coef=0.01,
        seed=0,
        verbose=1,
    )
    model.learn(steps).save("runs/atari/model")
print("Saved runs/atari/model.zip. To see the learning curve: fastwrap plot runs/atari")
