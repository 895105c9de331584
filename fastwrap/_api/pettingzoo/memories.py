"""What SuperSuit's stateful wrappers compute, each for one agent."""

from abc import ABC, abstractmethod
from collections import deque
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap import _core
from fastwrap._api.pettingzoo.maps import box
from fastwrap._utils.saving import Stateful
from fastwrap._utils.spaces import box_like, is_array
from fastwrap._utils.types import Array, Space

_STARTS = np.ones(1, bool)


class Memory(Stateful, ABC):
    space: Space

    @abstractmethod
    def forget(self) -> None:
        """The next observation is an episode's first."""

    @abstractmethod
    def apply(self, observation: Any, /) -> Any:
        """Take in an observation, and return what the agent sees, which is the caller's own."""


def stack(space: Space, depth: int, axis: int) -> Memory:
    if isinstance(space, spaces.Discrete):
        return _Digits(space, depth)
    return _Stack(box(space, 1, 2, 3), depth, axis)


class _Stack(Memory):
    """Frames joined along the first axis or the last, which a gray image gains. Zeros pad it."""

    state_keys = ("space", "ring", "starts")

    def __init__(self, space: spaces.Box, depth: int, axis: int) -> None:
        low, high = space.low, space.high
        if low.ndim == 2:
            low, high = np.expand_dims(low, axis), np.expand_dims(high, axis)
        self.space = box_like(space, *(np.concatenate([x] * depth, axis) for x in (low, high)))
        self._batch_shape, along = (1, *low.shape), "last" if axis else "first"
        self.ring = _core.FrameRing(1, depth, low.shape, low.dtype, along, np.zeros_like(low))
        self.starts: Array | None = _STARTS

    def forget(self) -> None:
        self.starts = _STARTS

    def apply(self, observation: Any) -> Any:
        starts, self.starts = self.starts, None
        return self.ring.push(np.asarray(observation).reshape(self._batch_shape), starts)[0]


class _Digits(Memory):
    """The last choices as one number, of which the newest is the lowest digit."""

    state_keys = ("space", "number")

    def __init__(self, space: Any, depth: int) -> None:
        self._start, self._base = int(space.start), int(space.n)
        self._limit, self.number = self._base**depth, 0
        if self._limit > np.iinfo(np.int64).max:
            raise ValueError(f"a stack of {depth} from {space} has too many values for a Discrete")
        self.space = spaces.Discrete(self._limit)

    def forget(self) -> None:
        self.number = 0

    def apply(self, observation: Any) -> Any:
        self.number = (self.number * self._base + int(observation) - self._start) % self._limit
        return self.number


class Maximum(Memory):
    """The largest of the episode's last ``count`` observations, element by element."""

    state_keys = ("space", "earlier")

    def __init__(self, space: Space, count: int) -> None:
        if not is_array(space):
            raise TypeError(f"expected observations that are arrays; got {space}")
        self.space = space
        self.earlier: deque[Array] = deque(maxlen=count - 1)

    def forget(self) -> None:
        self.earlier.clear()

    def apply(self, observation: Any) -> Any:
        newest = np.array(observation)
        pool: Any = _core.maximum if newest.dtype == np.uint8 and newest.ndim else np.maximum
        largest = reduce(pool, self.earlier, newest) if self.earlier else newest.copy()
        self.earlier.append(newest)
        return largest
