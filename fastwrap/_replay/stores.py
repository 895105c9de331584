"""Where observations are kept: images as compressed frames, and the rest as plain arrays."""

import math
from typing import Any, TypeAlias

import numpy as np

from fastwrap._core import FrameStore
from fastwrap._utils.checks import require
from fastwrap._utils.spaces import shape_of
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
