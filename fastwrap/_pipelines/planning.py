"""Choosing how to spread envs over processes."""

import random
import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import numpy as np

from fastwrap._engine import failure
from fastwrap._engine.layout import Layout
from fastwrap._engine.system import child_pids, usable_cores
from fastwrap._simulators import simulator_of
from fastwrap._simulators.source import Needs
from fastwrap._types import Env, EnvFactory

# A share with less work than this, in seconds, costs more to hand over than it saves.
_SMALLEST_SHARE = 1e-4
_PROBE_STEPS, _PROBE_SECONDS = 50, 0.05


def plan_layout(needs: Needs | None, probe: EnvFactory, num_envs: int, asked: Layout) -> Layout:
    """``asked``, with "auto" decided. ``probe`` makes an extra env, if one has to be tried."""
    if asked.n_workers != "auto":
        return asked
    if asked.spares:  # A reset must hold up no other env.
        return replace(asked, n_workers=None)
    must_use_workers = asked.bars_the_caller or asked.batch_size is not None
    if needs is None:
        needs = _try_out(probe) if num_envs > 1 and not must_use_workers else Needs(0)
    if needs.own_process:
        return replace(asked, n_workers=None)
    if must_use_workers or needs.starts_programs:
        return asked
    shares = min(usable_cores(), num_envs, int(num_envs * needs.step_seconds / _SMALLEST_SHARE))
    return replace(asked, n_workers=max(shares - 1, 0), caller_steps=shares > 1)


def _try_out(probe: EnvFactory) -> Needs:
    children = child_pids()
    with _global_generators_kept():
        try:
            env = probe()
        except Exception as error:
            raise failure.wrap(error, 0) from error
        with closing(env):
            if (known := simulator_of(env.unwrapped).needs) and known.own_process:
                return known
            return Needs(_time_a_step(env), starts_programs=bool(child_pids() - children))


def _time_a_step(env: Env) -> float:
    """The median seconds per step."""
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
