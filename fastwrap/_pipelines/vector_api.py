"""Each stage as a Gymnasium vector env has it, with Gymnasium's numbers."""

from typing import Any

from fastwrap._api.conversions.envpool import GameMonitor
from fastwrap._api.env import episodes
from fastwrap._api.vector.base import AnyVectorEnv
from fastwrap._api.vector.collect import CollectEpisodes
from fastwrap._api.vector.guard import GuardedAdapter
from fastwrap._api.vector.monitor import Monitor, RecordEpisodeStatistics
from fastwrap._api.vector.observations import (
    FrameStackObservation,
    MapObservations,
    NormalizeObservation,
)
from fastwrap._api.vector.rewards import ClipReward, NormalizeReward
from fastwrap._pipelines import api, stages
from fastwrap._transforms import frames
from fastwrap._transforms.chains.reading import chain_of, has
from fastwrap._utils.keys import Keys
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Env

# The vectors in a Dict do not switch the normalisers on.
_DEPTH = 0


def _monitor_one(env: Env, stage: stages.Monitor, index: int) -> Env:
    if stage.folder is None:
        return episodes.RecordEpisodeStatistics(env)
    return api.monitor_one(env, stage, index)


def _clip_one(env: Env, stage: stages.ClipReward, _index: int) -> Any:
    return api.clamp(env, stage, env.observation_space, _DEPTH)


def _monitor(env: AnyVectorEnv, stage: stages.Monitor) -> AnyVectorEnv:
    with api.opening_log(stage, "monitor.csv") as path:
        if has(chain_of(env), Trait.KNOWS_GAMES):
            return GameMonitor(env, path, stage.info_keywords)
        if path is None:
            return RecordEpisodeStatistics(env)
        return Monitor(env, path, stage.info_keywords)


def _clip(env: AnyVectorEnv, stage: stages.ClipReward) -> Any:
    return api.clamp(env, stage, env.single_observation_space, _DEPTH, ClipReward)


def _normalize(env: AnyVectorEnv, stage: stages.Normalize) -> Any:
    def wrap(norm_obs: bool, norm_reward: bool, keys: Keys) -> AnyVectorEnv:
        inner = NormalizeObservation(env, clip=stage.clip_obs, keys=keys) if norm_obs else env
        gamma = 0.99 if stage.gamma is None else stage.gamma
        return NormalizeReward(inner, gamma, clip=stage.clip_reward) if norm_reward else inner

    # On a new axis, a stack of vectors would pass for an image.
    unstacked = env.env if isinstance(env, FrameStackObservation) else env
    return api.normalize(env, stage, unstacked.single_observation_space, _DEPTH, wrap)


def _stack(env: AnyVectorEnv, stage: stages.Stack) -> AnyVectorEnv:
    keys = api.stacked_keys(env.single_observation_space, stage)
    return FrameStackObservation(env, stage.depth, keys=keys) if stage.depth > 1 else env


VECTOR = api.Api(
    is_vector=True,
    in_env={stages.Monitor: _monitor_one, stages.ClipReward: _clip_one},
    on_batch={
        stages.Monitor: _monitor,
        stages.ClipReward: _clip,
        stages.CollectEpisodes: lambda env, x: CollectEpisodes(env, lifts=x.were_moved),
        stages.Normalize: _normalize,
        stages.DropChannel: lambda env, _: MapObservations(env, frames.drop_channel),
        stages.Stack: _stack,
        stages.OnBatch: lambda env, x: GuardedAdapter(env, x.planner(env.num_envs)),
    },
)
