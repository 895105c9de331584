"""The envs under ``fastwrap.pytorch.make_vec_envs``. Kept apart, so workers need no torch."""

import os

from fastwrap._pipelines.factories import start_atari
from fastwrap._pipelines.sources import Source
from fastwrap._types import Env
from fastwrap._wrappers.deepmind import finish_deepmind, skip_and_maybe_warp
from fastwrap._wrappers.frames import ExtractDictObs, PreprocessImage, TransposeImage
from fastwrap._wrappers.monitor import Monitor
from fastwrap._wrappers.rewards import RewardScaler
from fastwrap._wrappers.skipping import SkipWrapper


def make_env(
    source: Source,
    log_dir: str | None,
    allow_early_resets: bool,
    grayscale: bool,
    skip_frame: int,
    scale: float,
    rank: int,
) -> Env:
    path = log_dir and os.path.join(log_dir, f"{rank}.{Monitor.EXT}")
    if source.kind == "atari":
        env, warped = skip_and_maybe_warp(start_atari(source), 4, 84)
        env = Monitor(env, path, allow_early_resets)
        return TransposeImage(finish_deepmind(env, None if warped else 84))
    env = ExtractDictObs(source.make(), "screen") if source.kind == "doom" else source.make()
    if len(env.observation_space.shape or ()) != 3:
        return Monitor(env, path, allow_early_resets)
    env = Monitor(SkipWrapper(env, skip_frame), path, allow_early_resets)
    return TransposeImage(RewardScaler(PreprocessImage(env, grayscale=grayscale), scale))
