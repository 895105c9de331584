"""Facts about spaces, and the one place that knows how Dict and Tuple nest."""

import functools
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap._utils.types import Space

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def is_array(space: Space) -> bool:
    """Whether every member of ``space`` is a number or an array of one shape and dtype."""
    return isinstance(space, _ARRAY_SPACES)


def is_image(space: Space) -> bool:
    """Whether SB3 takes ``space`` for an image: three axes of uint8, from 0 to 255."""
    return (
        isinstance(space, spaces.Box)
        and len(space.shape) == 3
        and space.dtype == np.uint8
        and bool(np.all(space.low == 0) and np.all(space.high == 255))
    )


def is_vector(space: Space) -> bool:
    """Whether ``space`` is a Box that could not be a picture."""
    return isinstance(space, spaces.Box) and not (space.dtype == "uint8" and len(space.shape) > 1)


def is_channels_first(space: Space) -> bool:
    """Whether ``space`` is an image whose first axis is its shortest."""
    return is_image(space) and int(np.argmin(shape_of(space))) == 0


def shape_of(space: Space) -> tuple[int, ...]:
    if space.shape is None:
        raise TypeError(f"expected a space of arrays, such as a Box; got {space}")
    return space.shape


def box_like(space: spaces.Box, low: Any, high: Any) -> spaces.Box:
    dtype: Any = space.dtype
    return spaces.Box(low, high, dtype=dtype)


def float_box(shape: tuple[int, ...], limit: float = np.inf) -> spaces.Box:
    return spaces.Box(-limit, limit, shape, np.float32)


def describe(space: Any) -> str:
    """A space in a few characters: the dtype and shape of each array."""
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{key}: {describe(part)}" for key, part in space.items()) + "}"
    if isinstance(space, spaces.Tuple):
        return "(" + ", ".join(map(describe, space.spaces)) + ")"
    return f"{space.dtype} {space.shape}" if isinstance(space, spaces.Box) else str(space)


def modernize(space: Any) -> Space:
    """A space of the old ``gym`` package as Gymnasium's. Any other is returned as it is."""
    if isinstance(space, spaces.Space):
        return space
    match type(space).__name__:
        case "Box":
            return box_like(space, space.low, space.high)
        case "Discrete":
            return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space.nvec)
        case "MultiBinary":
            return spaces.MultiBinary(space.n)
        case "Tuple":
            return spaces.Tuple([modernize(part) for part in space.spaces])
        case "Dict":
            return spaces.Dict([(key, modernize(part)) for key, part in space.spaces.items()])
    unknown: Space = space
    return unknown


class Tree:
    """The nesting of a space. Code written for a flat list of leaves then serves any nesting."""

    def __init__(self, space: Space) -> None:
        self.space = space
        found = list(_walk(space, ()))
        self.paths = [path for path, _ in found]
        self.leaves = [leaf for _, leaf in found]
        self.is_leaf = self.paths == [()]

    @functools.cached_property
    def _are_arrays(self) -> list[bool]:
        return [is_array(leaf) or leaf.shape is not None for leaf in self.leaves]

    def flatten(self, value: Any) -> list[Any]:
        """The parts of a member of the space, or of a batch of members, in leaf order."""
        if self.is_leaf:
            return [value]
        parts = []
        for path in self.paths:
            part = value
            for key in path:
                part = part[key]
            parts.append(part)
        return parts

    def build(self, parts: list[Any]) -> Any:
        """The inverse of ``flatten``."""
        return parts[0] if self.is_leaf else _nest(self.space, iter(parts), dict, tuple)

    def build_space(self, leaves: Iterable[Space]) -> Space:
        """A space with this nesting and other leaves."""
        space: Space = _nest(self.space, iter(leaves), spaces.Dict, spaces.Tuple)
        return space

    def row(self, batch: Any, index: Any) -> Any:
        """``batch[index]``, leaf by leaf. Index None turns one member into a batch of one."""
        if self.is_leaf and self._are_arrays[0]:
            return np.asarray(batch)[index]
        parts = zip(self.flatten(batch), self._are_arrays, strict=True)
        return self.build(
            [np.asarray(x)[index] if is_array else _row(x, index) for x, is_array in parts]
        )

    def set_row(self, batch: Any, index: Any, value: Any) -> None:
        """``batch[index] = value``, leaf by leaf."""
        for column, part in zip(self.flatten(batch), self.flatten(value), strict=True):
            column[index] = part

    def copy(self, batch: Any) -> Any:
        parts = zip(self.flatten(batch), self._are_arrays, strict=True)
        return self.build([np.array(x) if is_array else _objects(x) for x, is_array in parts])

    def join(self, batches: list[Any]) -> Any:
        """One batch after another. What is no array comes as a tuple, as in a vector env."""
        columns = zip(zip(*map(self.flatten, batches), strict=True), self._are_arrays, strict=True)
        return self.build(
            [np.concatenate(x) if is_array else tuple(chain(*x)) for x, is_array in columns]
        )

    def layout(self) -> list[tuple[Any, ...]]:
        """What must agree for members of two spaces to share a batch."""
        return [
            (path, leaf.shape, leaf.dtype) if is_array(leaf) else (path,)
            for path, leaf in zip(self.paths, self.leaves, strict=True)
        ]


def zeros(space: Space) -> Any:
    tree = Tree(space)
    return tree.build([np.zeros(leaf.shape or (), leaf.dtype) for leaf in tree.leaves])


def _objects(values: Iterable[Any]) -> Any:
    """A batch of values that are no arrays. NumPy would give texts one width, and cut others."""
    return np.fromiter(values, object)


def _row(values: Any, index: Any) -> Any:
    return _objects([values]) if index is None else _objects(values)[index]


def _walk(space: Space, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Space]]:
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from _walk(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from _walk(part, (*path, index))
    else:
        yield path, space


def _nest(space: Space, parts: Iterator[Any], as_dict: Any, as_tuple: Any) -> Any:
    if isinstance(space, spaces.Dict):
        items = space.spaces.items()
        return as_dict([(key, _nest(part, parts, as_dict, as_tuple)) for key, part in items])
    if isinstance(space, spaces.Tuple):
        return as_tuple([_nest(part, parts, as_dict, as_tuple) for part in space.spaces])
    return next(parts)
