"""Train one PPO policy for a speaker and a listener, which see and do different things.

Usage: python sb3_multi_agent.py [STEPS]
"""

import sys

from mpe2 import simple_speaker_listener_v4
from stable_baselines3 import PPO

import fastwrap

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 300_000
game = simple_speaker_listener_v4.parallel_env
options = {"pad": True, "agent_indicator": True, "normalize": True}

with fastwrap.make(game, 8, seed=0, log_dir="runs/speaker", **options) as venv:
    model = PPO("MlpPolicy", venv, n_steps=128, batch_size=256, gamma=0.95, seed=0, verbose=1)
    model.learn(steps).save("runs/speaker/model")
    pipeline = fastwrap.Pipeline.of(venv)

with pipeline.make(8, env=game) as venv:
    result = fastwrap.evaluate(model, venv, seeds=range(32))
    agents = venv.get_attr("possible_agents")[0]
for agent, returns in zip(agents, result.returns.reshape(32, len(agents)).T, strict=True):
    print(f"{agent}: mean return {returns.mean():.1f}")
