"""Memory that the caller and its workers share.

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

from fastwrap._engine.system import portable_only
from fastwrap._types import Array

_FILL = bytes(1 << 16)


class SharedFile:
    """A growing file whose regions any process that holds it can map."""

    def __init__(self, file: IO[bytes], *, in_memory: bool = False) -> None:
        self._file, self._in_memory, self._size = file, in_memory, 0

    @classmethod
    def create(cls) -> "SharedFile":
        if hasattr(os, "memfd_create") and not portable_only():
            return cls(os.fdopen(os.memfd_create("fastwrap"), "r+b", 0), in_memory=True)
        return cls(tempfile.TemporaryFile(buffering=0, prefix="fastwrap-"))

    def reserve(self, size: int) -> int:
        """Add a region of zeros, and return its offset."""
        offset, page = self._size, mmap.ALLOCATIONGRANULARITY
        self._size += -(-size // page) * page
        try:
            if self._in_memory:
                self._file.truncate(self._size)
            # On a disk the zeros are written now, or a full one would be a bus error later.
            while (end := self._file.seek(0, os.SEEK_END)) < self._size:
                self._file.write(_FILL[: self._size - end])
        except OSError as error:
            cure = "the file size limit" if self._in_memory else f"room in {tempfile.gettempdir()}"
            raise OSError(
                error.errno,
                f"cannot reserve {self._size} bytes to share with workers ({error.strerror}); "
                f"raise {cure}, or use fewer envs",
            ) from error
        return offset

    def map(self, offset: int, size: int) -> Array:
        """A region as uint8. It stays mapped for as long as the array or a view of it lives."""
        return np.frombuffer(mmap.mmap(self._file.fileno(), size, offset=offset), np.uint8)

    def close(self) -> None:
        self._file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.platform == "win32":
            return _open_by_name, (self._file.name,)
        return _open_inherited, (reduction.DupFd(self._file.fileno()),)


def _open_inherited(descriptor: Any) -> SharedFile:
    number = descriptor.detach()
    os.set_inheritable(number, False)
    return SharedFile(os.fdopen(number, "r+b", 0))


def _open_by_name(name: str) -> SharedFile:
    # Windows lets a delete-on-close file be opened again only with the same flag.
    flags = os.O_RDWR | getattr(os, "O_TEMPORARY", 0) | getattr(os, "O_BINARY", 0)
    return SharedFile(os.fdopen(os.open(name, flags), "r+b", 0))
