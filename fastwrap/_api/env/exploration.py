"""Helpers for exploration experiments."""

import copy
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap._api.env.base import Wrapper
from fastwrap._transforms.frames import image_shape
from fastwrap._utils.checks import whole_number
from fastwrap._utils.keys import Entries, Keys
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Array, Env, Reset, Space, Step

_MONTEZUMA_RAM = {"room": 3, "x": 42, "y": 43}


class ExtraTimeLimit(Wrapper):
    """Truncates an episode once it has taken more than so many steps.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    max_episode_steps : int
        The step after this one is the episode's last.
    """

    _saving = Saving(keys={"limit": "_limit", "steps": "_steps"})

    def __init__(self, env: Env, max_episode_steps: int) -> None:
        super().__init__(env, max_episode_steps=max_episode_steps)
        self._limit = whole_number("max_episode_steps", max_episode_steps)
        self._steps = 0

    def reset(self, **kwargs: Any) -> Reset:
        self._steps = 0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        return observation, reward, terminated, truncated or self._steps > self._limit, info


class AddRandomStateToInfo(Wrapper):
    """Puts a copy of the env's random generator in ``info["random_state"]``.

    The copy is from just before the reset, and comes with each episode's first step.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    """

    _saving = Saving(keys={"random_state": "_random_state"})

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._random_state: np.random.Generator | None = None

    def reset(self, **kwargs: Any) -> Reset:
        self._random_state = copy.deepcopy(self.unwrapped.np_random)
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._random_state is not None:
            info, self._random_state = {**info, "random_state": self._random_state}, None
        return observation, reward, terminated, truncated, info


class MontezumaInfoWrapper(Wrapper):
    """Adds the player's ``room``, ``x`` and ``y`` to the info of Montezuma's Revenge.

    On an episode's last step, ``info["mz_episode"]`` has ``pos_count``, the number of distinct
    positions, and the set of ``visited_rooms``.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    """

    _saving = Saving(keys={"visited": "_visited"})

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._visited: set[tuple[int, ...]] = set()

    def reset(self, **kwargs: Any) -> Reset:
        self._visited = set()
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        ram = self.env.get_wrapper_attr("ale").getRAM()
        place = {name: int(ram[address]) for name, address in _MONTEZUMA_RAM.items()}
        self._visited.add(tuple(place.values()))
        info = {**info, **place}
        if terminated or truncated:
            rooms = {room for room, _, _ in self._visited}
            info["mz_episode"] = {"pos_count": len(self._visited), "visited_rooms": rooms}
        return observation, reward, terminated, truncated, info


class NoisyTVEnvWrapper(Wrapper):
    """Adds actions that put fresh noise in a part of the frame.

    The noise stays until the next such action, or the next reset.

    Parameters
    ----------
    env : gymnasium.Env
        An env with Discrete actions and uint8 images.
    tv_actions : int
        How many actions to add.
    region : (int, int, int, int), optional
        The top, left, height and width of the noise. By default, the bottom right quarter.
    idle_action : int
        What the env does while the agent changes the picture.
    keys : list, optional
        For Dict observations, the names or paths of the images that show the noise.
    """

    _saving = Saving(
        keys={"rng": "_rng", "noise": "_noise"},
        unsaved=("_entries", "_screens", "_first_tv_action", "_idle_action"),
    )

    def __init__(
        self,
        env: Env,
        tv_actions: int = 1,
        *,
        region: tuple[int, int, int, int] | None = None,
        idle_action: int = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(
            env, tv_actions=tv_actions, region=region, idle_action=idle_action, keys=keys
        )
        actions = env.action_space
        if not isinstance(actions, spaces.Discrete):
            raise TypeError(f"a TV needs Discrete actions; got {actions}")
        self._entries = Entries(env.observation_space, keys)
        self._screens = self._entries.plan(partial(_tv_screen, region=region))
        self._first_tv_action, self._idle_action = actions.start + actions.n, idle_action
        count = int(actions.n) + whole_number("tv_actions", tv_actions, maximum=2**31)
        self.action_space = spaces.Discrete(count, start=int(actions.start))
        self._rng = np.random.default_rng()
        self._noise: list[Array] | None = None

    def reset(self, **kwargs: Any) -> Reset:
        if kwargs.get("seed") is not None:  # A stream apart from the one that the env draws from.
            self._rng = np.random.default_rng([kwargs["seed"], 2])
        self._noise = None
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        zap = action >= self._first_tv_action
        frame, reward, terminated, truncated, info = self.env.step(
            self._idle_action if zap else action
        )
        images = list(map(np.array, self._entries.take(frame)))
        screens = [image[screen] for image, screen in zip(images, self._screens, strict=True)]
        if zap:
            self._noise = [self._rng.integers(0, 256, each.shape, np.uint8) for each in screens]
        for screen, noise in zip(screens, self._noise or (), strict=False):
            screen[...] = noise
        frame = self._entries.put(frame, images)
        return frame, reward, terminated, truncated, info


def _tv_screen(space: Space, region: tuple[int, int, int, int] | None) -> tuple[slice, slice]:
    rows, columns, *_ = image_shape(space, 2, 3)
    default = (rows // 2, columns // 2, rows - rows // 2, columns - columns // 2)
    top, left, height, width = region or default
    if not (0 <= top < top + height <= rows and 0 <= left < left + width <= columns):
        raise ValueError(f"region {region} does not fit in a {rows}x{columns} frame")
    return slice(top, top + height), slice(left, left + width)
