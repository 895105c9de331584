"""Copying the monitor logs of remote envs to rank 0, with no shared file system.

A remote env writes its log in a temporary folder on its own machine. That file starts as a copy of
the real log, and its changes are sent back with the replies.
"""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

from fastwrap._logs.archive import archive_rows
from fastwrap._logs.files import LockableFile
from fastwrap._utils.types import Env, EnvFactory

#: A log's name, an offset, and the log's bytes from there to its end.
LogChange: TypeAlias = tuple[str, int, bytes]


@runtime_checkable
class _Logging(Protocol):
    """A factory that says where its env logs, as those of ``make`` do."""

    @property
    def log_path(self) -> str | None: ...
    def logging_in(self, path: str) -> EnvFactory: ...
    def __call__(self) -> Env: ...


class MainLogs:
    """On rank 0, the real logs of these factories' envs."""

    def __init__(self, env_fns: Iterable[EnvFactory]) -> None:
        paths = (env_fn.log_path for env_fn in env_fns if isinstance(env_fn, _Logging))
        self._paths = {os.path.basename(path): Path(path) for path in paths if path}
        self._files: dict[str, LockableFile] = {}

    def contents(self) -> dict[str, bytes]:
        return {name: path.read_bytes() for name, path in self._paths.items() if path.exists()}

    def write(self, changes: Sequence[LogChange]) -> None:
        """Apply the changes. Applying them twice, as after Ctrl-C, gives the same files."""
        for name, start, data in changes:
            file = self._files.get(name) or self._open(name)
            file.seek(start)
            while data:
                data = data[file.write(data) :]
            end = file.tell()
            if b"\n" in (undone := file.read()):  # The env has gone back to a snapshot.
                file.seek(0)
                archive_rows(str(file.name), file.readline() + file.readline() + undone)
            if undone:
                file.truncate(end)

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _open(self, name: str) -> LockableFile:
        path = self._paths[name]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        file = LockableFile(path, "r+")
        if not file.try_lock():
            file.close()
            raise FileExistsError(f"another monitor is writing to {path}; use another log_dir")
        return self._files.setdefault(name, file)


class LogCopies:
    """On a serving rank, the copies that the envs write to."""

    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._paths: dict[int, Path] = {}  # By env.
        self._sent: dict[int, int] = {}

    def redirect(self, env: int, env_fn: EnvFactory, contents: Mapping[str, bytes]) -> EnvFactory:
        """A factory whose env logs here, if it logs at all. ``contents`` are the real logs'."""
        if not (isinstance(env_fn, _Logging) and env_fn.log_path):
            return env_fn
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="fastwrap-")
        path = self._paths[env] = Path(self._folder.name, os.path.basename(env_fn.log_path))
        if path.name in contents:
            path.write_bytes(contents[path.name])
        return env_fn.logging_in(self._folder.name)

    def changes(self, envs: Iterable[int]) -> list[LogChange]:
        """How the logs of these envs have grown or been cut since the last time."""
        changes = []
        for env in self._paths.keys() & envs if self._paths else ():
            path, sent = self._paths[env], self._sent.get(env, 0)
            with suppress(FileNotFoundError):  # The env is not made yet, or is a game.
                if (size := os.path.getsize(path)) == sent:
                    continue
                with path.open("rb") as file:
                    start = file.seek(min(sent, size))
                    changes.append((path.name, start, file.read()))
                    self._sent[env] = file.tell()
        return changes

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()
