"""Each stage as a Gymnasium vector env has it, with Gymnasium's numbers."""

from typing import Any

from fastwrap._adapters.envpool import GameMonitor
from fastwrap._chains.reading import chain_of, has
from fastwrap._pipelines import api, stages
from fastwrap._traits import Trait
from fastwrap._transforms import frames
from fastwrap._types import Env
from fastwrap._vector.base import AnyVectorEnv
from fastwrap._vector.collect import CollectEpisodes
from fastwrap._vector.monitor import Monitor, RecordEpisodeStatistics
from fastwrap._vector.observations import (
    FrameStackObservation,
    MapObservations,
    NormalizeObservation,
)
from fastwrap._vector.rewards import ClipReward, NormalizeReward
from fastwrap._wrappers import episodes


def _monitor_one(env: Env, stage: stages.Monitor, index: int) -> Env:
    if stage.folder is None:
        return episodes.RecordEpisodeStatistics(env)
    return api.monitor_one(env, stage, index)


def _clip_one(env: Env, stage: stages.ClipReward, _index: int) -> Any:
    return api.clamp(env, stage, api.is_vector(env.observation_space))


def _monitor(env: AnyVectorEnv, stage: stages.Monitor) -> AnyVectorEnv:
    with api.opening_log(stage, "monitor.csv") as path:
        if has(chain_of(env), Trait.KNOWS_GAMES):
            return GameMonitor(env, path, stage.info_keywords)
        if path is None:
            return RecordEpisodeStatistics(env)
        return Monitor(env, path, stage.info_keywords)


def _normalize(env: AnyVectorEnv, stage: stages.Normalize) -> Any:
    def wrap(norm_obs: bool, norm_reward: bool) -> AnyVectorEnv:
        inner = NormalizeObservation(env, clip=stage.clip_obs) if norm_obs else env
        gamma = 0.99 if stage.gamma is None else stage.gamma
        return NormalizeReward(inner, gamma, clip=stage.clip_reward) if norm_reward else inner

    return api.normalize(env, stage, _has_vectors(env), wrap)


def _has_vectors(env: AnyVectorEnv) -> bool:
    return api.is_vector(env.single_observation_space)


VECTOR = api.Api(
    is_vector=True,
    in_env={stages.Monitor: _monitor_one, stages.ClipReward: _clip_one},
    on_batch={
        stages.Monitor: _monitor,
        stages.ClipReward: lambda env, x: api.clamp(env, x, _has_vectors(env), ClipReward),
        stages.CollectEpisodes: lambda env, x: CollectEpisodes(env, lifts=x.were_moved),
        stages.Normalize: _normalize,
        stages.DropChannel: lambda env, _: MapObservations(env, frames.drop_channel),
        stages.Stack: lambda env, x: FrameStackObservation(env, x.depth) if x.depth > 1 else env,
    },
)
