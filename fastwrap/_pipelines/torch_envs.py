"""The envs under ``fastwrap.pytorch.make_vec_envs``. Kept apart, so workers need no torch."""

import os
from functools import partial

from fastwrap._api.env.deepmind import deepmind_chain
from fastwrap._api.env.frames import ExtractDictObs, PreprocessImage, TransposeImage
from fastwrap._api.env.monitor import Monitor
from fastwrap._api.env.rewards import RewardScaler
from fastwrap._api.env.skipping import SkipWrapper
from fastwrap._pipelines.factories import start_atari
from fastwrap._simulators.ale import Atari
from fastwrap._simulators.source import Source
from fastwrap._utils.types import Env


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
    monitor = partial(Monitor, filename=path, allow_early_resets=allow_early_resets)
    if isinstance(source, Atari):
        return TransposeImage(deepmind_chain(start_atari(source), 4, 84, monitor))
    env = source.make()
    if source.screen_key is not None:
        env = ExtractDictObs(env, source.screen_key)
    if (env.observation_space.shape or ())[2:] not in ((1,), (3,)):
        return monitor(env)
    env = monitor(SkipWrapper(env, skip_frame))
    return TransposeImage(RewardScaler(PreprocessImage(env, grayscale=grayscale), scale))
