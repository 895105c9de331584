"""Gymnasium's single-env normalisers, and the attributes that its vector ones have too."""

from typing import Any

import gymnasium as gym
import numpy as np

from fastwrap._api.env.base import Wrapper
from fastwrap._checkpoint.statistics.loading import load
from fastwrap._checkpoint.statistics.record import capture, parse
from fastwrap._checkpoint.statistics.spaces import map_scaled, new_statistics
from fastwrap._transforms.chains.normalizers import normalizers_of, set_learning, warn_if_blank
from fastwrap._transforms.moments import RunningMeanStd
from fastwrap._transforms.normalize import ObservationNormalizer, RewardNormalizer
from fastwrap._utils.checks import alias, fraction, one_of, positive
from fastwrap._utils.errors import ShapelessSpaceError
from fastwrap._utils.keys import Entries, Keys
from fastwrap._utils.spaces import Tree, float_box, is_vector, shape_of
from fastwrap._utils.traits import SCALES_REWARDS, Trait
from fastwrap._utils.types import Env, Reset, Space, Step


class _NormalizerAttributes:
    """Shows the wrapper's ``_normalizer`` under Gymnasium's names."""

    _normalizer: Any

    epsilon = alias("_normalizer.epsilon")
    clip = alias("_normalizer.clip")
    on_nonfinite = alias("_normalizer.on_nonfinite")
    _update_running_mean = alias("_normalizer.learns")
    #: In what ``vector.make`` returns, ``update_running_mean`` is that of the whole pipeline.
    _freezes_all = False

    @property
    def update_running_mean(self) -> bool:
        """Set this to False to freeze the statistics."""
        return bool(self._normalizer.learns)

    @update_running_mean.setter
    def update_running_mean(self, value: bool) -> None:
        self._normalizer.learns = value
        if self._freezes_all:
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
        load(self, parse(state), found=normalizers_of(self))


class ObservationNormalizerAttributes(_NormalizerAttributes):
    _normalizer: ObservationNormalizer
    _traits = Trait.NORMALIZES_OBSERVATIONS

    obs_rms = alias("_normalizer.rms")

    def _scaled_space(self, space: Space) -> Space:
        limit = self._normalizer.clip or np.inf
        return map_scaled(space, self.obs_rms, lambda leaf: float_box(shape_of(leaf), limit))

    def _check_is_ready(self) -> None:
        if not self._normalizer.learns:
            warn_if_blank(normalizers_of(self))


class RewardNormalizerAttributes(_NormalizerAttributes):
    _normalizer: RewardNormalizer
    _traits = SCALES_REWARDS

    return_rms = alias("_normalizer.rms")
    gamma = alias("_normalizer.gamma")


def observation_normalizer(
    space: Space, epsilon: float, clip: float | None, on_nonfinite: str, keys: Keys
) -> ObservationNormalizer:
    settings = _settings(epsilon, clip, on_nonfinite)
    if isinstance(space, gym.spaces.Dict) and keys is None:
        keys = Entries(space, default=is_vector).paths or None
    if keys is not None:
        return ObservationNormalizer(new_statistics(space, keys, "keys"), **settings)
    if space.shape is None:
        raise ShapelessSpaceError(
            f"without keys, only a space with a shape is normalised; got {space}"
        )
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
        super().__init__(env, epsilon=epsilon, clip=clip, on_nonfinite=on_nonfinite, keys=keys)
        space = env.observation_space
        self._normalizer = observation_normalizer(space, epsilon, clip, on_nonfinite, keys)
        self._after_load()

    def reset(self, **kwargs: Any) -> Reset:
        self._check_is_ready()
        return super().reset(**kwargs)

    def _after_load(self) -> None:
        self.observation_space = self._scaled_space(self.env.observation_space)

    def observation(self, observation: Any) -> Any:
        if type(self._normalizer.rms) is dict:
            self._normalizer.update(Tree(self.env.observation_space).row(observation, None))
            return self._normalizer.scale(observation)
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
