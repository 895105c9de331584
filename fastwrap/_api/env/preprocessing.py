"""Gymnasium's Atari preprocessing."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium import wrappers as theirs

from fastwrap import _core
from fastwrap._api.env.atari import draw_noops
from fastwrap._api.env.base import Wrapper, frame_count
from fastwrap._api.env.emulator import FusedStep, find_emulator, reset_with_noops, resume_fused
from fastwrap._api.env.skipping import LastTwo
from fastwrap._simulators.ale import check_action, own_frame_skip
from fastwrap._transforms.chains import peers
from fastwrap._transforms.frames import plan_resize, side
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import shape_of
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, Env, Reset, Step


class AtariPreprocessing(Wrapper, theirs.AtariPreprocessing):
    """The preprocessing of an Atari game, as Gymnasium does it.

    The printed env shows ``[fused]`` if the compiled step is in use, and ``[general]`` if each
    frame goes through the wrappers inside.

    Parameters
    ----------
    env : gymnasium.Env
        An Atari env that does not skip frames itself.
    noop_max : int
        Each game starts with a random number of no-ops, from 1 to this. 0 means none.
    frame_skip : int
        How many frames each action is repeated for. The last two are pooled.
    screen_size : int or (int, int)
        The side of the observation, or its width and its height.
    terminal_on_life_loss : bool
        Whether losing a life ends the episode. The next reset then restarts the game.
    grayscale_obs : bool
        Whether observations are ALE's gray, and not RGB.
    grayscale_newaxis : bool
        Whether gray observations have a channel axis.
    scale_obs : bool
        Whether observations are float32 from 0 to 1, and not uint8.

    Raises
    ------
    ValueError
        If both the env and this wrapper would skip frames.
    """

    _saving = Saving(
        keys={"fused": "_fused", "seen": "_seen"}, after=resume_fused, unsaved=("_resize", "_shape")
    )

    def __init__(
        self,
        env: Env,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int | tuple[int, int] = 84,
        terminal_on_life_loss: bool = False,
        grayscale_obs: bool = True,
        grayscale_newaxis: bool = False,
        scale_obs: bool = False,
    ) -> None:
        super().__init__(
            env,
            noop_max=noop_max,
            frame_skip=frame_skip,
            screen_size=screen_size,
            terminal_on_life_loss=terminal_on_life_loss,
            grayscale_obs=grayscale_obs,
            grayscale_newaxis=grayscale_newaxis,
            scale_obs=scale_obs,
        )
        self.noop_max = frame_count("noop_max", noop_max, 0)
        self.frame_skip = frame_count("frame_skip", frame_skip)
        if frame_skip > 1 and own_frame_skip(env) != 1:
            raise ValueError("the env would skip frames too; make it with frameskip=1")
        if noop_max:
            check_action(env, 0, "NOOP")
        sides = screen_size if isinstance(screen_size, tuple | list) else [screen_size] * 2
        if len(sides) != 2:
            raise ValueError(f"screen_size must be a number or (width, height); got {screen_size}")
        self.screen_size = width, height = (
            side("screen_size", sides[0]),
            side("screen_size", sides[1]),
        )
        self.terminal_on_life_loss, self.scale_obs = terminal_on_life_loss, scale_obs
        self.grayscale_obs, self.grayscale_newaxis = grayscale_obs, grayscale_newaxis
        self.lives, self.game_over = 0, False

        channels = (1,) * grayscale_newaxis if grayscale_obs else (3,)
        screen = (*shape_of(env.observation_space)[:2], *channels)
        self._resize = plan_resize(screen, (height, width))
        self._seen = LastTwo(screen, np.uint8)
        self._fused = FusedStep(ale_gray=grayscale_obs)
        self._shape = (height, width, *channels)
        high, dtype = (1, np.float32) if scale_obs else (255, np.uint8)
        self.observation_space = spaces.Box(0, high, self._shape, dtype)

    @property
    def ale(self) -> Any:
        game: Any = self.env.unwrapped
        return game.ale

    def reset(self, **kwargs: Any) -> Reset:
        _, reset_info, step_info = reset_with_noops(
            self.env, lambda: draw_noops(self.env, self.noop_max), 0, kwargs
        )
        self.lives = self.ale.lives()
        if self.frame_skip > 1:
            self._fused.begin(self.env)
        self._read_screen()
        return self._finish(self._resize(self._seen.newest)), {**reset_info, **(step_info or {})}

    def step(self, action: Any) -> Step:
        fused = self._fused
        if fused.emulator is None:
            return self._step_each_frame(action)
        lives = self.lives if self.terminal_on_life_loss else -1
        _, reward, terminated, truncated, info = fused.emulator.play(
            action, self.frame_skip, fused.screens, lives
        )
        self.game_over = terminated
        if self.terminal_on_life_loss:
            self.lives = info["lives"]
        if terminated or truncated:  # Until the next reset, the wrappers inside see every frame.
            fused.emulator = None
            self._read_screen()
        return self._finish(fused.screens.observe(self._shape)), reward, terminated, truncated, info

    def __str__(self) -> str:
        path = "fused" if Trait.FUSED in self._traits else "general"
        return f"<{type(self).__name__}[{path}]{self.env}>"

    @property
    def _traits(self) -> Trait:
        is_fused = self.frame_skip > 1 and find_emulator(self.env)
        return peers.atari_preprocessing(self) | Trait.FUSED.when(is_fused)

    def _step_each_frame(self, action: Any) -> Step:
        total = 0.0
        for _ in range(self.frame_skip):
            _, reward, terminated, truncated, info = self.env.step(action)
            self._read_screen()
            total += float(reward)
            if self.terminal_on_life_loss:
                before, self.lives = self.lives, self.ale.lives()
                terminated = terminated or self.lives < before
            if terminated or truncated:
                break
        self.game_over = terminated
        frame = self._resize(self._seen.newest, self._seen.older if self.frame_skip > 1 else None)
        return self._finish(frame), total, terminated, truncated, info

    def _read_screen(self) -> None:
        screen = self.ale.getScreenGrayscale() if self.grayscale_obs else self.ale.getScreenRGB()
        self._seen.add(screen.reshape(self._seen.newest.shape))

    def _finish(self, frame: Array) -> Array:
        return _core.unit_float(frame) if self.scale_obs else frame
