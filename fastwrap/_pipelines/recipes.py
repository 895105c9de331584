"""The usual pipeline for each kind of env, as a list of stages from the inside out.

A recipe's fields are the options of ``make``. What a released recipe does by default never
changes: trained models depend on it.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypedDict

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation

from fastwrap._api.env.actions import ClipActionsWrapper, Discretizer
from fastwrap._api.env.atari import EpisodicLifeEnv, FireResetEnv, NoopResetEnv
from fastwrap._api.env.cameras import Cameras, observe_render
from fastwrap._api.env.deepmind import AtariWrapper
from fastwrap._api.env.frames import ExtractDictObs, ResizeObservation, Rgb2gray, WarpFrame
from fastwrap._api.env.preprocessing import AtariPreprocessing
from fastwrap._api.env.rewards import ClipRewardEnv
from fastwrap._api.env.skipping import MaxAndSkipEnv, SkipWrapper, StochasticFrameSkip, time_limit
from fastwrap._pipelines.stages import (
    ClipReward,
    DropChannel,
    EachEnv,
    Monitor,
    Normalize,
    Stack,
    Stage,
    each_env,
    playing,
)
from fastwrap._simulators import ale, doom, retro
from fastwrap._simulators.source import Needs, Source
from fastwrap._transforms import frames
from fastwrap._transforms.cameras import is_camera
from fastwrap._transforms.frames import FrameMap
from fastwrap._utils.checks import positive
from fastwrap._utils.keys import Keys
from fastwrap._utils.spaces import Tree, shape_of
from fastwrap._utils.types import Env, Space


class RecipeOptions(TypedDict, total=False):
    """The fields of all recipes, for editors and type checkers."""

    action_repeat_probability: float | None
    camera_keys: Keys
    channels_first: bool
    clip_actions: bool
    clip_obs: float | None
    clip_reward: bool | float | None
    combos: Sequence[Sequence[str]] | None
    fire_reset: bool
    flatten: bool
    frame_skip: int | None
    frame_stack: int | None
    gamma: float | None
    grayscale: bool
    interpolation: str | dict[Any, str] | None
    max_episode_steps: int | None
    monitor: bool
    noop_max: int
    norm_obs: bool | None
    norm_obs_keys: Keys
    norm_reward: bool | None
    normalize: bool
    normalize_last: bool
    render: bool
    screen_size: int | Sequence[int] | None
    stack_keys: Keys
    states: Sequence[str]
    stickprob: float
    terminal_on_life_loss: bool


@dataclass(frozen=True)
class Raw:
    """Episode records and nothing more."""

    monitor: bool = True
    frame_stack: int | None = 1

    #: What ``pipeline=`` calls it. A base class has none of its own.
    name: ClassVar[str] = "raw"
    #: For which of ``make`` (False) and ``vector.make`` (True) it is.
    is_vector: ClassVar[tuple[bool, ...]] = False, True
    #: What the envs that this is meant for need of a layout. None if they have to be tried out.
    needs: ClassVar[Needs | None] = None

    def stages(self) -> Iterator[Stage]:
        """With ``monitor=False``, the assembler leaves the Monitor out."""
        yield Monitor()
        yield Stack(self.frame_stack or 1)

    def env_kwargs(self, source: Source, index: int) -> dict[str, Any]:
        """The arguments that env ``index`` is made with, unless the user gives others."""
        return source.settings()

    def read_frame(self, space: Space) -> FrameMap:
        """From a frame of a live feed to what the stages read of the simulator."""
        return frames.unchanged(space)


@dataclass(frozen=True)
class Standard(Raw):
    """Normalises what is no image, if it is asked to.

    ``normalize`` asks for both normalisers, if the observations hold vectors. A switch that is None
    is turned on by any setting of its own normaliser.
    """

    channels_first: bool = True
    normalize: bool = False
    norm_obs: bool | None = None
    norm_reward: bool | None = None
    gamma: float | None = None
    clip_obs: float | None = None
    clip_reward: float | None = None
    clip_actions: bool = False
    flatten: bool = False
    norm_obs_keys: Keys = None
    stack_keys: Keys = None
    normalize_last: bool = False

    name = "standard"
    _is_for_cameras: ClassVar[bool] = False

    def __post_init__(self) -> None:
        # The games' recipes take False too. A limit of 0 is not meant.
        if (limit := math.inf if self.clip_reward is False else self.clip_reward) is not None:
            object.__setattr__(self, "clip_reward", float(positive("clip_reward", limit)))
        if self.stack_keys is not None and (self.frame_stack or 1) == 1:
            raise ValueError("stack_keys needs a frame_stack above 1")

    def switches(self) -> dict[str, bool | None]:
        """``norm_obs`` and ``norm_reward``. None means: if the observations hold vectors."""
        own = {"norm_obs": (self.clip_obs, self.norm_obs_keys), "norm_reward": (self.gamma,)}
        switches = {name: getattr(self, name) for name in own}
        for name in [name for name in own if switches[name] is None]:
            if any(setting is not None for setting in own[name]):
                switches[name] = True
            elif not self.normalize:
                switches[name] = False
        return switches

    def stages(self) -> Iterator[Stage]:
        if self.flatten:
            yield each_env(_flatten_dict)
        if self.clip_actions:
            yield playing(ClipActionsWrapper)
        yield Monitor()
        norm_obs, norm_reward = self.switches().values()
        normalize = Normalize(
            norm_obs,
            norm_reward,
            self.gamma,
            self.clip_obs,
            self.clip_reward,
            self.norm_obs_keys,
            is_deep=self._is_for_cameras,
        )
        # A reward normaliser clips what it has scaled.
        if not norm_reward and self.clip_reward is not None and self.clip_reward < math.inf:
            yield ClipReward(self.clip_reward, unless=normalize if norm_reward is None else None)
        depth = self.frame_stack or 1
        stack = Stack(depth, self.channels_first, self.stack_keys, self._is_for_cameras)
        yield from [stack, normalize] if self.normalize_last else [normalize, stack]


@dataclass(frozen=True)
class Mujoco(Standard):
    flatten: bool = True

    name = "mujoco"


@dataclass(frozen=True)
class Procgen(Standard):
    """Its observations are images, and yet ``normalize`` scales its rewards."""

    name = "procgen"

    def switches(self) -> dict[str, bool | None]:
        switches = super().switches()
        return switches | {"norm_reward": switches["norm_reward"] is not False}


@dataclass(frozen=True)
class Pixels(Standard):
    """Resizes every camera in its env, stacks only the images, and leaves them unnormalised."""

    normalize_last: bool = True
    screen_size: int | Sequence[int] | None = 84
    grayscale: bool = False
    frame_skip: int = 1
    render: bool = False
    camera_keys: Keys = None
    interpolation: str | dict[Any, str] | None = None

    name, _is_for_cameras = "pixels", True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.flatten:
            raise ValueError('flatten=True would leave no camera; use pipeline="standard"')

    def stages(self) -> Iterator[Stage]:
        if self.frame_skip > 1:
            yield playing(SkipWrapper, repeat_count=self.frame_skip - 1)
        if self.render:
            yield playing(observe_render)
        yield each_env(
            Cameras,
            screen_size=self.screen_size,
            grayscale=self.grayscale,
            keys=self.camera_keys,
            interpolation=self.interpolation,
        )
        for stage in super().stages():
            yield replace(stage, cameras=self.camera_keys) if isinstance(stage, Stack) else stage

    def env_kwargs(self, source: Source, index: int) -> dict[str, Any]:
        return source.settings() | (source.render_kwargs() if self.render else {})


@dataclass(frozen=True)
class _Game(Raw):
    frame_stack: int | None = 4
    channels_first: bool = True
    frame_skip: int = 4
    screen_size: int = 84
    clip_reward: bool = True
    #: A game has no vectors to normalise. It takes this so that one call serves for any id.
    normalize: bool = False

    def _warp(self) -> EachEnv:
        return each_env(WarpFrame, width=self.screen_size, height=self.screen_size)

    def _clip(self) -> list[Stage]:
        return [ClipReward(by_sign=True)] if self.clip_reward else []

    def _stack(self) -> list[Stage]:
        return [DropChannel(), Stack(self.frame_stack or 1, self.channels_first)]


@dataclass(frozen=True)
class _Atari(_Game):
    noop_max: int = 30

    needs = ale.Atari.needs

    def env_kwargs(self, source: Source, index: int) -> dict[str, Any]:
        # The wrappers do the skipping. A user's function sets up its own emulator.
        return {"frameskip": 1} if isinstance(source, ale.Atari) else source.settings()

    def _preprocessing(self, *more: str) -> dict[str, Any]:
        names = "noop_max", "frame_skip", "screen_size", "terminal_on_life_loss", *more
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Atari(_Atari):
    """SB3's AtariWrapper."""

    terminal_on_life_loss: bool = True
    fire_reset: bool = True
    #: If given, it replaces the emulator's own, which is 0.25 for v0 and v5 ids.
    action_repeat_probability: float | None = None

    name, is_vector = "atari", (False,)

    def stages(self) -> Iterator[Stage]:
        yield Monitor(self.frame_skip)
        options = self._preprocessing("clip_reward", "fire_reset")
        if self.action_repeat_probability is not None:
            options["action_repeat_probability"] = self.action_repeat_probability
            yield playing(_check_is_not_sticky)
        yield playing(AtariWrapper, self._warp(), **options)
        yield from self._stack()

    def env_kwargs(self, source: Source, index: int) -> dict[str, Any]:
        kwargs = super().env_kwargs(source, index)
        if isinstance(source, ale.Atari) and self.action_repeat_probability is not None:
            kwargs["repeat_action_probability"] = 0.0
        return kwargs


@dataclass(frozen=True)
class GymnasiumAtari(_Atari):
    """Gymnasium's AtariPreprocessing, with its defaults."""

    clip_reward: bool = False
    terminal_on_life_loss: bool = False

    name, is_vector = "atari", (True,)

    def stages(self) -> Iterator[Stage]:
        yield playing(
            AtariPreprocessing, self._warp(), grayscale_newaxis=True, **self._preprocessing()
        )
        yield from [Monitor(1), *self._clip(), *self._stack()]

    def read_frame(self, space: Space) -> FrameMap:
        return FrameMap(spaces.Box(0, 255, shape_of(space)[:2], np.uint8), ale.gray_screen)


@dataclass(frozen=True)
class CleanRLAtari(_Atari):
    """CleanRL's chain: a resize in colour, then OpenCV's gray, as in its published runs."""

    terminal_on_life_loss: bool = True
    fire_reset: bool = True

    name, is_vector = "cleanrl_atari", (True,)

    def stages(self) -> Iterator[Stage]:
        yield Monitor(self.frame_skip)
        if self.noop_max:
            yield playing(NoopResetEnv, noop_max=self.noop_max)
        yield playing(MaxAndSkipEnv, skip=self.frame_skip)
        if self.terminal_on_life_loss:
            yield playing(EpisodicLifeEnv)
        if self.fire_reset:
            yield playing(_fire_if_it_can)
        if self.clip_reward:
            yield playing(ClipRewardEnv)
        yield each_env(ResizeObservation, shape=(self.screen_size, self.screen_size))
        yield each_env(Rgb2gray)
        yield from self._stack()


@dataclass(frozen=True)
class Retro(_Game):
    """Env ``i`` starts from ``states[i % len(states)]``. ``combos`` makes the actions Discrete."""

    stickprob: float = 0.25
    max_episode_steps: int | None = 4500
    states: Sequence[str] = ()
    combos: Sequence[Sequence[str]] | None = None

    name, needs = "retro", retro.Retro.needs

    def stages(self) -> Iterator[Stage]:
        yield playing(StochasticFrameSkip, n=self.frame_skip, stickprob=self.stickprob)
        yield playing(time_limit, max_episode_steps=self.max_episode_steps)
        if self.combos is not None:
            yield playing(Discretizer, combos=self.combos)
        yield from [self._warp(), Monitor(), *self._clip(), *self._stack()]

    def env_kwargs(self, source: Source, index: int) -> dict[str, Any]:
        states = [self.states] if isinstance(self.states, str) else self.states
        return {"state": states[index % len(states)]} if states else source.settings()


@dataclass(frozen=True)
class Doom(_Game):
    """The screen alone, warped to uint8 so that SB3 takes it for an image."""

    #: The tics in a step. None means the env's own ``frame_skip`` if it has one, and otherwise 4.
    frame_skip: int | None = None  # type: ignore[assignment]
    clip_reward: bool = False

    name, needs = "doom", doom.Doom.needs

    def stages(self) -> Iterator[Stage]:
        yield playing(_skip_tics, tics=self.frame_skip)
        yield each_env(ExtractDictObs, key=doom.Doom.screen_key)
        yield from [self._warp(), Monitor(), *self._clip(), *self._stack()]


def _flatten_dict(env: Env) -> Env:
    if not isinstance(env.observation_space, spaces.Dict):
        return env
    if any(is_camera(x) and x.dtype == np.uint8 for x in Tree(env.observation_space).leaves):
        warnings.warn(
            "a camera is flattened into the vector of observations. To keep it an image, pass "
            'pipeline="pixels" or flatten=False',
            stacklevel=1,
        )
    return FlattenObservation(env)


def _skip_tics(env: Env, tics: int | None) -> Env:
    own = getattr(env.unwrapped, "frame_skip", 1)
    if own == 1:
        return SkipWrapper(env, (tics or _Game.frame_skip) - 1)
    if tics not in (None, 1, own):
        raise ValueError(
            f"frame_skip={tics} is the number of tics in a step, but the env has frame_skip={own} "
            "of its own; give only one of them"
        )
    return SkipWrapper(env, 0)


def _fire_if_it_can(env: Env) -> Env:
    return FireResetEnv(env) if "FIRE" in ale.action_meanings(env) else env


def _check_is_not_sticky(env: Env) -> Env:
    if own := ale.own_stickiness(env):
        raise ValueError(
            f"besides action_repeat_probability, the emulator would repeat actions itself, with "
            f"probability {own:g}. Make the env with repeat_action_probability=0"
        )
    return env
