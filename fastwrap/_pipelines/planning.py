"""Choosing how to spread envs over processes."""

import random
import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import numpy as np

from fastwrap._engine.failure import Failure
from fastwrap._engine.layout import Layout, WorkerCount
from fastwrap._engine.system import usable_cores
from fastwrap._pipelines.recipes import Raw
from fastwrap._types import EnvFactory

# A share with less work than this, in seconds, costs more to hand over than it saves.
_SMALLEST_SHARE = 1e-4
_PROBE_STEPS, _PROBE_SECONDS = 50, 0.05


def plan_layout(
    recipe: Raw,
    probe: EnvFactory,
    num_envs: int,
    n_workers: WorkerCount,
    start_method: str,
    timeout: float | None,
    restart: int,
) -> Layout:
    """The layout for ``make``. ``probe`` makes a spare env, if a step has to be timed."""
    if n_workers != "auto":
        return Layout(n_workers, False, start_method, timeout, restart)
    if recipe.needs_own_process:
        return Layout(None, False, start_method, timeout, restart)
    if timeout is not None or restart:
        return Layout("auto", False, start_method, timeout, restart)
    if num_envs == 1:
        return Layout()
    seconds = recipe.step_seconds or _time_a_step(probe)
    if seconds is None:
        return Layout(None, False, start_method)
    shares = min(usable_cores(), num_envs, int(num_envs * seconds / _SMALLEST_SHARE))
    return Layout(shares - 1, True, start_method) if shares > 1 else Layout()


def _time_a_step(probe: EnvFactory) -> float | None:
    """The median seconds per step, or None for a simulator that needs a process per env."""
    with _global_generators_kept():
        try:
            env = probe()
        except Exception as error:
            raise Failure.of(error, 0).as_error() from error
        with closing(env):
            if type(env.unwrapped).__module__.startswith("stable_retro"):
                return None
            times: list[float] = []
            deadline = time.perf_counter() + _PROBE_SECONDS
            with suppress(Exception):  # Some envs refuse random actions. Real errors will recur.
                ended = True
                while not times or (len(times) < _PROBE_STEPS and time.perf_counter() < deadline):
                    if ended:
                        env.reset()
                    action, began = env.action_space.sample(), time.perf_counter()
                    ended = any(env.step(action)[2:4])
                    times.append(time.perf_counter() - began)
    return statistics.median(times or [_SMALLEST_SHARE])


@contextmanager
def _global_generators_kept() -> Iterator[None]:
    """Whether a probe ran must not show in anyone's random numbers."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
