"""What SB3's classes build under the patch.

SB3's factories and algorithms are left as they are: they call these classes.
"""

from collections.abc import Callable
from contextlib import ExitStack

from stable_baselines3.common import atari_wrappers, monitor, vec_env

from fastwrap._api.env.monitor import Monitor
from fastwrap._compat.patch.frames import for_images
from fastwrap._compat.patch.redirect import Chooser, always, redirect
from fastwrap._compat.patch.report import Record
from fastwrap._compat.patch.sb3 import atari, buffers, statistics
from fastwrap._compat.patch.sb3.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecExtractDictObs,
    VecFrameStack,
    VecTransposeImage,
)

_CHOOSERS: dict[type, Chooser] = {
    vec_env.DummyVecEnv: always(DummyVecEnv),
    vec_env.SubprocVecEnv: always(SubprocVecEnv),
    vec_env.VecExtractDictObs: always(VecExtractDictObs),
    vec_env.VecFrameStack: always(VecFrameStack),
    vec_env.VecMonitor: always(statistics.VecMonitor),
    vec_env.VecNormalize: always(statistics.VecNormalize),
    vec_env.VecTransposeImage: always(VecTransposeImage),
    monitor.Monitor: always(Monitor),
    atari_wrappers.AtariWrapper: always(atari.AtariWrapper),
    atari_wrappers.ClipRewardEnv: always(atari.ClipRewardEnv),
    atari_wrappers.EpisodicLifeEnv: always(atari.EpisodicLifeEnv),
    atari_wrappers.FireResetEnv: always(atari.FireResetEnv),
    atari_wrappers.MaxAndSkipEnv: for_images(atari.MaxAndSkipEnv, rgb=True),
    atari_wrappers.NoopResetEnv: always(atari.NoopResetEnv),
    atari_wrappers.StickyActionEnv: always(atari.StickyActionEnv),
    atari_wrappers.WarpFrame: for_images(atari.WarpFrame, rgb=True),
}


def install(undo: ExitStack, record: Record, wants_replay: Callable[[], bool]) -> None:
    """Redirect the classes, and leave in ``undo`` what ``restore_all`` does not put back."""
    redirect(_CHOOSERS | buffers.choosers(wants_replay), record)
    undo.callback(setattr, vec_env.VecNormalize, "load", vars(vec_env.VecNormalize)["load"])
    vec_env.VecNormalize.load = staticmethod(statistics.load)  # type: ignore[method-assign]
