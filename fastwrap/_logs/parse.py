"""One monitor log, in any of the forms it has had, to a header and a table.

Rows that are plainly sound go straight to pandas. Any doubt sends them through a row-by-row check
first, so that each bad row is reported and spoils no other.
"""

import csv
import io
import json
import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from fastwrap._logs.format import (
    COLUMNS,
    ESCAPE_FLAG,
    LINE,
    MAX_LINE_BYTES,
    from_cell,
    looks_cut,
    mark_cut_character,
    row_at,
)
from fastwrap._utils.checks import require

T = TypeVar("T")

#: The line number of each row that was dropped, and why.
Problems = list[tuple[int, str]]
#: A line's number, and its match in the file's text.
_Line = tuple[int, re.Match[str]]

# Tried in this order, after a BOM. Latin-1 takes the five bytes that Windows-1252 lacks, so no
# file ever reaches a statistical guesser.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
_DELIMITERS = ",;\t"
# What a spreadsheet leaves in a row that holds nothing.
_PADDING = ' \t,;"\r\n'
_MAX_TITLE_LINES = 20
_STARTS_LIKE_AN_EPISODE = re.compile(r'[ "]*-?\d[\d.e+-]*[ "]*[,;\t][ "]*\d')


class NotALogError(Exception):
    """The file as a whole cannot be read. The message says why."""


class Log(NamedTuple):
    header: dict[str, Any]
    #: A DataFrame, or None if the file has no column names yet.
    table: Any
    problems: Problems


def parse(data: bytes) -> Log | None:
    """None for a file with nothing in it."""
    data = mark_cut_character(data)
    if not data:
        return None
    text = require("bs4", "logs").UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup
    lines = (each for each in enumerate(LINE.finditer(text), 1) if each[1][0].strip(_PADDING))
    if (first := next(lines, None)) is None:
        return None
    (_, line), header = _find(first, lines, _header, "is not a monitor header, with a t_start")
    if line[0].lstrip().startswith("{"):
        return Log(header, *_read_json_lines(lines))
    first = next(lines, None)
    if first is None or ",".join(COLUMNS).startswith(first[1][0][:6]):
        return Log(header, None, [])
    (number, line), layout = _find(first, lines, _layout, "does not name the columns r, l and t")
    if len(set(filter(None, layout.names))) < sum(map(bool, layout.names)):
        raise NotALogError(f"line {number} names a column twice: {_excerpt(line[0])}")
    table = _Table(text[line.end() :], number + 1, layout, escaped=ESCAPE_FLAG in header)
    return Log(header, *table.read())


class _Layout(NamedTuple):
    """What the line of column names says about the rows."""

    names: list[str]
    delimiter: str
    #: Whether a space follows each delimiter.
    spaced: bool


class _Table:
    """The rows in ``text``, whose first line has the number ``first`` in its file."""

    def __init__(self, text: str, first: int, layout: _Layout, *, escaped: bool) -> None:
        self.text, self.first, self.escaped = text, first, escaped
        self.delimiter, self.width = layout.delimiter, len(layout.names)
        self.dialect: Any = {"delimiter": layout.delimiter, "skipinitialspace": layout.spaced}
        # A spreadsheet pads rows to the width of the header line, under columns with no name.
        self.columns = {name: index for index, name in enumerate(layout.names) if name}
        self.decimal = "." if self.delimiter == "," else self._decimal_mark()

    def read(self) -> tuple[Any, Problems]:
        """A DataFrame of the sound rows, and what was wrong with the others."""
        if (frame := self._frame_if_sound()) is not None:
            return frame, []
        lines, index = LINE.findall(self.text), 0
        kept, problems = io.StringIO(), []
        writer = csv.writer(kept, delimiter=self.delimiter)
        while index < len(lines):
            count = 1
            try:
                if lines[index].strip(_PADDING):
                    cells, count = row_at(lines, index, **self.dialect)
                    writer.writerow(self._checked(cells, lines[index + count - 1]))
            except ValueError as error:
                problems.append((self.first + index, str(error)))
                count = 1  # A stray quote must not take other rows along.
            index += count
        return self._frame(kept.getvalue().encode()), problems

    def _decimal_mark(self) -> str:
        """Whichever of point and comma the first rows use more, in ``r`` and ``t``."""
        rows = (line[0].split(self.delimiter) for line in islice(LINE.finditer(self.text), 1000))
        wanted = self.columns["r"], self.columns["t"]
        numbers = "".join(cell for row in rows for i, cell in enumerate(row) if i in wanted)
        return max(".,", key=numbers.count)

    def _frame(self, body: bytes) -> Any:
        pandas = require("pandas", "logs")
        if not body or body.isspace():
            return pandas.DataFrame(columns=list(self.columns))
        # Where text is escaped, only these can mean a missing value: "NA" and "None" are text.
        missing = {"keep_default_na": False, "na_values": ["", "nan"]} if self.escaped else {}
        table = pandas.read_csv(
            io.BytesIO(body),
            decimal=self.decimal,
            names=range(self.width),
            usecols=list(self.columns.values()),
            index_col=False,
            low_memory=len(self.columns) == len(COLUMNS),
            **self.dialect,
            **missing,
        )
        table.columns = list(self.columns)
        for name in self.columns if self.escaped else ():
            column = table[name]
            # Text columns mostly repeat a few values, none of which needs undoing.
            if column.dtype.kind not in "biuf" and any(
                from_cell(cell) is not cell for cell in column.unique()
            ):
                table[name] = column.map(from_cell)
        return table

    def _frame_if_sound(self) -> Any:
        """The table, or None if any row might be damaged."""
        body = self.text.encode()
        try:
            if not self._is_regular(body):
                return None
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Of mixed types, which are caught just below.
                table = self._frame(body)
        except (ValueError, OverflowError, csv.Error):
            return None
        r, length, t = (table[name] for name in COLUMNS)
        numeric = r.dtype.kind in "if" and length.dtype.kind == "i" and t.dtype.kind in "if"
        sound = numeric and r.notna().all() and (length >= 0).all() and (t.abs() < math.inf).all()
        return table if sound else None

    def _is_regular(self, body: bytes) -> bool:
        """pandas would pad a short row, trim a long one, and let a stray quote swallow the rest."""
        half = MAX_LINE_BYTES // 2
        has_long_line = any(body.find(b"\n", i, i + half) < 0 for i in range(0, len(body), half))
        if has_long_line or b"\0" in body or not body.endswith(b"\n"):
            return False
        # Without quotes, it is enough to look at the delimiters and the line ends.
        marks = body.translate(None, bytes(set(range(256)) - set(f'{self.delimiter}"\n'.encode())))
        if marks == f"{self.delimiter * (self.width - 1)}\n".encode() * (len(marks) // self.width):
            return True
        rows = csv.reader(io.StringIO(self.text, newline=""), strict=True, **self.dialect)
        return set(map(len, rows)) <= {0, self.width}

    def _checked(self, cells: list[str], last_line: str) -> list[str]:
        if last_line[-1] not in "\r\n" and (len(cells) < self.width or looks_cut(cells[-1])):
            raise ValueError(f"it is cut short: {_excerpt(last_line)}")
        if len(cells) <= max(self.columns.values()) or any(cells[self.width :]):
            raise ValueError(f"it has {len(cells)} field(s), not {self.width}")
        given = [cells[self.columns[name]] for name in COLUMNS]
        if self.decimal == "," and any("." in cell for cell in given):
            raise ValueError(f"it has a point among decimal commas: {given}")
        numbers = _episode_numbers([cell.replace(self.decimal, ".") for cell in given])
        for name, value in numbers.items():
            cells[self.columns[name]] = repr(value).replace(".", self.decimal)
        return (cells + [""] * self.width)[: self.width]


def _find(
    first: _Line, others: Iterator[_Line], read: Callable[[str], T | None], complaint: str
) -> tuple[_Line, T]:
    """The first line that ``read`` takes, and its reading. Titles are passed over; rows are not."""
    for number, line in chain([first], islice(others, _MAX_TITLE_LINES)):
        if len(line[0]) > MAX_LINE_BYTES:
            raise NotALogError(f"line {number} is longer than 1 MiB")
        if (reading := read(line[0])) is not None:
            return (number, line), reading
        if _STARTS_LIKE_AN_EPISODE.match(line[0]):
            break
    raise NotALogError(f"line {first[0]} {complaint}: {_excerpt(first[1][0])}")


def _splits(line: str) -> Iterator[tuple[str, list[str]]]:
    """The cells of a line, by each delimiter that it may have."""
    for delimiter in _DELIMITERS:
        with suppress(ValueError):
            yield delimiter, row_at([line], 0, delimiter=delimiter)[0]


def _header(line: str) -> dict[str, Any] | None:
    # A spreadsheet cuts the header into cells at its commas, then quotes and pads them.
    for reading in [line, *(",".join(cells) for _, cells in _splits(line))]:
        with suppress(ValueError, RecursionError, LookupError, TypeError, OverflowError):
            header: dict[str, Any] = json.JSONDecoder().raw_decode(reading.lstrip("# \t"))[0]
            if math.isfinite(header["t_start"]):
                return header
    return None


def _layout(line: str) -> _Layout | None:
    for delimiter, cells in _splits(line):
        names = [cell.strip(' \t"') for cell in cells]
        capitals = {name.upper(): name for name in COLUMNS if name not in names}
        names = [capitals.get(name, name) for name in names]
        if set(COLUMNS) <= set(names):
            return _Layout(names, delimiter, spaced=cells[1].startswith(" "))
    return None


def _read_json_lines(lines: Iterator[_Line]) -> tuple[Any, Problems]:
    rows, problems = [], []
    for number, line in lines:
        try:
            if len(line[0]) > MAX_LINE_BYTES:
                raise ValueError("it is longer than 1 MiB")
            row = json.loads(line[0])
            rows.append({**row, **_episode_numbers([str(row[key]) for key in COLUMNS])})
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            problems.append((number, f"it is not an episode ({error})"))
    return require("pandas", "logs").DataFrame(rows), problems


def _episode_numbers(cells: list[str]) -> dict[str, Any]:
    """``r``, ``l`` and ``t`` from their text. Raises ValueError."""
    try:
        total, length, time = map(float, cells)
    except ValueError:
        raise ValueError(f"r, l and t are not all numbers: {[c[:24] for c in cells]}") from None
    if not (0 <= length < 2**53 and length.is_integer() and math.isfinite(time)):
        raise ValueError(f"l = {length} and t = {time} cannot be an episode's")
    return {"r": total, "l": int(length), "t": time}


def _excerpt(line: str) -> str:
    return repr(line.rstrip("\r\n")[:60])
