"""What the writer and the reader of monitor logs agree on. See docs/reference/file-formats.md."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

SUFFIX = "monitor.csv"
COLUMNS = ("r", "l", "t")
MAX_LINE_BYTES = 1 << 20

#: The header key which says that some text in the log is marked with a leading apostrophe.
ESCAPE_FLAG = "text_escape"
ESCAPE = "'"

#: The header key which says how much an agent step adds to ``l``: 4 under a frame skip of 4.
LENGTH_PER_STEP = "l_per_step"

# Text that a spreadsheet would run, or that a reader would take for something other than text.
_NEEDS_ESCAPE = re.compile(
    r"\s*[=+\-@]|['\t\r]|\s*(true|false|nan|inf|infinity|(\d+\.?\d*|\.\d+)(e[+-]?\d+)?)?\s*\Z",
    re.IGNORECASE,
)


def to_cell(value: Any, *, escape: bool) -> str:
    if value is None:
        return ""
    text = str(value)
    is_number = isinstance(value, numbers.Number | np.bool_) or (
        isinstance(value, np.ndarray) and value.ndim == 0 and value.dtype.kind in "biuf"
    )
    return ESCAPE + text if escape and not is_number and _NEEDS_ESCAPE.match(text) else text


def from_cell(cell: Any) -> Any:
    """The value of a cell in a column that holds text, in a log that has the escape flag."""
    if not isinstance(cell, str) or not _NEEDS_ESCAPE.match(cell):
        return cell
    if cell.startswith(ESCAPE):
        return cell[1:]
    for number in (int, float):
        try:
            return number(cell)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(cell.lower(), cell)


def env_named_in(header: Mapping[str, Any]) -> str | None:
    """The id of a log's env. Monitors write "None" for an env that has none."""
    env_id = str(header.get("env_id"))
    return None if env_id == "None" else env_id
