"""What the pixels recipe does in each env."""

from collections.abc import Sequence
from functools import partial

from gymnasium import spaces
from gymnasium.wrappers import AddRenderObservation

from fastwrap._api.env.base import MapObservation
from fastwrap._transforms import frames
from fastwrap._utils.keys import Entries
from fastwrap._utils.types import Env


class Cameras(MapObservation):
    """Gives every uint8 image as (height, width, channels), with OpenCV's gray and area resize."""

    def __init__(self, env: Env, screen_size: int | Sequence[int] | None, grayscale: bool) -> None:
        cameras = Entries(env.observation_space, default=frames.is_camera)
        if not any(map(frames.is_camera, cameras.leaves)):
            raise ValueError(
                f"the observations hold no uint8 image: {env.observation_space}. To observe what "
                "the env draws, pass render=True"
            )
        size = screen_size if isinstance(screen_size, Sequence | None) else [screen_size] * 2
        plan = partial(frames.camera, size=size, gray=grayscale)
        super().__init__(
            env, frames.on_entries(cameras, plan), screen_size=screen_size, grayscale=grayscale
        )


def observe_render(env: Env) -> Env:
    """``env`` with its render as the entry "pixels". An observation that is no Dict is "state"."""
    if env.render_mode != "rgb_array":
        raise ValueError(
            f'render=True needs an env with render_mode="rgb_array"; got {env.render_mode!r}'
        )
    if isinstance(env.observation_space, spaces.Dict) and "pixels" in env.observation_space.spaces:
        raise ValueError('render=True adds the entry "pixels", which the observations have already')
    return AddRenderObservation(env, render_only=False)
