"""Noticing that envs mix up what belongs to a process: its variables and its OpenGL context."""

import inspect
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from fastwrap._engine import opengl
from fastwrap._engine.messages import Build, Request, Reset, Step

_T = TypeVar("_T")
_CURE = "Give each env a process, with n_workers=None and factories that make new envs"


def warn_of_shared_context() -> None:
    warnings.warn(
        "envs that render through OpenGL share a process, so they may see black frames or each "
        f"other's textures. {_CURE}",
        RuntimeWarning,
        stacklevel=2,
    )


def warn_of_disputes(variables: Mapping[int, Mapping[str, str]]) -> None:
    """``variables`` has, by id, what the factory of each env in one process has set."""
    firsts: dict[str, tuple[int, str]] = {}
    for env, own in variables.items():
        for name, value in own.items():
            first, its_value = firsts.setdefault(name, (env, value))
            if value != its_value:
                warnings.warn(
                    f"envs {first} and {env} share a process, but their factories set {name} to "
                    f"{its_value!r} and {value!r}, and a process has only one value. {_CURE}",
                    RuntimeWarning,
                    stacklevel=2,
                )
                return


@contextmanager
def watching_variables(before_setting: Callable[[str, str], object]) -> Iterator[None]:
    """Tell of each environment variable that this thread sets, even to the value that it has.

    If ``before_setting`` raises, the variable is not set. What a module sets as it is imported is
    passed over, as that is no choice of one factory's.
    """
    putenv, thread, imports = os.putenv, threading.get_ident(), _imports_under_way()
    is_on = True

    def watched(name: Any, value: Any, /) -> None:
        if is_on and threading.get_ident() == thread and _imports_under_way() == imports:
            before_setting(os.fsdecode(name), os.fsdecode(value))
        putenv(name, value)

    os.putenv = watched  # os.environ writes through this name.
    try:
        yield
    finally:
        is_on = False
        if os.putenv is watched:  # Otherwise another thread's watch still calls this one.
            os.putenv = putenv


def _imports_under_way() -> int:
    frame, count = inspect.currentframe(), 0
    while frame:
        count += frame.f_code.co_name == "_find_and_load"
        frame = frame.f_back
    return count


class ContextWatch:
    """Calls ``alarm`` if a shard's envs draw in a process where another env may draw too.

    It looks at their making, their first reset and their first step, and then costs nothing.
    ``is_alone`` says that the process has no other shard.
    """

    def __init__(
        self,
        num_envs: int,
        alarm: Callable[[], None] = warn_of_shared_context,
        *,
        is_alone: bool = False,
    ) -> None:
        #: The kinds of request that are still to be watched.
        self.awaited: set[type] = set() if is_alone and num_envs == 1 else {Build, Reset, Step}
        self._alarm, self._has_company = alarm, num_envs > 1
        self._own: set[int] = set()

    def around(self, run: Callable[[Request], _T], request: Request) -> _T:
        self.awaited.remove(type(request))
        before = opengl.current_contexts()
        reply = run(request)
        if new := opengl.current_contexts() - before:
            if self._has_company or before - self._own:
                self.awaited.clear()
                self._alarm()
            self._own |= new
        return reply
