"""Choosing where the envs of ``make`` run, from the call alone. No env is made or timed for it."""

import inspect
import io
import random
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from fastwrap._api.env.cameras import observe_render
from fastwrap._engine.layout import Layout, shares_worth
from fastwrap._engine.workers.pickling import GLOBAL_GENERATORS
from fastwrap._pipelines.envs import EnvMaker
from fastwrap._pipelines.stages import EachEnv
from fastwrap._simulators.self_contained import needs_if_self_contained
from fastwrap._simulators.source import Needs


def plan_layout(asked: Layout, makers: Sequence[EnvMaker], expected: Needs | None) -> Layout:
    """``asked``, with "auto" decided. ``expected`` is what the recipe's simulator needs."""
    known = [needs for needs in map(_needs_if_known, makers) if needs]
    is_known, seed = len(known) == len(makers), makers[0].seed
    seed = None if is_known else secrets.randbits(31) if seed is None else seed
    asked = replace(asked, is_from_make=True, batch_seed=seed)
    if asked.n_workers != "auto":
        return asked
    needs = [*known, *filter(None, [expected, *(maker.source.needs for maker in makers)])]
    if asked.spares or any(each.own_process for each in needs):  # No reset may hold up another env.
        return replace(asked, n_workers=None)
    if asked.needs_workers or any(each.starts_programs for each in needs):
        return asked
    if asked.cluster:
        return replace(asked, caller_steps=is_known)
    if not is_known:
        can_move = len(makers) > 1 and _can_be_sent(makers, is_forked=asked.start_method == "fork")
        return asked if can_move else replace(asked, n_workers=0)
    shares = shares_worth(sum(each.step_seconds for each in known), len(makers))
    return replace(asked, n_workers=max(shares - 1, 0), caller_steps=shares > 1)


def _needs_if_known(maker: EnvMaker) -> Needs | None:
    """None if any part of the env is the user's own, or may be."""
    spec, stages = maker.source.target, [x for x in maker.stages if isinstance(x, EachEnv)]
    given = [part for x in stages for part in (x.wrap, *x.options.values())]
    given += [*maker.kwargs.values(), *getattr(spec, "kwargs", {}).values()]
    if not set(map(_package_of, given)) <= {
        "fastwrap",
        "gymnasium",
        "builtins",
        "numpy",
    } or callable(spec):
        return None
    if getattr(spec, "additional_wrappers", ()) or any(part is observe_render for part in given):
        return None
    entry = str(getattr(spec, "entry_point", ""))
    if needs := needs_if_self_contained(entry):
        methods = inspect.getmembers(load_env_creator(entry), inspect.isfunction)
        modules = [method.__globals__.get("__name__", "") for _, method in methods]
        return needs if all(name.startswith("gymnasium.") for name in modules) else None
    return maker.source.needs


def _package_of(value: object) -> str:
    return str(getattr(value, "__module__", type(value).__module__)).partition(".")[0]


def _can_be_sent(makers: Sequence[EnvMaker], *, is_forked: bool) -> bool:
    """Not if they hold an env, which would be copied, or share a generator, which would be too."""
    first, others = _Inspector(makers[0]), _Inspector(makers[1:])
    if first.has_met_env or others.has_met_env or first.generators & others.generators:
        return False
    return is_forked or (first.is_picklable and others.is_picklable)


class _Inspector(cloudpickle.CloudPickler):  # type: ignore[misc]
    """Notes what pickling ``value`` meets."""

    def __init__(self, value: object) -> None:
        # The callback keeps large arrays from being copied.
        super().__init__(io.BytesIO(), protocol=5, buffer_callback=lambda _: None)
        self.has_met_env = self.is_picklable = False
        self.generators: set[int] = set()
        with suppress(Exception):
            self.dump(value)
            self.is_picklable = True

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if issubclass(cls, gym.Env):
            self.has_met_env = True
        elif issubclass(cls, np.random.Generator | np.random.RandomState | random.Random):
            self.generators |= {id(value)} - GLOBAL_GENERATORS.keys()
        # A space's generator is seeded for each env. Locks and queues of multiprocessing do travel,
        # but only while a process is being started.
        elif not (issubclass(cls, gym.Space) or str(cls.__module__).startswith("multiprocessing.")):
            return super().reducer_override(value)
        return object, ()
