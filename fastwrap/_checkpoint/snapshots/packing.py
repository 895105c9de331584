"""A snapshot's bytes. docs/reference/file-formats.md describes them."""

import io
import pickle
import struct
import warnings
import zlib
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from fastwrap._checkpoint.snapshots import format_1, platform
from fastwrap._checkpoint.snapshots.capture import capture
from fastwrap._checkpoint.snapshots.filling import propose
from fastwrap._utils.saving import InexactError

FORMAT = 2
_MAGIC = b"fastwrap snapshot\n"
# The format, and the CRC-32 of all that follows.
_HEAD = struct.Struct("<II")


def dumps(root: Any) -> bytes:
    """The state of ``root`` and of all that it refers to. Raises InexactError."""
    contents = {"state": capture(root), "platform": platform.describe()}
    body = zlib.compress(pickle.dumps(contents, 4), 1)
    return _MAGIC + _HEAD.pack(FORMAT, zlib.crc32(body)) + body


def prepare(
    root: Any, data: bytes, without: Iterable[str] = ()
) -> tuple[Callable[[], None], list[str]]:
    """The function that restores ``root``, and what will still differ. Raises InexactError.

    Where ``root`` is a dict, ``without`` names the snapshot's keys to leave out.
    """
    contents = _contents(data)
    for key in without:
        parts = contents["state"][1]
        place = parts["keys"].index(key)
        del parts["keys"][place], parts["items"][place]
    commit, differences = propose(contents["state"], root)
    return commit, differences + platform.differences(contents["platform"], platform.describe())


def warn_of(differences: Iterable[str]) -> None:
    if listed := "; ".join(dict.fromkeys(differences)):
        message = f"the run may not go on bit for bit as the original would have, since {listed}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def _contents(data: bytes) -> dict[str, Any]:
    start = len(_MAGIC) + _HEAD.size
    if not data.startswith(_MAGIC) or len(data) < start:
        raise InexactError("it is not a fastwrap snapshot, or it is cut short")
    version, checksum = _HEAD.unpack_from(data, len(_MAGIC))
    if not 1 <= version <= FORMAT:
        raise InexactError(f"it has format {version}, and this fastwrap reads up to {FORMAT}")
    if zlib.crc32(body := data[start:]) != checksum:
        raise InexactError("it is cut short or damaged")
    contents: dict[str, Any] = _PlainUnpickler(io.BytesIO(zlib.decompress(body))).load()
    if version == 1:
        format_1.convert(contents["state"])
    return contents


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise InexactError(f"it is damaged: its plain data names {module}.{name}")
