"""A run's folder of logs: continuing the logs in it, or archiving them."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fastwrap._logs.archive import archive_logs
from fastwrap._logs.format import CHECKPOINT, Progress, env_named_in, read_progress
from fastwrap._logs.reader import get_monitor_files
from fastwrap._logs.writer import opening_logs
from fastwrap._utils.types import StrPath


@dataclass(frozen=True)
class LogFolder:
    """Where a run logs. Prepare it once in the parent; then any process can open logs in it."""

    path: str
    #: For how many seconds the clock of a resumed run has stood still. None for a new run.
    paused: float | None
    #: The envs of the logs that stay in it.
    env_ids: frozenset[str]

    @classmethod
    def prepare(cls, path: StrPath, *, resume: bool) -> "LogFolder":
        """Get ready to continue the logs in ``path``, or else archive them with a warning.

        Logs that lie beside a checkpoint belong to its run, and are always continued.
        """
        folder = os.path.abspath(path)
        if not (resume := resume or os.path.exists(os.path.join(folder, CHECKPOINT))):
            cure = (
                ". They return if fastwrap.sb3.learn resumes their run. To continue them "
                "otherwise, move them back, and then pass resume=True"
            )
            archive_logs(get_monitor_files(folder), f"{folder} already had logs", cure)
        logs = list(_progress_of_each(folder))
        ends = [log.t_start + log.elapsed for log in logs if log.elapsed]
        paused = time.time() - max(ends) if ends else 0.0
        env_ids = frozenset(filter(None, (env_named_in(log.header) for log in logs)))
        return cls(folder, paused if resume else None, env_ids)

    @contextmanager
    def opening(self, name: str, *, length_per_step: int | None = None) -> Iterator[str]:
        """Gives the path of the log ``name``, for a monitor that is built inside the block.

        ``length_per_step`` is how much an agent step adds to that monitor's ``l``.
        """
        resuming = {} if self.paused is None else {"paused": self.paused}
        with opening_logs(length_per_step=length_per_step, env_ids=self.env_ids, **resuming):
            yield os.path.join(self.path, name)


def _progress_of_each(folder: str) -> Iterator[Progress]:
    for log in get_monitor_files(folder):
        # If a monitor is to continue a file that is no log, that will refuse it.
        with suppress(ValueError, FileNotFoundError):
            if progress := read_progress(Path(log).read_bytes()):
                yield progress
