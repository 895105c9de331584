"""Archiving earlier logs in a subfolder where no reader looks, and bringing them back."""

import itertools
import os
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fastwrap._logs.files import LockableFile
from fastwrap._logs.format import preamble_of
from fastwrap._logs.reader import get_monitor_files
from fastwrap._utils.types import StrPath

_PREFIX = "earlier-logs-"


def is_archive(name: str) -> bool:
    """Whether a subfolder of this name is one that ``archive_logs`` makes."""
    return re.fullmatch(rf"{_PREFIX}\d+", name) is not None


def archive_logs(logs: Iterable[str], cause: str, cure: str = "") -> None:
    """Move those of a folder's ``logs`` that nobody is writing, and say where to."""
    target, collect = None, True
    for log in logs:
        with suppress(FileNotFoundError):  # Another rank was quicker.
            # An empty file has nothing to lose, and its writer may be about to lock it.
            if not os.path.getsize(log):
                continue
            if _is_being_written(log, collect=collect):
                collect = False
                continue
            target = target or _new_subfolder(os.path.dirname(log))
            os.rename(log, os.path.join(target, os.path.basename(log)))
    if target:
        warnings.warn(f"{cause}, so the earlier logs move to {target}{cure}", stacklevel=5)


def archive_rows(log: str, data: bytes) -> None:
    """Write rows that are to leave ``log`` to the first subfolder that has no log of that name."""
    folder, name = os.path.split(log)
    for number in itertools.count(1):
        subfolder = Path(folder, f"{_PREFIX}{number}")
        subfolder.mkdir(exist_ok=True)
        with suppress(FileExistsError), open(subfolder / name, "xb") as file:
            file.write(data)
            return


def archived_copies(log: str) -> list[Path]:
    """The files of this name in the subfolders that logs and rows have been moved to."""
    folder, name = os.path.split(log)
    return [x / name for x in Path(folder).iterdir() if is_archive(x.name) and (x / name).exists()]


def put_back(log: str, saved: bytes, *, keep_later_rows: bool) -> None:
    """Make the monitor log ``log`` hold ``saved`` again, in place, as its writer has it open.

    A copy that was archived when this job began is the same log, and goes. So do the rows after
    ``saved``, unless ``keep_later_rows``. Any other episodes that the log held are archived.
    """
    path = Path(log)
    if (now := path.read_bytes()) != saved:
        if not (now.startswith(saved) or saved.startswith(now) or _has_no_episode(path)):
            archive_rows(log, now)
        path.write_bytes(saved)
    later = now[len(saved) :] if now.startswith(saved) else b""
    for copy in archived_copies(log):
        with suppress(OSError):  # Other workers are emptying the same subfolder.
            if (data := copy.read_bytes()).startswith(saved):
                later = max(later, data[len(saved) :], key=len)
                shutil.copystat(copy, log)
            elif not _has_no_episode(copy):  # A job that is killed as it starts leaves such a one.
                continue
            copy.unlink()
            copy.parent.rmdir()
    if later and keep_later_rows:
        archive_rows(log, preamble_of(saved) + later)


@contextmanager
def restored_on_error(path: StrPath | None) -> Iterator[None]:
    """If the block fails, remove the logs that it began in ``path``, and put the others back."""
    if path is None:
        yield
        return
    folder = Path(path).absolute()
    existed, before = folder.exists(), set(folder.glob("*"))
    try:
        yield
    except BaseException:
        with suppress(OSError):  # The first error is the one to report.
            _restore(folder, before)
            if not existed:
                folder.rmdir()
        raise


def _restore(folder: Path, before: set[Path]) -> None:
    subfolders = [each for each in set(folder.glob("*")) - before if is_archive(each.name)]
    moved = {folder / log.name: log for each in subfolders for log in each.iterdir()}
    for log in map(Path, get_monitor_files(folder)):
        if log in before and log not in moved:
            continue
        if not _is_being_written(log, collect=True) and _has_no_episode(log):
            log.unlink()
    for place, log in moved.items():
        if not place.exists():
            log.rename(place)
    for each in subfolders:
        each.rmdir()


def _has_no_episode(log: Path) -> bool:
    return len(log.read_bytes().splitlines()) <= 2  # The header, and the columns' names.


def _is_being_written(log: StrPath, *, collect: bool) -> bool:
    # Over NFS, only a file that is open for writing can be locked.
    with LockableFile(log, "r+" if os.access(log, os.W_OK) else "r") as file:
        return not file.try_lock(collect=collect)


def _new_subfolder(folder: str) -> str:
    for number in itertools.count(1):
        path = os.path.join(folder, f"{_PREFIX}{number}")
        with suppress(FileExistsError):
            os.mkdir(path)
            break
    return path
