"""The attributes by which SB3's and baselines' programs reach VecNormalize's state."""

from functools import cached_property
from typing import Any

from fastwrap._api.vec_env.stateful import StatefulVecEnvWrapper
from fastwrap._transforms.chains import peers
from fastwrap._transforms.chains.normalizers import set_learning
from fastwrap._transforms.normalize import ObservationNormalizer, RewardNormalizer
from fastwrap._utils.checks import Fallback, alias
from fastwrap._utils.types import Space


class _Training:
    """It has no ``__get__``, so each step reads ``training`` as it would a plain attribute."""

    def __set__(self, wrapper: Any, value: bool) -> None:
        vars(wrapper)["training"] = value
        if wrapper._freezes_all and vars(wrapper).get("venv") is not None:
            set_learning(wrapper.venv, value)


class NormalizerAttributes(StatefulVecEnvWrapper):
    """Owns the two normalisers, and shows them under the peers' names."""

    _traits = property(peers.vec_normalize)
    training: Any = _Training()
    # The settings are its own, and each step assigns attributes.
    __setattr__: Any = object.__setattr__
    #: In what ``make`` returns, ``training`` is that of the whole pipeline.
    _freezes_all = False
    norm_obs: bool
    norm_reward: bool
    #: While ``ret_rms`` is None, the ``norm_reward`` that assigning statistics will bring back.
    _shelved: bool | None = None

    # These are made on first use, so that a subclass may assign a setting before it calls __init__.
    @cached_property
    def _observations(self) -> ObservationNormalizer:
        return ObservationNormalizer()

    @cached_property
    def _rewards(self) -> RewardNormalizer:
        return RewardNormalizer()

    _ret_rms = alias("_rewards.rms")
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

    @property
    def ret_rms(self) -> Any:
        """The statistics of the returns. As in baselines, None means that rewards stay raw."""
        return self._rewards.rms if self._shelved is None or self.norm_reward else None

    @ret_rms.setter
    def ret_rms(self, rms: Any) -> None:
        is_wanted = bool(self._shelved or vars(self).get("norm_reward"))
        if rms is None:
            self.norm_reward, self._shelved = False, is_wanted
        else:
            self._rewards.rms, self.norm_reward, self._shelved = rms, is_wanted, None

    @Fallback
    def obs_spaces(self) -> dict[str, Space]:
        """The entries of a Dict observation space."""
        return dict(getattr(self.observation_space, "spaces", {}))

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
