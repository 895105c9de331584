"""Functions that are made as a program runs, and so may hold values: lambdas and closures."""

import inspect
import types
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from fastwrap._checkpoint.snapshots.classes import ATOMS
from fastwrap._checkpoint.snapshots.identity import is_setting
from fastwrap._checkpoint.snapshots.module_globals import names_in

_SCRIPTS = ("__main__", "__mp_main__")


def is_function(value: Any) -> bool:
    """Or a class, or a compiled function. A generator has a name too, but cannot be called."""
    return callable(value) and hasattr(value, "__qualname__")


def is_local(function: Any) -> bool:
    return inspect.isfunction(function) and "<" in function.__qualname__


def signature_of(function: Any) -> tuple[Any, ...]:
    """Tells the lambdas of one scope apart. Moving one in its file changes nothing."""
    if not inspect.isfunction(function) or function.__name__ != "<lambda>":
        return ()
    code = function.__code__
    return code.co_names, tuple(x for x in code.co_consts if type(x) in ATOMS and x is not None)


def held_by(function: Any) -> dict[str, Any]:
    """The defaults of a function's arguments, and the variables of its closure."""
    if not inspect.isfunction(function):
        return {}
    code, defaults = function.__code__, function.__defaults__ or ()
    held = dict(zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is empty.
            held[name] = cell.cell_contents
    return held | (function.__kwdefaults__ or {})


def settings_in(function: Any) -> dict[str, str]:
    return {name: str(x) for name, x in held_by(function).items() if is_setting(name, x)}


def copy_of(function: types.FunctionType) -> bytes | None:
    """Its pickle, unless it refers to something that can change, and so must not be copied."""
    namespace = function.__globals__
    named = (namespace[name] for name in names_in(function.__code__) if name in namespace)
    if not all(map(_is_constant, [*held_by(function).values(), *named])):
        return None
    pickled: bytes = cloudpickle.dumps(function, 4)
    return pickled


def _is_constant(value: Any) -> bool:
    """A definition of the script's is not, as it would be copied too."""
    if is_function(value):
        return not is_local(value) and getattr(value, "__module__", "") not in _SCRIPTS
    return type(value) in ATOMS or issubclass(type(value), np.number | types.ModuleType)
