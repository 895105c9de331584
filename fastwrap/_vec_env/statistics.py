"""VecNormalize's state as plain data, and as a file. docs/file-formats.md describes both."""

import math
import os
import pickle
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastwrap._checks import fraction, one_of, positive
from fastwrap._transforms import moments
from fastwrap._types import StrPath
from fastwrap._vec_env import inert_pickle
from fastwrap._vec_env.inert_pickle import Instance

_NUMBERS = ("clip_obs", "clip_reward", "gamma", "epsilon")
_SWITCHES = ("training", "norm_obs", "norm_reward")

# Protocol 2: make a fastwrap.VecNormalize without calling __init__. Its state follows.
_PROLOGUE = (
    b"\x80\x02" + pickle.GLOBAL + b"fastwrap\nVecNormalize\n" + pickle.EMPTY_TUPLE + pickle.NEWOBJ
)


def capture(attributes: dict[str, Any]) -> dict[str, Any]:
    """The state of a VecNormalize with these attributes."""
    obs_rms = attributes.get("obs_rms")
    by_key = isinstance(obs_rms, dict)
    return {
        "format": moments.STATE_FORMAT,
        **{name: float(attributes[name]) for name in _NUMBERS},
        **{name: bool(attributes[name]) for name in _SWITCHES},
        "on_nonfinite": attributes["on_nonfinite"],
        "ret_rms": moments.to_plain(attributes["ret_rms"]),
        "obs_rms": None if obs_rms is None or by_key else moments.to_plain(obs_rms),
        "obs_rms_by_key": _map_values(moments.to_plain, obs_rms) if by_key else None,
    }


def parse(state: Any) -> dict[str, Any]:
    """The inverse of ``capture``, for data from anywhere. Raises ValueError."""
    moments.check_format(state)
    for name, kinds in [(n, (int, float)) for n in _NUMBERS] + [
        (n, (bool, int)) for n in _SWITCHES
    ]:
        value = state.get(name)
        if type(value) not in kinds or (abs(value) > 1e308 and value != math.inf):
            raise ValueError(f"the setting {name} is missing or damaged")
    if not 0 <= state["epsilon"] < math.inf:
        raise ValueError(f"epsilon must be zero or more; got {state['epsilon']}")
    on_nonfinite = state.get("on_nonfinite")
    attributes: dict[str, Any] = {
        **{name: bool(state[name]) for name in _SWITCHES},
        "clip_obs": positive("clip_obs", state["clip_obs"]),
        "clip_reward": positive("clip_reward", state["clip_reward"]),
        "gamma": fraction("gamma", state["gamma"]),
        "epsilon": state["epsilon"],
        "on_nonfinite": one_of(
            "on_nonfinite", on_nonfinite if isinstance(on_nonfinite, str) else None, "raise", "skip"
        ),
        "ret_rms": moments.from_plain(state.get("ret_rms"), ()),
        "norm_obs_keys": None,
    }
    by_key = state.get("obs_rms_by_key")
    if isinstance(by_key, dict):
        attributes["obs_rms"] = _map_values(moments.from_plain, by_key)
        attributes["norm_obs_keys"] = list(by_key)
    elif state.get("obs_rms") is not None or attributes["norm_obs"]:
        attributes["obs_rms"] = moments.from_plain(state.get("obs_rms"))
    return attributes


def into_existing(loaded: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """``loaded``, with its statistics written into the objects that ``current`` has for them."""
    for name in {"obs_rms", "ret_rms"} & loaded.keys():
        new, old = loaded[name], current.get(name)
        if isinstance(new, dict):
            old = old if isinstance(old, dict) else {}
            loaded[name] = {key: moments.restored(old.get(key), rms) for key, rms in new.items()}
        else:
            loaded[name] = moments.restored(old, new)
    return loaded


def write(state: dict[str, Any], path: StrPath) -> None:
    """Replace ``path`` with a pickle of a VecNormalize, all at once or not at all."""
    body = pickle.dumps(state, 2)[2:-1]  # Without its own protocol mark and stop.
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb") as file:
            file.write(_PROLOGUE + body + pickle.BUILD + pickle.STOP)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def read(path: StrPath) -> dict[str, Any]:
    """The state in a file of ours or of SB3's. Raises ValueError."""
    data = Path(path).read_bytes()
    top = inert_pickle.load(data)
    if not isinstance(top, Instance) or not isinstance(top.state, dict):
        raise ValueError("it is a pickle, but not of a VecNormalize")
    state = dict(top.state)
    state.pop("attributes", None)
    if "format" not in state:
        state = _from_sb3(top)
    # A pickle can name one long list many times over.
    by_key = state.get("obs_rms_by_key")
    entries = by_key.values() if isinstance(by_key, dict) else ()
    means: list[Any] = [entry.get("mean") for entry in entries if isinstance(entry, dict)]
    if sum(len(mean) for mean in means if hasattr(mean, "__len__")) > len(data):
        raise ValueError("it claims more statistics than a file of its size can hold")
    return state


def _from_sb3(top: Instance) -> dict[str, Any]:
    theirs = top.state
    if "ret_rms" not in theirs:
        raise ValueError(f"it is a pickle of {top.name[:80]}, not of a VecNormalize")
    obs_rms = theirs.get("obs_rms")
    by_key = inert_pickle.as_mapping(obs_rms)
    if by_key is not None and isinstance(keys := theirs.get("norm_obs_keys"), list):
        wanted = {key for key in keys if isinstance(key, str | int)}
        by_key = {key: rms for key, rms in by_key.items() if key in wanted}
    return {
        "format": moments.STATE_FORMAT,
        **{name: inert_pickle.as_number(theirs.get(name)) for name in _NUMBERS + _SWITCHES},
        "on_nonfinite": "raise",
        "ret_rms": _sb3_moments(theirs["ret_rms"]),
        "obs_rms": None if obs_rms is None or by_key is not None else _sb3_moments(obs_rms),
        "obs_rms_by_key": None if by_key is None else _map_values(_sb3_moments, by_key),
    }


def _sb3_moments(rms: Any) -> dict[str, Any]:
    if not isinstance(rms, Instance) or not isinstance(rms.state, dict):
        raise ValueError("the statistics are damaged: they are not a RunningMeanStd")
    mean, var = (inert_pickle.as_array(rms.state.get(name)) for name in ("mean", "var"))
    count = inert_pickle.as_number(rms.state.get("count"))
    return {"shape": mean.shape, "mean": mean.ravel(), "var": var.ravel(), "count": count}


def _map_values(change: Any, mapping: Any) -> dict[Any, Any]:
    return {key: change(value) for key, value in mapping.items()}
