"""Wrappers that show the last few frames at once, oldest first."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap import _core
from fastwrap._checks import whole_number
from fastwrap._spaces import box_like
from fastwrap._transforms.frames import image_shape
from fastwrap._transforms.stack import Stacker, gymnasium_stacker
from fastwrap._types import Array, Env, Reset, Step
from fastwrap._wrappers.base import Wrapper

_START = np.ones(1, bool)


class LazyFrames:
    """Frames joined on their last axis only when converted, so a replay buffer holds each once.

    Every conversion gives a new array.
    """

    def __init__(self, frames: Iterable[Array]) -> None:
        self._frames = list(frames)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._frames[0].shape[:-1], self.count())

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._frames[0].dtype

    def count(self) -> int:
        """The length of the last axis."""
        return sum(frame.shape[-1] for frame in self._frames)

    def frame(self, i: int) -> Array:
        """Position ``i`` of the last axis."""
        return np.asarray(self)[..., i]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        joined = _core.join_frames(self._frames)
        return joined if dtype is None else joined.astype(dtype, copy=False)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]


class FrameStack(Wrapper):
    """The last ``k`` frames as LazyFrames. An episode's first frame is repeated."""

    def __init__(self, env: Env, k: int) -> None:
        super().__init__(env, k=k)
        space = env.observation_space
        if not isinstance(space, spaces.Box) or not space.shape:
            raise TypeError(f"FrameStack needs a Box with at least one axis; got {space}")
        self.k = whole_number("k", k)
        self.frames: deque[Array] = deque(maxlen=k)
        self.observation_space = box_like(space, np.tile(space.low, k), np.tile(space.high, k))

    def reset(self, **kwargs: Any) -> Reset:
        observation, info = self.env.reset(**kwargs)
        self.frames.extend([np.array(observation)] * self.k)
        return LazyFrames(self.frames), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.frames.append(np.array(observation))  # The env may reuse its array.
        return LazyFrames(self.frames), reward, terminated, truncated, info


class _StackedBatchOfOne(Wrapper):
    _stacker: Stacker

    def reset(self, **kwargs: Any) -> Reset:
        observation, info = self.env.reset(**kwargs)
        return self._push(observation, _START), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._push(observation, None), reward, terminated, truncated, info

    def _push(self, observation: Any, starts: Array | None) -> Any:
        tree = self._stacker.tree
        return tree.row(self._stacker.push(tree.row(observation, None), starts), 0)


class FrameStackObservation(_StackedBatchOfOne):
    """The last ``stack_size`` observations on a new leading axis.

    ``padding_type`` is "reset" to repeat an episode's first, "zero", or an observation.
    """

    def __init__(self, env: Env, stack_size: int, *, padding_type: Any = "reset") -> None:
        super().__init__(env, stack_size=stack_size, padding_type=padding_type)
        self.stack_size, self.padding_type = stack_size, padding_type
        self._stacker = gymnasium_stacker(env.observation_space, 1, stack_size, padding_type)
        self.observation_space = self._stacker.space


class PartialFrameStack(_StackedBatchOfOne):
    """One ``channel`` of each of the ``k - 1`` older frames, then the whole newest frame."""

    def __init__(self, env: Env, k: int, channel: int = 1) -> None:
        super().__init__(env, k=k, channel=channel)
        height, width, channels = image_shape(env.observation_space, 3)
        if not 0 <= channel < channels:
            raise ValueError(f"channel must be from 0 to {channels - 1}; got {channel}")
        self.k, self.channel = k, channel
        plane = spaces.Box(0, 255, (height, width, 1), np.uint8)
        self._stacker = Stacker(plane, 1, k, lambda _path, _leaf: "last", None)
        self.observation_space = spaces.Box(0, 255, (height, width, channels + k - 1), np.uint8)

    def _push(self, observation: Array, starts: Array | None) -> Array:
        planes = super()._push(observation[..., self.channel, None], starts)
        return np.concatenate([planes[..., :-1], observation], axis=-1)
