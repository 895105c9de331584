"""What the single-env wrappers have in common."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from fastwrap._transforms.frames import FrameMap
from fastwrap._utils.checks import whole_number
from fastwrap._utils.sb3 import class_key, find_layer
from fastwrap._utils.types import Env, Info

#: More frames than this in one skip, run of no-ops or stack is taken for a mistake.
MAX_FRAMES = 10_000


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


class MapObservation(Wrapper, gym.ObservationWrapper[Any, Any, Any]):
    """Passes each observation through a FrameMap."""

    def __init__(self, env: Env, frame_map: FrameMap, **arguments: Any) -> None:
        Wrapper.__init__(self, env, **arguments)
        self._use(frame_map)

    def _use(self, frame_map: FrameMap) -> None:
        self.observation_space, self._apply = frame_map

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
