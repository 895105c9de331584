"""Files that have one writer at a time, and files that are replaced whole or not at all."""

import enum
import gc
import hashlib
import io
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from fastwrap._utils.types import StrPath

#: By name, what a checkpoint holds of a log, a folder of events or a recorder's videos.
Files = dict[str, bytes]


class Phase(enum.Enum):
    """How a run stands whose files are taken back to its checkpoint."""

    #: What it wrote after the checkpoint is about to be written again.
    INTERRUPTED = enum.auto()
    #: It had finished, and now gets more steps. What was written later is something else's.
    EXTENDED = enum.auto()
    #: It had finished, and is only loaded.
    FINISHED = enum.auto()


class LockableFile(io.FileIO):
    """An unbuffered file. Closing it frees its lock, and so does the death of the process."""

    def try_lock(self, *, collect: bool = True) -> bool:
        """Lock it, unless it is held. With ``collect``, a holder that is garbage is freed."""
        import filelock

        # Windows' locks bar readers too, so there a stand-in is locked.
        stand_in = io.FileIO(_stand_in_for(self.name), "a") if sys.platform == "win32" else None
        try:
            if not filelock.lock_descriptor((stand_in or self).fileno(), blocking=False):
                if collect:
                    gc.collect()
                return collect and self.try_lock(collect=False)
        except OSError:  # Some cluster file systems have no locks. Logging goes on there.
            return True
        self._stand_in, self._locked_by = stand_in, os.getpid()
        return True

    def close(self) -> None:
        # A forked child shares the lock, and would keep it after we merely closed the file.
        if vars(self).pop("_locked_by", None) == os.getpid():
            import filelock

            filelock.unlock_descriptor((self._stand_in or self).fileno())
            if self._stand_in:
                self._stand_in.close()
        super().close()


def _stand_in_for(path: str) -> Path:
    digest = hashlib.sha256(os.fsencode(os.path.realpath(path).lower())).hexdigest()
    return Path(tempfile.gettempdir(), f"fastwrap-{digest[:32]}.lock")


@contextmanager
def atomic_write(path: StrPath, draft: str | None = None) -> Iterator[IO[bytes]]:
    """Gives a file that takes the place and the mode of ``path`` once the block has ended well.

    A kill leaves the draft behind. Whoever is the only writer can name it, so that it is reused.
    """
    from boltons.fileutils import atomic_save

    target = Path(os.path.realpath(path))
    draft = draft or f".{target.name[:100]}.{secrets.token_hex(4)}.tmp"
    try:
        with atomic_save(str(target), part_file=draft, overwrite_part=True) as file:
            yield file
    except OSError as error:
        with suppress(OSError):  # It stays if the disk fills up at the last flush.
            target.with_name(draft).unlink()
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
