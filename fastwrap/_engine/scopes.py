"""What lets envs share a process as if each had its own.

A process has one pair of global random generators and one current OpenGL context. Each env gets its
own while it is called. Environment variables cannot be treated so, as drivers read them only once.
"""

import operator
import os
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastwrap import _core
from fastwrap._engine import opengl
from fastwrap._engine.imports import ImportHook, imports_under_way
from fastwrap._utils.types import Env

#: The place to enter for leaving every env.
OUTSIDE = -1


class Scopes(_core.ScopeSwitch):
    """The scopes of one shard's envs, by place. ``enter`` is in the compiled base.

    With a ``batch_seed``, each env has its own streams. With ``leaves_context``, the last env's
    OpenGL context stays current, for scripts that reach into the envs of a drop-in class.
    """

    def __init__(self, batch_seed: int | None, *, leaves_context: bool) -> None:
        super().__init__()
        self._batch_seed, self._leaves_context = batch_seed, leaves_context
        self._contexts: dict[int, opengl.Context | None] = {}
        # The context that is current outside the envs, which those without their own keep.
        self._outer: opengl.Context | None = None

    def enter_new(self, place: int, env_id: int) -> None:
        """Enter the scope of an env that is about to be made."""
        if self._batch_seed is not None:
            _IMPORT_HOOK.install()
            self.streams.append(_core.Streams(self._batch_seed))
        self.enter(place)
        self.seed((self._batch_seed or 0) + env_id)

    def seed(self, seed: int) -> None:
        """Seed the streams of the env that is entered, if it has any."""
        if self.streams:
            _seed_generators(seed)

    def generator_state(self) -> Any:
        """That of the env that is entered, as plain data. None if it has no streams."""
        if not self.streams:
            return None
        version, words, gauss_next = random.getstate()
        return np.random.get_state(), (version, np.array(words, np.uint32), gauss_next)

    def set_generator_state(self, state: Any) -> None:
        if self.streams and state is not None:
            numpy, (version, words, gauss_next) = state
            np.random.set_state(numpy)
            random.setstate((version, tuple(words.tolist()), gauss_next))

    def adopt_context(self, env: Env) -> None:
        """A MuJoCo env that existed before its factory was called may have drawn already."""
        viewer = getattr(getattr(env.unwrapped, "mujoco_renderer", None), "viewer", None)
        if viewer is not None and self.watches_opengl:
            viewer.make_context_current()
            self._note_own(self.active, opengl.current_context())

    def close(self) -> None:
        """Forget the contexts, once the envs have been closed."""
        self.enter(OUTSIDE)
        self._contexts.clear()
        self.watches_opengl = False
        opengl.holders.discard(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of an env has none of its contexts."""
        return _copied, (self._batch_seed, self._leaves_context, self.streams, self.watches_opengl)

    _context_getters = staticmethod(opengl.find_getters)

    def _switch_context(self, old: int, new: int) -> None:
        found = opengl.current_context()
        if old == OUTSIDE:
            self._outer = None if _address(found) in self._addresses() else found
        elif _address(found) != self.noted_context or self._contexts.get(old):
            self._note_own(old, found)
        wanted = self._contexts.get(new) or self._outer
        if new == OUTSIDE and self._leaves_context:
            wanted = wanted or found
        if _address(wanted) != _address(found):
            if found:
                found.release()  # First, as the other may be of another library.
            if wanted:
                wanted.make_current()
        self.noted_context = _address(wanted)

    def _note_own(self, place: int, context: opengl.Context | None) -> None:
        self._contexts[place], self.has_contexts = context, True
        if _address(context) == _address(self._outer):
            self._outer = None
        opengl.hold(self)

    def _addresses(self) -> set[int]:
        return set(map(_address, self._contexts.values()))


def _copied(
    batch_seed: int | None, leaves_context: bool, streams: list[_core.Streams], watches: bool
) -> Scopes:
    scopes = Scopes(batch_seed, leaves_context=leaves_context)
    scopes.streams.extend(streams)
    scopes.watches_opengl = watches
    return scopes


def _address(context: opengl.Context | None) -> int:
    return context.address if context else 0


def _seed_generators(seed: int) -> None:
    seed = operator.index(seed)
    random.seed(seed)
    np.random.seed(seed if seed < 2**32 else np.random.SeedSequence(seed).generate_state(4))


@contextmanager
def _streams_for_import(_name: str) -> Iterator[None]:
    """Only the first env of a process sees an import, so what that seeds or draws is no env's."""
    seed = _core.streams_in_use().batch_seed
    with _core.Streams():
        _seed_generators(seed or 0)
        yield


_IMPORT_HOOK = ImportHook(
    lambda _name: _core.streams_in_use().batch_seed is not None, _streams_for_import
)


class VariableConflict(BaseException):
    """A factory was about to change a variable under other envs. Envs cannot catch it."""


@contextmanager
def guarding_variables(agreed: set[tuple[str, str]], *, is_first: bool) -> Iterator[None]:
    """Around a factory. The first in a process adds the variables that it sets to ``agreed``.

    Any other is stopped before it sets one to a new value. What a module sets as it is imported is
    passed over, as that is no choice of one factory's.
    """
    putenv, thread, imports = os.putenv, threading.get_ident(), imports_under_way()
    is_on = True

    def guarded(name: Any, value: Any, /) -> None:
        if is_on and threading.get_ident() == thread and imports_under_way() == imports:
            pair = os.fsdecode(name), os.fsdecode(value)
            if is_first:
                agreed.add(pair)
            elif pair not in agreed and not _keeps_value(*pair):
                raise VariableConflict(*pair)
        putenv(name, value)

    os.putenv = guarded  # os.environ writes through this name.
    try:
        yield
    finally:
        is_on = False
        if os.putenv is guarded:  # Otherwise another thread's guard still calls this one.
            os.putenv = putenv


def _keeps_value(name: str, value: str) -> bool:
    """A search path to which each factory adds the same folder counts as kept."""
    old = os.environ.get(name)
    return old is not None and set(old.split(os.pathsep)) == set(value.split(os.pathsep))
