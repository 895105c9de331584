"""Finding which of the objects that something holds can also be reached from elsewhere."""

import enum
import gc
import sys
import types
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

# No walk enters these. They never change, or else are the whole program's.
_LEAVES = (
    *(type(None), int, float, complex, str, bytes, range, enum.Enum, np.generic, np.dtype),
    *(type, types.ModuleType, types.CodeType),
)


def parts_of(obj: Any) -> list[Any]:
    """Each reference that ``obj`` holds. A function's globals are its module's, and not its own."""
    if type(obj) is types.FunctionType:
        parts = [obj.__closure__, obj.__defaults__, obj.__kwdefaults__]
    elif issubclass(type(obj), np.ndarray):  # NumPy shows the collector nothing.
        parts = [obj.base, *(obj.flat if obj.dtype == object else ())]
    else:
        parts = gc.get_referents(obj)
    return [part for part in parts if not issubclass(type(part), _LEAVES)]


def reachable(root: Any, parts: Callable[[Any], list[Any]] = parts_of) -> list[Any]:
    """``root`` and all that it leads to, each once."""
    found, seen = [root], {id(root)}
    for obj in found:
        found += {id(part): part for part in parts(obj) if id(part) not in seen}.values()
        seen.update(map(id, found[len(seen) :]))
    return found


def reachable_from_outside(owner: Any, parts: Callable[[Any], list[Any]] = parts_of) -> list[Any]:
    """The objects under ``owner`` to which there is a way that does not pass through it.

    Python counts all references to an object, so any that the walk has not met are from outside.
    """
    inside = Counter[int]()

    def counted(obj: Any) -> list[Any]:
        found = parts(obj)
        inside.update(map(id, found))
        return found

    # Nothing else refers to the first, so its count is that of the counting itself.
    objects = [object(), *reachable(owner, counted)[1:]]
    counts = [sys.getrefcount(obj) - inside[id(obj)] for obj in objects]
    held = [obj for obj, count in zip(objects, counts, strict=True) if count > counts[0]]
    return reachable(held, lambda obj: [] if obj is owner else parts(obj))[1:]
