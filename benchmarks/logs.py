"""Loading a million episodes, beside SB3's reader."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from stable_baselines3.common import monitor

import fastwrap

from harness import publish, timed, times


def compare(label, columns, suffix):
    rng = np.random.default_rng(0)
    episodes = enumerate(zip(rng.normal(0, 99, 10**6), rng.integers(1, 999, 10**6), strict=True))
    rows = "".join(f"{r:.6f},{length},{i * 0.37:.6f}{suffix}\r\n" for i, (r, length) in episodes)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "monitor.csv").write_bytes(
            f'#{{"t_start": 1.0}}\n{columns}\r\n{rows}'.encode()
        )
        readers = {module: partial(module.load_results, folder) for module in (fastwrap, monitor)}
        ours, theirs = (read() for read in readers.values())
        assert np.allclose(ours[["r", "l", "t"]], theirs[["r", "l", "t"]])
        rates = timed(readers, 9)
    seconds = [f"{1 / np.median(each):.2f}" for each in rates.values()]
    return [label, *seconds, times(*reversed(rates.values()))]


if __name__ == "__main__":
    rows = [compare("`r,l,t`", "r,l,t", ""), compare("with quoted text", "r,l,t,note", ',"a, b"')]
    publish("logs", ["A million episodes", "fastwrap, s", "SB3, s", "Time against SB3's"], rows)
