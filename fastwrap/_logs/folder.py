"""A run's folder of logs: continuing the logs in it, or setting them aside."""

import io
import itertools
import os
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from fastwrap._logs import locks
from fastwrap._logs.progress import read_progress
from fastwrap._logs.reader import get_monitor_files
from fastwrap._logs.writer import counting_frames, resuming_logs
from fastwrap._types import StrPath

_SET_ASIDE = "earlier-logs-"


@dataclass(frozen=True)
class LogFolder:
    """Where a run logs. Prepare it once in the parent; then any process can open logs in it."""

    path: str
    #: For how many seconds the clock of a resumed run has stood still. None for a new run.
    paused: float | None

    @classmethod
    def prepare(cls, path: StrPath, *, resume: bool) -> "LogFolder":
        """Get ready to continue the logs in ``path``, or else set them aside with a warning."""
        folder = os.path.abspath(path)
        if resume:
            return cls(folder, _seconds_since_last_episode(folder))
        _set_aside(folder)
        return cls(folder, None)

    @contextmanager
    def opening(self, name: str, *, length_per_step: int | None = None) -> Iterator[str]:
        """Gives the path of the log ``name``, for a monitor that is built inside the block.

        ``length_per_step`` is how much an agent step adds to that monitor's ``l``.
        """
        resuming = nullcontext() if self.paused is None else resuming_logs(self.paused)
        with resuming, counting_frames(length_per_step):
            yield os.path.join(self.path, name)


def find_runs(path: StrPath) -> list[Path]:
    """The folders of the seeds under ``path``. Empty if ``path`` is one run, or holds none."""
    if not os.path.isdir(path) or get_monitor_files(path):
        return []
    folders = (each for each in sorted(Path(path).iterdir()) if each.is_dir())
    return [
        folder
        for folder in folders
        if not re.fullmatch(rf"{_SET_ASIDE}\d+", folder.name) and get_monitor_files(folder)
    ]


def _seconds_since_last_episode(folder: str) -> float:
    ends = []
    for log in get_monitor_files(folder):
        with suppress(ValueError):  # If a monitor is to continue this file, that will refuse it.
            progress = read_progress(Path(log).read_bytes())
            if progress is not None and progress.elapsed:
                ends.append(progress.t_start + progress.elapsed)
    return time.time() - max(ends) if ends else 0.0


def _set_aside(folder: str) -> None:
    """Move the logs that nobody is writing into a new subfolder, where no reader looks."""
    target, collect = None, True
    for log in get_monitor_files(folder):
        with suppress(FileNotFoundError):  # Another rank was quicker.
            # An empty file has nothing to lose, and its writer may be about to lock it.
            if not os.path.getsize(log):
                continue
            if _is_being_written(log, collect=collect):
                collect = False
                continue
            target = target or _new_subfolder(folder)
            os.rename(log, os.path.join(target, os.path.basename(log)))
    if target is not None:
        warnings.warn(
            f"{folder} already had logs, which are now in {target}. "
            "To continue a run's logs, pass resume=True",
            stacklevel=6,
        )


def _is_being_written(log: str, *, collect: bool) -> bool:
    # Over NFS, only a file that is open for writing can be locked.
    with io.FileIO(log, "r+" if os.access(log, os.W_OK) else "r") as file:
        return not locks.acquire(file, collect=collect)


def _new_subfolder(folder: str) -> str:
    for number in itertools.count(1):
        path = os.path.join(folder, f"{_SET_ASIDE}{number}")
        with suppress(FileExistsError):
            os.mkdir(path)
            break
    return path
