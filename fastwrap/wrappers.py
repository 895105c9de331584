"""Every single-env wrapper, under baselines', SB3's and Gymnasium's names.

Gymnasium's other wrappers are handed through as they are, and ``vector`` is ``fastwrap.vector``.
"""

import importlib as _importlib
from typing import Any as _Any

from gymnasium import wrappers as _theirs

from fastwrap._api.env.actions import (
    ActionSubset,
    ClipActionsWrapper,
    Discretizer,
    MarloWrapper,
    SonicDiscretizer,
)
from fastwrap._api.env.atari import EpisodicLifeEnv, FireResetEnv, NoopResetEnv, StickyActionEnv
from fastwrap._api.env.deepmind import AtariWrapper
from fastwrap._api.env.episodes import RecordEpisodeStatistics, TotalEpisodeReward
from fastwrap._api.env.exploration import (
    AddRandomStateToInfo,
    ExtraTimeLimit,
    MontezumaInfoWrapper,
    NoisyTVEnvWrapper,
)
from fastwrap._api.env.frames import (
    Downsample,
    ExtractDictObs,
    GrayscaleObservation,
    PreprocessImage,
    ProcessFrame84,
    ResizeObservation,
    Rgb2gray,
    ScaledFloatFrame,
    ThresholdResizeFrame,
    TransposeImage,
    WarpFrame,
    WrapPyTorch,
)
from fastwrap._api.env.monitor import Monitor
from fastwrap._api.env.normalize import NormalizeObservation, NormalizeReward
from fastwrap._api.env.preprocessing import AtariPreprocessing
from fastwrap._api.env.rewards import AllowBacktracking, ClipRewardEnv, RewardScaler
from fastwrap._api.env.skipping import (
    ActionChunk,
    MaxAndSkipEnv,
    MaxAndSkipObservation,
    SkipWrapper,
    StochasticFrameSkip,
)
from fastwrap._api.env.snapshots import RecordForSnapshots
from fastwrap._api.env.stacking import (
    FrameStack,
    FrameStackObservation,
    LazyFrames,
    PartialFrameStack,
)

__all__ = [
    "ActionChunk",
    "ActionSubset",
    "AddRandomStateToInfo",
    "AllowBacktracking",
    "AtariPreprocessing",
    "AtariWrapper",
    "ClipActionsWrapper",
    "ClipRewardEnv",
    "Discretizer",
    "Downsample",
    "EpisodicLifeEnv",
    "ExtraTimeLimit",
    "ExtractDictObs",
    "FireResetEnv",
    "FrameStack",
    "FrameStackObservation",
    "GrayscaleObservation",
    "LazyFrames",
    "MarloWrapper",
    "MaxAndSkipEnv",
    "MaxAndSkipObservation",
    "Monitor",
    "MontezumaInfoWrapper",
    "NoisyTVEnvWrapper",
    "NoopResetEnv",
    "NormalizeObservation",
    "NormalizeReward",
    "PartialFrameStack",
    "PreprocessImage",
    "ProcessFrame84",
    "RecordEpisodeStatistics",
    "RecordForSnapshots",
    "ResizeObservation",
    "RewardScaler",
    "Rgb2gray",
    "ScaledFloatFrame",
    "SkipWrapper",
    "SonicDiscretizer",
    "StickyActionEnv",
    "StochasticFrameSkip",
    "ThresholdResizeFrame",
    "TotalEpisodeReward",
    "TransposeImage",
    "WarpFrame",
    "WrapPyTorch",
]


def __getattr__(name: str) -> _Any:
    if name == "vector":
        return _importlib.import_module("fastwrap.vector")
    if name in _theirs.__all__:
        return getattr(_theirs, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
