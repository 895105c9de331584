"""Our VecNormalize and VecMonitor, rounding as SB3 does.

A learner magnifies a change in the last bit, so float64 kernels would give another run.
"""

import copyreg
import pickle
from typing import Any

import numpy as np
from stable_baselines3.common import vec_env as theirs
from stable_baselines3.common.running_mean_std import RunningMeanStd

from fastwrap._api.vec_env import monitor, normalize
from fastwrap._checkpoint.statistics import file, sb3
from fastwrap._checkpoint.statistics.subclass import INTERNALS
from fastwrap._transforms.chains.normalizers import KEYS, normalizers_of
from fastwrap._transforms.moments import moments_of
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Array, StrPath, VecEnvLike, VecStep

_POSITIONAL = (
    *("training", "norm_obs", "norm_reward", "clip_obs", "clip_reward"),
    *("gamma", "epsilon", "norm_obs_keys"),
)
_their_load = theirs.VecNormalize.load


class VecNormalize(normalize.VecNormalize):
    """Has SB3's positional arguments, spaces, statistics, arithmetic and files."""

    keep_integer_space = True
    _saving = Saving(kind="PatchedVecNormalize")

    def __init__(self, venv: VecEnvLike, *args: Any, **kwargs: Any) -> None:
        super().__init__(venv, **dict(zip(_POSITIONAL, args, strict=False)), **kwargs)
        for name, rms in self._statistics().items():
            setattr(self, name, _as_theirs(rms))

    _update_reward = theirs.VecNormalize._update_reward
    normalize_reward = theirs.VecNormalize.normalize_reward

    def _check_has_data(self) -> None:
        """SB3's scales by its first statistics, and the program must get the same numbers."""

    def _obfilt(self, obs: Any) -> Any:
        if self.training and self.norm_obs:
            if isinstance(self.obs_rms, dict):
                for key, rms in self.obs_rms.items():
                    rms.update(obs[key])
            else:
                self.obs_rms.update(obs)
        return self.normalize_obs(obs)

    def _normalize_obs(self, obs: Array, obs_rms: Any) -> Array:
        wrapper: Any = self
        return theirs.VecNormalize._normalize_obs(wrapper, obs, obs_rms).astype(np.float32)

    def save(self, save_path: StrPath, *, portable: bool = True) -> None:
        if portable:
            file.replace(save_path, pickle.dumps(self))
        else:
            super().save(save_path)

    def _statistics(self) -> dict[str, Any]:
        return {next(iter(KEYS[x.kind])): x.rms for x in normalizers_of(self) if x.rms is not None}

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """A pickle is one of SB3's class, with any attribute that the program has added."""
        state = sb3.to_instance(self._state(), self).state | self._statistics()
        state |= {name: value for name, value in vars(self).items() if name not in INTERNALS}
        return copyreg._reconstructor, (theirs.VecNormalize, object, None), state  # type: ignore[attr-defined]


def load(load_path: str, venv: Any) -> Any:
    """SB3's ``VecNormalize.load``. What a subclass saved stays an instance of that."""
    loaded = _their_load(load_path, venv)
    if type(loaded) is not theirs.VecNormalize:
        return loaded
    wrapper = theirs.VecNormalize(venv, norm_obs=False)
    for name, value in vars(loaded).items():
        if name not in ("class_attributes", "reset_infos"):
            setattr(wrapper, name, value)
    return wrapper


class VecMonitor(monitor.VecMonitor):
    """Sums returns in float32. Some algorithms, such as ARS, learn from them."""

    _passes_settings_on = False
    _saving = Saving(kind="PatchedVecMonitor")

    def step_wait(self) -> VecStep:
        result = super().step_wait()
        self.episode_returns = self.episode_returns.astype(np.float32)
        return result


def _as_theirs(ours: Any) -> Any:
    if isinstance(ours, dict):
        return {key: _as_theirs(rms) for key, rms in ours.items()}
    rms = RunningMeanStd()
    rms.mean, rms.var, rms.count = moments_of(ours)
    return rms
