"""Restoring an env that cannot save its state, by playing its episode again."""

import copy
import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastwrap._utils.layers import own_attribute
from fastwrap._utils.saving import InexactError, Saving, bit_generator
from fastwrap._utils.types import Info, Reset, Step

UNRECORDED = (
    "it is restored by playing its episode again, and that has not been recorded. Pass "
    "snapshots=True to make, or put fastwrap.RecordForSnapshots around the env before its reset"
)
DIVERGED = (
    "playing its episode again has led elsewhere. Something other than its "
    "actions changed it during that episode, or its library or the CPU differs"
)

_SETTINGS = (bool, int, float, str)
_IMMUTABLE = frozenset({int, np.int64})


class Journal:
    """Stands in for one env's ``reset`` and ``step``, and notes all that they depend on.

    Wrappers share the env's generator. Where one has drawn from it, a step notes its state. If
    ``has_skip``, they may also change the env's ``frame_skip``, so each step notes that.
    """

    def __init__(self, env: Any, has_skip: bool) -> None:
        self.skips: list[int] | None = [] if has_skip else None
        self._env, self._reset, self._step = env, env.reset, env.step
        #: The env's settings and generator before the episode's reset, and that reset's keywords.
        self.start: tuple[Info, Info, Info] | None = None
        self.actions: list[Any] = []
        #: By the number of actions before it, a state that the generator was found in.
        self.draws: dict[int, Info] = {}
        self._as_left: bytes | None
        self._watch(None)
        env.reset, env.step, env._journal = self.reset, self.step, self

    def reset(self, **kwargs: Any) -> Reset:
        """Gymnasium's checker warns of a ``reset`` whose keywords have any other name."""
        env = self._env
        settings = {name: value for name, value in vars(env).items() if type(value) in _SETTINGS}
        start = settings, env.np_random.bit_generator.state, copy.deepcopy(kwargs)
        result: Reset = self._reset(**kwargs)
        self.start, self.actions, self.draws = start, [], {}  # Only now, as a reset may step.
        self.skips = None if self.skips is None else []
        self._watch(None)
        return result

    def step(self, action: Any) -> Step:
        env = self._env
        if env._np_random is not self._generator or self._memory.raw != self._as_left:
            self.draws[len(self.actions)] = env.np_random.bit_generator.state
            self._watch(env.np_random)
        result: Step = self._step(action)
        self._as_left = self._memory.raw or None
        if type(action) not in _IMMUTABLE:
            action = action.copy() if type(action) is np.ndarray else copy.deepcopy(action)
        self.actions.append(action)
        if self.skips is not None:
            self.skips.append(env.frame_skip)
        return result

    def play(
        self,
        start: tuple[Info, Info, Info],
        actions: list[Any],
        draws: dict[int, Info],
        skips: list[int] | None = None,
    ) -> None:
        env, (settings, state, keywords) = self._env, start
        vars(env).update(settings)
        env._np_random = _generator_in(state)
        self.reset(**keywords)
        for count, action in enumerate(actions):
            if count in draws:
                env._np_random = _generator_in(draws[count])
            if skips:
                env.frame_skip = skips[count]
            self.step(action)
        if skips:
            env.frame_skip = settings["frame_skip"]

    def _watch(self, generator: Any) -> None:
        """Reading a generator's ``state`` would cost 3% of a LunarLander step.

        The usual kind holds that state in its own object, whose bytes are quick to compare. Any
        other shows no bytes, and is then taken to have moved before every step.
        """
        bits = generator and generator.bit_generator
        header = object.__basicsize__
        size = type(bits).__basicsize__ - header if type(bits) is np.random.PCG64 else 0
        self._generator, self._as_left = generator, None
        self._memory = (ctypes.c_char * size).from_address(id(bits) + header)


def _generator_in(state: Info) -> np.random.Generator:
    bits = bit_generator(state)()
    bits.state = state
    return np.random.Generator(bits)


def record(env: Any, *, has_skip: bool = False) -> None:
    if own_attribute(env, "_journal") is None:
        Journal(env, has_skip)


def by_replay(handles: tuple[str, ...], summary: Callable[[Any], Any]) -> Saving:
    """For an env whose ``handles`` the replay fills. ``summary(env)`` is None before a reset."""
    return Saving(
        unsaved=(*handles, "reset", "step", "_journal"),
        save=partial(_save, summary),
        check=lambda env, _: _journal_of(env),
        load=partial(_load, summary),
        may_fail=True,
    )


def _journal_of(env: Any) -> Any:
    if (journal := own_attribute(env, "_journal")) is None:
        raise InexactError(UNRECORDED)
    return journal


def _save(summary: Callable[[Any], Any], env: Any) -> dict[str, Any]:
    journal, now = _journal_of(env), summary(env)
    if journal.start is None and now is not None:
        raise InexactError(UNRECORDED)
    # As copies, since the next reset may step, and so add to them.
    episode = tuple(map(copy.copy, (journal.start, journal.actions, journal.draws, journal.skips)))
    return {"episode": episode, "summary": now}


def _load(summary: Callable[[Any], Any], env: Any, state: dict[str, Any]) -> None:
    if state["summary"] is not None:
        _journal_of(env).play(*state["episode"])
        if summary(env) != state["summary"]:
            raise InexactError(f"{type(env).__name__} was not restored: {DIVERGED}")
