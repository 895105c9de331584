"""The globals and class attributes that an env's code names.

An attribute may refer to one, as in ``self.maze = MAZES[0]``. Filling that in place with the maze
that was being played would overwrite the first maze, so such objects are matched by name.
"""

import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from fastwrap._checkpoint.snapshots.classes import ATOMS, name_of
from fastwrap._utils.layers import is_ours

_DEPTH, _MOST_ITEMS = 2, 1000


class ModuleGlobals:
    def __init__(self) -> None:
        #: By name, the objects, and also the classes and functions.
        self.objects: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._visited: set[type] = set()

    def name_of(self, obj: Any) -> str | None:
        return self._names.get(id(obj))

    def visit(self, cls: type) -> None:
        """Take in a class, and what its methods name. Ours and Gymnasium's keep no state there."""
        for base in cls.__mro__[:-1]:
            if base in self._visited or is_ours(base) or base.__module__.startswith("gymnasium."):
                continue
            self._visited.add(base)
            self.objects[name_of(base)] = base
            for name, value in vars(base).items():
                if inspect.isfunction(value):
                    self._add_function(value)
                elif not name.startswith("_abc_") and not name.endswith("__"):
                    self._add(f"{name_of(base)}.{name}", value, _DEPTH)

    def _add_function(self, function: Any) -> None:
        # Not by its module, as a worker may have been sent a script's classes without the script.
        name, namespace = name_of(function), function.__globals__
        if name not in self.objects:
            self.objects[name] = function
            for used in filter(namespace.__contains__, names_in(function.__code__)):
                value = namespace[used]
                if inspect.isfunction(value) and value.__globals__ is namespace:
                    self._add_function(value)
                elif issubclass(type(value), type) and value.__module__ == function.__module__:
                    self.visit(value)
                else:
                    self._add(f"{name.partition(':')[0]}:{used}", value, _DEPTH)

    def _add(self, name: str, value: Any, depth: int) -> None:
        kind = type(value)
        if kind in ATOMS:
            return
        if issubclass(kind, type) or inspect.isfunction(value):
            self.objects.setdefault(name_of(value), value)
            return
        self.objects[name] = value
        self._names.setdefault(id(value), name)
        if depth and kind in (list, tuple, dict) and len(value) <= _MOST_ITEMS:
            for key, item in value.items() if kind is dict else enumerate(value):
                self._add(f"{name}[{key!r}]", item, depth - 1)


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)
