"""Noticing that a worker lacks a setting which the script made in a module.

A worker imports modules anew. After ``lunar_lander.MAIN_ENGINE_POWER = 0``, its envs would follow
other rules than the main process's, in the same batch.
"""

import dataclasses
import enum
import numbers
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastwrap._utils.layers import layers
from fastwrap._utils.types import Env

#: By module, and then by dotted name, the text of each plain value.
Settings = dict[str, dict[str, str]]

_LARGEST_CONTAINER, _DEEPEST_CONTAINER, _MOST_NAMED = 256, 5, 10
# The script's own classes travel with their values.
_PLUMBING = {*sys.stdlib_module_names, "fastwrap", "__main__", "__mp_main__"}


def settings_behind(env: Env) -> Settings:
    """The settings in the modules that define ``env``, and in its project's that those import."""
    classes = (cls for layer in layers(env, "env") for cls in type(layer).__mro__)
    names = {cls.__module__ for cls in classes}
    for name in list(names & sys.modules.keys()):
        imported = vars(sys.modules[name]).values()
        names |= {_home_of(value) for value in imported if _is_related(_home_of(value), name)}
    return {name: _settings_of(name) for name in names if _can_hold_settings(name)}


def warn_of_differences(theirs: Settings) -> None:
    """Compare a worker's settings with those of this process."""
    differences = [
        f"{module}.{name} is {ours[:40]} here but {settings[name][:40]} in the workers"
        for module, settings in sorted(theirs.items())
        if module in sys.modules
        for name, ours in _settings_of(module).items()
        if settings.get(name, ours) != ours
    ]
    if differences:
        warnings.warn(
            f"{'; '.join(differences[:_MOST_NAMED])}. Workers import modules anew, so they miss "
            "any change that the script made in them. Make it inside the function that makes the "
            "env, or keep the envs here with n_workers=0 or, on one machine, start_method='fork'. "
            "If a value is meant to differ, begin its name with an underscore",
            RuntimeWarning,
            stacklevel=2,
        )


def _can_hold_settings(module: str) -> bool:
    package = module.partition(".")[0]
    if package == "gymnasium":
        return module.startswith("gymnasium.envs.") and module != "gymnasium.envs.registration"
    return module in sys.modules and package not in _PLUMBING


def _home_of(value: object) -> str:
    if type(value) is types.ModuleType:
        return value.__name__
    return str(vars(value if issubclass(type(value), type) else type(value)).get("__module__"))


def _is_related(module: str, importer: str) -> bool:
    """Whether ``module`` is of the importer's package, or is the user's own and not installed."""
    file = getattr(sys.modules.get(module), "__file__", None) or "-packages"
    return module.partition(".")[0] == importer.partition(".")[0] or "-packages" not in file


def _settings_of(module: str) -> dict[str, str]:
    found = dict(_plain_values(sys.modules[module], ""))
    for name, value in list(vars(sys.modules[module]).items()):
        is_own_class = issubclass(type(value), type) and _home_of(value) == module
        is_record = type(value) is types.SimpleNamespace or dataclasses.is_dataclass(type(value))
        if is_own_class or (is_record and hasattr(value, "__dict__")):
            found.update(_plain_values(value, f"{name}."))
    return found


def _plain_values(owner: object, prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in list(vars(owner).items()):
        # Gymnasium writes to an env class's metadata.
        is_setting = not name.startswith("_") and name != "metadata"
        if is_setting and (text := _as_text(value, 0)) is not None:
            yield prefix + name, text


def _as_text(value: Any, depth: int) -> str | None:
    """Text that is the same in every process for the same value, or None if there is none."""
    kind = type(value)
    if value is None or issubclass(kind, numbers.Number | str | enum.Enum):
        return repr(value)
    if kind is types.FunctionType:
        return f"{value.__module__}.{value.__qualname__}"
    if kind is np.ndarray and value.size <= _LARGEST_CONTAINER:
        return _as_text(value.tolist(), depth)
    if kind in (list, tuple, dict) and len(value) <= _LARGEST_CONTAINER:
        if depth == _DEEPEST_CONTAINER:
            return None
        members = [_as_text(each, depth + 1) for each in (value.items() if kind is dict else value)]
        return None if None in members else f"[{', '.join(map(str, members))}]"
    return None
