"""A run's folder of logs: continuing the logs in it, or archiving them."""

import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from fastwrap._logs.archive import archive_logs
from fastwrap._logs.format import read_progress
from fastwrap._logs.reader import get_monitor_files
from fastwrap._logs.writer import counting_frames, resuming_logs
from fastwrap._utils.types import StrPath


@dataclass(frozen=True)
class LogFolder:
    """Where a run logs. Prepare it once in the parent; then any process can open logs in it."""

    path: str
    #: For how many seconds the clock of a resumed run has stood still. None for a new run.
    paused: float | None

    @classmethod
    def prepare(cls, path: StrPath, *, resume: bool) -> "LogFolder":
        """Get ready to continue the logs in ``path``, or else archive them with a warning."""
        folder = os.path.abspath(path)
        if resume:
            return cls(folder, _seconds_since_last_episode(folder))
        if target := archive_logs(get_monitor_files(folder)):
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


def _seconds_since_last_episode(folder: str) -> float:
    ends = []
    for log in get_monitor_files(folder):
        with suppress(ValueError):  # If a monitor is to continue this file, that will refuse it.
            progress = read_progress(Path(log).read_bytes())
            if progress is not None and progress.elapsed:
                ends.append(progress.t_start + progress.elapsed)
    return time.time() - max(ends) if ends else 0.0
