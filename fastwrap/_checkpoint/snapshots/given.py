"""The data that the user's envs were built with, so that a run is never resumed with other data."""

import dis
import functools
import inspect
import os
import random
from collections.abc import Container, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from fastwrap._checkpoint.snapshots.capture import fingerprints
from fastwrap._checkpoint.snapshots.classes import ATOMS, form_of
from fastwrap._checkpoint.snapshots.code import Code, names_in, reachable
from fastwrap._checkpoint.snapshots.identity import arguments_of, is_setting
from fastwrap._utils.layers import layers

# The names by which a constructor shows that it does not build the same each time.
_DRAWING = {
    *("random", "np_random", "default_rng", "RandomState", "rand", "randn", "time", "urandom"),
    *(name for name in (*random.__all__, *dir(np.random.Generator)) if name.isalpha()),
} - {"bytes", "f", "power"}
# The names by which it merely takes data over.
_TAKING = {
    *("np", "numpy", "pd", "pandas", "torch", "array", "asarray", "ascontiguousarray", "as_tensor"),
    *("load", "loadtxt", "genfromtxt", "read_csv", "read_parquet", "copy", "deepcopy", "dict"),
    *("list", "tuple", "astype", "float", "float32", "float64", "values", "to_numpy", "reshape"),
}


def given_data(
    chains: Sequence[Sequence[Any]], names: Container[str] | None
) -> list[dict[str, str]]:
    """For each list of objects, a fingerprint of each attribute that holds given data.

    Only the user's own classes count, and only these ``names`` if any are asked for. A number or a
    word counts if it was taken from the arguments.
    """
    code, found = Code(), []
    for number, objects in enumerate(chains):
        for obj in objects:
            code.add_layer(cls := type(obj))
            is_users = code.is_users(cls) and not hasattr(cls, "__snapshot__")
            for name, value in form_of(cls).attributes(obj).items() if is_users else ():
                key = f"{cls.__name__}.{name}"
                if key in names if names is not None else _is_given(obj, name, value):
                    found.append((number, key, value))
    each: list[dict[str, str]] = [{} for _ in chains]
    for (number, key, _), text in zip(found, fingerprints(x for *_, x in found), strict=True):
        each[number].setdefault(key, text)
    return each


def given_to_envs(envs: Sequence[Any], names: Container[str] | None) -> list[dict[str, str]]:
    return given_data([list(layers(env)) for env in envs], names)


def _is_data(value: Any) -> bool:
    saving = form_of(type(value)).saving
    is_generator = isinstance(value, random.Random | np.random.Generator | np.random.RandomState)
    is_machinery = form_of(type(value)).is_filled or saving.is_kept or isinstance(value, gym.Space)
    is_empty = isinstance(value, list | dict | set) and not value  # It is there to be filled.
    is_plain = type(value) in ATOMS or isinstance(value, os.PathLike) or inspect.isroutine(value)
    return not (is_plain or is_empty or is_generator or is_machinery)


def _is_given(obj: Any, name: str, value: Any) -> bool:
    """All data is, unless the constructor draws. Then only what it took from its arguments is."""
    draws, taken = _read_constructor(obj.__class__)
    if not _is_data(value):
        return name in taken and is_setting(name, value)
    return not draws or name in taken or name in arguments_of(obj)


@functools.lru_cache(256)
def _read_constructor(cls: type) -> tuple[bool, set[str]]:
    """Whether it may draw random numbers, and the attributes that it takes from its arguments."""
    functions = reachable(cls, ["__init__"])
    taken = set()
    for function in (each for each in functions if each.__name__ == "__init__"):
        itself, *others = inspect.signature(function).parameters
        parameters, used, is_stored = set(others), set[Any](), False
        for each in dis.get_instructions(function):
            if each.opname == "STORE_ATTR" and used & parameters and used <= parameters | _TAKING:
                taken.add(each.argval)
            if each.opname.startswith(("STORE", "POP")):
                is_stored = True  # The statement may have more targets, as in ``a, b = c``.
            elif each.opname.startswith(("LOAD", "BUILD")) and each.argval != itself:
                used, is_stored = set() if is_stored else used, False
                if each.opname.startswith("LOAD") and "CONST" not in each.opname:
                    used |= set(map(str, np.ravel(each.argval))) - {itself}
    return bool(names_in(functions) & _DRAWING), taken
