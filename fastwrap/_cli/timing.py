"""Timing contenders fairly on a machine whose speed drifts."""

import itertools
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gymnasium.vector.utils import batch_space

from fastwrap._spaces import is_array
from fastwrap._types import Space

ROUND_SECONDS = 0.25


class Ratio(NamedTuple):
    median: float
    low: float
    high: float


def random_actions(space: Space, num_envs: int, seed: int | None) -> Callable[[], Any]:
    """A function that draws one action for each env."""
    if is_array(space):
        batch = batch_space(space, num_envs)
        batch.seed(seed)
        return batch.sample
    space.seed(seed)
    return lambda: [space.sample() for _ in range(num_envs)]


def stepping(env: Any) -> Callable[[], Any]:
    """Reset a batch of either API, and return a function that steps it with actions drawn ahead."""
    env.reset()
    space = getattr(env, "single_action_space", None) or env.action_space
    draw = random_actions(space, env.num_envs, 0)
    actions, step = itertools.cycle([draw() for _ in range(997)]), env.step
    return lambda: step(next(actions))


def race(
    contenders: Mapping[str, Callable[[], Any]], rounds: int, seconds: float = ROUND_SECONDS
) -> dict[str, list[float]]:
    """Each contender's calls per second in each round. They take turns, so drift hits all alike."""
    for work in contenders.values():  # Warm up.
        rate(work, seconds)
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            rates[name].append(rate(work, seconds))
    return rates


def ratio(ours: list[float], theirs: list[float]) -> Ratio:
    """The median and range of the per-round ratios."""
    each = [a / b for a, b in zip(ours, theirs, strict=True)]
    return Ratio(statistics.median(each), min(each), max(each))


def rate(work: Callable[[], Any], seconds: float = ROUND_SECONDS) -> float:
    """Calls per second, over one round."""
    calls, burst, began = 0, 1, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        if elapsed < seconds / 50:  # Read the clock less often when calls are short.
            burst = max(1, calls // 2)
        for _ in range(burst):
            work()
        calls += burst
    return calls / elapsed
