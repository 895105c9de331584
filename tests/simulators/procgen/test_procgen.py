"""The real Procgen. It needs Python 3.10 and NumPy 1, so `.ci/python oldest` runs these."""

from pathlib import Path

import numpy as np
from procgen import ProcgenEnv

import fastwrap
from fastwrap import vector


def play(venv, steps=1100):
    rng = np.random.default_rng(0)
    return venv.reset(), [venv.step(rng.integers(15, size=2)) for _ in range(steps)]


def test_the_recipe_is_the_usual_chain():
    chain = fastwrap.VecExtractDictObs(ProcgenEnv(2, "starpilot", rand_seed=3), "rgb")
    monitor = fastwrap.VecMonitor(chain, keep_buf=100)
    first, expected = play(fastwrap.VecNormalize(monitor, ob=False))
    with fastwrap.make("procgen-starpilot-v0", 2, seed=3, normalize=True, log_dir="logs") as venv:
        ours, got = play(venv)
    assert np.array_equal(ours, first.transpose(0, 3, 1, 2))
    assert np.array_equal([step[1] for step in got], [step[1] for step in expected])
    assert max(step[1].max() for step in got) not in (0, 1)
    episodes = sum(step[2].sum() for step in got)
    assert episodes == len(monitor.epret_buf) > 0
    assert len(Path("logs/monitor.csv").read_text().splitlines()) == 2 + episodes


def test_batch_wrappers_and_the_vector_api():
    venv = fastwrap.VecWarpFrame(ProcgenEnv(2, "coinrun"), 32, 32)
    venv = fastwrap.VecScaledFloatFrame(venv, np.float16)
    frames = play(venv, 1)[0]["rgb"]
    assert (frames.shape, frames.dtype) == ((2, 32, 32, 1), np.float16)
    assert 0 < frames.max() <= 1
    with vector.make("procgen-coinrun-v0", 2, autoreset_mode="SameStep", normalize=True) as env:
        env.reset()
        assert env.step(np.zeros(2, int))[0] in env.observation_space
