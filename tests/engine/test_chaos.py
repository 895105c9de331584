"""Interrupts, signals, suspensions and kills at random moments. Every result is checked."""

import itertools

import pytest

from chaos import Tormentor


def torment(seed, api, **options):
    with Tormentor(seed, api, 4, **options) as tormentor:
        for _ in range(3):
            tormentor.wake(tormentor.kill)
            for _ in range(25):
                tormentor.wake()
            checked = tormentor.report()[0]
        while (counts := tormentor.report())[0] < checked + 200 or not all(counts):
            tormentor.wake()


# Each start method meets both APIs and both transports, and each API both transports.
@pytest.mark.sweep
@pytest.mark.parametrize(
    ("method", "api", "portable"),
    [
        *itertools.product(["fork"], ["VecEnv", "vector"], "01"),
        *itertools.product(["forkserver", "fresh"], ["VecEnv"], "0"),
        *itertools.product(["forkserver", "fresh"], ["vector"], "1"),
        ("spawn", "VecEnv", "1"),
        ("spawn", "vector", "0"),
    ],
)
def test_in_lock_step(method, api, portable, monkeypatch):
    monkeypatch.setenv("FASTWRAP_PORTABLE_IPC", portable)
    torment(f"{method} {api} {portable}", api, context=method, n_workers=2)


@pytest.mark.parametrize(
    ("api", "options"),
    [
        ("VecEnv", {"spares": 2}),
        ("vector", {"spares": 2}),
        ("vector", {"batch_size": 2, "n_workers": 2}),
        ("vector", {"batch_size": 2, "n_workers": 2, "ordered": True}),
    ],
    ids=str,
)
def test_with_overlap(api, options):
    torment(f"{api} {options}", api, context="fork", **options)
