"""Train SB3's DQN on an Atari game, with a replay buffer of a million transitions.

Usage: python sb3_dqn.py [ENV_ID [STEPS]]
"""

import sys

from stable_baselines3 import DQN

import fastwrap
from fastwrap.replay import ReplayBuffer

env_id = sys.argv[1] if len(sys.argv) > 1 else "BreakoutNoFrameskip-v4"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 10_000_000

with fastwrap.make(env_id, 1, seed=0, log_dir="runs/dqn") as venv:
    model = DQN(
        "CnnPolicy",
        venv,
        buffer_size=1_000_000,
        replay_buffer_class=ReplayBuffer,
        learning_starts=min(100_000, steps // 2),
        target_update_interval=1000,
        exploration_final_eps=0.01,
        seed=0,
        verbose=1,
    )
    model.learn(steps).save("runs/dqn/model")
model.save_replay_buffer("runs/dqn/buffer")
buffer = model.replay_buffer
print(f"Saved in runs/dqn. {buffer.size():,} transitions take {buffer.nbytes / 1e6:,.1f} MB.")
