"""Writing monitor logs."""

import csv
import errno
import io
import itertools
import json
import os
import re
import time
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from fastwrap._logs.archive import archive_logs, archive_rows, archived_copies
from fastwrap._logs.files import LockableFile
from fastwrap._logs.format import (
    COLUMNS,
    ESCAPE,
    ESCAPE_FLAG,
    LENGTH_PER_STEP,
    MAX_LINE_BYTES,
    SUFFIX,
    as_scalar,
    env_named_in,
    preamble_of,
    read_progress,
    to_cell,
)
from fastwrap._utils.saving import InexactError, Saving
from fastwrap._utils.types import Info, StrPath

# A log is known by its length and so many of its last bytes, whose times no other has.
_Mark = tuple[int, int] | None
_MARK_BYTES = 4096


class RunSettings(NamedTuple):
    """What the logs of one run have in common."""

    #: For how many seconds the clock of a resumed run has stood still. None for a new run.
    paused: float | None = None
    #: How much an agent step adds to ``l``.
    length_per_step: int | None = None
    #: The envs of the logs that are in the folder already. If there are any, no other may join.
    env_ids: frozenset[str] = frozenset()


# Monitors open their logs deep inside env factories, where no argument reaches.
_run: ContextVar[RunSettings] = ContextVar("run", default=RunSettings())  # noqa: B039


@contextmanager
def opening_logs(**settings: Any) -> Iterator[None]:
    """Logs that are opened inside this block have these RunSettings."""
    token = _run.set(_run.get()._replace(**settings))
    try:
        yield
    finally:
        _run.reset(token)


def resuming_logs(paused: float = 0.0) -> AbstractContextManager[None]:
    """Logs that are opened inside this block are continued, and never overwritten."""
    return opening_logs(paused=paused)


class ResultsWriter:
    """Writes a ``monitor.csv``. Each row reaches the operating system before ``write_row`` returns.

    Parameters
    ----------
    filename
        A folder, a name that ends in ``monitor.csv``, or a prefix for one. If another live writer
        holds that file, this one warns and writes beside it.
    header
        What the first line holds beside ``t_start``. Text is taken as that line's JSON, or else
        kept under the key ``comment``.
    extra_keys
        The columns after ``r``, ``l`` and ``t``.
    override_existing
        False resumes an existing log.

    Attributes
    ----------
    path
        The file that is being written.
    elapsed
        The ``t`` from which a resumed log goes on.
    """

    def __init__(
        self,
        filename: StrPath = "",
        header: Mapping[str, Any] | str | None = None,
        extra_keys: Sequence[str] = (),
        override_existing: bool = True,
    ) -> None:
        self._columns = (*COLUMNS, *keywords(extra_keys))
        if len(set(self._columns)) < len(self._columns):
            raise ValueError(f"each column of a log needs its own name; got {self._columns}")
        self._escape = bool(extra_keys)
        fields = _header_from_text(header) if isinstance(header, str) else header or {}
        self._env_id = env_named_in(fields)
        preamble = _header_line(fields, escape=self._escape) + _csv_line(self._columns)
        self.elapsed = 0.0
        #: Where the row that is being written starts and stops in the file.
        self._unfinished: tuple[int, int] | None = None
        resume = self._is_resumed = _run.get().paused is not None or not override_existing
        wanted = _log_path(filename)
        check_same_env(os.path.dirname(wanted), _run.get().env_ids, self._env_id)
        self._open(wanted, resume=resume)
        try:
            if not resume and self.path == wanted:
                _archive_siblings(wanted)
            kept = self._resume() if resume and self._file_size() else 0
            if kept < self._file_size():
                self.file_handler.truncate(kept)
            if not kept:
                self._append(preamble)
            elif not self._ends_a_line():
                self._append(b"\r\n")
        except BaseException:
            self.file_handler.close()
            raise

    def write_row(self, epinfo: Mapping[str, Any]) -> None:
        """Append an episode to the log.

        Parameters
        ----------
        epinfo : mapping
            The episode's ``r``, ``l`` and ``t``, and a value for each extra key.
        """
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
        self.file_handler.close()

    def _mark(self) -> _Mark:
        if self.file_handler.closed:
            return None
        size = self._file_size()
        self.file_handler.seek(max(0, size - _MARK_BYTES))
        return size, zlib.crc32(self.file_handler.readall())

    def _find(self, mark: _Mark) -> tuple[bytes, Path | None] | None:
        """The text that has ``mark``, and the archived rows that it takes to get that far.

        None if this log does not go back with a snapshot. Raises InexactError if it is another's.
        """
        if mark is None or not self._is_resumed or self.file_handler.closed:
            return None
        self.file_handler.seek(0)
        data = self.file_handler.readall()
        if _has_mark(data, mark):
            return data, None
        for copy in archived_copies(self.path):
            if _has_mark(longer := data + copy.read_bytes().removeprefix(preamble_of(data)), mark):
                return longer, copy
        if data != preamble_of(data):
            raise InexactError(
                f"{self.path} is not the log that the snapshot was taken with, or has lost rows. "
                "Log to a new folder, or move that log away"
            )
        return None

    def _go_back_to(self, mark: _Mark) -> None:
        """If the log was resumed, archive the rows that came after ``mark``.

        If an older snapshot has archived rows that came before it, those return.
        """
        if mark and (found := self._find(mark)):
            (data, copy), (size, _) = found, mark
            if copy:
                self._append(data[self._file_size() :])
                copy.unlink()
            if size < len(data):
                archive_rows(self.path, preamble_of(data) + data[size:])
                self.file_handler.truncate(size)

    def _check_mark(self, mark: _Mark) -> None:
        self._find(mark)

    _saving = Saving(only=(), save=_mark, check=_check_mark, load=_go_back_to)

    def _open(self, wanted: str, *, resume: bool) -> None:
        """Open and lock ``wanted``, or else the first free name beside it."""
        os.makedirs(os.path.dirname(wanted), exist_ok=True)
        beside = (f"{wanted.removesuffix(SUFFIX)}writer-{n}.{SUFFIX}" for n in itertools.count(2))
        for path in itertools.chain([wanted], beside):
            self.path = path
            # A finished run can be loaded from a folder that is read-only.
            is_final = resume and os.path.exists(path) and not os.access(path, os.W_OK)
            self.file_handler = LockableFile(path, "r" if is_final else "a+")
            # Only the file that was asked for may be overwritten.
            if self.file_handler.try_lock(collect=path == wanted) and (
                path == wanted or resume or not self._file_size()
            ):
                break
            self.file_handler.close()
        if self.path != wanted:
            warnings.warn(
                f"another monitor is writing to {wanted}, so this one writes to {self.path}. "
                "load_results reads both; to keep them apart, use another folder",
                stacklevel=3,
            )

    def _file_size(self) -> int:
        return self.file_handler.seek(0, os.SEEK_END)

    def _ends_a_line(self) -> bool:
        self.file_handler.seek(-1, os.SEEK_END)
        return self.file_handler.read(1) in (b"\r", b"\n")

    def _resume(self) -> int:
        """Check the log and take up its time. Returns the length up to its last whole row."""
        self.file_handler.seek(0)
        data = self.file_handler.readall()
        try:
            progress = read_progress(data)
            if progress is None:
                return 0
            self._check_continues(progress.columns, progress.header)
        except ValueError as error:
            raise ValueError(f"cannot resume {self.path}: {error}") from None
        if cut := data[progress.size :]:
            warnings.warn(
                f"{self.path}: removed a last row that was cut short: {cut[:80]!r}", stacklevel=3
            )
        self._escape, self.elapsed = ESCAPE_FLAG in progress.header, progress.elapsed
        if (paused := _run.get().paused) is not None:
            self.elapsed = max(self.elapsed, time.time() - paused - progress.t_start)
        return progress.size

    def _check_continues(self, columns: bytes, header: Info) -> None:
        wanted = _csv_line(self._columns).strip()
        if columns != wanted:
            raise ValueError(
                f"its columns are {columns.decode(errors='replace')}, and this run's are "
                f"{wanted.decode()}. Pass the same info_keywords as before, or log to a new folder"
            )
        before, now = header.get(LENGTH_PER_STEP), _run.get().length_per_step
        if before and now and before != now:
            raise ValueError(f"an agent step added {before} to its lengths, and would add {now}")
        check_same_env("it", set(filter(None, [env_named_in(header)])), self._env_id)

    def _append(self, data: bytes) -> None:
        if self.file_handler.closed:
            raise ValueError(f"cannot write to {self.path}: the log is closed")
        if not self.file_handler.writable():
            raise PermissionError(errno.EACCES, "The log is read-only", self.path)
        try:
            self._remove_cut_row()  # The last attempt at this may itself have failed.
            start = self._file_size()
            self._unfinished = start, start + len(data)
            while data:
                data = data[self.file_handler.write(data) :]
            self._unfinished = None
        except BaseException as error:
            with suppress(OSError):  # The first error is the one to report.
                self._remove_cut_row()
            if isinstance(error, OSError):
                raise OSError(error.errno, error.strerror, self.path) from error
            raise

    def _remove_cut_row(self) -> None:
        """Half a row would spoil the next one too.

        Only the file can tell how far a write came, since Ctrl-C can strike before it is counted.
        """
        if self._unfinished is not None:
            start, stop = self._unfinished
            if start < self._file_size() < stop:
                self.file_handler.truncate(start)
            self._unfinished = None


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
        record.update(last_values(info, self.info_keywords), **known)
        if self.results_writer is not None:
            self.results_writer.write_row(record)
        return record

    def _save_log(self) -> _Mark:
        writer = self.results_writer
        return writer._mark() if isinstance(writer, ResultsWriter) else None

    def _check_log(self, mark: _Mark) -> None:
        if isinstance(self.results_writer, ResultsWriter):
            self.results_writer._find(mark)

    def _load_log(self, mark: _Mark) -> None:
        if isinstance(self.results_writer, ResultsWriter):
            self.results_writer._go_back_to(mark)

    # The restored pipeline may have a log where the first had none, or the other way round.
    _saving = Saving(
        unsaved=("results_writer",),
        clocks={"t_start": time.time},
        save=_save_log,
        check=_check_log,
        load=_load_log,
    )

    def _close_log(self) -> None:
        if self.results_writer is not None:
            self.results_writer.close()


def check_same_env(place: str, logged: Set[str], env_id: str | None) -> None:
    """Refuse to add the episodes of ``env_id`` to those of other envs."""
    if env_id and logged and env_id not in logged:
        raise ValueError(
            f"{place} has episodes of {', '.join(sorted(logged))}, and those of {env_id} would be "
            "read as part of the same run. Log to a new folder"
        )


def _has_mark(log: bytes, mark: tuple[int, int]) -> bool:
    size, checksum = mark
    return len(log) >= size and zlib.crc32(log[max(0, size - _MARK_BYTES) : size]) == checksum


def last_values(info: Info, info_keywords: Sequence[str]) -> Info:
    """The entries of an episode's last info that were asked for.

    An agent that is not in its game may have none of them.
    """
    for key in info_keywords:
        if key not in info and not info.get("agent_done"):
            raise KeyError(
                f"the info keyword {key!r} is missing at the end of an episode; "
                f"the info has {list(info)}"
            )
    return {key: as_scalar(info.get(key)) for key in info_keywords}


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


def _archive_siblings(path: str) -> None:
    """What an earlier run wrote beside ``path`` would be read as part of the run that begins."""
    folder, stem = os.path.split(path.removesuffix(SUFFIX))
    sibling = re.compile(rf"{re.escape(stem)}writer-\d+\.{re.escape(SUFFIX)}")
    names = filter(sibling.fullmatch, os.listdir(folder))
    archive_logs((os.path.join(folder, name) for name in names), f"{path} starts anew")


def _header_line(given: Mapping[str, Any], *, escape: bool) -> bytes:
    header = {"t_start": time.time(), **given}
    if paused := _run.get().paused:
        header["t_start"] -= paused
    if length_per_step := _run.get().length_per_step:
        header[LENGTH_PER_STEP] = length_per_step
    if escape:
        header[ESCAPE_FLAG] = ESCAPE
    return f"#{json.dumps(header)}\n".encode()


def _header_from_text(text: str) -> Info:
    with suppress(ValueError):
        header = json.loads(text.lstrip("# "))
        if isinstance(header, dict):
            return header
    return {"comment": text} if text else {}


def _csv_line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode(errors="backslashreplace")
