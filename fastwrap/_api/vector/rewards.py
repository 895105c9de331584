"""Vector wrappers that change rewards."""

from typing import Any

import numpy as np
from gymnasium.error import InvalidBound
from gymnasium.wrappers import vector as theirs

from fastwrap._api.env.normalize import RewardNormalizerAttributes, reward_normalizer
from fastwrap._api.vector.base import AnyVectorEnv, VectorAdapter
from fastwrap._api.vector.guard import GuardedAdapter
from fastwrap._checkpoint.statistics.chain import VectorChain
from fastwrap._transforms.base import Finals, Masks
from fastwrap._transforms.clip import RewardClipper
from fastwrap._utils.checks import alias
from fastwrap._utils.types import Array


class ClipReward(VectorAdapter, theirs.ClipReward):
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

    _transform: RewardClipper

    def __init__(self, env: AnyVectorEnv, min_reward: Any = None, max_reward: Any = None) -> None:
        super().__init__(env, lambda _: RewardClipper(min_reward, max_reward))
        bounds = [bound for bound in (min_reward, max_reward) if bound is not None]
        if not bounds or np.any(bounds[0] > bounds[-1]):
            raise InvalidBound(f"expected min_reward <= max_reward; got {min_reward}, {max_reward}")

    min_reward, max_reward = alias("_transform.low"), alias("_transform.high")

    def rewards(self, rewards: Array) -> Array:
        return self._transform.clip(rewards)

    def _apply(self, observations: Any, rewards: Array, masks: Masks, finals: Finals) -> Any:
        return observations, self.rewards(rewards)


class NormalizeReward(RewardNormalizerAttributes, GuardedAdapter, theirs.NormalizeReward):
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
        super().__init__(
            env, lambda _: reward_normalizer(env.num_envs, gamma, epsilon, clip, on_nonfinite)
        )

    accumulated_reward = alias("_transform.returns")

    def normalize(self, reward: Any) -> Any:
        """Scale ``reward``. Unless frozen, the statistics first take in the returns once more."""
        if self.update_running_mean:
            self.return_rms.update(self.accumulated_reward)
        return self._transform.scale(reward)[()]
