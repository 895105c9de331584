"""Gymnasium's single-env normalisers, and the attributes that its vector ones have too."""

from typing import Any

import gymnasium as gym
import numpy as np

from fastwrap._api.env.base import EnvAdapter
from fastwrap._checkpoint.statistics.loading import load
from fastwrap._checkpoint.statistics.record import capture, parse
from fastwrap._transforms.chains.normalizers import (
    check_has_data,
    is_from_make,
    normalizers_of,
    set_learning,
)
from fastwrap._transforms.moments import RunningMeanStd
from fastwrap._transforms.normalize import ObservationNormalizer, RewardNormalizer
from fastwrap._transforms.normalize_spaces import entries_to_normalize, every_vector, new_statistics
from fastwrap._utils.checks import alias, fraction, one_of, positive
from fastwrap._utils.keys import Keys
from fastwrap._utils.spaces import shape_of
from fastwrap._utils.types import Env, Reset, Space


class _NormalizerAttributes:
    """Shows the wrapper's ``_transform`` under Gymnasium's names."""

    _transform: Any

    epsilon = alias("_transform.epsilon")
    clip = alias("_transform.clip")
    on_nonfinite = alias("_transform.on_nonfinite")
    _update_running_mean = alias("_transform.learns")

    @property
    def update_running_mean(self) -> bool:
        """Set this to False to freeze the statistics, or all of those that ``make`` keeps."""
        return bool(self._transform.learns)

    @update_running_mean.setter
    def update_running_mean(self, value: bool) -> None:
        self._transform.learns = value
        if is_from_make(self):
            set_learning(self, value)

    def state_dict(self) -> dict[str, Any]:
        """The statistics and settings, as plain data for JSON or a checkpoint."""
        return capture(normalizers_of(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the statistics and settings.

        Parameters
        ----------
        state : dict
            What ``state_dict`` gave.

        Raises
        ------
        ValueError
            If it is damaged or does not fit. Nothing has changed then.
        """
        load(self, parse(state), is_alone=True)


class ObservationNormalizerAttributes(_NormalizerAttributes):
    _transform: ObservationNormalizer

    obs_rms = alias("_transform.rms")

    def _check_is_ready(self) -> None:
        if not self._transform.learns:
            check_has_data([self._transform])


class RewardNormalizerAttributes(_NormalizerAttributes):
    _transform: RewardNormalizer

    return_rms = alias("_transform.rms")
    gamma = alias("_transform.gamma")


def observation_normalizer(
    space: Space, epsilon: float, clip: float | None, on_nonfinite: str, keys: Keys
) -> ObservationNormalizer:
    settings = _settings(epsilon, clip, on_nonfinite)
    if keys is None and space.shape is not None:  # Gymnasium takes any space of arrays.
        return ObservationNormalizer(RunningMeanStd(shape=space.shape), **settings)
    paths = entries_to_normalize(space, keys, "keys", every_vector)
    if keys is None and not any(paths):
        raise ValueError(f"without keys, only a space with a shape is normalised; got {space}")
    return ObservationNormalizer(new_statistics(space, paths, "keys"), **settings)


def reward_normalizer(
    num_envs: int, gamma: float, epsilon: float, clip: float | None, on_nonfinite: str
) -> RewardNormalizer:
    settings = _settings(epsilon, clip, on_nonfinite)
    return RewardNormalizer(gamma=fraction("gamma", gamma), returns=np.zeros(num_envs), **settings)


def _settings(epsilon: float, clip: float | None, on_nonfinite: str) -> dict[str, Any]:
    return {
        "epsilon": positive("epsilon", epsilon),
        "clip": None if clip is None else positive("clip", clip),
        "on_nonfinite": one_of("on_nonfinite", on_nonfinite, "raise", "skip"),
    }


class NormalizeObservation(
    ObservationNormalizerAttributes, EnvAdapter, gym.wrappers.NormalizeObservation[Any, Any, Any]
):
    """Centres and scales observations by running statistics, to float32.

    Parameters
    ----------
    env
        The env to wrap.
    epsilon
        Is added to the variance.
    clip
        The largest magnitude of a result, or None for no limit.
    on_nonfinite
        With "raise", NaN or infinity raises ValueError and changes nothing. "skip" leaves it out of
        the statistics.
    keys
        For Dict observations, the names or paths of the entries to normalise. By default, each
        Box that is no image.
    """

    def __init__(
        self,
        env: Env,
        epsilon: float = 1e-8,
        *,
        clip: float | None = None,
        on_nonfinite: str = "raise",
        keys: Keys = None,
    ) -> None:
        arguments = {"epsilon": epsilon, "clip": clip, "on_nonfinite": on_nonfinite, "keys": keys}
        normalizer = observation_normalizer(
            env.observation_space, epsilon, clip, on_nonfinite, keys
        )
        super().__init__(env, normalizer, **arguments)

    # Gymnasium's own methods call ``observation``, which a subclass may override.
    step: Any = gym.ObservationWrapper.step

    def reset(self, **kwargs: Any) -> Reset:
        self._check_is_ready()
        return gym.ObservationWrapper.reset(self, **kwargs)

    def observation(self, observation: Any) -> Any:
        if type(self._transform.rms) is dict:
            self._transform.update(self._tree.row(observation, None))
            return self._transform.scale(observation)
        values = np.asarray(observation)
        if values.ndim == 0:  # A number will do for a Box of one.
            values = values.reshape(shape_of(self.observation_space))
        self._transform.update(values[None])
        return self._transform.scale(values)


class NormalizeReward(
    RewardNormalizerAttributes, EnvAdapter, gym.wrappers.NormalizeReward[Any, Any]
):
    """Divides rewards by the running deviation of the discounted return.

    Parameters
    ----------
    env
        The env to wrap.
    gamma
        The discount.
    epsilon
        Is added to the variance.
    clip
        The largest magnitude of a result, or None for no limit.
    on_nonfinite
        With "raise", NaN or infinity raises ValueError and changes nothing. "skip" leaves it out of
        the statistics.
    """

    def __init__(
        self,
        env: Env,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
        *,
        clip: float | None = None,
        on_nonfinite: str = "raise",
    ) -> None:
        arguments = {"gamma": gamma, "epsilon": epsilon, "clip": clip, "on_nonfinite": on_nonfinite}
        super().__init__(env, reward_normalizer(1, gamma, epsilon, clip, on_nonfinite), **arguments)

    discounted_reward = alias("_transform.returns")
