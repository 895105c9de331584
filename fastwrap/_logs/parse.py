"""One monitor log, in any of the forms it has had, to a header and a table."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from fastwrap._logs.format import COLUMNS, ESCAPE_FLAG, MAX_LINE_BYTES
from fastwrap._logs.records import Record, count_lines, line_at, record_at, scan
from fastwrap._logs.table import PADDING, Layout, Problems, Table, episode_numbers
from fastwrap._utils.checks import require

T = TypeVar("T")

# Tried in this order, after a BOM. Latin-1 takes the five bytes that Windows-1252 lacks, so no
# file ever reaches a statistical guesser.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
_NOT_ASCII = bytes(range(128, 256))
_DELIMITERS = (b",", b";", b"\t")
_MAX_TITLE_LINES = 20
_STARTS_LIKE_AN_EPISODE = re.compile(rb'[ "]*-?\d[\d.e+-]*[ "]*[,;\t][ "]*\d')


class NotALogError(Exception):
    """The file as a whole cannot be read. The message says why."""


class Log(NamedTuple):
    header: dict[str, Any]
    #: A DataFrame, or None if the file has no column names yet.
    table: Any
    #: The line number of each row that was dropped, and why.
    problems: list[tuple[int, str]]


def parse(data: bytes) -> Log | None:
    """None for a file with nothing in it."""
    # A killed writer can stop inside a character. That row is lost, but must not spoil the rest.
    data = data.rstrip(_NOT_ASCII)
    if not data:
        return None
    bs4 = require("bs4", "logs")
    data = bs4.UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup.encode()
    lines = (line for line in scan(data, 0, line_at) if line.content.strip(PADDING))
    first = next(lines, None)
    if first is None:
        return None
    line, header = _find(data, first, lines, _header, "is not a monitor header, with a t_start")
    if line.content.lstrip().startswith(b"{"):
        frame, problems = _read_json_lines(lines)
    else:
        frame, problems = _read_csv(data, lines, escaped=ESCAPE_FLAG in header)
    return Log(header, frame, list(_by_line_number(data, problems)))


def _find(
    data: bytes,
    first: Record,
    others: Iterator[Record],
    read: Callable[[bytes], T | None],
    complaint: str,
) -> tuple[Record, T]:
    """The first line that ``read`` takes, and its reading. Titles are passed over; rows are not."""
    for line in chain([first], islice(others, _MAX_TITLE_LINES)):
        if len(line.content) > MAX_LINE_BYTES:
            raise NotALogError(f"line {_line_number(data, line)} is longer than 1 MiB")
        reading = read(line.content)
        if reading is not None:
            return line, reading
        if _STARTS_LIKE_AN_EPISODE.match(line.content):
            break
    raise NotALogError(f"line {_line_number(data, first)} {complaint}: {first.excerpt}")


def _header(line: bytes) -> dict[str, Any] | None:
    # A spreadsheet cuts the header into cells at its commas, then quotes and pads them.
    text = line.decode()
    readings = [text]
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):
            readings.append(",".join(next(csv.reader([text], delimiter=delimiter.decode()))))
    for reading in readings:
        with suppress(ValueError, RecursionError, LookupError, TypeError, OverflowError):
            header: dict[str, Any] = json.JSONDecoder().raw_decode(reading.lstrip("# \t"))[0]
            if math.isfinite(header["t_start"]):
                return header
    return None


def _layout(line: bytes) -> Layout | None:
    for delimiter in _DELIMITERS:
        cells = [cell.decode() for cell in record_at(line, 0, delimiter).cells or ()]
        names = [cell.strip() for cell in cells]
        capitals = {name.upper(): name for name in COLUMNS if name not in names}
        names = [capitals.get(name, name) for name in names]
        if set(COLUMNS) <= set(names):
            return Layout(names, delimiter, spaced=cells[1].startswith(" "))
    return None


def _read_csv(data: bytes, lines: Iterator[Record], *, escaped: bool) -> tuple[Any, Problems]:
    first = next(lines, None)
    if first is None or (not first.ending and b"r,l,t".startswith(first.content[:5])):
        return None, []
    line, layout = _find(data, first, lines, _layout, "does not name the columns r, l and t")
    table = Table(data, line.stop, layout, escaped=escaped)
    if len(table.columns) < sum(map(bool, layout.names)):
        raise NotALogError(f"line {_line_number(data, line)} names a column twice: {line.excerpt}")
    return table.read()


def _read_json_lines(lines: Iterator[Record]) -> tuple[Any, Problems]:
    rows, problems = [], []
    for line in lines:
        try:
            if len(line.content) > MAX_LINE_BYTES:
                raise ValueError("it is longer than 1 MiB")
            row = json.loads(line.content.decode())
            rows.append({**row, **episode_numbers([str(row[key]) for key in COLUMNS])})
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            problems.append((line.start, f"it is not an episode ({error})"))
    return require("pandas", "logs").DataFrame(rows), problems


def _line_number(data: bytes, line: Record) -> int:
    return 1 + count_lines(data, 0, line.start)


def _by_line_number(data: bytes, problems: Problems) -> Iterator[tuple[int, str]]:
    number, counted = 1, 0
    for start, why in problems:
        number, counted = number + count_lines(data, counted, start), start
        yield number, why
