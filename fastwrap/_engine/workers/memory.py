"""Memory that the main process and its workers share.

It is a file without a name, so nothing is left behind however the processes end, and it does not
live in /dev/shm, which containers keep small.
"""

import mmap
import os
import sys
import tempfile
from multiprocessing import reduction
from typing import IO, Any

import numpy as np

from fastwrap import _core
from fastwrap._engine.system import portable_only
from fastwrap._utils.types import Array

if sys.platform == "win32":
    import msvcrt

_FILL = bytes(1 << 16)
_READ_AND_WRITE = 0xC0000000  # Windows' GENERIC_READ | GENERIC_WRITE.


class SharedFile:
    """A growing file whose regions any process that holds it can map."""

    def __init__(self, file: IO[bytes], *, in_memory: bool = False) -> None:
        self._file, self._in_memory, self._size = file, in_memory, 0

    @classmethod
    def create(cls) -> "SharedFile":
        if not portable_only() and (descriptor := _core.memory_file()) >= 0:
            return cls(os.fdopen(descriptor, "r+b", 0), in_memory=True)
        return cls(tempfile.TemporaryFile(buffering=0, prefix="fastwrap-"))

    @property
    def can_lease(self) -> bool:
        """Whether parts of it may be handed out as arrays. On a disk, unused slots would cost."""
        return _core.CAN_LEASE and self._in_memory

    def fileno(self) -> int:
        return self._file.fileno()

    def reserve(self, size: int) -> int:
        """Add a region of zeros, and return its offset."""
        offset, page = self._size, mmap.ALLOCATIONGRANULARITY
        total = offset + -(-size // page) * page
        try:
            if self._in_memory:
                self._file.truncate(total)
            # On a disk the zeros are written now, or a full one would be a bus error later.
            while (end := self._file.seek(0, os.SEEK_END)) < total:
                self._file.write(_FILL[: total - end])
        except OSError as error:
            cure = "the file size limit" if self._in_memory else f"room in {tempfile.gettempdir()}"
            raise OSError(
                error.errno,
                f"cannot reserve {total} bytes to share with workers ({error.strerror}); "
                f"raise {cure}, or use fewer envs",
            ) from error
        self._size = total
        return offset

    def map(self, offset: int, size: int) -> Array:
        """A region as uint8. It stays mapped for as long as the array or a view of it lives."""
        return np.frombuffer(mmap.mmap(self._file.fileno(), size, offset=offset), np.uint8)

    def close(self) -> None:
        with self._file:
            _core.end_leases_of(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.platform == "win32":
            # A file that is deleted on closing cannot be opened by name once any handle has closed.
            handle = msvcrt.get_osfhandle(self._file.fileno())
            return _open_inherited, (reduction.DupHandle(handle, _READ_AND_WRITE),)
        return _open_inherited, (reduction.DupFd(self._file.fileno()),)


def _open_inherited(descriptor: Any) -> SharedFile:
    number = descriptor.detach()
    if sys.platform == "win32":
        number = msvcrt.open_osfhandle(number, os.O_RDWR)
    os.set_inheritable(number, False)
    return SharedFile(os.fdopen(number, "r+b", 0))
