"""Settings and spaces as standard JSON. docs/reference/file-formats.md lists the forms."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from fastwrap._utils.types import Space

#: The most numbers in a space that is read.
MAX_SPACE_SIZE = 2**26
#: A larger array is data rather than a setting, and is only named.
_MAX_ARRAY_SIZE = 1000
_TAGS = ("float", "tuple", "pairs", "array", "named")


class Named(NamedTuple):
    """Stands for a value that is code or large, and has to be given again."""

    name: str


def encode(value: Any) -> Any:
    """What JSON has no form for becomes a dict with one key, which is a tag."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if type(value) is float and not math.isfinite(value):
        return {"float": str(value)}
    if type(value) in (type(None), bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        items = list(map(encode, value))
        return items if type(value) is list else {"tuple": items}
    if isinstance(value, Mapping):
        if all(type(key) is str for key in value) and list(value) not in [[tag] for tag in _TAGS]:
            return {key: encode(item) for key, item in value.items()}
        return {"pairs": [[encode(key), encode(item)] for key, item in value.items()]}
    if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.size <= _MAX_ARRAY_SIZE:
        return {"array": [value.dtype.name, encode(value.tolist())]}
    return {"named": value.name if isinstance(value, Named) else _name_of(value)}


def decode(plain: Any) -> Any:
    match plain:
        case list():
            return list(map(decode, plain))
        case dict() if len(plain) > 1 or not plain.keys() & _TAGS:
            return {key: decode(item) for key, item in plain.items()}
        case {"float": str(text)}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(map(decode, items))
        case {"pairs": list(pairs)}:
            return {decode(key): decode(item) for key, item in pairs}
        case {"array": [dtype, items]}:
            return np.array(decode(items), _number_type(dtype))
        case {"named": str(name)}:
            return Named(name)
        case dict():
            raise ValueError(f"{plain!r:.80} is no value")
    return plain


def named_in(value: Any) -> Iterator[Named]:
    if isinstance(value, Named):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from named_in(item)


def describe_space(space: Space) -> dict[str, Any]:
    """As built-in types. Two spaces have one description if a policy cannot tell them apart."""
    parts: dict[str, Any]
    match space:
        case spaces.Dict():
            parts = {"spaces": {key: describe_space(part) for key, part in space.items()}}
        case spaces.Tuple():
            parts = {"spaces": list(map(describe_space, space.spaces))}
        case spaces.Box():
            parts = {"shape": list(space.shape), "dtype": np.dtype(space.dtype).name}
            parts |= {"low": _bound(space.low), "high": _bound(space.high)}
        case spaces.Discrete():
            parts = {"n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            parts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            parts["dtype"] = np.dtype(space.dtype).name
        case spaces.MultiBinary():
            parts = {"n": np.asarray(space.n).tolist()}
        case spaces.Text():
            parts = {"max_length": space.max_length, "min_length": space.min_length}
            parts["charset"] = space.characters
        case _:
            return {"type": "other"}
    base = next(cls for cls in type(space).__mro__ if cls.__module__.startswith("gymnasium."))
    return {"type": base.__name__, **parts}


def build_space(described: dict[str, Any]) -> Space:
    """The inverse of ``describe_space``. One of another type takes any value, and holds none."""
    match described:
        case {"type": "Dict", "spaces": dict(parts)}:
            return spaces.Dict([(key, build_space(part)) for key, part in parts.items()])
        case {"type": "Tuple", "spaces": list(parts)}:
            return spaces.Tuple(list(map(build_space, parts)))
        case {"type": "Box", "shape": list(shape), "dtype": dtype, "low": low, "high": high}:
            if math.prod(map(int, shape)) > MAX_SPACE_SIZE:
                raise ValueError(f"a space has more than {MAX_SPACE_SIZE:,} numbers")
            dtype = _number_type(dtype)
            return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)
        case {"type": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(n, start=start)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype}:
            return spaces.MultiDiscrete(nvec, _number_type(dtype), start=start)
        case {"type": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
        case {"type": "Text", "max_length": most, "min_length": least, "charset": charset}:
            return spaces.Text(most, min_length=least, charset=charset)
        case {"type": "other"}:
            return spaces.Space()
    raise ValueError(f"{described!r:.80} is no space")


def _bound(bound: Any) -> Any:
    """One number, if it is the same everywhere."""
    return (bound.flat[0] if bound.size and np.all(bound == bound.flat[0]) else bound).tolist()


def _number_type(name: Any) -> Any:
    if (dtype := np.dtype(name)).kind not in "biuf":
        raise ValueError(f"{name!r:.80} is not a type of numbers")
    return dtype


def _name_of(value: Any) -> str:
    value = getattr(value, "func", value)  # A functools.partial.
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{getattr(named, '__module__', None)}:{named.__qualname__}"
