"""How far a log has come, for whoever continues it. This needs none of the reader's extras."""

import io
import json
from contextlib import suppress
from typing import NamedTuple

from fastwrap._logs.records import record_at, scan
from fastwrap._utils.types import Info


class Progress(NamedTuple):
    header: Info
    t_start: float
    #: The line of column names.
    columns: bytes
    #: The length of the log up to the end of its last whole row.
    size: int
    #: The ``t`` of its last episode, or 0.
    elapsed: float


def read_progress(data: bytes) -> Progress | None:
    """None for a log that was cut before its first row. Raises ValueError if it is no log."""
    log = io.BytesIO(data)
    first, second = log.readline(), log.readline()
    if first.startswith(b"#") and not second.endswith(b"\n") and b"\r" not in first.rstrip():
        return None
    try:
        header = json.loads(first.removeprefix(b"#"))
        t_start = float(header["t_start"])
    except (ValueError, LookupError, TypeError):
        raise ValueError("it has no monitor header") from None
    width, size, elapsed = len(record_at(second, 0).cells or ()), log.tell(), 0.0
    for record in scan(data, size, record_at):
        # The lines of a quoted cell that was cut short are no rows, and seldom end as rows do.
        cells = record.cells or []
        if record.ending.endswith(b"\r\n") or (record.ending and len(cells) == width):
            size = record.stop
            with suppress(ValueError, IndexError):
                elapsed = float(cells[2])
    return Progress(header, t_start, second.strip(), size, elapsed)
