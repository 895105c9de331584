"""What the assembler needs of a batch API, and the steps that both APIs take alike."""

import math
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from gymnasium import spaces
from gymnasium.wrappers import ClipReward

from fastwrap._api.env.monitor import Monitor
from fastwrap._checkpoint.statistics.loading import load
from fastwrap._pipelines import stages
from fastwrap._transforms.cameras import camera_entries
from fastwrap._transforms.normalize_spaces import Rule, entries_to_normalize, every_vector
from fastwrap._utils.keys import Entries, Keys, Path
from fastwrap._utils.layers import assembly_of
from fastwrap._utils.spaces import Tree, is_vector
from fastwrap._utils.types import Env, Space

_KEYS = "norm_obs_keys"


class Api(NamedTuple):
    is_vector: bool
    #: By kind of stage, ``build(env, stage, index)`` for one env, and ``build(batch, stage)``.
    in_env: Mapping[type, Callable[[Env, Any, int], Env]]
    on_batch: Mapping[type, Callable[[Any, Any], Any]]
    #: The stages that go in each env wherever there are separate ones.
    prefers_envs: tuple[type, ...] = ()


def _rule(stage: stages.Normalize, depth: int = sys.maxsize) -> Rule:
    """For the vectors of a Dict, as far as ``depth`` unless the stage looks deeper."""

    def is_chosen(path: Path, leaf: Space) -> bool:
        if not every_vector(path, leaf):
            return False
        return _is_measurement(leaf) if stage.is_deep else len(path) <= depth

    return is_chosen


def _is_measurement(box: Any) -> bool:
    """Beside cameras, three axes are a depth map, and whole numbers are tokens or a mask."""
    return len(box.shape) < 3 and box.dtype.kind == "f"


def _has_vectors(space: Space, stage: stages.Normalize, depth: int) -> bool:
    if is_vector(space) or stage.keys is not None:
        return True
    return any(entries_to_normalize(space, None, _KEYS, _rule(stage, depth)))


def stacked_keys(space: Space, stage: stages.Stack) -> Keys:
    if stage.keys is not None:
        return Entries(space, stage.keys, option="stack_keys").paths
    is_some = stage.only_cameras and isinstance(space, spaces.Dict | spaces.Tuple)
    return camera_entries(space, stage.cameras).paths if is_some else None


def opening_log(stage: stages.Monitor, name: str) -> AbstractContextManager[str | None]:
    """Gives the path for a monitor that is built inside the block; None if there is no folder."""
    if stage.folder is None:
        return nullcontext()
    return stage.folder.opening(name, length_per_step=stage.length_per_step)


def log_name(index: int) -> str:
    return f"{index}.monitor.csv"


def monitor_one(env: Env, stage: stages.Monitor, index: int) -> Env:
    with opening_log(stage, log_name(index)) as path:
        return Monitor(env, path, info_keywords=stage.info_keywords)


def clamp(
    env: Any, stage: stages.ClipReward, space: Space, depth: int, wrap: Any = ClipReward
) -> Any:
    gives_way = stage.unless is not None and _has_vectors(space, stage.unless, depth)
    return env if gives_way else wrap(env, -stage.limit, stage.limit)


def normalize(
    env: Any,
    stage: stages.Normalize,
    space: Space,
    depth: int,
    wrap: Callable[[bool, bool, Keys], Any],
) -> Any:
    """``wrap(norm_obs, norm_reward, keys)`` adds the API's normalisers to ``env``.

    ``depth`` is how far into a Dict the API looks for the vectors that switch them on.
    """
    has_vectors = _has_vectors(space, stage, depth)
    norm_obs = has_vectors if stage.norm_obs is None else stage.norm_obs
    norm_reward = has_vectors if stage.norm_reward is None else stage.norm_reward
    needs = [
        ("clip_obs", stage.clip_obs, "norm_obs", norm_obs),
        ("norm_obs_keys", stage.keys, "norm_obs", norm_obs),
        ("gamma", stage.gamma, "norm_reward", norm_reward),
    ]
    for option, value, switch, is_on in needs:
        if value is not None and not is_on:
            warnings.warn(f"{option} has no effect without {switch}=True", stacklevel=5)
    if not norm_reward and stage.clip_reward not in (None, math.inf):
        assembly_of(env).raw_reward_limit = stage.clip_reward
    if norm_obs or norm_reward:
        paths = entries_to_normalize(space, stage.keys, _KEYS, _rule(stage, depth), _rule(stage))
        if norm_obs and not paths and any(map(is_vector, Tree(space).leaves)):
            raise ValueError("no entry of the observations is a vector; name some in norm_obs_keys")
        has_keys = stage.keys is not None or any(paths)
        env = wrap(norm_obs, norm_reward, paths if norm_obs and has_keys else None)
    if stage.saved is not None:
        load(env, stage.saved, stage.given)
    return env
