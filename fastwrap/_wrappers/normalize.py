"""Gymnasium's single-env normalisers, and the attributes that its vector ones have too."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from fastwrap._checks import alias, fraction, one_of, positive
from fastwrap._errors import ShapelessSpaceError
from fastwrap._spaces import float_box, shape_of
from fastwrap._traits import SCALES_REWARDS, Trait
from fastwrap._transforms import moments
from fastwrap._transforms.moments import RunningMeanStd
from fastwrap._transforms.normalize import ObservationNormalizer, RewardNormalizer
from fastwrap._types import Array, Env, Space, Step
from fastwrap._wrappers.base import Wrapper


class _NormalizerAttributes:
    """Shows the wrapper's ``_normalizer`` under Gymnasium's names."""

    _normalizer: Any
    _normalizer_class: Callable[[], Any]
    _rms_name: str

    epsilon = alias("_normalizer.epsilon")
    clip = alias("_normalizer.clip")
    on_nonfinite = alias("_normalizer.on_nonfinite")
    #: Set this to False to freeze the statistics.
    update_running_mean = _update_running_mean = alias("_normalizer.learns")

    def state_dict(self) -> dict[str, Any]:
        """The statistics as built-in types, fit for JSON or a torch checkpoint."""
        rms = moments.to_plain(self._normalizer.rms)
        return {"format": moments.STATE_FORMAT, self._rms_name: rms}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the statistics.

        Parameters
        ----------
        state : dict
            What ``state_dict`` gave.

        Raises
        ------
        ValueError
            If it is damaged or does not fit. Nothing has changed then.
        """
        moments.check_format(state)
        if self._rms_name not in state:
            raise ValueError(f"the state has no {self._rms_name}: it is another wrapper's")
        current = self._normalizer.rms
        loaded = moments.from_plain(state[self._rms_name], np.shape(current.mean))
        self._normalizer.rms = moments.restored(current, loaded)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle may hold what is now the normaliser's as attributes of the wrapper.
        self._normalizer = self._normalizer_class()
        for name, value in state.items():
            setattr(self, name, value)


class ObservationNormalizerAttributes(_NormalizerAttributes):
    _normalizer: ObservationNormalizer
    _normalizer_class = ObservationNormalizer
    _rms_name = "obs_rms"
    _traits = Trait.NORMALIZES_OBSERVATIONS

    obs_rms = alias("_normalizer.rms")


class RewardNormalizerAttributes(_NormalizerAttributes):
    _normalizer: RewardNormalizer
    _normalizer_class = RewardNormalizer
    _rms_name = "return_rms"
    _traits = SCALES_REWARDS

    return_rms = alias("_normalizer.rms")
    gamma = alias("_normalizer.gamma")
    _returns = alias("_normalizer.returns")


def observation_normalizer(
    space: Space, epsilon: float, clip: float | None, on_nonfinite: str
) -> ObservationNormalizer:
    settings = _settings(epsilon, clip, on_nonfinite)
    if space.shape is None:
        raise ShapelessSpaceError(f"only a space with a shape can be normalised; got {space}")
    return ObservationNormalizer(RunningMeanStd(shape=space.shape), **settings)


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
    ObservationNormalizerAttributes, Wrapper, gym.wrappers.NormalizeObservation[Any, Any, Any]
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
    """

    def __init__(
        self,
        env: Env,
        epsilon: float = 1e-8,
        *,
        clip: float | None = None,
        on_nonfinite: str = "raise",
    ) -> None:
        super().__init__(env, epsilon=epsilon, clip=clip, on_nonfinite=on_nonfinite)
        space = env.observation_space
        self._normalizer = observation_normalizer(space, epsilon, clip, on_nonfinite)
        self.observation_space = float_box(shape_of(space), clip or np.inf)

    def observation(self, observation: Any) -> Array:
        values = np.asarray(observation)
        if values.ndim == 0:  # A number will do for a Box of one.
            values = values.reshape(shape_of(self.observation_space))
        self._normalizer.update(values[None])
        return self._normalizer.scale(values)


class NormalizeReward(RewardNormalizerAttributes, Wrapper, gym.wrappers.NormalizeReward[Any, Any]):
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
        super().__init__(env, gamma=gamma, epsilon=epsilon, clip=clip, on_nonfinite=on_nonfinite)
        self._normalizer = reward_normalizer(1, gamma, epsilon, clip, on_nonfinite)

    discounted_reward = alias("_normalizer.returns")

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        rewards = np.array([float(reward)])
        self._normalizer.propose(rewards, np.array([terminated]))()
        return observation, self._normalizer.scale(rewards)[0], terminated, truncated, info
