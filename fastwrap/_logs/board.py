"""How far a folder of TensorBoard's event files has come, for whoever continues it."""

import os
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path

from fastwrap._utils.checks import require
from fastwrap._utils.types import StrPath

# A record is its length and that length's checksum, then an event, and then the event's checksum.
_HEAD = struct.Struct("<Q4x")
_CHECKSUM_BYTES = 4


def last_step(logdir: StrPath, tag: str) -> int:
    """The step of the latest value of ``tag`` in ``logdir``, or 0 if there is none.

    That need not be the largest step: where a folder was used again from the start, it is the
    newer run that goes on. Subfolders are other runs to TensorBoard, and are not searched.
    """
    if "://" in os.fspath(logdir):
        warnings.warn(
            f"the earlier events in {logdir} cannot be read, as it is no local folder, so the "
            "steps start at 0",
            stacklevel=3,
        )
        return 0
    # A file's name has the time at which it was begun, and TensorBoard too orders them by name.
    files = sorted(filter(Path.is_file, Path(logdir).glob("events.out.tfevents.*")), reverse=True)
    return next((step for file in files for step in _steps_backwards(file, tag)), 0)


def _steps_backwards(path: Path, tag: str) -> Iterator[int]:
    """The steps of the sound values of ``tag``, the latest first."""
    checksum = require("tensorboardX.record_writer", "tensorboard").masked_crc32c
    parse = require("tensorboardX.proto.event_pb2", "tensorboard").Event.FromString
    # Checksums are computed in Python, so only the records that are asked for get checked.
    name = tag.encode()
    for record in reversed([record for record in _whole_records(path) if name in record]):
        data, expected = record[:-_CHECKSUM_BYTES], record[-_CHECKSUM_BYTES:]
        if checksum(data) == int.from_bytes(expected, "little"):
            event = parse(data)
            if any(value.tag == tag for value in event.summary.value):
                yield event.step


def _whole_records(path: Path) -> Iterator[bytes]:
    """Each event with its checksum, as far as the file goes. A kill can cut the last one short."""
    with path.open("rb") as file:
        left = os.fstat(file.fileno()).st_size
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            size = _HEAD.unpack(head)[0] + _CHECKSUM_BYTES
            left -= _HEAD.size + size
            if left < 0:
                return
            yield file.read(size)
