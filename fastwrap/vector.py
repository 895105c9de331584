"""Gymnasium's vector envs and their wrappers. Each wrapper works in every autoreset mode."""

from fastwrap._adapters.as_vec_env import to_vec_env
from fastwrap._adapters.as_vector_env import from_vec_env
from fastwrap._pipelines.make import make_vector as make
from fastwrap._vector.envs import AsyncVectorEnv, SyncVectorEnv
from fastwrap._vector.monitor import Monitor, RecordEpisodeStatistics
from fastwrap._vector.observations import (
    FrameStackObservation,
    GrayscaleObservation,
    NormalizeObservation,
    ResizeObservation,
    WarpFrame,
)
from fastwrap._vector.rewards import ClipReward, NormalizeReward

__all__ = [
    "AsyncVectorEnv",
    "ClipReward",
    "FrameStackObservation",
    "GrayscaleObservation",
    "Monitor",
    "NormalizeObservation",
    "NormalizeReward",
    "RecordEpisodeStatistics",
    "ResizeObservation",
    "SyncVectorEnv",
    "WarpFrame",
    "from_vec_env",
    "make",
    "to_vec_env",
]
