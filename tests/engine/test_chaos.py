"""Interrupts, signals, suspensions and kills at random moments. Every result is checked."""

import pytest

from chaos import Tormentor


def torment(seed, api, **options):
    with Tormentor(seed, api, 4, **options) as tormentor:
        for _ in range(3):
            tormentor.kill()
            for _ in range(25):
                tormentor.strike()
            checked = tormentor.report()[0]
        while (counts := tormentor.report())[0] < checked + 200 or not all(counts):
            tormentor.strike()


@pytest.mark.parametrize("portable", ["0", "1"])
@pytest.mark.parametrize("api", ["VecEnv", "vector"])
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn", "fresh"])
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
