"""What the single-env wrappers have in common."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from fastwrap._transforms.base import Adapter, Masks, Transform
from fastwrap._transforms.frames import FrameMap
from fastwrap._utils.checks import whole_number
from fastwrap._utils.saving import Saving
from fastwrap._utils.sb3 import class_key, find_layer
from fastwrap._utils.spaces import Tree
from fastwrap._utils.types import Env, Info, Reset, Step

#: More frames than this in one skip, run of no-ops or stack is taken for a mistake.
MAX_FRAMES = 10_000

_NO, _YES = np.array([False]), np.array([True])
_GOES_ON, _TRUNCATED, _TERMINATED = (
    Masks(dones, terminated, None, None, [])
    for dones, terminated in [(_NO, _NO), (_YES, _NO), (_YES, _YES)]
)


def frame_count(name: str, value: Any, minimum: int = 1) -> int:
    """``value`` as a number of frames, from ``minimum`` to ``MAX_FRAMES``."""
    return whole_number(name, value, minimum, MAX_FRAMES)


class FrameHook(NamedTuple):
    """What the fused Atari step calls in place of the ``step`` of a wrapper that it bypasses.

    A wrapper that never looks at frames allows this by defining ``_frame_hook()`` in its own
    class, so a subclass is never bypassed. The method is called at each reset, and may return
    None to be stepped frame by frame in that episode.
    """

    #: Takes the action before each frame, and returns the one to play.
    choose: Callable[[Any], Any] | None = None
    #: Takes the rewards of the frames just played, whether the game ended, and the last frame's
    #: info, which it may add to.
    record: Callable[[list[float], bool, Info], None] | None = None


class Wrapper(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Records ``arguments``, so that ``gym.make(env.spec)`` can rebuild the wrapper."""

    def __init__(self, env: Env, **arguments: Any) -> None:
        if arguments.get("keys", ()) is None:  # A peer's class may be the one that is rebuilt.
            del arguments["keys"]
        RecordConstructorArgs.__init__(self, **arguments)
        gym.Wrapper.__init__(self, env)


class EnvAdapter(Adapter, Wrapper):
    """Runs a transform on one env, as on a batch of one."""

    def __init__(self, env: Env, transform: Transform, **arguments: Any) -> None:
        Wrapper.__init__(self, env, **arguments)
        self._transform, self._tree = transform, Tree(env.observation_space)
        self._after_load()

    _saving = Saving(unsaved=("_tree",))

    def reset(self, **kwargs: Any) -> Reset:
        observation, info = self.env.reset(**kwargs)
        if self._transform.space is not None:
            batch = self._transform.reset(self._tree.row(observation, None), _YES)
            observation = self._tree.row(batch, 0)
        return observation, info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        transform, given = self._transform, np.array([float(reward)])
        masks = _TERMINATED if terminated else _TRUNCATED if truncated else _GOES_ON
        if transform.space is None:
            _, rewards = transform.step(None, given, masks, {})
        else:
            batch, rewards = transform.step(self._tree.row(observation, None), given, masks, {})
            observation = self._tree.row(batch, 0)
        return observation, reward if rewards is given else rewards[0], terminated, truncated, info

    def _after_load(self) -> None:
        self._transform.fit(self.env.observation_space)
        if self._transform.space is not None:
            self.observation_space = self._transform.space


class MapObservation(Wrapper, gym.ObservationWrapper[Any, Any, Any]):
    """Passes each observation through a FrameMap."""

    _saving = Saving(unsaved=("_apply",))

    def __init__(self, env: Env, frame_map: FrameMap, **arguments: Any) -> None:
        Wrapper.__init__(self, env, **arguments)
        self._use(frame_map)

    def _use(self, frame_map: FrameMap) -> None:
        self.observation_space, self._apply = frame_map.space, frame_map.apply

    def observation(self, observation: Any) -> Any:
        return self._apply(observation)


def unwrap_wrapper(env: Env, wrapper_class: type) -> Any:
    """Find an env's wrapper of some class. SB3's class of the same name counts.

    Parameters
    ----------
    env : gymnasium.Env
        The outermost layer.
    wrapper_class : type
        The class to look for.

    Returns
    -------
    gymnasium.Wrapper or None
        The outermost such wrapper, if there is one.
    """
    return find_layer(env, class_key(wrapper_class), "env")


def is_wrapped(env: Env, wrapper_class: type) -> bool:
    """Whether an env has a wrapper of some class. SB3's class of the same name counts.

    Parameters
    ----------
    env : gymnasium.Env
        The outermost layer.
    wrapper_class : type
        The class to look for.
    """
    return unwrap_wrapper(env, wrapper_class) is not None
