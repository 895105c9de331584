"""Train SB3's SAC on a rendered MuJoCo env and its state.

Usage: MUJOCO_GL=egl python sb3_pixels.py [ENV_ID [STEPS]]
"""

import sys

from stable_baselines3 import SAC

import fastwrap
from fastwrap.replay import DictReplayBuffer

env_id = sys.argv[1] if len(sys.argv) > 1 else "InvertedPendulum-v5"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 20_000
options = {
    "pipeline": "pixels",
    "render": True,
    "normalize": True,
    "env_kwargs": {"width": 128, "height": 128},
    "screen_size": 64,
    "frame_skip": 2,
    "frame_stack": 3,
}

with fastwrap.make(env_id, 2, seed=0, log_dir="runs/pixels", **options) as venv:
    model = SAC(
        "MultiInputPolicy",
        venv,
        buffer_size=100_000,
        replay_buffer_class=DictReplayBuffer,
        batch_size=64,
        seed=0,
        verbose=1,
    )
    model.learn(steps).save("runs/pixels/model")
    pipeline = fastwrap.Pipeline.of(venv)

with pipeline.make(2) as venv:
    result = fastwrap.evaluate(model, venv, seeds=range(4))
print(f"mean return {result.mean:.1f} over {len(result.returns)} seeds")
