"""Gymnasium's vector envs and their wrappers. Each of ours works in every autoreset mode.

The other names in ``gymnasium.vector`` and ``gymnasium.wrappers.vector`` are handed through as
they are.
"""

from typing import Any as _Any

from gymnasium import vector as _their_envs
from gymnasium.wrappers import vector as _their_wrappers

from fastwrap._api.conversions.as_vec_env import to_vec_env
from fastwrap._api.conversions.as_vector_env import from_vec_env
from fastwrap._api.vector.envs import AsyncVectorEnv, SyncVectorEnv
from fastwrap._api.vector.monitor import Monitor, RecordEpisodeStatistics
from fastwrap._api.vector.observations import (
    FrameStackObservation,
    GrayscaleObservation,
    NormalizeObservation,
    ResizeObservation,
    WarpFrame,
)
from fastwrap._api.vector.rewards import ClipReward, NormalizeReward
from fastwrap._pipelines.make import make_vector as make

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


def __getattr__(name: str) -> _Any:
    for module in (_their_envs, _their_wrappers):
        if name in module.__all__:
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
