"""What Gymnasium's classes build under the patch.

Each class here has Gymnasium's as a direct base, because skrl looks no further for an env's API.
"""

from typing import Any

from gymnasium import vector as their_vector
from gymnasium import wrappers as theirs
from gymnasium.wrappers import vector as their_vector_wrappers

from fastwrap._api.env import episodes, frames, skipping, stacking
from fastwrap._api.vector import envs, observations
from fastwrap._compat.patch import frames as stale
from fastwrap._compat.patch.frames import ResizeOverStaleSkip, StaleSkip, for_images
from fastwrap._compat.patch.moving import Movable
from fastwrap._compat.patch.redirect import Chooser, always


class SyncVectorEnv(Movable, envs.SyncVectorEnv, their_vector.SyncVectorEnv):
    _convention = envs.SyncVectorEnv._convention._replace(batched_key_order=True)


class AsyncVectorEnv(envs.AsyncVectorEnv, their_vector.AsyncVectorEnv):
    _convention = envs.AsyncVectorEnv._convention._replace(batched_key_order=True)


class AtariPreprocessing(stale.AtariPreprocessing, theirs.AtariPreprocessing):
    pass


class MaxAndSkipObservation(
    StaleSkip, skipping.MaxAndSkipObservation, theirs.MaxAndSkipObservation[Any, Any, Any]
):
    _their_step = theirs.MaxAndSkipObservation.step


class ResizeObservation(
    ResizeOverStaleSkip, frames.ResizeObservation, theirs.ResizeObservation[Any, Any, Any]
):
    pass


_CUSTOM_WORKER = "it was given a worker function of the program's own"
_KEEP_NORMALISER = always("fastwrap's would round its float32 statistics differently")

CHOOSERS: dict[type, Chooser] = {
    their_vector.SyncVectorEnv: always(SyncVectorEnv),
    their_vector.AsyncVectorEnv: lambda given: (
        _CUSTOM_WORKER if given["worker"] else AsyncVectorEnv
    ),
    their_vector_wrappers.GrayscaleObservation: for_images(
        observations.GrayscaleObservation, rgb=True
    ),
    their_vector_wrappers.NormalizeObservation: _KEEP_NORMALISER,
    their_vector_wrappers.NormalizeReward: _KEEP_NORMALISER,
    their_vector_wrappers.ResizeObservation: for_images(observations.ResizeObservation, rgb=False),
    theirs.AtariPreprocessing: always(AtariPreprocessing),
    theirs.FrameStackObservation: always(stacking.FrameStackObservation),
    theirs.GrayscaleObservation: for_images(frames.GrayscaleObservation, rgb=True),
    theirs.MaxAndSkipObservation: for_images(MaxAndSkipObservation, rgb=True),
    theirs.NormalizeObservation: _KEEP_NORMALISER,
    theirs.NormalizeReward: _KEEP_NORMALISER,
    theirs.RecordEpisodeStatistics: always(episodes.RecordEpisodeStatistics),
    theirs.ResizeObservation: for_images(ResizeObservation, rgb=False),
}
