"""One monitor log, in any of the forms it has had, to a header and a table.

A log that is plainly sound goes straight to pandas. Any doubt sends it through a row-by-row sieve
first, so that each bad row is reported by line and spoils no other.
"""

import codecs
import csv
import io
import json
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from fastwrap import _core
from fastwrap._checks import require
from fastwrap._logs.format import COLUMNS, ESCAPE_FLAG, MAX_LINE_BYTES, from_cell

# A line, and its end. Python's csv module on Windows has ended rows with CR CR LF.
_LINE = re.compile(r"([^\r\n]*)(\r{0,2}\n|\r|\Z)")
_PADDING = ' \t,;"'
_DELIMITERS = ",;\t"


class NotALogError(Exception):
    """The file as a whole cannot be read. The message says why."""


class Log(NamedTuple):
    header: dict[str, Any]
    #: A DataFrame, or None if the file has no column names yet.
    table: Any
    #: The line number of each row that was dropped, and why.
    problems: list[tuple[int, str]]


class _Line(NamedTuple):
    number: int
    text: str
    ending: str
    stop: int


def parse(data: bytes) -> Log | None:
    """None for a file with nothing in it."""
    text = _decode(data)
    lines = (line for line in _lines(text, 0, 1) if line.text.strip(_PADDING))
    first = next(lines, None)
    if first is None:
        return None
    if first.text.lstrip().startswith("{"):
        return _parse_json_lines(_header(first), lines)
    header, second = _header(first), next(lines, None)
    if second is None or (not second.ending and "r,l,t".startswith(second.text[:5])):
        return Log(header, None, [])
    dialect = _Dialect(second, text, escaped=ESCAPE_FLAG in header)
    body = text[second.stop :]
    whole = max(body.rfind("\n"), body.rfind("\r")) + 1
    table = dialect.read_if_sound(body[:whole])
    if table is not None and whole == len(body):
        return Log(header, table, [])
    # A log that is being written is usually sound but for its last line. Sieve only that.
    start = second.stop if table is None else second.stop + whole
    number = 1 + text.count("\n" if "\n" in second.ending else "\r", 0, start)
    rows, problems = dialect.sieve(list(_lines(text, start, number)))
    return Log(header, dialect.read(rows) if table is None else table, problems)


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("utf-8-sig", "surrogateescape")
    # A spreadsheet saves in Windows-1252. But beside real UTF-8, stray bytes are damage: they are
    # turned into NULs, for which their rows are reported.
    if re.search("[^\0-\x7f\udc80-\udcff]", text):
        return re.sub("[\udc80-\udcff]", "\0", text)
    return data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")


def _lines(text: str, start: int, first_number: int) -> Iterator[_Line]:
    for number, match in enumerate(_LINE.finditer(text, start), first_number):
        if match[0]:
            yield _Line(number, match[1], match[2], match.end())


def _cells(text: str, delimiter: str) -> list[str]:
    """Split a row. Raises ValueError. The csv module would refuse cells over 128 KiB."""
    if '"' not in text:
        return text.split(delimiter)
    quoted, bare = r' *"([^"]*(?:""[^"]*)*)" *', f'([^"{delimiter}]*)'
    cell = re.compile(rf"(?:{quoted}|{bare})(?={delimiter}|\Z)")
    cells, position = [], 0
    while position <= len(text):
        match = cell.match(text, position)
        if match is None:
            raise ValueError("its quotes do not match")
        cells.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        position = match.end() + 1
    return cells


def _header(line: _Line) -> dict[str, Any]:
    if len(line.text) > MAX_LINE_BYTES:
        raise NotALogError(f"line {line.number} is longer than 1 MiB")
    # A spreadsheet cuts the header into cells at its commas, then quotes and pads them.
    readings = [line.text]
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):
            readings.append(",".join(next(csv.reader([line.text], delimiter=delimiter))))
    for reading in readings:
        with suppress(ValueError, RecursionError, LookupError, TypeError, OverflowError):
            header: dict[str, Any] = json.JSONDecoder().raw_decode(reading.lstrip("# \t"))[0]
            if math.isfinite(header["t_start"]):
                return header
    raise NotALogError(
        f"line {line.number} is not a monitor header, with a t_start: {line.text[:60]!r}"
    )


def _parse_json_lines(header: dict[str, Any], lines: Iterator[_Line]) -> Log:
    rows, problems = [], []
    for line in lines:
        try:
            if len(line.text) > MAX_LINE_BYTES:
                raise ValueError("it is longer than 1 MiB")
            row = json.loads(line.text)
            rows.append({**row, **_numbers([str(row[key]) for key in COLUMNS])})
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            problems.append((line.number, f"it is not an episode ({error})"))
    return Log(header, require("pandas", "logs").DataFrame(rows), problems)


def _numbers(cells: list[str]) -> dict[str, Any]:
    """``r``, ``l`` and ``t`` from their text. Raises ValueError."""
    try:
        total, length, time = map(float, cells)
    except ValueError:
        raise ValueError(f"r, l and t are not all numbers: {[c[:24] for c in cells]}") from None
    if not (0 <= length < 2**53 and length.is_integer() and math.isfinite(time)):
        raise ValueError(f"l = {length} and t = {time} cannot be an episode's")
    return {"r": total, "l": int(length), "t": time}


class _Dialect:
    """How the rows of one file are written."""

    def __init__(self, line: _Line, text: str, *, escaped: bool) -> None:
        for delimiter in _DELIMITERS if len(line.text) <= MAX_LINE_BYTES else "":
            with suppress(ValueError):
                names = [name.strip() for name in _cells(line.text, delimiter)]
                if set(COLUMNS) <= set(names):
                    break
        else:
            raise NotALogError(
                f"line {line.number} does not name the columns r, l and t: {line.text[:60]!r}"
            )
        self.delimiter, self.width, self.escaped = delimiter, len(names), escaped
        # A spreadsheet pads rows to the width of the header line, under columns with no name.
        self.columns = {name: index for index, name in enumerate(names) if name}
        if len(self.columns) < sum(map(bool, names)):
            raise NotALogError(f"line {line.number} names a column twice: {line.text[:60]!r}")
        self.decimal = "." if delimiter == "," else self._decimal_mark(text, line.stop)

    def _decimal_mark(self, text: str, start: int) -> str:
        """Whichever of point and comma the first rows use more, in ``r`` and ``t``."""
        rows = (line.text.split(self.delimiter) for line in islice(_lines(text, start, 0), 1000))
        wanted = self.columns["r"], self.columns["t"]
        numbers = "".join(cell for row in rows for i, cell in enumerate(row) if i in wanted)
        return max(".,", key=numbers.count)

    def read(self, body: bytes) -> Any:
        pandas = require("pandas", "logs")
        if not body or body.isspace():
            return pandas.DataFrame(columns=list(self.columns))
        # Where text is escaped, only these can mean a missing value: "NA" and "None" are text.
        missing = {"keep_default_na": False, "na_values": ["", "nan"]} if self.escaped else {}
        table = pandas.read_csv(
            io.BytesIO(body),
            sep=self.delimiter,
            decimal=self.decimal,
            names=range(self.width),
            usecols=list(self.columns.values()),
            index_col=False,
            low_memory=len(self.columns) == len(COLUMNS),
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

    def read_if_sound(self, text: str) -> Any:
        """The table, or None if any row might be damaged."""
        body = text.encode(errors="replace")
        # pandas would pad a short row, trim a long one, and let a stray quote swallow the rest.
        if not _core.is_regular_table(body, self.delimiter.encode(), self.width, MAX_LINE_BYTES):
            return None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Of mixed types, which are caught just below.
                table = self.read(body)
        except (ValueError, OverflowError):
            return None
        r, length, t = (table[name] for name in COLUMNS)
        numeric = r.dtype.kind in "if" and length.dtype.kind == "i" and t.dtype.kind in "if"
        sound = numeric and r.notna().all() and (length >= 0).all() and (t.abs() < math.inf).all()
        return table if sound else None

    def sieve(self, lines: list[_Line]) -> tuple[bytes, list[tuple[int, str]]]:
        """The sound rows among ``lines``, written out again, and what was wrong with the others."""
        kept, problems, index = io.StringIO(), [], 0
        writer = csv.writer(kept, delimiter=self.delimiter)
        while index < len(lines):
            span = _record_span(lines, index)
            record = lines[index : index + span]
            text = "".join(line.text + line.ending for line in record[:-1]) + record[-1].text
            try:
                if text.strip(_PADDING):
                    writer.writerow(self._checked(text, is_whole=bool(record[-1].ending)))
            except ValueError as error:
                problems.append((record[0].number, str(error)))
                span = 1  # A stray quote must not take the rows after it along.
            index += span
        return kept.getvalue().encode(errors="replace"), problems

    def _checked(self, text: str, *, is_whole: bool) -> list[str]:
        if len(text) > MAX_LINE_BYTES:
            raise ValueError("it is longer than 1 MiB")
        if not is_whole:
            raise ValueError(f"it has no line end, so it may be cut short: {text[:60]!r}")
        if "\0" in text:
            raise ValueError("it holds bytes that are not text")
        cells = _cells(text, self.delimiter)
        if len(cells) <= max(self.columns.values()) or any(cells[self.width :]):
            raise ValueError(f"it has {len(cells)} field(s), not {self.width}")
        given = [cells[self.columns[name]] for name in COLUMNS]
        if self.decimal == "," and any("." in cell for cell in given):
            raise ValueError(f"it has a point among decimal commas: {given}")
        for name, value in _numbers([cell.replace(self.decimal, ".") for cell in given]).items():
            cells[self.columns[name]] = repr(value).replace(".", self.decimal)
        return (cells + [""] * self.width)[: self.width]


def _record_span(lines: list[_Line], index: int) -> int:
    """How many lines the row at ``index`` takes: more than one if a quoted cell has line breaks."""
    quotes = size = 0
    for end in range(index, len(lines)):
        quotes += lines[end].text.count('"')
        size += len(lines[end].text)
        if quotes % 2 == 0:
            return end - index + 1
        if size > MAX_LINE_BYTES:
            break
    return 1
