"""Checking the options of a recipe in the main process, before any env is made."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from fastwrap._api.env.base import frame_count
from fastwrap._transforms.cameras import INTERPOLATIONS
from fastwrap._transforms.frames import side
from fastwrap._utils.checks import fraction, not_negative, one_of, whole_number


def _not_text(name: str, value: Any) -> None:
    if isinstance(value, str):  # "False" would count as true.
        raise TypeError(f"{name} must not be text; got {value!r}")


def _sides(name: str, value: Any) -> None:
    if isinstance(value, tuple | list) and len(value) != 2:
        raise ValueError(f"{name} must be a number, or two for the two sides; got {value!r}")
    for each in value if isinstance(value, tuple | list) else [value]:
        side(name, each)


def _interpolation(name: str, value: Any) -> None:
    for each in value.values() if isinstance(value, dict) else [value]:
        one_of(name, each, None, *INTERPOLATIONS)


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "action_repeat_probability": fraction,
    "clip_obs": not_negative,
    "frame_skip": frame_count,
    "frame_stack": partial(frame_count, minimum=0),
    "gamma": fraction,
    "interpolation": _interpolation,
    "max_episode_steps": whole_number,
    "noop_max": partial(frame_count, minimum=0),
    "screen_size": _sides,
    # One name may stand for a list of them.
    **dict.fromkeys(
        ("states", "norm_obs_keys", "stack_keys", "camera_keys"), lambda _name, _value: None
    ),
    "stickprob": fraction,
}
_MAY_BE_NONE = (
    "action_repeat_probability",
    "clip_obs",
    "frame_stack",
    "gamma",
    "max_episode_steps",
)


def check_options(options: Mapping[str, Any], may_be_none: Sequence[str] = ()) -> None:
    for name, value in options.items():
        if value is True and name in _CHECKS:  # As from a flag whose value was forgotten.
            raise TypeError(f"{name} takes a value, and is no switch")
        if value is not None or name not in (*_MAY_BE_NONE, *may_be_none):
            _CHECKS.get(name, _not_text)(name, value)
