"""Pins every public name and signature. Released programs must keep working.

After adding to the API, run this file as a script to record it. A line may grow a keyword-only
option, but none may otherwise change or go.
"""

import importlib
import inspect
import typing
from pathlib import Path

import pytest

pytestmark = pytest.mark.light

RECORD = Path(__file__).with_name("public_api.txt")
LIGHT_MODULES = [
    "",
    ".baselines",
    ".distributed",
    ".kernels",
    ".replay",
    ".results_plotter",
    ".vector",
    ".wrappers",
]
HEAVY_MODULES = [".pytorch", ".sb3", ".supersuit"]


def signature(function):
    plain = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(plain))


def members(cls):
    """What ``cls`` defines, or inherits from a private class of ours."""
    seen = set()
    for base in cls.__mro__:
        if base is not cls and (not base.__module__.startswith("fastwrap") or is_public(base)):
            continue
        for name, value in vars(base).items():
            if name not in seen and (name == "__init__" or not name.startswith("_")):
                seen.add(name)
                is_method = inspect.isfunction(getattr(value, "__func__", value))
                yield name + (signature(getattr(cls, name)) if is_method else "")


def is_public(cls):
    return any(
        vars(importlib.import_module(f"fastwrap{m}")).get(cls.__name__) is cls
        for m in LIGHT_MODULES
    )


def describe(module_name):
    module = importlib.import_module(module_name)
    for name in sorted(module.__all__):
        value, path = getattr(module, name), f"{module_name}.{name}"
        if module_name == "fastwrap" and vars(module.wrappers).get(name) is value:
            yield f"{path} = fastwrap.wrappers.{name}"
        elif typing.get_origin(value):
            yield f"{path}: type alias"
        elif inspect.isclass(value):
            bases = [base.__name__ for base in value.__mro__[1:] if is_public(base)]
            yield f"{path}: {' '.join(['class', *bases])}"
            yield from (f"{path}.{member}" for member in sorted(members(value)))
        else:
            yield path + (signature(value) if callable(value) else "")


def described(modules):
    return [line for name in modules for line in describe(f"fastwrap{name}")]


def recorded(*, light):
    heavy = tuple(f"fastwrap{name}." for name in HEAVY_MODULES)
    return [line for line in RECORD.read_text().splitlines() if line.startswith(heavy) != light]


def test_the_api_is_the_recorded_one():
    assert described(LIGHT_MODULES) == recorded(light=True)


if __name__ == "__main__":
    RECORD.write_text("\n".join(described(LIGHT_MODULES + HEAVY_MODULES)) + "\n")
