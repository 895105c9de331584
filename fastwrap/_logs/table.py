"""The rows of a CSV log, to a pandas table.

Rows that are plainly sound go straight to pandas. Any doubt sends them through a row-by-row sieve
first, so that each bad row is reported and spoils no other.
"""

import csv
import io
import math
import warnings
from itertools import islice
from typing import Any, NamedTuple

from fastwrap import _core
from fastwrap._logs.format import COLUMNS, MAX_LINE_BYTES, from_cell
from fastwrap._logs.records import Record, line_at, record_at, scan
from fastwrap._utils.checks import require

#: What a spreadsheet leaves in a row that holds nothing.
PADDING = b' \t,;"'

#: Where each row that was dropped starts, and why.
Problems = list[tuple[int, str]]


def episode_numbers(cells: list[str]) -> dict[str, Any]:
    """``r``, ``l`` and ``t`` from their text. Raises ValueError."""
    try:
        total, length, time = map(float, cells)
    except ValueError:
        raise ValueError(f"r, l and t are not all numbers: {[c[:24] for c in cells]}") from None
    if not (0 <= length < 2**53 and length.is_integer() and math.isfinite(time)):
        raise ValueError(f"l = {length} and t = {time} cannot be an episode's")
    return {"r": total, "l": int(length), "t": time}


class Layout(NamedTuple):
    """What the line of column names says about the rows."""

    names: list[str]
    delimiter: bytes
    #: Whether a space follows each delimiter.
    spaced: bool


class Table:
    """The rows that begin at ``start`` in ``data``, which is UTF-8."""

    def __init__(self, data: bytes, start: int, layout: Layout, *, escaped: bool) -> None:
        self.data, self.start, self.escaped = data, start, escaped
        self.delimiter, self.spaced, self.width = layout.delimiter, layout.spaced, len(layout.names)
        # A spreadsheet pads rows to the width of the header line, under columns with no name.
        self.columns = {name: index for index, name in enumerate(layout.names) if name}
        self.decimal = "." if self.delimiter == b"," else self._decimal_mark()

    def read(self) -> tuple[Any, Problems]:
        """A DataFrame of the sound rows, and what was wrong with the others."""
        whole = max(self.data.rfind(b"\n"), self.data.rfind(b"\r")) + 1
        frame = self._frame_if_sound(self.data[self.start : whole])
        if frame is not None:  # A log that is being written is sound but for its last line.
            return frame, self._sieve(max(self.start, whole))[1]
        rows, problems = self._sieve(self.start)
        return self._frame(rows), problems

    def _decimal_mark(self) -> str:
        """Whichever of point and comma the first rows use more, in ``r`` and ``t``."""
        lines = islice(scan(self.data, self.start, line_at), 1000)
        rows = (line.content.split(self.delimiter) for line in lines)
        wanted = self.columns["r"], self.columns["t"]
        numbers = b"".join(cell for row in rows for i, cell in enumerate(row) if i in wanted)
        return max(".,", key=numbers.decode().count)

    def _frame(self, body: bytes) -> Any:
        pandas = require("pandas", "logs")
        if not body or body.isspace():
            return pandas.DataFrame(columns=list(self.columns))
        # Where text is escaped, only these can mean a missing value: "NA" and "None" are text.
        missing = {"keep_default_na": False, "na_values": ["", "nan"]} if self.escaped else {}
        table = pandas.read_csv(
            io.BytesIO(body),
            sep=self.delimiter.decode(),
            decimal=self.decimal,
            skipinitialspace=self.spaced,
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

    def _frame_if_sound(self, body: bytes) -> Any:
        """The table, or None if any row might be damaged."""
        # pandas would pad a short row, trim a long one, and let a stray quote swallow the rest.
        if not _core.is_regular_table(body, self.delimiter, self.width, MAX_LINE_BYTES):
            return None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Of mixed types, which are caught just below.
                table = self._frame(body)
        except (ValueError, OverflowError):
            return None
        r, length, t = (table[name] for name in COLUMNS)
        numeric = r.dtype.kind in "if" and length.dtype.kind == "i" and t.dtype.kind in "if"
        sound = numeric and r.notna().all() and (length >= 0).all() and (t.abs() < math.inf).all()
        return table if sound else None

    def _sieve(self, start: int) -> tuple[bytes, Problems]:
        """The sound rows from ``start`` on, written out again, and the others' problems."""
        kept, problems = io.StringIO(), []
        writer = csv.writer(kept, delimiter=self.delimiter.decode())
        while start < len(self.data):
            record = record_at(self.data, start, self.delimiter)
            try:
                if record.content.strip(PADDING):
                    writer.writerow(self._checked(record))
            except ValueError as error:
                problems.append((start, str(error)))
                record = line_at(self.data, start)  # A stray quote must not take other rows along.
            start = record.stop
        return kept.getvalue().encode(), problems

    def _checked(self, record: Record) -> list[str]:
        if len(record.content) > MAX_LINE_BYTES:
            raise ValueError("it is longer than 1 MiB")
        if not record.ending:
            raise ValueError(f"it has no line end, so it may be cut short: {record.excerpt}")
        if b"\0" in record.content:
            raise ValueError("it holds bytes that are not text")
        if record.cells is None:
            raise ValueError("its quotes do not match")
        cells = [cell.decode() for cell in record.cells]
        if len(cells) <= max(self.columns.values()) or any(cells[self.width :]):
            raise ValueError(f"it has {len(cells)} field(s), not {self.width}")
        given = [cells[self.columns[name]] for name in COLUMNS]
        if self.decimal == "," and any("." in cell for cell in given):
            raise ValueError(f"it has a point among decimal commas: {given}")
        numbers = episode_numbers([cell.replace(self.decimal, ".") for cell in given])
        for name, value in numbers.items():
            cells[self.columns[name]] = repr(value).replace(".", self.decimal)
        return (cells + [""] * self.width)[: self.width]
