"""Argument checks and optional imports, each with an error that says what would work."""

import functools
import importlib
import inspect
import operator
from collections.abc import Callable
from typing import Any, SupportsFloat, TypeVar

from fastwrap._utils.errors import OutOfRangeError

T = TypeVar("T")

#: The default of an option that has two spellings, so that "not given" can be told apart.
UNSET: Any = type("Unset", (), {"__repr__": lambda _: "<default>"})()

#: More envs than this is taken for a mistake, and refused before any is built.
MAX_ENVS = 2**20


def whole_number(name: str, value: Any, minimum: int = 1, maximum: int | None = None) -> int:
    """``value`` as an int from ``minimum`` to ``maximum``."""
    try:
        whole = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer; got {value!r}") from None
    if whole < minimum:
        raise ValueError(f"{name} must be at least {minimum}; got {whole}")
    if maximum is not None and whole > maximum:
        raise ValueError(f"{name} must be at most {maximum}; got {whole}")
    return whole


def env_count(name: str, value: Any) -> int:
    """``value`` as a number of envs, from 1 to ``MAX_ENVS``."""
    return whole_number(name, value, maximum=MAX_ENVS)


def number(name: str, value: float) -> float:
    """``value`` itself, if it is a number of any type: Python's, NumPy's or a tensor."""
    if isinstance(value, str | bytes) or not isinstance(value, SupportsFloat):
        raise TypeError(f"{name} must be a number; got {value!r}")
    return value


def fraction(name: str, value: float) -> float:
    if not 0 <= number(name, value) <= 1:
        raise OutOfRangeError(f"{name} must be from 0 to 1; got {value!r}")
    return value


def positive(name: str, value: float) -> float:
    if not number(name, value) > 0:
        raise OutOfRangeError(f"{name} must be above zero; got {value!r}")
    return value


def not_negative(name: str, value: float) -> float:
    if not number(name, value) >= 0:
        raise OutOfRangeError(f"{name} must be zero or more; got {value!r}")
    return value


def one_of(name: str, value: T, *choices: object) -> T:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def either(default: T, **spellings: T) -> T:
    """The value of an option that has several names, of which at most one may be given."""
    given = {name: value for name, value in spellings.items() if value is not UNSET}
    if len(given) > 1:
        raise TypeError(f"{' and '.join(given)} are the same option; give only one")
    value = next(iter(given.values()), default)
    if value is UNSET:
        raise TypeError(f"the argument {next(iter(spellings))} is required")
    return value


def accepts(function: Any, *arguments: Any) -> bool:
    """Whether the signature of ``function`` allows a call with these arguments."""
    try:
        inspect.signature(function).bind(*arguments)
    except (TypeError, ValueError):
        return False
    return True


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"cannot import {module} ({error}). It comes with fastwrap's {extra!r} extra: "
            f'in a clone, run pip install ".[{extra}]"'
        ) from error


def alias(*paths: str) -> Any:
    """A property for another attribute, such as "count" or "_tracker.count".

    It reads the first of ``paths``, and writes them all.
    """

    def write(self: Any, value: Any) -> None:
        for path in paths:
            *owners, name = path.split(".")
            setattr(functools.reduce(getattr, owners, self), name, value)

    doc = "" if "." in paths[0] else f"Another name for ``{paths[0]}``."
    return property(operator.attrgetter(paths[0]), write, doc=doc)


def array_alias(path: str, doc: str) -> Any:
    """A property for the array at ``path``. Assigning to it copies the values in."""
    array = operator.attrgetter(path)

    def write(self: Any, values: Any) -> None:
        array(self)[...] = values

    return property(array, write, doc=doc)


class Fallback:
    """A computed attribute that gives way if a subclass or a user assigns its own of that name."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self._compute(instance)
