"""VecNormalize."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from fastwrap import _core
from fastwrap._checks import UNSET, alias, either, fraction, one_of, positive
from fastwrap._spaces import float_box, modernize, shape_of
from fastwrap._statistics import file
from fastwrap._statistics.state import capture, parse
from fastwrap._transforms.moments import RunningMeanStd, restored
from fastwrap._transforms.normalize import (
    ObservationNormalizer,
    RewardNormalizer,
    statistics_of,
)
from fastwrap._types import Array, Space, StrPath, VecEnvLike, VecStep
from fastwrap._vec_env.base import VecEnvWrapper, map_terminals
from fastwrap._vec_env.stateful import StatefulVecEnvWrapper

_Self = TypeVar("_Self", bound="VecNormalize")


class VecNormalize(StatefulVecEnvWrapper):
    """Scales observations, and rewards, by running statistics. Both come out as float32.

    Rewards are divided by the deviation of the return discounted by ``gamma``. ``norm_obs_keys``
    picks the entries of a Dict to scale; by default all. ``training=False`` freezes the statistics.
    NaN or infinity in an update raises ValueError and changes nothing, unless ``on_nonfinite`` is
    "skip", which leaves that env's row out.

    ``ob``, ``ret``, ``clipob`` and ``cliprew`` are baselines' names for four of the options.
    """

    def __init__(
        self,
        venv: VecEnvLike,
        *,
        training: bool = True,
        norm_obs: bool = UNSET,
        norm_reward: bool = UNSET,
        clip_obs: float = UNSET,
        clip_reward: float = UNSET,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
        norm_obs_keys: Sequence[str] | None = None,
        on_nonfinite: str = "raise",
        ob: bool = UNSET,
        ret: bool = UNSET,
        clipob: float = UNSET,
        cliprew: float = UNSET,
        use_tf: bool = False,
    ) -> None:
        if use_tf:
            warnings.warn("use_tf has no effect: checkpoint state_dict() instead", stacklevel=2)
        self.training = training
        self.norm_obs = either(True, norm_obs=norm_obs, ob=ob)
        self.norm_reward = either(True, norm_reward=norm_reward, ret=ret)
        self.clip_obs = positive("clip_obs", either(10.0, clip_obs=clip_obs, clipob=clipob))
        self.clip_reward = positive(
            "clip_reward", either(10.0, clip_reward=clip_reward, cliprew=cliprew)
        )
        self.gamma, self.epsilon = fraction("gamma", gamma), epsilon
        self.on_nonfinite = one_of("on_nonfinite", on_nonfinite, "raise", "skip")
        self.norm_obs_keys = None if norm_obs_keys is None else list(norm_obs_keys)
        super().__init__(venv)
        if self.norm_obs:
            self._start_statistics(self.observation_space)
        self._attach(venv)

    # These are made on first use, so that a subclass may assign a setting before it calls __init__.
    @cached_property
    def _observations(self) -> ObservationNormalizer:
        return ObservationNormalizer()

    @cached_property
    def _rewards(self) -> RewardNormalizer:
        return RewardNormalizer()

    ret_rms = alias("_rewards.rms")
    returns = alias("_rewards.returns")
    gamma = alias("_rewards.gamma")
    clip_obs = alias("_observations.clip")
    clip_reward = alias("_rewards.clip")
    epsilon = alias("_observations.epsilon", "_rewards.epsilon")
    on_nonfinite = alias("_observations.on_nonfinite", "_rewards.on_nonfinite")

    @property
    def obs_rms(self) -> Any:
        """A RunningMeanStd, or a dict of them. Absent if observations were never to be scaled."""
        if self._observations.rms is None:
            raise AttributeError("obs_rms")
        return self._observations.rms

    @obs_rms.setter
    def obs_rms(self, rms: Any) -> None:
        self._observations.rms = rms

    def _owns(self, name: str) -> bool:
        return self._observations.rms is not None if name == "obs_rms" else super()._owns(name)

    ret = alias("returns")
    clipob = alias("clip_obs")
    cliprew = alias("clip_reward")

    @property
    def ob_rms(self) -> Any:
        """baselines' name for ``obs_rms``; None if observations are not scaled."""
        return self._observations.rms if self.norm_obs else None

    @ob_rms.setter
    def ob_rms(self, rms: Any) -> None:
        self.norm_obs = rms is not None
        if rms is not None:
            self.obs_rms = rms

    def train(self) -> None:
        self.training = True

    def eval(self) -> None:
        self.training = False

    def reset(self) -> Any:
        return self._obfilt(super().reset())

    def _after_reset(self, observations: Any) -> Any:
        self.old_obs, self.returns = observations, np.zeros(self.num_envs)
        return observations

    def step_wait(self) -> VecStep:
        try:
            observations, rewards, dones, infos = self.venv.step_wait()
        except BaseException as error:
            self._step_failed(error)
            raise
        # An error from here on needs no reset: it only leaves this step out of the statistics.
        self.old_obs, self.old_reward = observations, rewards
        normalizer, ended = self._rewards, _core.rows_where(dones)
        try:
            commit = normalizer.propose(rewards) if self.training else None
            observations = self._obfilt(observations)
            if commit is not None:
                commit()
        finally:
            for row in ended:
                normalizer.restart(row)
        if ended:
            infos = map_terminals(infos, dones, self._normalize_terminal)
        return observations, self.normalize_reward(rewards), dones, infos

    def _normalize_terminal(self, _row: int, obs: Any) -> Any:
        return self.normalize_obs(obs)

    def _obfilt(self, obs: Any) -> Any:
        """Learn from a batch, if training, and scale it. baselines' subclasses override this."""
        if self.training and self.norm_obs:
            self._observations.update(obs)
        return self.normalize_obs(obs)

    def normalize_obs(self, obs: Any) -> Any:
        """Scale one observation, or a batch of any length, without learning from it."""
        if not self.norm_obs:
            return copy.deepcopy(obs)
        return self._observations.map(self._normalize_obs, obs)

    def unnormalize_obs(self, obs: Any) -> Any:
        """The inverse of ``normalize_obs``, but for clipping."""
        if not self.norm_obs:
            return copy.deepcopy(obs)
        return self._observations.map(self._unnormalize_obs, obs)

    def _normalize_obs(self, obs: Array, obs_rms: RunningMeanStd) -> Array:
        return self._observations.scale(obs, obs_rms)

    def _unnormalize_obs(self, obs: Array, obs_rms: RunningMeanStd) -> Any:
        return self._observations.unscale(obs, obs_rms)

    def normalize_reward(self, reward: Array) -> Array:
        if not self.norm_reward:
            return np.array(reward, np.float32)
        return self._rewards.scale(reward, False)

    def unnormalize_reward(self, reward: Array) -> Any:
        return self._rewards.unscale(reward) if self.norm_reward else reward

    def get_original_obs(self) -> Any:
        """A copy of the latest observations, unscaled."""
        return copy.deepcopy(self.old_obs)

    def get_original_reward(self) -> Array:
        """A copy of the latest rewards, unscaled."""
        return np.array(self.old_reward)

    def state_dict(self) -> dict[str, Any]:
        """The statistics and settings as built-in types, fit for JSON or a torch checkpoint."""
        return capture(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what ``state_dict`` gave, but for ``training``. On ValueError nothing changes."""
        loaded = parse(state)
        del loaded["training"]
        _check_fit(loaded.get("obs_rms"), self.observation_space)
        for name, current in statistics_of(self).items():
            if name in loaded:
                loaded[name] = restored(current, loaded[name])
        self._assign(loaded)
        self._describe_output()

    def save(self, save_path: StrPath) -> None:
        """Write the statistics and settings. An interrupted save leaves the old file whole."""
        file.write(self.state_dict(), save_path)

    @classmethod
    def load(cls: type[_Self], load_path: StrPath, venv: VecEnvLike) -> _Self:
        """Wrap ``venv`` with statistics that fastwrap or SB3 saved. No code in the file is run."""
        wrapper = cls.__new__(cls)
        try:
            wrapper.__setstate__(file.read(load_path))
            wrapper.set_venv(venv)
        except ValueError as error:
            raise ValueError(f"cannot load {load_path}: {error}") from error
        return wrapper

    def set_venv(self, venv: VecEnvLike) -> None:
        """Give an unpickled wrapper its env."""
        if self.venv is not None:
            raise ValueError("this VecNormalize has an env already")
        _check_fit(self._observations.rms, modernize(venv.observation_space))
        VecEnvWrapper.__init__(self, venv)
        self._attach(venv)

    def __getstate__(self) -> dict[str, Any]:
        """As in SB3, a pickle or a copy leaves the env behind."""
        state = self.state_dict()
        left_out = {"venv", "_observations", "_rewards", *state}
        state["attributes"] = {k: v for k, v in vars(self).items() if k not in left_out}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state.get("attributes", {}), venv=None)
        self._assign(parse(state))

    def _assign(self, attributes: dict[str, Any]) -> None:
        for name, value in attributes.items():
            setattr(self, name, value)

    def _start_statistics(self, space: Space) -> None:
        if not isinstance(space, spaces.Dict):
            if self.norm_obs_keys is not None:
                raise ValueError(f"norm_obs_keys needs a Dict space; got {space}")
            self.obs_rms = RunningMeanStd(shape=_box_shape(space, "observations"))
            return
        if self.norm_obs_keys is None:
            self.norm_obs_keys = list(space.spaces)
        self.obs_rms = {
            key: RunningMeanStd(shape=_box_shape(space.spaces.get(key), f"observations[{key!r}]"))
            for key in self.norm_obs_keys
        }

    def _attach(self, venv: VecEnvLike) -> None:
        self.returns = np.zeros(venv.num_envs)
        self.old_reward = np.zeros(0)
        self._describe_output()

    def _describe_output(self) -> None:
        space = modernize(self.venv.observation_space)
        if self.norm_obs and isinstance(space, spaces.Dict):
            space = spaces.Dict(
                [(k, self._scaled(v) if k in self.obs_rms else v) for k, v in space.spaces.items()]
            )
        elif self.norm_obs:
            space = self._scaled(space)
        self.observation_space = space

    def _scaled(self, space: Space) -> Space:
        # A float Box keeps its bounds, wrong as they are, or SB3 would refuse its saved models.
        if np.dtype(space.dtype).kind == "f":
            return space
        return float_box(shape_of(space), self.clip_obs)


def _box_shape(space: Space | None, what: str) -> tuple[int, ...]:
    if not isinstance(space, spaces.Box):
        raise ValueError(
            f"only a Box can be normalised, but {what} are {space or 'absent'}. Pass "
            "norm_obs=False, or name the Box entries of a Dict in norm_obs_keys"
        )
    return space.shape


def _check_fit(obs_rms: Any, space: Space) -> None:
    if obs_rms is None:
        return
    if isinstance(obs_rms, dict) != isinstance(space, spaces.Dict):
        kind = f"the keys {list(obs_rms)}" if isinstance(obs_rms, dict) else "one array"
        raise ValueError(f"the statistics are for {kind}, but the env's observations are {space}")
    for what, rms, part in _pairs(obs_rms, space):
        if np.shape(rms.mean) != _box_shape(part, what):
            raise ValueError(
                f"the statistics have shape {np.shape(rms.mean)}, but the env's {what} have "
                f"shape {_box_shape(part, what)}"
            )


def _pairs(obs_rms: Any, space: Space) -> Iterator[tuple[str, RunningMeanStd, Space | None]]:
    if isinstance(space, spaces.Dict):
        for key, rms in obs_rms.items():
            yield f"observations[{key!r}]", rms, space.spaces.get(key)
    else:
        yield "observations", obs_rms, space
