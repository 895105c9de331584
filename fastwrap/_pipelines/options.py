"""Checking the options of a recipe in the caller's process, before any env is made."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from fastwrap._checks import fraction, not_negative, whole_number
from fastwrap._transforms.frames import side
from fastwrap._wrappers.base import frame_count


def _not_text(name: str, value: Any) -> None:
    if isinstance(value, str):  # "False" would count as true.
        raise TypeError(f"{name} must not be text; got {value!r}")


def _sides(name: str, value: Any) -> None:
    for each in value if isinstance(value, tuple | list) else [value]:
        side(name, each)


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "action_repeat_probability": fraction,
    "clip_obs": not_negative,
    "frame_skip": frame_count,
    "frame_stack": partial(frame_count, minimum=0),
    "gamma": fraction,
    "max_episode_steps": whole_number,
    "noop_max": partial(frame_count, minimum=0),
    "screen_size": _sides,
    "states": lambda _name, _value: None,  # One name may stand for a list of them.
    "stickprob": fraction,
}
_MAY_BE_NONE = ("action_repeat_probability", "clip_obs", "frame_stack", "max_episode_steps")


def check_options(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if value is not None or name not in _MAY_BE_NONE:
            _CHECKS.get(name, _not_text)(name, value)
