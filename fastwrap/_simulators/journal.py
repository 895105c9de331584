"""Restoring an env that cannot save its state, by playing its episode again."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastwrap._layers import own_attribute
from fastwrap._saving import InexactError, Saving
from fastwrap._types import Info, Reset, Step

UNRECORDED = (
    "it is restored by playing its episode again, and that has not been recorded. Pass "
    "snapshots=True to make, or put fastwrap.RecordForSnapshots around the env before its reset"
)
DIVERGED = (
    "playing its episode again has led elsewhere, so it needs a reset. Something other than its "
    "actions changed it during that episode, or its library or the CPU differs"
)

_SETTINGS = (bool, int, float, str)


class Journal:
    """Stands in for one env's ``reset`` and ``step``, and notes all that they depend on.

    Wrappers share the env's generator, and may draw from it. So each step notes its state.
    """

    def __init__(self, env: Any) -> None:
        self._env, self._reset, self._step = env, env.reset, env.step
        #: The env's settings and generator before the episode's reset, and that reset's keywords.
        self.start: tuple[Info, Info, Info] | None = None
        self.steps: list[tuple[Info, Any]] = []
        env.reset, env.step, env._journal = self.reset, self.step, self

    def reset(self, **keywords: Any) -> Reset:
        env = self._env
        settings = {name: value for name, value in vars(env).items() if type(value) in _SETTINGS}
        start = settings, env.np_random.bit_generator.state, copy.deepcopy(keywords)
        result: Reset = self._reset(**keywords)
        self.start, self.steps = start, []  # Only now, as a reset may take a step of its own.
        return result

    def step(self, action: Any) -> Step:
        state = self._env._np_random.bit_generator.state
        result: Step = self._step(action)
        self.steps.append((state, action if np.isscalar(action) else copy.deepcopy(action)))
        return result

    def play(self, start: tuple[Info, Info, Info], steps: list[tuple[Info, Any]]) -> None:
        env, (settings, state, keywords) = self._env, start
        vars(env).update(settings)
        env._np_random = np.random.Generator(getattr(np.random, state["bit_generator"])())
        env._np_random.bit_generator.state = state
        self.reset(**keywords)
        for state, action in steps:
            env._np_random.bit_generator.state = state
            self.step(action)


def record(env: Any) -> None:
    if own_attribute(env, "_journal") is None:
        Journal(env)


def by_replay(handles: tuple[str, ...], summary: Callable[[Any], Any]) -> Saving:
    """For an env whose ``handles`` the replay fills. ``summary(env)`` is None before a reset."""
    return Saving(
        unsaved=(*handles, "reset", "step", "_journal"),
        save=partial(_save, summary),
        check=lambda env, _: _journal_of(env),
        load=partial(_load, summary),
    )


def _journal_of(env: Any) -> Any:
    if (journal := own_attribute(env, "_journal")) is None:
        raise InexactError(UNRECORDED)
    return journal


def _save(summary: Callable[[Any], Any], env: Any) -> dict[str, Any]:
    journal, now = _journal_of(env), summary(env)
    if journal.start is None and now is not None:
        raise InexactError(UNRECORDED)
    return {"start": journal.start, "steps": journal.steps, "summary": now}


def _load(summary: Callable[[Any], Any], env: Any, state: dict[str, Any]) -> None:
    if state["start"] is not None:
        _journal_of(env).play(state["start"], state["steps"])
        if summary(env) != state["summary"]:
            raise InexactError(f"{type(env).__name__} was not restored: {DIVERGED}")
