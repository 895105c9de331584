"""What the writer and the reader of monitor logs agree on. See docs/reference/file-formats.md."""

import csv
import io
import json
import numbers
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

SUFFIX = "monitor.csv"
#: The file that ``fastwrap.sb3.learn`` keeps in a run's folder.
CHECKPOINT = "checkpoint.zip"
COLUMNS = ("r", "l", "t")
MAX_LINE_BYTES = 1 << 20

#: A line with its end. Python's csv module on Windows has ended rows with CR CR LF.
LINE = re.compile(r"[^\r\n]*(?:\r{0,2}\n|\r)|[^\r\n]+")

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
_UNFINISHED = re.compile(r"|'|-|-?\d+[.,]|-?[\d.,]+e[+-]?|T(ru?)?|F(a(ls?)?)?")


def as_scalar(value: Any) -> Any:
    """The element of an array that has one, as an ``is_success`` often is. Anything else stays."""
    return value.flat[0] if isinstance(value, np.ndarray) and value.size == 1 else value


def to_cell(value: Any, *, escape: bool) -> str:
    if (value := as_scalar(value)) is None:
        return ""
    text, is_number = str(value), isinstance(value, numbers.Number | np.bool_)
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


def preamble_of(log: bytes) -> bytes:
    """The header and the columns' names."""
    lines = io.BytesIO(log)
    return lines.readline() + lines.readline()


def row_at(lines: list[str], index: int, **dialect: Any) -> tuple[list[str], int]:
    """The cells of the row that starts at this line, and its number of lines. Raises ValueError."""
    is_open = lines[index].count('"') % 2 == 1
    stop = len(lines) if is_open else index + 1
    reader = csv.reader((lines[i] for i in range(index, stop)), strict=is_open, **dialect)
    usual_limit = csv.field_size_limit(MAX_LINE_BYTES)
    try:
        cells = next(reader)
    except csv.Error as error:
        raise ValueError(f"it is not a row of CSV ({error})") from None
    finally:
        csv.field_size_limit(usual_limit)
    if len(lines[index]) > MAX_LINE_BYTES or any("\0" in cell for cell in cells):
        raise ValueError("it is longer than 1 MiB, or holds bytes that are not text")
    return cells, reader.line_num


def mark_cut_character(data: bytes) -> bytes:
    """A killed writer can stop inside a character. A NUL in its place spoils that row alone."""
    try:
        if not data[-1:].isascii():
            data.decode()
    except UnicodeDecodeError as error:
        if error.reason == "unexpected end of data":
            return data[: error.start] + b"\0"
    return data


def looks_cut(cell: str) -> bool:
    """Whether the last cell of a row that has no line end is plainly the start of a longer one."""
    return _UNFINISHED.fullmatch(cell) is not None


class Progress(NamedTuple):
    """How far a log has come, for whoever continues it."""

    header: dict[str, Any]
    t_start: float
    #: The line of column names.
    columns: bytes
    #: The length of the log up to the end of its last whole row.
    size: int
    #: The ``t`` of its last episode, or 0.
    elapsed: float


def read_progress(data: bytes) -> Progress | None:
    """None for a log that was cut before its first row. Raises ValueError if it is no log.

    This needs none of the reader's extras.
    """
    log = io.BytesIO(mark_cut_character(data))
    first, second = log.readline(), log.readline()
    if first.startswith(b"#") and not second.endswith(b"\n") and b"\r" not in first.rstrip():
        return None
    try:
        header = json.loads(first.removeprefix(b"#"))
        t_start = float(header["t_start"])
    except (ValueError, LookupError, TypeError):
        raise ValueError("it has no monitor header") from None
    width = len(row_at([second.decode("latin-1")], 0)[0])
    size = position = log.tell()
    lines = LINE.findall(log.read().decode("latin-1"))  # So that a character is a byte.
    index, elapsed = 0, 0.0
    while index < len(lines):
        try:
            cells, count = row_at(lines, index)
        except ValueError:
            cells, count = [], 1
        position += sum(map(len, lines[index : index + count]))
        index += count
        # The lines of a quoted cell that was cut short are no rows, and seldom end as rows do.
        last = lines[index - 1]
        has_all = len(cells) == width and (last[-1] in "\r\n" or not looks_cut(cells[-1]))
        if last.endswith("\r\n") or has_all:
            size = position
            with suppress(ValueError, IndexError):
                elapsed = float(cells[2])
    return Progress(header, t_start, second.strip(), size, elapsed)
