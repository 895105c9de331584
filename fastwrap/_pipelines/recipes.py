"""The usual pipeline for each kind of env. A recipe's fields are the options of ``make``.

What a released recipe does by default never changes: trained models depend on it.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from gymnasium import spaces
from gymnasium.wrappers import ClipReward, FlattenObservation

from fastwrap._checks import UNSET, positive
from fastwrap._simulators import ale, doom, retro
from fastwrap._simulators.ale import action_meanings, own_stickiness
from fastwrap._simulators.source import Needs, Source
from fastwrap._spaces import Tree, is_channels_first, is_image, shape_of
from fastwrap._transforms import frames
from fastwrap._types import Env, Space
from fastwrap._vec_env.base import VecEnv
from fastwrap._vec_env.frames import VecTransposeImage
from fastwrap._vec_env.normalize import VecNormalize
from fastwrap._vec_env.stacking import VecFrameStack
from fastwrap._vector import observations as vector_observations
from fastwrap._vector import rewards as vector_rewards
from fastwrap._vector.base import AnyVectorEnv
from fastwrap._wrappers.actions import ClipActionsWrapper, Discretizer
from fastwrap._wrappers.atari import EpisodicLifeEnv, FireResetEnv, NoopResetEnv
from fastwrap._wrappers.deepmind import AtariWrapper
from fastwrap._wrappers.frames import ExtractDictObs, ResizeObservation, Rgb2gray, WarpFrame
from fastwrap._wrappers.preprocessing import AtariPreprocessing
from fastwrap._wrappers.rewards import ClipRewardEnv
from fastwrap._wrappers.skipping import MaxAndSkipEnv, SkipWrapper, StochasticFrameSkip, time_limit


@dataclass(frozen=True)
class Raw:
    """Episode records and nothing more. The other recipes fill in its stages, listed inside out."""

    monitor: bool = True
    frame_stack: int | None = 1

    #: What the envs that this is meant for need of a layout. None if they have to be tried out.
    needs: ClassVar[Needs | None] = None
    #: Whether a vector env too has a monitor, and ``outside_monitor``, in each of its envs.
    monitors_each_env: ClassVar[bool] = False

    @property
    def length_per_step(self) -> int | None:
        """How much an agent step adds to the monitor's ``l``, where a reader could doubt it."""
        return None

    def env_kwargs(self, source: Source, index: int) -> dict[str, Any]:
        """The arguments that env ``index`` is made with, unless the user gives others."""
        return source.settings()

    def inside_monitor(self, env: Env) -> Env:
        """Each env's wrappers that leave its score as it is."""
        return env

    def outside_monitor(self, env: Env) -> Env:
        """Each env's further wrappers, for a VecEnv."""
        return self.clamp_rewards(env, vector=False)

    def reward_limit(self, observation_space: Space, *, vector: bool) -> float | None:
        """The magnitude to which rewards are clamped just outside the monitor, if any."""
        return None

    def clamp_rewards(self, env: Env, *, vector: bool = True) -> Env:
        limit = self.reward_limit(env.observation_space, vector=vector)
        return env if limit is None else ClipReward(env, -limit, limit)

    def normalize_vec_env(self, venv: VecEnv) -> VecEnv:
        return venv

    def for_vec_env(self, venv: VecEnv) -> VecEnv:
        return VecFrameStack(venv, self.frame_stack or 1) if self._stacks else venv

    def for_vector(self, env: AnyVectorEnv) -> AnyVectorEnv:
        """The wrappers of a vector env, outside its monitor and its reward clipping."""
        if self._stacks:
            return vector_observations.FrameStackObservation(env, self.frame_stack or 1)
        return env

    @property
    def _stacks(self) -> bool:
        return self.frame_stack not in (None, 0, 1)


@dataclass(frozen=True)
class Pixels(Raw):
    """Images end up channels first."""

    channels_first: bool = True

    def for_vec_env(self, venv: VecEnv) -> VecEnv:
        images = [leaf for leaf in Tree(venv.observation_space).leaves if is_image(leaf)]
        if not self.channels_first or not images or any(map(is_channels_first, images)):
            return super().for_vec_env(venv)
        depth, shapes = self.frame_stack or 1, map(shape_of, images)
        if any(height <= channels * depth for height, _, channels in shapes) and self._stacks:
            # A stack deeper than it is tall would pass for channels first, so transpose before.
            return VecFrameStack(VecTransposeImage(venv), depth, "first")
        return VecTransposeImage(super().for_vec_env(venv))


@dataclass(frozen=True)
class Standard(Pixels):
    """Normalises what is no image. None for a switch means: if the observations hold vectors."""

    norm_obs: bool | None = None
    norm_reward: bool | None = None
    gamma: float = 0.99
    clip_obs: float | None = None
    clip_reward: float | None = None
    clip_actions: bool = False
    flatten: bool = False

    def __post_init__(self) -> None:
        if self.clip_reward is False:  # As the games' recipes take it. A limit of 0 is not meant.
            object.__setattr__(self, "clip_reward", math.inf)
        if self.clip_reward is not None:
            object.__setattr__(
                self, "clip_reward", float(positive("clip_reward", self.clip_reward))
            )

    def inside_monitor(self, env: Env) -> Env:
        if self.flatten and isinstance(env.observation_space, spaces.Dict):
            env = FlattenObservation(env)
        return ClipActionsWrapper(env) if self.clip_actions else env

    def reward_limit(self, observation_space: Space, *, vector: bool) -> float | None:
        # A reward normaliser clips what it has scaled.
        _, norm_reward = self._switches(observation_space, vector=vector)
        return None if norm_reward or self.clip_reward == math.inf else self.clip_reward

    def normalize_vec_env(self, venv: VecEnv) -> VecEnv:
        norm_obs, norm_reward = self._switches(venv.observation_space, vector=False)
        self._warn_of_idle_options(norm_obs, norm_reward)
        vars(venv)["_raw_reward_limit"] = self.reward_limit(venv.observation_space, vector=False)
        if not (norm_obs or norm_reward):
            return venv
        venv = VecNormalize(
            venv,
            norm_obs=norm_obs,
            norm_reward=norm_reward,
            gamma=self.gamma,
            norm_obs_keys=_vector_keys(venv.observation_space) if norm_obs else None,
            clip_obs=UNSET if self.clip_obs is None else self.clip_obs,
            clip_reward=UNSET if self.clip_reward is None else self.clip_reward,
        )
        venv._freezes_all = True
        return venv

    def for_vector(self, env: AnyVectorEnv) -> AnyVectorEnv:
        norm_obs, norm_reward = self._switches(env.single_observation_space, vector=True)
        self._warn_of_idle_options(norm_obs, norm_reward)
        vars(env)["_raw_reward_limit"] = self.reward_limit(
            env.single_observation_space, vector=True
        )
        if norm_obs:
            env = vector_observations.NormalizeObservation(env, clip=self.clip_obs)
            env._freezes_all = not norm_reward
        if norm_reward:
            env = vector_rewards.NormalizeReward(env, self.gamma, clip=self.clip_reward)
            env._freezes_all = True
        return super().for_vector(env)

    def _switches(self, space: Space, *, vector: bool) -> list[bool]:
        has_vectors = _is_vector(space) or bool(not vector and _vector_keys(space))
        return [has_vectors if on is None else on for on in (self.norm_obs, self.norm_reward)]

    def _warn_of_idle_options(self, norm_obs: bool, norm_reward: bool) -> None:
        if self.clip_obs is not None and not norm_obs:
            warnings.warn("clip_obs has no effect without norm_obs=True", stacklevel=4)
        if self.gamma != Standard.gamma and not norm_reward:
            warnings.warn("gamma has no effect without norm_reward=True", stacklevel=4)


@dataclass(frozen=True)
class Mujoco(Standard):
    flatten: bool = True


@dataclass(frozen=True)
class Procgen(Standard):
    norm_reward: bool | None = True


@dataclass(frozen=True)
class _Game(Pixels):
    frame_stack: int | None = 4
    frame_skip: int = 4
    screen_size: int = 84
    clip_reward: bool = True

    def outside_monitor(self, env: Env) -> Env:
        return ClipRewardEnv(env) if self.clip_reward else env

    def reward_limit(self, observation_space: Space, *, vector: bool) -> float | None:
        return 1 if self.clip_reward else None

    def for_vector(self, env: AnyVectorEnv) -> AnyVectorEnv:
        # A stack is (4, 84, 84), as from Gymnasium's Atari wrappers.
        return super().for_vector(vector_observations.MapObservations(env, frames.drop_channel))


@dataclass(frozen=True)
class _Atari(_Game):
    noop_max: int = 30

    needs = ale.Atari.needs

    @property
    def length_per_step(self) -> int:
        return self.frame_skip

    def env_kwargs(self, source: Source, index: int) -> dict[str, Any]:
        # A user's function sets up its own emulator.
        return self.ale_kwargs() if isinstance(source, ale.Atari) else source.settings()

    def ale_kwargs(self) -> dict[str, Any]:
        return {"frameskip": 1}  # The wrappers do the skipping.


@dataclass(frozen=True)
class Atari(_Atari):
    """SB3's AtariWrapper."""

    terminal_on_life_loss: bool = True
    fire_reset: bool = True
    #: If given, it replaces the emulator's own, which is 0.25 for v0 and v5 ids.
    action_repeat_probability: float | None = None

    def ale_kwargs(self) -> dict[str, Any]:
        if self.action_repeat_probability is None:
            return super().ale_kwargs()
        return {**super().ale_kwargs(), "repeat_action_probability": 0.0}

    def outside_monitor(self, env: Env) -> Env:
        if self.action_repeat_probability is not None and (own := own_stickiness(env)):
            warnings.warn(
                f"besides action_repeat_probability, the emulator repeats actions itself, with "
                f"probability {own:g}. Make the env with repeat_action_probability=0",
                stacklevel=1,
            )
        return AtariWrapper(
            env,
            self.noop_max,
            self.frame_skip,
            self.screen_size,
            self.terminal_on_life_loss,
            self.clip_reward,
            self.action_repeat_probability or 0.0,
            fire_reset=self.fire_reset,
        )


@dataclass(frozen=True)
class GymnasiumAtari(_Atari):
    """Gymnasium's AtariPreprocessing, with its defaults."""

    clip_reward: bool = False
    terminal_on_life_loss: bool = False

    @property
    def length_per_step(self) -> int:
        return 1

    def for_vector(self, env: AnyVectorEnv) -> AnyVectorEnv:
        if self.terminal_on_life_loss and not self.monitor:  # A monitor says so itself.
            warnings.warn(
                "as in Gymnasium, each lost life restarts the game, and scores are for one life. "
                'With pipeline="cleanrl_atari" the game goes on',
                stacklevel=3,
            )
        return super().for_vector(env)

    def inside_monitor(self, env: Env) -> Env:
        return AtariPreprocessing(
            env,
            self.noop_max,
            self.frame_skip,
            self.screen_size,
            self.terminal_on_life_loss,
            grayscale_newaxis=True,
        )


@dataclass(frozen=True)
class CleanRLAtari(_Atari):
    """CleanRL's chain: a resize in colour, then OpenCV's gray, as in its published runs."""

    terminal_on_life_loss: bool = True
    fire_reset: bool = True

    monitors_each_env = True

    def outside_monitor(self, env: Env) -> Env:
        env = MaxAndSkipEnv(
            NoopResetEnv(env, self.noop_max) if self.noop_max else env, self.frame_skip
        )
        if self.terminal_on_life_loss:
            env = EpisodicLifeEnv(env)
        if self.fire_reset and "FIRE" in action_meanings(env):
            env = FireResetEnv(env)
        env = super().outside_monitor(env)
        return Rgb2gray(ResizeObservation(env, (self.screen_size, self.screen_size)))


@dataclass(frozen=True)
class Retro(_Game):
    """Env ``i`` starts from ``states[i % len(states)]``. ``combos`` makes the actions Discrete."""

    stickprob: float = 0.25
    max_episode_steps: int | None = 4500
    states: Sequence[str] = ()
    combos: Sequence[Sequence[str]] | None = None

    needs = retro.Retro.needs

    def env_kwargs(self, source: Source, index: int) -> dict[str, Any]:
        states = [self.states] if isinstance(self.states, str) else self.states
        return {"state": states[index % len(states)]} if states else source.settings()

    def inside_monitor(self, env: Env) -> Env:
        env = StochasticFrameSkip(env, self.frame_skip, self.stickprob)
        env = time_limit(env, self.max_episode_steps)
        env = env if self.combos is None else Discretizer(env, self.combos)
        return WarpFrame(env, self.screen_size, self.screen_size)


@dataclass(frozen=True)
class Doom(_Game):
    """The screen alone, warped to uint8 so that SB3 takes it for an image."""

    clip_reward: bool = False

    needs = doom.Doom.needs

    def inside_monitor(self, env: Env) -> Env:
        env = ExtractDictObs(SkipWrapper(env, self.frame_skip - 1), "screen")
        return WarpFrame(env, self.screen_size, self.screen_size)


def _vector_keys(space: Space) -> list[str] | None:
    parts = space.spaces.items() if isinstance(space, spaces.Dict) else ()
    return [key for key, part in parts if _is_vector(part)] or None


def _is_vector(space: Space) -> bool:
    return isinstance(space, spaces.Box) and not (space.dtype == "uint8" and len(space.shape) > 1)
