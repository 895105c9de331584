"""Storing observations: images as compressed frames, and other entries as plain arrays."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from fastwrap._core import FrameStore
from fastwrap._utils.checks import require
from fastwrap._utils.spaces import is_array, shape_of
from fastwrap._utils.types import Array, Space

#: Smaller observations are not worth the time that decompressing them takes. Saved buffers rely
#: on this number.
MIN_IMAGE_BYTES = 1024


class ArrayStore:
    """Pairs of observations as they are, by row and env. It has the methods of ``FrameStore``."""

    def __init__(self, rows: int, envs: int, shape: tuple[int, ...], dtype: Any) -> None:
        self._pairs = np.zeros((rows, envs, 2, *shape), dtype)

    def put(self, row: int, observations: Array, following: Array) -> None:
        self._pairs[row, :, 0] = observations
        self._pairs[row, :, 1] = following

    def take(self, rows: Array, next_rows: Array, envs: Array) -> tuple[Array, Array]:
        return self._pairs[rows, envs, 0], self._pairs[next_rows, envs, 1]

    def nbytes(self, filled: int) -> int:
        return self._pairs[:filled].nbytes

    def save(self, filled: int) -> bytes:
        return self._pairs[:filled].tobytes()

    def load(self, filled: int, saved: bytes) -> None:
        load_rows(self._pairs, filled, saved)


Store: TypeAlias = ArrayStore | FrameStore


def make_store(rows: int, batch_shape: tuple[int, ...], dtype: Any) -> Store:
    envs, shape = batch_shape[0], batch_shape[1:]
    if len(shape) < 2 or math.prod(shape) * np.dtype(dtype).itemsize < MIN_IMAGE_BYTES:
        return ArrayStore(rows, envs, shape, dtype)
    lz4 = require("lz4.block", "replay")
    return FrameStore(rows, envs, shape, dtype, lz4.compress, lz4.decompress)


def stored_shape(space: Space) -> tuple[int, ...]:
    """The shape of one observation in a batch. As in SB3, a number becomes an array of one."""
    return shape_of(space) or (1,)


def load_rows(array: Array, filled: int, saved: bytes) -> None:
    """The inverse of ``array[:filled].tobytes()``."""
    array[:filled] = np.frombuffer(saved, array.dtype).reshape(filled, *array.shape[1:])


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
