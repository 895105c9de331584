"""The lock that a writer holds on its log. The operating system frees it when the writer dies."""

import gc
import io
import sys
from contextlib import suppress

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


def acquire(file: io.FileIO, *, collect: bool) -> bool:
    """Lock ``file``, unless it is held. With ``collect``, a holder that is garbage is freed."""
    try:
        if sys.platform == "win32":  # Its locks bar readers, so lock a byte far past the end.
            file.seek(2**31 - 2)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        if not collect:
            return False
        gc.collect()
        return acquire(file, collect=False)
    except OSError:  # Some cluster file systems have no locks. Logging goes on there.
        pass
    return True


def release(file: io.FileIO) -> None:
    """Free the lock, also in the children that inherited it. On Windows, closing does that."""
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)
