"""The saved state of a replay buffer: built-in types under a version and a checksum.

docs/reference/file-formats.md describes it. It holds no arrays and no spaces, since their pickles
depend on the versions of NumPy and Gymnasium.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap._utils.spaces import shape_of
from fastwrap._utils.types import Space

FORMAT = 1


def with_checksum(contents: dict[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "contents": contents, "checksum": checksum(contents)}


@contextmanager
def verified(state: Any) -> Iterator[dict[str, Any]]:
    """The contents of ``state``, if its checksum matches. Errors in the block count as damage."""
    version = state.get("format") if isinstance(state, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise ValueError(
            f"the saved replay buffer has format {version}, and this fastwrap reads up to "
            f"{FORMAT}: upgrade fastwrap"
        )
    try:
        if version != FORMAT:
            raise ValueError("it has no format version")
        if checksum(state["contents"]) != state["checksum"]:
            raise ValueError("its checksum does not match")
        yield state["contents"]
    except KeyError as error:
        raise ValueError(f"the saved replay buffer is damaged: it lacks {error}") from error
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise ValueError(f"the saved replay buffer is damaged: {error}") from error


def checksum(value: Any, crc: int = 0) -> int:
    """The CRC-32 of everything in ``value``, in order."""
    if isinstance(value, dict):
        value = list(value.items())
    if not isinstance(value, list | tuple):
        return zlib.crc32(value if isinstance(value, bytes) else ascii(value).encode(), crc)
    for part in (len(value), *value):
        crc = checksum(part, crc)
    return crc


def save_space(space: Any) -> list[Any]:
    if isinstance(space, spaces.Dict):
        return ["Dict", [[key, save_space(part)] for key, part in space.items()]]
    if isinstance(space, spaces.Box):
        kind, arrays = "Box", [space.low, space.high]
    elif isinstance(space, spaces.Discrete):
        kind, arrays = "Discrete", [np.asarray(space.n), np.asarray(space.start)]
    elif isinstance(space, spaces.MultiDiscrete):
        kind, arrays = "MultiDiscrete", [space.nvec, space.start]
    else:
        return ["MultiBinary", np.asarray(space.n).tolist()]
    data = [array.astype(space.dtype).tobytes() for array in arrays]
    return [kind, np.dtype(space.dtype).name, list(map(int, shape_of(space))), data]


def load_space(saved: list[Any]) -> Space:
    match saved:
        case ["Dict", parts]:
            return spaces.Dict([(key, load_space(part)) for key, part in parts])
        case ["MultiBinary", n]:
            return spaces.MultiBinary(n)
    kind, dtype, shape, data = saved
    first, second = (np.frombuffer(each, dtype).reshape(shape).copy() for each in data)
    if kind == "Box":
        return spaces.Box(first, second, dtype=dtype)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(first, dtype, start=second)
    options = {} if dtype == "int64" else {"dtype": dtype}  # Older Gymnasiums have no other.
    return spaces.Discrete(int(first), start=int(second), **options)
