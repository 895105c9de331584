"""What the pixels recipe does in each env."""

from collections.abc import Sequence
from typing import Any

from gymnasium import spaces
from gymnasium.wrappers import AddRenderObservation

from fastwrap._api.env.base import MapObservation
from fastwrap._transforms.cameras import cameras
from fastwrap._utils.keys import Keys
from fastwrap._utils.types import Env


class Cameras(MapObservation):
    """Gives every camera as (height, width, channels)."""

    def __init__(
        self,
        env: Env,
        screen_size: int | Sequence[int] | None,
        grayscale: bool,
        keys: Keys = None,
        interpolation: Any = None,
    ) -> None:
        size = screen_size if isinstance(screen_size, Sequence | None) else [screen_size] * 2
        resized = cameras(env.observation_space, size, grayscale, keys, interpolation)
        super().__init__(env, resized, screen_size=screen_size, grayscale=grayscale, keys=keys)


def observe_render(env: Env) -> Env:
    """``env`` with its render as the entry "pixels". An observation that is no Dict is "state"."""
    if env.render_mode != "rgb_array":
        raise ValueError(
            f'render=True needs an env with render_mode="rgb_array"; got {env.render_mode!r}'
        )
    if isinstance(env.observation_space, spaces.Dict) and "pixels" in env.observation_space.spaces:
        raise ValueError('render=True adds the entry "pixels", which the observations have already')
    return AddRenderObservation(env, render_only=False)
