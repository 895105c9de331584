"""Loading a million episodes, beside SB3's reader."""

import tempfile
from contextlib import closing
from functools import partial

import numpy as np
from stable_baselines3.common import monitor

import fastwrap

from harness import publish, timed, times


def compare(label, **extra):
    rng = np.random.default_rng(0)
    episodes = enumerate(zip(rng.normal(0, 99, 10**6), rng.integers(1, 999, 10**6), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        with closing(fastwrap.ResultsWriter(folder, extra_keys=list(extra))) as writer:
            for i, (r, length) in episodes:
                writer.write_row({"r": round(r, 6), "l": length, "t": round(i * 0.37, 6), **extra})
        readers = {module: partial(module.load_results, folder) for module in (fastwrap, monitor)}
        ours, theirs = (read() for read in readers.values())
        assert np.allclose(ours[["r", "l", "t"]], theirs[["r", "l", "t"]])
        rates = timed(readers, 9)
    seconds = [f"{1 / np.median(each):.2f}" for each in rates.values()]
    return [label, *seconds, times(*reversed(rates.values()))]


if __name__ == "__main__":
    rows = [compare("`r,l,t`"), compare("with quoted text", note="a, b")]
    publish("logs", ["A million episodes", "fastwrap, s", "SB3, s", "Time against SB3's"], rows)
