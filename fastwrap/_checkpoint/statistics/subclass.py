"""The attributes that a VecNormalize subclass adds, as data that loads without running code."""

import warnings
from collections import deque
from typing import Any

import numpy as np

from fastwrap._transforms import moments
from fastwrap._transforms.moments import RunningMeanStd

#: The key of a subclass's entry in a saved state.
KEY = "subclass"

_SCALARS = (type(None), bool, int, float, str)
_SEQUENCES = {"list": list, "tuple": tuple, "set": set}
#: What our VecNormalize holds that SB3's would not pickle.
INTERNALS = {"venv", "_observations", "_rewards", "_hooks", "_shelved", "_needs_reset"}
INTERNALS |= {"_unscaled", "_has_agents", "_real"}
# What VecNormalize itself holds, here or in SB3.
_BASE_ATTRIBUTES = INTERNALS | {
    *("num_envs", "observation_space", "action_space", "render_mode", "metadata"),
    *("closed", "viewer", "reset_infos", "class_attributes", "_seeds", "_options"),
    *("training", "norm_obs", "norm_reward", "norm_obs_keys", "obs_spaces", "on_nonfinite"),
    *("obs_rms", "ret_rms", "returns", "clip_obs", "clip_reward", "gamma", "epsilon"),
    *("old_obs", "old_reward", "keep_integer_space"),
}


def describe(name: str, attributes: dict[Any, Any]) -> dict[str, Any]:
    """The entry for a subclass with these attributes. Those that are not data are only named."""
    saved, unsaved = {}, []
    for key, value in attributes.items():
        if isinstance(key, str) and key not in _BASE_ATTRIBUTES:
            try:
                saved[key] = _encode(value)
            except (TypeError, RecursionError):
                unsaved.append(key)
    return {"name": name, "attributes": saved, "unsaved": unsaved}


def restore(entry: Any, wrapper: Any, *, is_base: bool) -> None:
    """Give ``wrapper`` the attributes in ``entry``, and warn of what is lost. Raises ValueError."""
    try:
        name, lost, seen = entry["name"][:80], list(entry["unsaved"]), set[int]()
        attributes = {key: _decode(value, seen) for key, value in entry["attributes"].items()}
        missing = ", ".join(lost)
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"the subclass's attributes are damaged: {error!s:.200}") from None
    if is_base:
        raise ValueError(
            f"these statistics were saved by the subclass {name}, whose own methods and attributes "
            f"a plain VecNormalize lacks. Load them with {name}.load, or take the statistics alone "
            "with fastwrap.make(..., statistics=...)"
        )
    vars(wrapper).update({k: v for k, v in attributes.items() if k not in _BASE_ATTRIBUTES})
    if missing:
        warnings.warn(
            f"these attributes of {name} are not plain data, and were not loaded: {missing}. Set "
            "them again, or use pickle",
            stacklevel=4,
        )


def _encode(value: Any) -> Any:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if issubclass(kind, RunningMeanStd):
        return {"type": "statistics", **moments.to_plain(value)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        shape = list(value.shape) if isinstance(value, np.ndarray) else None
        items = np.ravel(value).tolist()
        return {"type": "array", "dtype": value.dtype.name, "shape": shape, "items": items}
    if kind is dict:
        return {"type": "dict", "items": [_encode(pair) for pair in value.items()]}
    if kind is deque:
        return {"type": "deque", "maxlen": value.maxlen, "items": list(map(_encode, value))}
    if kind in _SEQUENCES.values():
        return {"type": kind.__name__, "items": list(map(_encode, value))}
    raise TypeError(f"{kind.__name__} is not plain data")


def _decode(value: Any, seen: set[int]) -> Any:
    if type(value) in _SCALARS:
        return value
    kind = value["type"]
    items = value["mean" if kind == "statistics" else "items"]
    if id(items) in seen:  # A pickle can name one list many times over; _encode never does.
        raise TypeError("a list is used twice")
    seen.add(id(items))
    if kind == "statistics":
        return moments.from_plain(value)
    if kind == "array":
        dtype = np.dtype(value["dtype"][:16])
        if dtype.kind not in "biuf":
            raise TypeError(f"{dtype} is not a number's type")
        array = np.fromiter(items, dtype)
        return array[0] if value["shape"] is None else array.reshape(value["shape"])
    members = [_decode(item, seen) for item in items]
    if kind == "deque":
        return deque(members, value["maxlen"])
    return dict(members) if kind == "dict" else _SEQUENCES[kind](members)
