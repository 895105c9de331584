"""Wrappers that change rewards."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from fastwrap._api.env.base import Wrapper
from fastwrap._utils.checks import number
from fastwrap._utils.saving import Saving
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Env, Reset

_SIGNS = {sign: np.float64(sign) for sign in (-1, 0, 1)}


class _MapReward(Wrapper, gym.RewardWrapper[Any, Any]):
    _traits = Trait.CHANGES_REWARDS | Trait.BLIND


class ClipRewardEnv(_MapReward):
    """Replaces each reward with its sign, which is -1, 0 or 1 as a float64.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)

    def reward(self, reward: SupportsFloat) -> float:
        value = float(reward)
        # np.sign takes a microsecond over one number. NaN stays NaN, as it would there.
        return _SIGNS[(value > 0) - (value < 0)] if value == value else np.float64(value)


class RewardScaler(_MapReward):
    """Multiplies each reward by a constant.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    scale : float
        The factor.
    """

    def __init__(self, env: Env, scale: float = 0.01) -> None:
        super().__init__(env, scale=scale)
        self.scale = number("scale", scale)

    def reward(self, reward: SupportsFloat) -> float:
        return float(reward) * self.scale


class AllowBacktracking(_MapReward):
    """Pays only when the episode's summed reward passes its best so far, so going back is free.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    """

    _saving = Saving(keys={"total": "_total", "best": "_best"})

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._total = self._best = 0.0

    def reset(self, **kwargs: Any) -> Reset:
        self._total = self._best = 0.0
        return self.env.reset(**kwargs)

    def reward(self, reward: SupportsFloat) -> float:
        self._total += float(reward)
        before, self._best = self._best, max(self._best, self._total)
        return self._best - before
