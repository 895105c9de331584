"""Starting a pipeline's normalisers from saved statistics."""

import dataclasses
import json
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastwrap._pipelines.recipes import Raw, Standard
from fastwrap._statistics import file
from fastwrap._statistics.chain import load_vec_normalize, normalizers_by_kind
from fastwrap._statistics.state import parse
from fastwrap._transforms.moments import check_format
from fastwrap._vec_env.normalize import DEFAULT_CLIP

_SWITCHES = ("norm_obs", "norm_reward")


def read(statistics: Any) -> dict[str, Any]:
    """The state dict that ``statistics`` is, or whose file it names."""
    if isinstance(statistics, Mapping):
        return _checked(dict(statistics))
    if not isinstance(statistics, str | os.PathLike):
        raise TypeError(f"statistics must be a file or a state dict; got {statistics!r}")
    path = Path(statistics)
    try:
        return _checked(
            json.loads(path.read_bytes()) if path.suffix == ".json" else file.read(path)
        )
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error


def with_its_switches(recipe: Raw, state: dict[str, Any] | None) -> Raw:
    """``recipe``, normalising what ``state``'s VecNormalize did, unless it was told otherwise."""
    if state is None or len(state) == 1:
        return recipe
    if not isinstance(recipe, Standard):
        raise ValueError(
            'this recipe has no normaliser to take the statistics; pipeline="standard" has'
        )
    if not _is_vec_normalize(state):
        return recipe
    unset = [name for name in _SWITCHES if getattr(recipe, name) is None]
    recipe = dataclasses.replace(recipe, **{name: state[name] for name in unset})
    if not (state["norm_reward"] or recipe.norm_reward) and recipe.clip_reward is None:
        _warn_of_idle_limit(state["clip_reward"])
    return recipe


def load_into_vec_env(venv: Any, state: dict[str, Any], options: Mapping[str, Any]) -> None:
    if _is_vec_normalize(state) and normalizers_by_kind(venv)["VecNormalize"]:
        built = venv.state_dict()
        state = state | {name: built[name] for name in built if options.get(name) is not None}
    elif len(state) > 1 and not _is_vec_normalize(state):
        raise ValueError("these statistics are a vector env's; give them to fastwrap.vector.make")
    venv.load_state_dict(state)


def load_into_vector_env(env: Any, state: dict[str, Any], options: Mapping[str, Any]) -> None:
    if not _is_vec_normalize(state):
        env.load_state_dict(state)
        return
    load_vec_normalize(env, state, {name for name in options if options[name] is not None})


def _warn_of_idle_limit(limit: float) -> None:
    """The state does not tell whether ``make`` applied this limit, or a VecNormalize ignored it."""
    if limit not in (0, DEFAULT_CLIP, math.inf):
        warnings.warn(
            f"rewards are not clipped, as a saved clip_reward limits only normalised ones. If the "
            f"saved run clipped the env's own, pass clip_reward={limit:g} again",
            stacklevel=6,
        )


def _checked(state: dict[str, Any]) -> dict[str, Any]:
    check_format(state)
    if _is_vec_normalize(state):
        parse(state)
    return state


def _is_vec_normalize(state: dict[str, Any]) -> bool:
    return "ret_rms" in state
