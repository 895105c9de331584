"""The arrays in which envs leave their results, one row per env."""

import math
from typing import Any

import numpy as np

from fastwrap._spaces import Tree, is_array, shape_of
from fastwrap._types import Array, Space

_CACHE_LINE = 64


class Buffers:
    """Observations, final observations, rewards and flags, with one array per leaf of the space.

    The numeric arrays lie in ``memory`` if that is given. A leaf that is no array, such as Text,
    has an object array private to each process; its values travel with the worker's reply.
    """

    def __init__(self, space: Space, num_envs: int, memory: Array | None = None) -> None:
        self.tree = Tree(space)
        self.paths = self.tree.paths
        self._num_envs, self._memory = num_envs, memory
        #: How many bytes of ``memory`` it takes.
        self.size = 0
        self.rewards = self._carve((), np.float64)
        self.terminated = self._carve((), np.bool_)
        self.truncated = self._carve((), np.bool_)
        self.observations = [self._column(leaf) for leaf in self.tree.leaves]
        self.finals = [self._column(leaf) for leaf in self.tree.leaves]
        self._objects = [c for c in self.observations + self.finals if c.dtype == object]

    def _column(self, leaf: Space) -> Array:
        if is_array(leaf):
            return self._carve(shape_of(leaf), leaf.dtype)
        return np.empty(self._num_envs, object)

    def _carve(self, shape: tuple[int, ...], dtype: Any) -> Array:
        shape, dtype = (self._num_envs, *shape), np.dtype(dtype).newbyteorder("=")
        start, size = self.size, math.prod(shape) * dtype.itemsize
        self.size += -(-size // _CACHE_LINE) * _CACHE_LINE
        if self._memory is None:
            return np.zeros(shape, dtype)
        return np.ndarray(shape, dtype, self._memory, start)

    def copy_observations(self) -> Any:
        """The batch of observations, for the caller to keep."""
        if self.tree.is_leaf:
            return self.observations[0].copy()
        return self.tree.build([column.copy() for column in self.observations])

    def copy_final(self, row: int) -> Any:
        """The observation that ended one env's episode, for the caller to keep."""
        return self.tree.build([column[row : row + 1].copy()[0] for column in self.finals])

    def objects(self, rows: slice) -> list[list[Any]]:
        """The values in these rows that other processes cannot see."""
        return [column[rows].tolist() for column in self._objects]

    def set_objects(self, rows: slice, objects: list[list[Any]]) -> None:
        for column, values in zip(self._objects, objects, strict=True):
            for row, value in enumerate(values, rows.start):
                column[row] = value

    def copy_from(self, other: "Buffers", rows: slice) -> None:
        """Take over the observations and flags of these rows."""
        self.terminated[rows] = other.terminated[rows]
        self.truncated[rows] = other.truncated[rows]
        for ours, theirs in zip(self.observations, other.observations, strict=True):
            ours[rows] = theirs[rows]
