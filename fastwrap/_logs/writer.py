"""Writing monitor logs."""

import csv
import gc
import io
import json
import os
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from fastwrap._logs.format import COLUMNS, ESCAPE, ESCAPE_FLAG, MAX_LINE_BYTES, SUFFIX, to_cell
from fastwrap._logs.records import record_at, scan
from fastwrap._types import Info, StrPath

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

_resuming = ContextVar("resuming_logs", default=False)


@contextmanager
def resuming_logs() -> Iterator[None]:
    """Logs that are opened inside this block continue where their previous writer stopped."""
    token = _resuming.set(True)
    try:
        yield
    finally:
        _resuming.reset(token)


class ResultsWriter:
    """Writes a ``monitor.csv``. Each row reaches the operating system before ``write_row`` returns.

    ``filename`` is a folder, a name that ends in ``monitor.csv``, or a prefix for one. With
    ``override_existing=False`` an existing log is resumed, and ``elapsed`` is the time at which it
    stopped. A path that another live writer holds is refused.
    """

    def __init__(
        self,
        filename: StrPath = "",
        header: Mapping[str, Any] | None = None,
        extra_keys: Sequence[str] = (),
        override_existing: bool = True,
    ) -> None:
        self._columns = (*COLUMNS, *keywords(extra_keys))
        if len(set(self._columns)) < len(self._columns):
            raise ValueError(f"each column of a log needs its own name; got {self._columns}")
        header = {"t_start": time.time(), **(header or {})}
        if extra_keys:
            header[ESCAPE_FLAG] = ESCAPE
        preamble = f"#{json.dumps(header)}\n".encode() + _csv_line(self._columns)
        self._escape = bool(extra_keys)
        self.elapsed = 0.0
        self.path = _log_path(filename)
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        self.file_handler = open(self.path, "a+b", buffering=0)  # noqa: SIM115 (close() closes it)
        self._owner = os.getpid()
        try:
            self._lock()
            resume = _resuming.get() or not override_existing
            size = os.fstat(self.file_handler.fileno()).st_size
            self._size = self._read_back() if resume and size else 0
            if self._size < size:
                self.file_handler.truncate(self._size)
            if not self._size:
                self._append(preamble)
        except BaseException:
            self.file_handler.close()
            raise

    def write_row(self, epinfo: Mapping[str, Any]) -> None:
        """Append an episode. ``epinfo`` has ``r``, ``l``, ``t`` and the extra keys."""
        if epinfo.keys() != set(self._columns):
            odd = sorted(map(str, epinfo.keys() ^ set(self._columns)))
            raise ValueError(
                f"{self.path} has the columns {self._columns}; the row differs in {odd}"
            )
        line = _csv_line(to_cell(epinfo[key], escape=self._escape) for key in self._columns)
        if len(line) > MAX_LINE_BYTES:
            raise ValueError(
                f"a row of {len(line)} bytes is over the 1 MiB that {self.path} allows"
            )
        self._append(line)

    def close(self) -> None:
        # A forked child shares the lock, and would keep it after we merely closed the file.
        if sys.platform != "win32" and not self.file_handler.closed and os.getpid() == self._owner:
            with suppress(OSError):
                fcntl.flock(self.file_handler, fcntl.LOCK_UN)
        self.file_handler.close()

    def _lock(self) -> None:
        if self._try_lock():
            return
        gc.collect()  # The holder may be garbage already.
        if not self._try_lock():
            raise FileExistsError(
                f"another monitor is writing to {self.path}; close it, or use another path"
            )

    def _try_lock(self) -> bool:
        try:
            if sys.platform == "win32":  # Its locks bar readers, so lock a byte far past the end.
                self.file_handler.seek(2**31 - 2)
                msvcrt.locking(self.file_handler.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                fcntl.flock(self.file_handler, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Some cluster file systems have no locks. Logging goes on there.
            return not isinstance(error, BlockingIOError | PermissionError)
        return True

    def _read_back(self) -> int:
        """Check the log and find where it stopped. Returns the length up to its last whole row."""
        self.file_handler.seek(0)
        log = io.BytesIO(self.file_handler.readall())
        first, second = log.readline(), log.readline()
        if first.startswith(b"#") and not second.endswith(b"\n") and b"\r" not in first.rstrip():
            return 0  # It was cut before its first row.
        try:
            header = json.loads(first.removeprefix(b"#"))
            t_start = float(header["t_start"])
        except (ValueError, LookupError, TypeError):
            raise ValueError(f"cannot resume {self.path}: it has no monitor header") from None
        found, wanted = second.strip(), _csv_line(self._columns).strip()
        if found != wanted:
            raise ValueError(
                f"cannot resume {self.path}: its columns are {found!r}, not {wanted!r}"
            )
        self._escape = ESCAPE_FLAG in header
        whole = log.tell()
        for record in scan(log.getvalue(), whole, record_at):
            # A line of a quoted cell that was cut short is no row, and seldom ends as rows do.
            is_row = len(record.cells or ()) == len(self._columns)
            if record.ending.endswith(b"\r\n") or (is_row and record.ending):
                whole = record.stop
                with suppress(ValueError, IndexError):
                    self.elapsed = float((record.cells or [])[2])
        cut = log.getvalue()[whole:]
        if cut:
            warnings.warn(
                f"{self.path}: removed a last row that was cut short: {cut[:80]!r}", stacklevel=2
            )
        if _resuming.get():  # Keep time with the logs of the other workers.
            self.elapsed = max(self.elapsed, time.time() - t_start)
        return whole

    def _append(self, data: bytes) -> None:
        if self.file_handler.closed:
            raise ValueError(f"cannot write to {self.path}: the log is closed")
        try:
            done = 0
            while done < len(data):
                done += self.file_handler.write(data[done:])
        except OSError as error:
            with suppress(OSError):  # Half a row would spoil the next one too.
                self.file_handler.truncate(self._size)
            raise OSError(error.errno, error.strerror, self.path) from error
        self._size += len(data)


class EpisodeLog:
    """What every monitor does with a finished episode: complete its record, and write it."""

    def __init__(
        self,
        filename: StrPath | None,
        env_id: str | None,
        info_keywords: Sequence[str],
        reset_keywords: Sequence[str] = (),
        override_existing: bool = True,
    ) -> None:
        self.t_start = time.time()
        self.info_keywords = keywords(info_keywords)
        self.results_writer: ResultsWriter | None = None
        if filename is not None:
            header = {"t_start": self.t_start, "env_id": str(env_id)}
            extra_keys = keywords(reset_keywords) + self.info_keywords
            self.results_writer = ResultsWriter(filename, header, extra_keys, override_existing)
            self.t_start -= self.results_writer.elapsed

    def _log_episode(self, total: Any, length: Any, info: Info, **known: Any) -> Info:
        record = {"r": total, "l": length, "t": round(time.time() - self.t_start, 6)}
        for key in self.info_keywords:
            if key not in info and not info.get("worker_restarted"):
                raise KeyError(
                    f"the info keyword {key!r} is missing at the end of an episode; "
                    f"the info has {list(info)}"
                )
            record[key] = info.get(key)
        record.update(known)
        if self.results_writer is not None:
            self.results_writer.write_row(record)
        return record

    def _close_log(self) -> None:
        if self.results_writer is not None:
            self.results_writer.close()


def keywords(names: Sequence[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        raise TypeError(f"expected a sequence of keywords, such as ({names!r},); got a string")
    return tuple(names)


def _log_path(filename: StrPath) -> str:
    path = os.fspath(filename)
    if not path.endswith(SUFFIX):
        is_folder = not path or os.path.isdir(path) or path.endswith(("/", os.sep))
        path = os.path.join(path, SUFFIX) if is_folder else f"{path}.{SUFFIX}"
    return os.path.abspath(path)


def _csv_line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode(errors="backslashreplace")
