"""Getting the monitor logs of remote envs to rank 0, with or without a shared file system.

A serving rank sends the changes to its envs' logs with its replies, and rank 0 applies them.

The logs of ``make`` are redirected to a temporary folder, where each starts as a copy of the real
one. A monitor in the user's factory opens whatever path it was given, which may be the very file
that rank 0 would write. So the serving rank puts a marker file beside such a log while the batch
starts, and rank 0 leaves the log alone if it can see the marker.
"""

import os
import secrets
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

from fastwrap._logs.archive import archive_rows
from fastwrap._logs.files import LockableFile
from fastwrap._utils.types import Env, EnvFactory

#: A log's path on rank 0, an offset, and the log's bytes from there to its end.
LogChange: TypeAlias = tuple[str, int, bytes]


@runtime_checkable
class _Logging(Protocol):
    """A factory that says where its env logs, as those of ``make`` do."""

    @property
    def log_path(self) -> str | None: ...
    def logging_in(self, path: str) -> EnvFactory: ...
    def __call__(self) -> Env: ...


class MainLogs:
    """On rank 0, the real logs of one rank's envs."""

    def __init__(self) -> None:
        self.marker_suffix, self._folder = f".{secrets.token_hex(8)}", Path.cwd()
        #: None for a log that the env writes itself, through a shared file system.
        self._files: dict[str, LockableFile | None] = {}

    def contents(self, env_fns: Iterable[EnvFactory]) -> dict[str, bytes]:
        """By path, what the logs that can be redirected hold already."""
        paths = (env_fn.log_path for env_fn in env_fns if isinstance(env_fn, _Logging))
        return {path: Path(path).read_bytes() for path in paths if path and os.path.exists(path)}

    def write(self, changes: Sequence[LogChange]) -> None:
        """Apply the changes. Applying them twice, as after Ctrl-C, gives the same files."""
        for name, start, data in changes:
            if name not in self._files:
                self._files[name] = self._open(self._folder / name)
            if file := self._files[name]:
                _replace_from(file, start, data)

    def close(self) -> None:
        while self._files:
            if file := self._files.popitem()[1]:
                file.close()

    def _open(self, path: Path) -> LockableFile | None:
        if os.path.exists(f"{path}{self.marker_suffix}"):
            return None
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        file = LockableFile(path, "r+")
        if not file.try_lock():
            file.close()
            raise FileExistsError(f"another monitor is writing to {path}; use another log_dir")
        return file


def _replace_from(file: LockableFile, start: int, data: bytes) -> None:
    """Rows that this removes are archived: those after a snapshot, or those of an earlier run."""
    file.seek(start)
    old = file.read()
    if not data.startswith(old[: old.rfind(b"\n") + 1]):
        file.seek(0)
        header = file.readline() + file.readline() if start else b""
        archive_rows(str(file.name), header + old)
    file.seek(start)
    while data:
        data = data[file.write(data) :]
    if old:
        file.truncate()


@dataclass
class _Log:
    #: Its path on rank 0.
    name: str
    path: Path
    #: How many bytes rank 0 has, or None if it has not heard of this log.
    sent: int | None = None
    #: The first line that rank 0 has. A checkpoint can put back a log that has another.
    header: bytes = b""


class LogCopies:
    """On a serving rank, the files that the envs write."""

    def __init__(self, marker_suffix: str) -> None:
        self._marker_suffix, self._markers = marker_suffix, list[Path]()
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._logs: dict[int, list[_Log]] = {}  # By env.

    def redirect(self, env: int, env_fn: EnvFactory, contents: Mapping[str, bytes]) -> EnvFactory:
        """A factory whose env logs in a temporary folder, if this one can be told to."""
        if not (isinstance(env_fn, _Logging) and (name := env_fn.log_path)):
            return env_fn
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="fastwrap-")
        path = Path(self._folder.name, os.path.basename(name)).resolve()
        if name in contents:
            path.write_bytes(contents[name])
        self._logs[env] = [_Log(name, path)]
        return env_fn.logging_in(self._folder.name)

    def follow(self, env: int, paths: Iterable[str]) -> None:
        """Add the logs that an env has opened. Those in the working folder go to rank 0's."""
        known, folder = {log.path for log in self._logs.get(env, ())}, Path.cwd()
        for path in {Path(path).resolve() for path in paths} - known:
            name = path.relative_to(folder) if path.is_relative_to(folder) else path
            self._logs.setdefault(env, []).append(_Log(str(name), path))
            self._markers.append(Path(f"{path}{self._marker_suffix}"))
            self._markers[-1].touch()

    def remove_markers(self) -> None:
        while self._markers:
            self._markers.pop().unlink(missing_ok=True)

    def changes(self, envs: Iterable[int]) -> list[LogChange]:
        """How the logs of these envs have grown or been cut since the last time."""
        changes = []
        for log in (log for env in envs for log in self._logs.get(env, ())) if self._logs else ():
            with suppress(FileNotFoundError):  # The env is not made yet, or is a game.
                if (size := os.path.getsize(log.path)) == log.sent:
                    continue
                with log.path.open("rb") as file:
                    before, log.header = log.header, file.readline()
                    start = file.seek(min(log.sent or 0, size) if log.header == before else 0)
                    changes.append((log.name, start, file.read()))
                    log.sent = file.tell()
        return changes

    def close(self) -> None:
        self.remove_markers()
        if self._folder:
            self._folder.cleanup()
