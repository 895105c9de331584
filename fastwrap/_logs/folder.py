"""A run's folder of logs: continuing the logs in it, or setting them aside."""

import os
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from fastwrap._logs.aside import is_set_aside, set_aside
from fastwrap._logs.format import read_progress
from fastwrap._logs.reader import get_monitor_files
from fastwrap._logs.writer import counting_frames, resuming_logs
from fastwrap._utils.errors import LoadMonitorResultsError
from fastwrap._utils.types import StrPath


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
        if target := set_aside(get_monitor_files(folder)):
            warnings.warn(
                f"{folder} already had logs, which go to {target} unless the envs fail to start. "
                "To continue them instead, move them back, and then pass resume=True",
                stacklevel=4,
            )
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
    """The folders of the seeds under ``path``. Empty if ``path`` is one run, or holds none.

    It warns of what looks like a seed but is left out. A folder such as "checkpoints" does not.
    """
    folders = _subfolders(Path(path))
    runs = [folder for folder in folders if get_monitor_files(folder)]
    if get_monitor_files(path):
        if len(runs) > 1 or any(map(_is_numbered, runs)):
            warnings.warn(
                f"{path} has logs of its own, so it is drawn as one run, and its subfolders "
                f"{', '.join(run.name for run in runs)} are left out. If those are seeds, move "
                "its own logs elsewhere",
                stacklevel=4,
            )
        return []
    for folder in (each for each in folders if each not in runs):
        deeper = _first_with_logs(folder)
        if deeper and not runs:
            raise LoadMonitorResultsError(
                f"expected logs in {path} itself, or in {Path(path, '<seed>')} for each seed; "
                f"those in {deeper} are too deep"
            )
        if runs and (deeper or _is_numbered(folder)):
            why = f"its logs are too deep, in {deeper}" if deeper else "it has no logs"
            warnings.warn(f"{folder} is left out, as {why}", stacklevel=4)
    return runs


def _subfolders(path: Path) -> list[Path]:
    return sorted(each for each in path.glob("*") if each.is_dir() and not is_set_aside(each.name))


def _is_numbered(folder: Path) -> bool:
    return re.search(r"\d", folder.name) is not None


def _first_with_logs(top: Path) -> str | None:
    for folder, names, _ in os.walk(top):
        names[:] = sorted(name for name in names if not is_set_aside(name))
        if get_monitor_files(folder):
            return folder
    return None


def _seconds_since_last_episode(folder: str) -> float:
    ends = []
    for log in get_monitor_files(folder):
        with suppress(ValueError):  # If a monitor is to continue this file, that will refuse it.
            progress = read_progress(Path(log).read_bytes())
            if progress is not None and progress.elapsed:
                ends.append(progress.t_start + progress.elapsed)
    return time.time() - max(ends) if ends else 0.0
