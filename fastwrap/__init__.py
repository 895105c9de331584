"""Compiled, hang-free wrappers and vector envs, under the names of SB3 and baselines."""

from fastwrap import kernels, results_plotter, vector, wrappers
from fastwrap._api.env.actions import (
    ActionSubset,
    ClipActionsWrapper,
    Discretizer,
    MarloWrapper,
    SonicDiscretizer,
)
from fastwrap._api.env.atari import EpisodicLifeEnv, FireResetEnv, NoopResetEnv, StickyActionEnv
from fastwrap._api.env.base import is_wrapped, unwrap_wrapper
from fastwrap._api.env.deepmind import AtariWrapper
from fastwrap._api.env.episodes import TotalEpisodeReward
from fastwrap._api.env.exploration import (
    AddRandomStateToInfo,
    ExtraTimeLimit,
    MontezumaInfoWrapper,
    NoisyTVEnvWrapper,
)
from fastwrap._api.env.frames import (
    Downsample,
    ExtractDictObs,
    PreprocessImage,
    ProcessFrame84,
    Rgb2gray,
    ScaledFloatFrame,
    ThresholdResizeFrame,
    TransposeImage,
    WarpFrame,
    WrapPyTorch,
)
from fastwrap._api.env.monitor import Monitor
from fastwrap._api.env.rewards import AllowBacktracking, ClipRewardEnv, RewardScaler
from fastwrap._api.env.skipping import ActionChunk, MaxAndSkipEnv, SkipWrapper, StochasticFrameSkip
from fastwrap._api.env.snapshots import RecordForSnapshots
from fastwrap._api.env.stacking import FrameStack, LazyFrames, PartialFrameStack
from fastwrap._api.evaluation.evaluate import evaluate
from fastwrap._api.games import action_masks, game_states
from fastwrap._api.snapshots.api import restore, snapshot
from fastwrap._api.snapshots.check import check
from fastwrap._api.vec_env.base import VecEnv, VecEnvObservationWrapper, VecEnvWrapper
from fastwrap._api.vec_env.check_nan import VecCheckNan
from fastwrap._api.vec_env.envs import DummyVecEnv, ShmemVecEnv, SubprocVecEnv
from fastwrap._api.vec_env.frames import (
    VecExtractDictObs,
    VecScaledFloatFrame,
    VecTransposeImage,
    VecWarpFrame,
)
from fastwrap._api.vec_env.lookup import (
    get_render_func,
    get_vec_normalize,
    is_vecenv_wrapped,
    sync_envs_normalization,
    unwrap_vec_normalize,
    unwrap_vec_wrapper,
)
from fastwrap._api.vec_env.monitor import VecMonitor, VecTensorboardMonitor
from fastwrap._api.vec_env.multi_agent import (
    VecAgentsAsEnvs,
    VecGameOutcome,
    VecMultiEnv,
    VecMultiWrapper,
)
from fastwrap._api.vec_env.multi_envs import DummyVecMultiEnv, SubprocVecMultiEnv
from fastwrap._api.vec_env.normalize import VecNormalize
from fastwrap._api.vec_env.reward_model import VecRewardModel
from fastwrap._api.vec_env.stacking import StackedObservations, VecFrameStack
from fastwrap._api.vec_env.video import VecVideoRecorder
from fastwrap._compat.patch.switch import patch, unpatch
from fastwrap._engine.system import clear_mpi_env_vars
from fastwrap._engine.workers.pickling import CloudpickleWrapper
from fastwrap._logs.plot import plot_results
from fastwrap._logs.reader import get_monitor_files, load_results, ts2xy
from fastwrap._logs.video import tile_images
from fastwrap._logs.writer import ResultsWriter
from fastwrap._pipelines.factories import (
    make_atari,
    make_atari_env,
    make_mujoco_env,
    make_vec_env,
    wrap_deepmind,
)
from fastwrap._pipelines.make import make
from fastwrap._pipelines.pipeline import Pipeline
from fastwrap._pipelines.retro import make_retro, wrap_deepmind_retro
from fastwrap._transforms.moments import RunningMeanStd, update_mean_var_count_from_moments
from fastwrap._utils.errors import (
    AlreadySteppingError,
    LoadMonitorResultsError,
    NotSteppingError,
    WorkerError,
    WorkerTimeoutError,
)
from fastwrap._utils.types import VecEnvIndices, VecEnvObs, VecEnvStepReturn
from fastwrap.results_plotter import (
    EPISODES_WINDOW,
    POSSIBLE_X_AXES,
    X_EPISODES,
    X_TIMESTEPS,
    X_WALLTIME,
    plot_curves,
    rolling_window,
    window_func,
)

__version__ = "0.2.0"

__all__ = [
    "EPISODES_WINDOW",
    "POSSIBLE_X_AXES",
    "X_EPISODES",
    "X_TIMESTEPS",
    "X_WALLTIME",
    "ActionChunk",
    "ActionSubset",
    "AddRandomStateToInfo",
    "AllowBacktracking",
    "AlreadySteppingError",
    "AtariWrapper",
    "ClipActionsWrapper",
    "ClipRewardEnv",
    "CloudpickleWrapper",
    "Discretizer",
    "Downsample",
    "DummyVecEnv",
    "DummyVecMultiEnv",
    "EpisodicLifeEnv",
    "ExtraTimeLimit",
    "ExtractDictObs",
    "FireResetEnv",
    "FrameStack",
    "LazyFrames",
    "LoadMonitorResultsError",
    "MarloWrapper",
    "MaxAndSkipEnv",
    "Monitor",
    "MontezumaInfoWrapper",
    "NoisyTVEnvWrapper",
    "NoopResetEnv",
    "NotSteppingError",
    "PartialFrameStack",
    "Pipeline",
    "PreprocessImage",
    "ProcessFrame84",
    "RecordForSnapshots",
    "ResultsWriter",
    "RewardScaler",
    "Rgb2gray",
    "RunningMeanStd",
    "ScaledFloatFrame",
    "ShmemVecEnv",
    "SkipWrapper",
    "SonicDiscretizer",
    "StackedObservations",
    "StickyActionEnv",
    "StochasticFrameSkip",
    "SubprocVecEnv",
    "SubprocVecMultiEnv",
    "ThresholdResizeFrame",
    "TotalEpisodeReward",
    "TransposeImage",
    "VecAgentsAsEnvs",
    "VecCheckNan",
    "VecEnv",
    "VecEnvIndices",
    "VecEnvObs",
    "VecEnvObservationWrapper",
    "VecEnvStepReturn",
    "VecEnvWrapper",
    "VecExtractDictObs",
    "VecFrameStack",
    "VecGameOutcome",
    "VecMonitor",
    "VecMultiEnv",
    "VecMultiWrapper",
    "VecNormalize",
    "VecRewardModel",
    "VecScaledFloatFrame",
    "VecTensorboardMonitor",
    "VecTransposeImage",
    "VecVideoRecorder",
    "VecWarpFrame",
    "WarpFrame",
    "WorkerError",
    "WorkerTimeoutError",
    "WrapPyTorch",
    "action_masks",
    "check",
    "clear_mpi_env_vars",
    "evaluate",
    "game_states",
    "get_monitor_files",
    "get_render_func",
    "get_vec_normalize",
    "is_vecenv_wrapped",
    "is_wrapped",
    "kernels",
    "load_results",
    "make",
    "make_atari",
    "make_atari_env",
    "make_mujoco_env",
    "make_retro",
    "make_vec_env",
    "patch",
    "plot_curves",
    "plot_results",
    "restore",
    "results_plotter",
    "rolling_window",
    "snapshot",
    "sync_envs_normalization",
    "tile_images",
    "ts2xy",
    "unpatch",
    "unwrap_vec_normalize",
    "unwrap_vec_wrapper",
    "unwrap_wrapper",
    "update_mean_var_count_from_moments",
    "vector",
    "window_func",
    "wrap_deepmind",
    "wrap_deepmind_retro",
    "wrappers",
]
