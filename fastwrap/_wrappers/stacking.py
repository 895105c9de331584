"""Wrappers that show the last few frames at once, oldest first."""

from collections import deque
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium import wrappers as theirs
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array
from gymnasium.wrappers.utils import create_zero_array

from fastwrap import _core
from fastwrap._checks import whole_number
from fastwrap._spaces import Tree, box_like, is_array
from fastwrap._transforms.frames import image_shape
from fastwrap._transforms.stack import Stacker, gymnasium_stacker, is_named_padding
from fastwrap._types import Array, Env, Reset, Step
from fastwrap._wrappers.base import Wrapper, frame_count

_START = np.ones(1, bool)


class LazyFrames:
    """Frames that are joined only when converted to an array, so that stacks can share them.

    Every conversion gives a new array.

    Parameters
    ----------
    frames : iterable of ndarray
        The frames, oldest first. They are joined on their last axis.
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
        """One slice of the stack.

        Parameters
        ----------
        i : int
            The position on the last axis.
        """
        return np.asarray(self)[..., i]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        joined = _core.join_frames(self._frames)
        return joined if dtype is None else joined.astype(dtype, copy=False)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]


class FrameStack(Wrapper):
    """Gives the last few frames as LazyFrames, oldest first and joined on the last axis.

    An episode's first frame stands in for those before it.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    k : int
        How many frames.
    """

    def __init__(self, env: Env, k: int) -> None:
        super().__init__(env, k=k)
        space = env.observation_space
        if not isinstance(space, spaces.Box) or not space.shape:
            raise TypeError(f"FrameStack needs a Box with at least one axis; got {space}")
        self.k = frame_count("k", k)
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


class FrameStackObservation(_StackedBatchOfOne, theirs.FrameStackObservation[Any, Any, Any]):
    """The last ``stack_size`` observations on a new leading axis.

    Observations that are no arrays, such as those of a Text or Graph space, come as a tuple.

    Parameters
    ----------
    env : gymnasium.Env
        An env with any observation space.
    stack_size : int
        The number of observations in a stack.
    padding_type : str or observation
        What stands before an episode's first observation: "reset" to repeat it, "zero", or the
        observation given. ``padding_value`` holds it.
    """

    def __init__(self, env: Env, stack_size: int, *, padding_type: Any = "reset") -> None:
        super().__init__(env, stack_size=stack_size, padding_type=padding_type)
        space, depth = env.observation_space, frame_count("stack_size", stack_size)
        is_named = is_named_padding(padding_type, space)
        self.stack_size, self.padding_type = depth, padding_type  # type: ignore[misc]
        self._repeats_first = is_named and padding_type == "reset"
        self.padding_value = create_zero_array(space) if is_named else deepcopy(padding_type)
        self.observation_space = batch_space(space, depth)
        self._queue: deque[Any] | None = None
        if all(map(is_array, Tree(space).leaves)):
            self._stacker = gymnasium_stacker(space, 1, depth, "reset")
        else:
            self._queue = deque(maxlen=depth)
        self._push(self.padding_value, _START)

    @property
    def obs_queue(self) -> deque[Any]:
        """A copy of the observations in the stack, oldest first. Assign to it to change them."""
        if self._queue is not None:
            return deepcopy(self._queue)
        tree = self._stacker.tree
        stack = tree.row(self._stacker.current(1), 0)
        return deque((tree.row(stack, i) for i in range(self.stack_size)), self.stack_size)

    @obs_queue.setter
    def obs_queue(self, observations: Iterable[Any]) -> None:
        self._push(self.padding_value, _START)
        for observation in observations:
            self._push(observation, None)

    def reset(self, **kwargs: Any) -> Reset:
        observation, info = self.env.reset(**kwargs)
        if self._repeats_first:
            self.padding_value = deepcopy(observation)
            return self._push(observation, _START), info
        self._push(self.padding_value, _START)
        return self._push(observation, None), info

    def _push(self, observation: Any, starts: Array | None) -> Any:
        if self._queue is None:
            return _StackedBatchOfOne._push(self, observation, starts)
        self._queue.extend([deepcopy(observation)] * (1 if starts is None else self.stack_size))
        space = self.env.observation_space
        stack: Any = create_empty_array(space, self.stack_size)
        return deepcopy(concatenate(space, self._queue, stack))


class PartialFrameStack(_StackedBatchOfOne):
    """Gives one channel of each older frame, followed by the whole newest frame.

    Parameters
    ----------
    env : gymnasium.Env
        An env with uint8 images of shape (H, W, C).
    k : int
        How many frames, the newest included. Observations have ``C + k - 1`` channels.
    channel : int
        The channel to keep of the older frames.
    """

    def __init__(self, env: Env, k: int, channel: int = 1) -> None:
        super().__init__(env, k=k, channel=channel)
        height, width, channels = image_shape(env.observation_space, 3)
        self.k = frame_count("k", k)
        self.channel = whole_number("channel", channel, 0, channels - 1)
        plane = spaces.Box(0, 255, (height, width, 1), np.uint8)
        self._stacker = Stacker(plane, 1, k, lambda _path, _leaf: "last", None)
        self.observation_space = spaces.Box(0, 255, (height, width, channels + k - 1), np.uint8)

    def _push(self, observation: Array, starts: Array | None) -> Array:
        planes = super()._push(observation[..., self.channel, None], starts)
        return np.concatenate([planes[..., :-1], observation], axis=-1)
