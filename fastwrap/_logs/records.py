"""The lines and the CSV records of a log's bytes, for its reader and its writer alike."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fastwrap import _core

# Python's csv module on Windows has ended rows with CR CR LF.
_LINE_END = re.compile(rb"\r{0,2}\n|\r")
_LINE = re.compile(rb"([^\r\n]*)(%b|)" % _LINE_END.pattern)


class Record(NamedTuple):
    """A row of a table, or a plain line."""

    #: Without the line end.
    content: bytes
    #: Empty if the data stops before the line does.
    ending: bytes
    start: int
    #: None for a plain line, which is also what a row is taken for if its quotes do not match.
    cells: list[bytes] | None = None

    @property
    def stop(self) -> int:
        """Where the next one starts."""
        return self.start + len(self.content) + len(self.ending)

    @property
    def excerpt(self) -> str:
        """The beginning, for a message."""
        return repr(self.content[:60].decode(errors="replace"))


def line_at(data: bytes, start: int) -> Record:
    match = _LINE.match(data, start)
    assert match is not None
    return Record(match[1], match[2], start)


def record_at(data: bytes, start: int, delimiter: bytes = b",") -> Record:
    """The row at ``start``. It takes several lines if a quoted cell has line breaks."""
    split = _core.split_record(data, start, delimiter)
    if split is None:
        return line_at(data, start)
    cells, end = split
    return Record(data[start:end], line_at(data, end).ending, start, cells)


def scan(data: bytes, start: int, read: Callable[[bytes, int], Record]) -> Iterator[Record]:
    """Everything from ``start`` on, as ``line_at`` or ``record_at`` reads it."""
    while start < len(data):
        record = read(data, start)
        yield record
        start = record.stop


def count_lines(data: bytes, start: int, stop: int) -> int:
    """The number of line ends between two positions."""
    if data.find(b"\r\r", start, stop) >= 0:
        return len(_LINE_END.findall(data, start, stop))
    feeds, returns, both = (data.count(end, start, stop) for end in (b"\n", b"\r", b"\r\n"))
    return feeds + returns - both
