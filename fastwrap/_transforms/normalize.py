"""Scaling observations and rewards by running statistics.

``track_returns`` serves every API. The two classes hold Gymnasium's state under Gymnasium's names,
and its single-env and vector wrappers both inherit from them.
"""

from typing import Any

import numpy as np

from fastwrap import _core
from fastwrap._checks import fraction, one_of, positive
from fastwrap._transforms import moments
from fastwrap._transforms.moments import RunningMeanStd
from fastwrap._types import Array, Mask


def track_returns(
    rms: RunningMeanStd | None,
    returns: Array,
    rewards: Array,
    gamma: float,
    on_nonfinite: str,
    forget: Mask | None = None,
    acted: Mask | None = None,
) -> Array:
    """The discounted returns after ``rewards``, as a new array. They are added to ``rms``, if any.

    Only the envs that ``acted`` (default: all) count. Where ``forget`` is set, history is dropped
    before the reward is added.
    """
    if on_nonfinite == "skip":
        acted = np.isfinite(rewards) if acted is None else acted & np.isfinite(rewards)
    returns = _core.discount(returns, rewards, gamma, forget, acted)
    if rms is not None:
        moments.observe(rms, returns, acted, on_nonfinite, "reward")
    return returns


class _Normalizer:
    _rms_name: str

    def _configure(self, epsilon: float, clip: float | None, on_nonfinite: str) -> None:
        self.epsilon = positive("epsilon", epsilon)
        self.clip = None if clip is None else positive("clip", clip)
        self.on_nonfinite = one_of("on_nonfinite", on_nonfinite, "raise", "skip")
        #: Set this to False to freeze the statistics.
        self.update_running_mean = True

    def state_dict(self) -> dict[str, Any]:
        """The statistics as built-in types, fit for JSON or a torch checkpoint."""
        rms = moments.to_plain(getattr(self, self._rms_name))
        return {"format": moments.STATE_FORMAT, self._rms_name: rms}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what ``state_dict`` gave. On ValueError nothing has changed."""
        moments.check_format(state)
        if self._rms_name not in state:
            raise ValueError(f"the state has no {self._rms_name}: it is another wrapper's")
        current = getattr(self, self._rms_name)
        loaded = moments.from_plain(state[self._rms_name], np.shape(current.mean))
        setattr(self, self._rms_name, moments.restored(current, loaded))


class ObservationNormalizer(_Normalizer):
    _rms_name = "obs_rms"
    obs_rms: RunningMeanStd

    def _learn(self, batch: Array, counted: Mask | None = None, envs: Array | None = None) -> None:
        if self.update_running_mean:
            moments.observe(self.obs_rms, batch, counted, self.on_nonfinite, "observation", envs)

    def _standardize(self, values: Array) -> Array:
        rms = self.obs_rms
        return _core.standardize(values, rms.mean, rms.var, self.epsilon, self.clip or np.inf)


class RewardNormalizer(_Normalizer):
    _rms_name = "return_rms"

    def _start_returns(self, num_envs: int, gamma: float) -> None:
        self.gamma = fraction("gamma", gamma)
        self.return_rms = RunningMeanStd()
        self._returns: Array = np.zeros(num_envs)

    def _scale(self, rewards: Array, terminated: Mask, acted: Mask | None = None) -> Array:
        rms = self.return_rms
        self._returns = track_returns(
            rms if self.update_running_mean else None,
            self._returns,
            rewards,
            self.gamma,
            self.on_nonfinite,
            terminated,
            acted,
        )
        return _core.scale_rewards(rewards, rms.var, self.epsilon, self.clip or np.inf, True)
