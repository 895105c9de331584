"""What the assembler needs of a batch API, and the steps that both APIs take alike."""

import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from gymnasium import spaces
from gymnasium.wrappers import ClipReward

from fastwrap._pipelines import stages
from fastwrap._statistics.loading import load, note_raw_limit
from fastwrap._types import Env, Space
from fastwrap._wrappers.monitor import Monitor


class Api(NamedTuple):
    is_vector: bool
    #: By kind of stage, ``build(env, stage, index)`` for one env, and ``build(batch, stage)``.
    in_env: Mapping[type, Callable[[Env, Any, int], Env]]
    on_batch: Mapping[type, Callable[[Any, Any], Any]]
    #: The stages that go in each env wherever there are separate ones.
    prefers_envs: tuple[type, ...] = ()


def is_vector(space: Space) -> bool:
    return isinstance(space, spaces.Box) and not (space.dtype == "uint8" and len(space.shape) > 1)


def opening_log(stage: stages.Monitor, name: str) -> AbstractContextManager[str | None]:
    """Gives the path for a monitor that is built inside the block; None if there is no folder."""
    if stage.folder is None:
        return nullcontext()
    return stage.folder.opening(name, length_per_step=stage.length_per_step)


def monitor_one(env: Env, stage: stages.Monitor, index: int) -> Env:
    with opening_log(stage, f"{index}.monitor.csv") as path:
        return Monitor(env, path, info_keywords=stage.info_keywords)


def clamp(env: Any, stage: stages.ClipReward, has_vectors: bool, wrap: Any = ClipReward) -> Any:
    return env if stage.unless_vectors and has_vectors else wrap(env, -stage.limit, stage.limit)


def normalize(
    env: Any, stage: stages.Normalize, has_vectors: bool, wrap: Callable[[bool, bool], Any]
) -> Any:
    """``wrap(norm_obs, norm_reward)`` adds the API's normalisers to ``env``."""
    norm_obs = has_vectors if stage.norm_obs is None else stage.norm_obs
    norm_reward = has_vectors if stage.norm_reward is None else stage.norm_reward
    needs = ("clip_obs", "norm_obs", norm_obs), ("gamma", "norm_reward", norm_reward)
    for option, switch, is_on in needs:
        if getattr(stage, option) is not None and not is_on:
            warnings.warn(f"{option} has no effect without {switch}=True", stacklevel=5)
    if not norm_reward and stage.clip_reward not in (None, math.inf):
        note_raw_limit(env, stage.clip_reward)
    if norm_obs or norm_reward:
        env = wrap(norm_obs, norm_reward)
        env._freezes_all = True
    if stage.saved is not None:
        load(env, stage.saved, stage.given)
    return env
