"""Gymnasium's single-env normalisers."""

from typing import Any

import gymnasium as gym
import numpy as np

from fastwrap._checks import alias
from fastwrap._spaces import float_box, shape_of
from fastwrap._transforms.moments import RunningMeanStd
from fastwrap._transforms.normalize import ObservationNormalizer, RewardNormalizer
from fastwrap._types import Array, Env, Step
from fastwrap._wrappers.base import Wrapper


class NormalizeObservation(Wrapper, gym.ObservationWrapper[Any, Any, Any], ObservationNormalizer):
    """Centres and scales observations by running statistics, to float32 within ``clip``."""

    def __init__(
        self,
        env: Env,
        epsilon: float = 1e-8,
        *,
        clip: float | None = None,
        on_nonfinite: str = "raise",
    ) -> None:
        super().__init__(env, epsilon=epsilon, clip=clip, on_nonfinite=on_nonfinite)
        self._configure(epsilon, clip, on_nonfinite)
        shape = shape_of(env.observation_space)
        self.obs_rms = RunningMeanStd(shape=shape)
        self.observation_space = float_box(shape, clip or np.inf)

    def observation(self, observation: Any) -> Array:
        self._learn(np.asarray(observation)[None])
        return self._standardize(observation)


class NormalizeReward(Wrapper, RewardNormalizer):
    """Divides rewards by the running deviation of the discounted return, within ``clip``."""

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
        self._configure(epsilon, clip, on_nonfinite)
        self._start_returns(1, gamma)

    discounted_reward = alias("_returns")

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        scaled = self._scale(np.array([float(reward)]), np.array([terminated]))
        return observation, scaled[0], terminated, truncated, info
