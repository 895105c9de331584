"""What Gymnasium's classes build under the patch.

Its normalisers are not here: they keep float32 statistics, and ours would round differently.
"""

from gymnasium import vector as their_vector
from gymnasium import wrappers as theirs
from gymnasium.wrappers import vector as their_vector_wrappers

from fastwrap._patch.frames import AtariPreprocessing, ResizeOverStaleSkip, StaleSkip, for_images
from fastwrap._patch.redirect import Chooser, always
from fastwrap._vector import envs, observations
from fastwrap._wrappers import episodes, frames, skipping, stacking


class SyncVectorEnv(envs.SyncVectorEnv):
    _convention = envs.SyncVectorEnv._convention._replace(batched_key_order=True)


class AsyncVectorEnv(envs.AsyncVectorEnv):
    _convention = envs.AsyncVectorEnv._convention._replace(batched_key_order=True)


class MaxAndSkipObservation(StaleSkip, skipping.MaxAndSkipObservation):
    _their_step = theirs.MaxAndSkipObservation.step


class ResizeObservation(ResizeOverStaleSkip, frames.ResizeObservation):
    pass


CHOOSERS: dict[type, Chooser] = {
    their_vector.SyncVectorEnv: always(SyncVectorEnv),
    their_vector.AsyncVectorEnv: lambda given: None if given["worker"] else AsyncVectorEnv,
    their_vector_wrappers.GrayscaleObservation: for_images(
        observations.GrayscaleObservation, rgb=True
    ),
    their_vector_wrappers.ResizeObservation: for_images(observations.ResizeObservation, rgb=False),
    theirs.AtariPreprocessing: always(AtariPreprocessing),
    theirs.FrameStackObservation: always(stacking.FrameStackObservation),
    theirs.GrayscaleObservation: for_images(frames.GrayscaleObservation, rgb=True),
    theirs.MaxAndSkipObservation: for_images(MaxAndSkipObservation, rgb=True),
    theirs.RecordEpisodeStatistics: always(episodes.RecordEpisodeStatistics),
    theirs.ResizeObservation: for_images(ResizeObservation, rgb=False),
}
