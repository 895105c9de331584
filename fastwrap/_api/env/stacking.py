"""Wrappers that show the last few frames at once, oldest first."""

from collections import deque
from collections.abc import Iterable
from copy import deepcopy
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium import wrappers as theirs
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array
from gymnasium.wrappers.utils import create_zero_array

from fastwrap import _core
from fastwrap._api.env.base import Wrapper, frame_count
from fastwrap._transforms.base import Adapter
from fastwrap._transforms.frames import image_shape
from fastwrap._transforms.stack import Stacker, gymnasium_stacker, is_named_padding
from fastwrap._utils.checks import whole_number
from fastwrap._utils.keys import Entries, Keys
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree, box_like, is_array, is_image
from fastwrap._utils.types import Array, Env, Reset, Space, Step

_START = np.ones(1, bool)


class LazyFrames:
    """Frames that are joined only when converted to an array, so that stacks can share them.

    Every conversion gives a new array.

    Parameters
    ----------
    frames : iterable of ndarray
        The frames, oldest first. They are joined on their last axis.
    """

    _saving = Saving(keys={"frames": "_frames"})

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
    keys : list, optional
        For Dict observations, the names or paths of the entries to stack. By default, all.
    """

    #: None if the observation is one array.
    _entries: Entries | None = None
    _saving = Saving(unsaved=("_entries",))

    def __init__(self, env: Env, k: int, *, keys: Keys = None) -> None:
        def plan(space: Space) -> Space:
            if not isinstance(space, spaces.Box) or not space.shape:
                raise TypeError(f"FrameStack needs a Box with at least one axis; got {space}")
            return box_like(space, np.tile(space.low, k), np.tile(space.high, k))

        super().__init__(env, k=k, keys=keys)
        self.k = frame_count("k", k)
        self.frames: deque[Any] = deque(maxlen=k)
        entries = Entries(env.observation_space, keys)
        self.observation_space = entries.space_with(entries.plan(plan))
        self._entries = None if entries.tree.is_leaf else entries

    def reset(self, **kwargs: Any) -> Reset:
        observation, info = self.env.reset(**kwargs)
        return self._push(observation, self.k), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._push(observation, 1), reward, terminated, truncated, info

    def _push(self, observation: Any, times: int) -> Any:
        if (entries := self._entries) is None:
            self.frames.extend([np.array(observation)] * times)  # The env may reuse its array.
            return LazyFrames(self.frames)
        self.frames.extend([entries.map(np.array, observation)] * times)
        each = zip(*map(entries.take, self.frames), strict=True)
        return entries.put(observation, map(LazyFrames, each))


class _StackedBatchOfOne(Adapter, Wrapper):
    _transform: Stacker

    def reset(self, **kwargs: Any) -> Reset:
        observation, info = self.env.reset(**kwargs)
        return self._push(observation, _START), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._push(observation, None), reward, terminated, truncated, info

    def _push(self, observation: Any, starts: Array | None) -> Any:
        if self._transform.tree.is_leaf:
            return self._transform.push(np.asarray(observation)[None], starts)[0]
        entries = self._transform.entries
        batch = entries.map(lambda part: np.asarray(part)[None], observation)
        return entries.map(itemgetter(0), self._transform.push(batch, starts))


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
    keys : list, optional
        For Dict observations, the names or paths of the entries to stack. By default, all.
    """

    _saving = Saving(keys={"queue": "_queue", "repeats_first": "_repeats_first"})

    def __init__(
        self, env: Env, stack_size: int, *, padding_type: Any = "reset", keys: Keys = None
    ) -> None:
        super().__init__(env, stack_size=stack_size, padding_type=padding_type, keys=keys)
        space, depth = env.observation_space, frame_count("stack_size", stack_size)
        is_named = is_named_padding(padding_type, space)
        self.stack_size, self.padding_type = depth, padding_type  # type: ignore[misc]
        self._repeats_first = is_named and padding_type == "reset"
        self.padding_value = create_zero_array(space) if is_named else deepcopy(padding_type)
        self.observation_space = batch_space(space, depth)
        self._queue: deque[Any] | None = None
        if keys is not None or all(map(is_array, Tree(space).leaves)):
            self._transform = gymnasium_stacker(space, 1, depth, "reset", keys)
            if keys is not None:
                self.observation_space = self._transform.space
        else:
            self._queue = deque(maxlen=depth)
        self._push(self.padding_value, _START)

    @property
    def obs_queue(self) -> deque[Any]:
        """A copy of the observations in the stack, oldest first. Assign to it to change them."""
        if self._queue is not None:
            return deepcopy(self._queue)
        entries, stacks = self._transform.entries, self._transform.current()
        each = (entries.map(itemgetter((0, age)), stacks) for age in range(self.stack_size))
        return deque(each, self.stack_size)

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
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    def __init__(self, env: Env, k: int, channel: int = 1, *, keys: Keys = None) -> None:
        def plan(space: Space) -> tuple[Space, Space]:
            height, width, channels = image_shape(space, 3)
            whole_number("channel", channel, 0, channels - 1)
            depths = 1, channels + k - 1
            plane, stack = (spaces.Box(0, 255, (height, width, n), np.uint8) for n in depths)
            return plane, stack

        super().__init__(env, k=k, channel=channel, keys=keys)
        self.k, self.channel = frame_count("k", k), channel
        entries = Entries(env.observation_space, keys, is_image)
        if not entries.paths:
            image_shape(env.observation_space, 3)
        planes, stacks = zip(*entries.plan(plan), strict=True)
        chosen = None if entries.tree.is_leaf else entries.paths
        self._transform = Stacker(entries.space_with(planes), 1, k, lambda *_: "last", None, chosen)
        self.observation_space = entries.space_with(stacks)

    def _push(self, observation: Any, starts: Array | None) -> Any:
        entries = self._transform.entries
        planes = super()._push(
            entries.map(itemgetter((..., self.channel, None)), observation), starts
        )
        pairs = zip(entries.take(planes), entries.take(observation), strict=True)
        return entries.put(
            observation, [np.concatenate([old[..., :-1], new], -1) for old, new in pairs]
        )
