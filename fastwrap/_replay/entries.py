"""The entries of a Dict observation, at any depth, each under a name that shows its path."""

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import spaces

from fastwrap._utils.spaces import is_array
from fastwrap._utils.types import Space


def check_observations(name: str, space: Space) -> None:
    """Refuse a space that is not made of Dicts and arrays."""
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            check_observations(f"{name}[{key!r}]", part)
    else:
        check_array(name, space)


def check_array(name: str, space: Space) -> None:
    if not is_array(space):
        raise TypeError(
            f"cannot store {name}: expected a Box, Discrete, MultiDiscrete or MultiBinary space; "
            f"got {space}"
        )


def entries(name: str, value: Any, shapes: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    """The name and the value of each array in ``value``, which must nest as ``shapes`` does."""
    if not isinstance(value, Mapping) or not shapes.keys() <= value.keys():
        found = list(value) if isinstance(value, Mapping) else type(value)
        raise ValueError(f"{name} must be a dict with the keys {list(shapes)}; got {found}")
    for key, shape in shapes.items():
        if isinstance(shape, dict):
            yield from entries(f"{name}[{key!r}]", value[key], shape)
        else:
            yield f"{name}[{key!r}]", value[key]
