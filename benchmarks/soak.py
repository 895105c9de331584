"""Millions of steps under interrupts, signals, suspensions and kills. Every result is checked."""

import os
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from chaos import Tormentor
from harness import publish, tree_memory

ENVS, STRIKES_PER_REPORT = 32, 20
JOBS = {
    "VecEnv, forkserver": ("0", "VecEnv", {"context": "forkserver", "n_workers": 4}),
    "VecEnv, fork, spares": ("0", "VecEnv", {"context": "fork", "spares": 8}),
    "Vector, spawn, portable": ("1", "vector", {"context": "spawn", "n_workers": 4}),
    "Vector, fresh, `batch_size`": (
        "0",
        "vector",
        {"context": "fresh", "n_workers": 4, "batch_size": 16},
    ),
}


def footprint(tormentor):
    return tree_memory(tormentor.caller) / 1e6, tormentor.caller.num_fds()


def soak(name, steps):
    os.environ["FASTWRAP_PORTABLE_IPC"], api, options = JOBS[name]
    with Tormentor(name, api, ENVS, **options) as tormentor:
        while tormentor.report()[0] < steps / 20:
            time.sleep(0.1)
        before = footprint(tormentor)
        while tormentor.report()[0] < steps:
            for _ in range(STRIKES_PER_REPORT):
                tormentor.strike()
            time.sleep(0.5)
        counts, after = tormentor.report(), footprint(tormentor)
    changes = [f"{first:.0f} to {last:.0f}" for first, last in zip(before, after, strict=True)]
    return [name, *(f"{count:,}" for count in counts), *changes]


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else 500_000
    header = ["Job", "Results checked", "Ctrl-C", "Other signals", "Restarts"]
    publish("soak", [*header, "Total PSS, MB", "Descriptors"], [soak(job, steps) for job in JOBS])
