"""Carrying the patch into the processes that ``multiprocessing`` starts."""

import multiprocessing
import operator
import os
import sys
from collections.abc import Callable
from typing import Any

from fastwrap._compat.patch.shadowing import ImportOnUnpickle

_KEY = "fastwrap_patch"

#: Where fastwrap found its modules. A program's own folder may have been put in front since.
_OUR_PATH = [os.path.abspath(folder) for folder in sys.path]


def run_in_children(action: Callable[[], None]) -> None:
    """Have each new process call ``action`` before its target, unless it is a fork of this one."""
    inherited()[_KEY] = _ChildSetup(action)


def leave_children_alone() -> None:
    inherited().pop(_KEY, None)


def inherited() -> dict[str, Any]:
    """Each new Process copies this dict, and carries it along under every start method."""
    return multiprocessing.current_process()._config  # type: ignore[attr-defined, no-any-return]


class _ChildSetup:
    """Unpickling this runs the action, and gives the same for that process's own children."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def __reduce__(self) -> tuple[Any, ...]:
        # A tuple is unpickled in order, so fastwrap is imported before anything names it.
        return operator.itemgetter(1), (
            (ImportOnUnpickle(_OUR_PATH), _CallOnUnpickle(self._action)),
        )


class _CallOnUnpickle:
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def __reduce__(self) -> tuple[Any, ...]:
        return _set_up, (self._action,)


def _set_up(action: Callable[[], None]) -> _ChildSetup:
    action()
    return _ChildSetup(action)
