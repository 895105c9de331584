"""Timing contenders fairly on a machine whose speed drifts."""

import itertools
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from fastwrap._api.vector.base import batch_size_of
from fastwrap._utils.spaces import is_array
from fastwrap._utils.types import Space

ROUND_SECONDS = 0.25
#: The stand-in for a learner on an accelerator, which leaves the cores free while it thinks.
LEARNER_SECONDS = 0.002
# Long enough for the envs that are still at work after a round to finish.
_SETTLE_SECONDS = 0.03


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
    first = env.reset()
    space = getattr(env, "single_action_space", None) or env.action_space
    batch_size = batch_size_of(env) if isinstance(env, VectorEnv) else None
    draw = random_actions(space, batch_size or env.num_envs, 0)
    actions, step = itertools.cycle([draw() for _ in range(997)]), env.step
    if not getattr(env, "is_async", False):
        return lambda: step(next(actions))
    ids = first[1]["env_id"]

    def step_by_id() -> Any:  # EnvPool must be told that the actions are for the last batch.
        nonlocal ids
        result = step(next(actions), ids)
        ids = result[4]["env_id"]
        return result

    return step_by_id


def after_learner(step: Callable[[], Any]) -> Callable[[], Any]:
    def think_and_step() -> Any:
        time.sleep(LEARNER_SECONDS)
        return step()

    return think_and_step


def settled_rate(work: Callable[[], Any], counter: Callable[[], float] | None = None) -> float:
    """Like ``rate``, for envs that work on between calls. With ``counter``, its rise per second.

    Results that were ready before the round do not count, and the next contender has the cores.
    """
    for _ in range(3):
        work()
    before, began = counter() if counter else 0, time.perf_counter()
    result = rate(work)
    if counter:
        result = (counter() - before) / (time.perf_counter() - began)
    time.sleep(_SETTLE_SECONDS)
    return result


def main_process_seconds(work: Callable[[], Any], seconds: float = ROUND_SECONDS) -> float:
    """The mean CPU time that a call costs this thread, over one round. Sleep costs nothing."""
    for _ in range(3):
        work()
    calls, deadline, began = 0, time.perf_counter() + seconds, time.thread_time()
    while not calls or time.perf_counter() < deadline:
        work()
        calls += 1
    spent = time.thread_time() - began
    time.sleep(_SETTLE_SECONDS)
    return spent / calls


def without_spinning(env: Any) -> Any:
    """Have a batch of ours sleep as soon as it waits, as a spin would count as work."""
    env.unwrapped._engine.shards.counter.spin = 0
    return env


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
