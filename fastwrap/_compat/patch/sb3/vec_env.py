"""Our VecEnv classes, where under the patch they must differ from the public ones."""

import warnings
from typing import Any

import numpy as np

from fastwrap._api.vec_env import envs, frames, stacking
from fastwrap._compat.patch.moving import Movable
from fastwrap._utils.checks import Fallback
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree
from fastwrap._utils.types import VecStep


# As on SB3's wrappers, assigning a VecNormalize's setting on these three does nothing.
class VecExtractDictObs(frames.VecExtractDictObs):
    _passes_settings_on = False


class VecFrameStack(stacking.VecFrameStack):
    _passes_settings_on = False


class VecTransposeImage(frames.VecTransposeImage):
    _passes_settings_on = False


class DummyVecEnv(Movable, envs.DummyVecEnv):
    buf_obs = Fallback(lambda self: self._buffers_for_good())

    def _buffers_for_good(self) -> Any:
        self._schedule.stay("the program reads buf_obs, which only this process fills")
        return super().buf_obs


class SubprocVecEnv(envs.SubprocVecEnv):
    """Warns if shared memory rounds the envs' observations, which SB3's pipes do not.

    A terminal observation is as the env gave it, so the first one tells.
    """

    _has_checked = False
    _saving = Saving(keys={"has_checked": "_has_checked"})

    def step_wait(self) -> VecStep:
        result = _, _, dones, infos = super().step_wait()
        if not self._has_checked and dones.any():
            self._has_checked = True
            tree = Tree(self.observation_space)
            given = tree.flatten(infos[dones.argmax()]["terminal_observation"])
            if any(map(_is_rounded, given, tree.flatten(result[0]))):
                warnings.warn(
                    "the env's observations are more precise than its space says. fastwrap rounds "
                    "them to the space's dtype and SB3's SubprocVecEnv does not, so the two runs "
                    "may differ. Give the space the observations' dtype",
                    stacklevel=2,
                )
        return result


def _is_rounded(given: object, batch: object) -> bool:
    return (
        isinstance(given, np.ndarray)
        and isinstance(batch, np.ndarray)
        and not np.array_equal(given, given.astype(batch.dtype))
    )
