"""SB3's own statistics file: a pickle of its wrapper's attributes. SB3 is not imported."""

import math
from typing import Any

import numpy as np

from fastwrap._checkpoint.statistics import inert_pickle, subclass
from fastwrap._checkpoint.statistics.inert_pickle import Instance
from fastwrap._checkpoint.statistics.record import PADDING, RAW_LIMIT, map_values, parse
from fastwrap._transforms.moments import RunningMeanStd, moments_of

_WRAPPER = "stable_baselines3.common.vec_env.vec_normalize.VecNormalize"
_MOMENTS = "stable_baselines3.common.running_mean_std.RunningMeanStd"
_SETTINGS = ("clip_obs", "clip_reward", "gamma", "epsilon", "training", "norm_obs", "norm_reward")
#: The attribute that carries the part of our state for which SB3 has none.
_EXTRAS = "fastwrap_extras"
_EXTRA_KEYS = ("on_nonfinite", "keep_integer_space", "format", RAW_LIMIT, PADDING, subclass.KEY)


def to_instance(state: dict[str, Any], wrapper: Any) -> Instance:
    """SB3's VecNormalize with our ``state``, and with the spaces of ``wrapper``."""
    record, names = parse(state), (*_SETTINGS, "obs_rms", "ret_rms")
    attributes = {name: record[name] for name in names if record.get(name) is not None}
    by_key = attributes.get("obs_rms")
    attributes["norm_obs_keys"] = list(by_key) if type(by_key) is dict else None
    if "obs_rms_by_path" in state:
        raise ValueError("SB3 cannot normalise a Dict inside a Dict; save without portable=True")
    for name in attributes.keys() & {"obs_rms", "ret_rms"}:
        rms = attributes[name]
        attributes[name] = map_values(_as_theirs, rms) if type(rms) is dict else _as_theirs(rms)
    count, space = wrapper.num_envs, wrapper.observation_space
    if attributes["norm_obs_keys"] is not None:
        attributes["obs_spaces"] = space.spaces
    attributes |= {
        "num_envs": count,
        "observation_space": space,
        "action_space": wrapper.action_space,
        "render_mode": None,
        "metadata": {"render_modes": []},
        "reset_infos": [{} for _ in range(count)],
        "_seeds": [None] * count,
        "_options": [{} for _ in range(count)],
        "old_reward": np.zeros(0),
        _EXTRAS: {key: state[key] for key in _EXTRA_KEYS if key in state},
    }
    return Instance(_WRAPPER, state=attributes)


def from_instance(top: Instance) -> dict[str, Any]:
    """Our state for SB3's VecNormalize. Raises ValueError."""
    theirs = top.state
    if "ret_rms" not in theirs:
        raise ValueError(f"it is a pickle of {top.name[:80]}, not of a VecNormalize")
    obs_rms, extras = theirs.get("obs_rms"), inert_pickle.as_mapping(theirs.get(_EXTRAS)) or {}
    by_key = inert_pickle.as_mapping(obs_rms)
    if by_key is not None and isinstance(keys := theirs.get("norm_obs_keys"), list):
        wanted = {key for key in keys if isinstance(key, str | int)}
        by_key = {key: rms for key, rms in by_key.items() if key in wanted}
    return {
        # One of ours that gives no format does not tell whether raw rewards had a limit.
        "format": 1 if extras else 2,
        **{name: _as_setting(name, theirs[name]) for name in _SETTINGS if name in theirs},
        "on_nonfinite": "raise",
        "ret_rms": _as_ours(theirs["ret_rms"]),
        "obs_rms": None if obs_rms is None or by_key is not None else _as_ours(obs_rms),
        "obs_rms_by_key": None if by_key is None else map_values(_as_ours, by_key),
        **{key: extras[key] for key in _EXTRA_KEYS if key in extras},
    }


def _as_setting(name: str, value: Any) -> Any:
    return math.inf if value is None and name.startswith("clip") else inert_pickle.as_number(value)


def _as_theirs(rms: RunningMeanStd) -> Instance:
    return Instance(
        _MOMENTS, state=dict(zip(("mean", "var", "count"), moments_of(rms), strict=True))
    )


def _as_ours(rms: Any) -> dict[str, Any]:
    if not isinstance(rms, Instance) or not isinstance(rms.state, dict):
        raise ValueError("the statistics are damaged: they are not a RunningMeanStd")
    mean, var = (inert_pickle.as_array(rms.state.get(name)) for name in ("mean", "var"))
    count = inert_pickle.as_number(rms.state.get("count"))
    return {"shape": mean.shape, "mean": mean.ravel(), "var": var.ravel(), "count": count}
