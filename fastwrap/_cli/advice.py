"""For ``fastwrap bench``: whether spares, a batch size or more cores would help an env."""

import statistics
import time
from contextlib import closing
from typing import Any

import fastwrap
from fastwrap._cli.timing import (
    LEARNER_SECONDS,
    after_learner,
    main_process_seconds,
    ratio,
    settled_rate,
    stepping,
    without_spinning,
)
from fastwrap._simulators.source import Source

_PLAY_SECONDS, _RESETS = 1.0, 3
# Below these, a reset is too small a part of an env's time, or too short, to be worth a process.
_RESET_SHARE, _RESET_SECONDS = 0.1, 1e-3
_CLEAR_GAIN = 1.1


def measure_resets(source: Source, env_kwargs: dict[str, Any] | None = None) -> dict[str, Any]:
    """The seconds of one bare reset, and their share of random play, if any episode ended."""
    resets: list[float] = []
    with source.make(**env_kwargs or {}) as env:

        def reset() -> None:
            began = time.perf_counter()
            env.reset()
            resets.append(time.perf_counter() - began)

        env.reset(seed=0)  # The first may load the simulator.
        began = time.perf_counter()
        while (elapsed := time.perf_counter() - began) < _PLAY_SECONDS:
            if any(env.step(env.action_space.sample())[2:4]):
                reset()
        share = round(sum(resets) / elapsed, 3) if resets else None
        while len(resets) < _RESETS:
            reset()
    seconds = statistics.median(resets)
    helps = share is not None and share >= _RESET_SHARE and seconds >= _RESET_SECONDS
    return {"seconds": round(seconds, 6), "share": share, "spares_would_help": helps}


def measure_batch_size(env_id: str, num_envs: int, rounds: int, **options: Any) -> dict[str, Any]:
    """The speed of stepping half of the envs against lock step, each beside a learner."""
    half = num_envs // 2
    with (
        closing(
            fastwrap.vector.make(env_id, num_envs, seed=0, batch_size=half, **options)
        ) as partial,
        closing(fastwrap.vector.make(env_id, num_envs, seed=0, **options)) as whole,
    ):
        steps = [after_learner(stepping(env)) for env in (partial, whole)]
        rates = [[settled_rate(step) for step in steps] for _ in range(rounds)]
    gain = ratio([half * each[0] for each in rates], [num_envs * each[1] for each in rates]).median
    return {"batch_size": half, "relative": round(gain, 3), "would_help": gain >= _CLEAR_GAIN}


def measure_main_process(
    env_id: str, num_envs: int, n_workers: Any, rounds: int, **options: Any
) -> dict[str, Any] | None:
    """This thread's CPU time for one env's step, with every env in a worker.

    No core can share that work, so its inverse is a rate that no number of cores would pass. The
    answer is None if the system's clock is too coarse to tell.
    """
    with fastwrap.make(env_id, num_envs, seed=0, n_workers=n_workers, **options) as venv:
        step = stepping(without_spinning(venv))
        seconds = statistics.mean(main_process_seconds(step) for _ in range(rounds)) / num_envs
    if not seconds:
        return None
    return {"microseconds": round(1e6 * seconds, 2), "most_steps_per_second": round(1 / seconds)}


def as_text(reset: Any, overlap: Any, main: Any = None) -> list[str]:
    lines = []
    if main is not None:
        lines.append(
            f"With every env in a worker, the main process spends {main['microseconds']:g} us on "
            f"each env's step, which caps it at about {main['most_steps_per_second']:,} steps/s on "
            "any number of cores. A larger batch has a higher cap."
        )
    if reset is not None:
        share = "" if reset["share"] is None else f", {reset['share']:.0%} of random play"
        verdict = "would help, given free cores" if reset["spares_would_help"] else "would not help"
        lines.append(f"A reset takes {1e3 * reset['seconds']:.3g} ms{share}: spares {verdict}.")
    if overlap is not None:
        lines.append(
            f"Beside a learner that waits {1e3 * LEARNER_SECONDS:g} ms on each batch, "
            f"vector.make(..., batch_size={overlap['batch_size']}) runs at "
            f"{overlap['relative']:.2f} times lock step: "
            f"it would {'' if overlap['would_help'] else 'not '}help."
        )
    return lines
