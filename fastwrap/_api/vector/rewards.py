"""Vector wrappers that change rewards."""

from typing import Any

import numpy as np
from gymnasium.error import InvalidBound
from gymnasium.wrappers import vector as theirs

from fastwrap._api.env.normalize import RewardNormalizerAttributes, reward_normalizer
from fastwrap._api.vector.base import AnyVectorEnv, MaskedWrapper, Masks
from fastwrap._api.vector.guard import GuardedWrapper
from fastwrap._checkpoint.statistics.chain import VectorChain
from fastwrap._utils.checks import alias
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, Mask, VectorStep


class ClipReward(MaskedWrapper, theirs.ClipReward):
    """Clamps rewards between two bounds.

    Parameters
    ----------
    env : VectorEnv
        The batch to wrap.
    min_reward, max_reward : float, optional
        The bounds, of which at least one must be given.

    Raises
    ------
    gymnasium.error.InvalidBound
        If there is no bound, or if they are in the wrong order.
    """

    _traits = Trait.CHANGES_REWARDS

    def __init__(self, env: AnyVectorEnv, min_reward: Any = None, max_reward: Any = None) -> None:
        super().__init__(env)
        bounds = [bound for bound in (min_reward, max_reward) if bound is not None]
        if not bounds or np.any(bounds[0] > bounds[-1]):
            raise InvalidBound(f"expected min_reward <= max_reward; got {min_reward}, {max_reward}")
        self.min_reward, self.max_reward = min_reward, max_reward

    def rewards(self, rewards: Array) -> Array:
        return np.clip(rewards, self.min_reward, self.max_reward)

    def _after_step(self, step: VectorStep, masks: Masks) -> VectorStep:
        observations, rewards, terminated, truncated, infos = step
        return observations, self.rewards(rewards), terminated, truncated, infos


class NormalizeReward(RewardNormalizerAttributes, GuardedWrapper, theirs.NormalizeReward):
    """Divides rewards by the running standard deviation of the discounted return.

    Parameters
    ----------
    env : VectorEnv
        The batch to wrap.
    gamma : float
        The discount.
    epsilon : float
        Added to the variance, so that nothing is divided by zero.
    clip : float, optional
        The largest magnitude of a result. By default there is no limit.
    on_nonfinite : "raise" or "skip"
        Whether NaN or infinity raises ValueError and changes nothing, or only leaves that env's
        value out of the statistics.
    """

    _survives_own_errors = True
    state_dict, load_state_dict = VectorChain.state_dict, VectorChain.load_state_dict

    def __init__(
        self,
        env: AnyVectorEnv,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
        *,
        clip: float | None = None,
        on_nonfinite: str = "raise",
    ) -> None:
        super().__init__(env)
        self._normalizer = reward_normalizer(self.num_envs, gamma, epsilon, clip, on_nonfinite)

    accumulated_reward = alias("_normalizer.returns")

    def normalize(self, reward: Any) -> Any:
        """Scale ``reward``. Unless frozen, the statistics first take in the returns once more."""
        if self.update_running_mean:
            self.return_rms.update(self.accumulated_reward)
        return self._normalizer.scale(reward)[()]

    def _forget(self, mask: Mask) -> None:
        self._normalizer.restart(mask)

    def _after_step(self, step: VectorStep, masks: Masks) -> VectorStep:
        observations, rewards, terminated, truncated, infos = step
        try:
            self._normalizer.propose(rewards, terminated, masks.acted, masks.rows)()
        finally:
            if masks.restarted:
                self._normalizer.restart(masks.envs(masks.restarted))
        return observations, self._normalizer.scale(rewards), terminated, truncated, infos
