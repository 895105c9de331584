"""The attributes by which SB3's and baselines' programs reach VecNormalize's state."""

from functools import cached_property
from typing import Any

from fastwrap._api.vec_env.adapter import StatefulVecEnvWrapper
from fastwrap._transforms.base import Adapter, Transform
from fastwrap._transforms.chains.normalizers import is_from_make, set_learning
from fastwrap._transforms.normalize import ObservationNormalizer, RewardNormalizer
from fastwrap._utils.checks import Fallback, alias
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Space


class NormalizerAttributes(Adapter, StatefulVecEnvWrapper):
    """Owns the two normalisers, and shows them under the peers' names."""

    _saving = Saving(
        keys={"observations": "_observations", "rewards": "_rewards", "shelved": "_shelved"}
    )
    # The settings are its own, and each step assigns attributes.
    __setattr__: Any = object.__setattr__
    #: While ``ret_rms`` is None, the ``norm_reward`` that assigning statistics will bring back.
    _shelved: bool | None = None

    # These are made on first use, so that a subclass may assign a setting before it calls __init__.
    @cached_property
    def _observations(self) -> ObservationNormalizer:
        return ObservationNormalizer()

    @cached_property
    def _rewards(self) -> RewardNormalizer:
        return RewardNormalizer()

    @property
    def _transforms(self) -> tuple[Transform, ...]:
        return self._observations, self._rewards

    @property
    def training(self) -> bool:
        """Whether it learns. In what ``make`` returns, this is the whole pipeline's switch."""
        return self._observations.learns

    @training.setter
    def training(self, value: bool) -> None:
        self._observations.learns = self._rewards.learns = value
        if is_from_make(self):
            set_learning(self, value)

    norm_obs = alias("_observations.enabled")
    norm_reward = alias("_rewards.enabled")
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
        is_wanted = bool(self._shelved or self.norm_reward)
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
