"""Showing SB3 the normalisers of a vector env, so that its callbacks sync and save them."""

import copy
from typing import Any

from fastwrap._api.vec_env.base import VecEnv
from fastwrap._checkpoint.statistics import file
from fastwrap._transforms.chains.normalizers import OBSERVATIONS, REWARDS, normalizers
from fastwrap._transforms.moments import RunningMeanStd
from fastwrap._utils.saving import Saving
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, StrPath, VecStep


def _statistics(kind: Trait) -> Any:
    """A property for the statistics of the outermost normaliser of this kind, if there is one."""

    def read(self: Any) -> Any:
        return next((x.rms for x in normalizers(self) if x.kind is kind), RunningMeanStd())

    def write(self: Any, rms: Any) -> None:
        for each in [x for x in normalizers(self) if x.kind is kind][:1]:
            each.rms = rms

    return property(read, write)


class PosesAsVecNormalize(VecEnv):
    """To SB3 this is a VecNormalize that changes nothing, as the scaling is done further in.

    So a replay buffer holds what the vector env gave, as it would without SB3.
    """

    _sb3_name = "VecNormalize"
    #: SB3's walk down the wrappers ends here.
    venv = None

    obs_rms, ret_rms = _statistics(OBSERVATIONS), _statistics(REWARDS)
    _saving = Saving(keys={"latest": "_latest"})

    def reset(self) -> Any:
        self._latest: tuple[Any, ...] = super().reset(), None  # type: ignore[safe-super]
        return self._latest[0]

    def step_wait(self) -> VecStep:
        self._latest = step = super().step_wait()  # type: ignore[safe-super]
        return step

    def get_original_obs(self) -> Any:
        return copy.deepcopy(self._latest[0])

    def get_original_reward(self) -> Array:
        rewards: Array = self._latest[1].copy()
        return rewards

    def normalize_obs(self, values: Any) -> Any:
        return values

    unnormalize_obs = normalize_reward = unnormalize_reward = normalize_obs

    def save(self, save_path: StrPath) -> None:
        file.write(self.state_dict(), save_path)
