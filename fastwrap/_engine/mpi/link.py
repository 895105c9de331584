"""Bytes to and from one other rank. Nothing here waits, since MPI's waits burn a core."""

from collections import deque
from functools import partial
from typing import Any

from fastwrap._utils.checks import require


class Link:
    """Takes the messages of rank ``peer`` that have this ``tag``, or with None those of any.

    Ctrl-C may land anywhere. MPI must never be left with a buffer that has been freed, so requests,
    which hold their buffers, are stored by ``extend(map(...))``: no Python code runs within that.
    """

    def __init__(self, comm: Any, peer: int, tag: int | None) -> None:
        mpi = require("mpi4py.MPI", "mpi")
        self._comm, self._peer, self._status, self._buffer = comm, peer, mpi.Status(), bytearray()
        self._probe = partial(comm.Iprobe, peer, mpi.ANY_TAG if tag is None else tag, self._status)
        self._sends: deque[Any] = deque()
        self._receipts: list[Any] = []  # At most one.

    @property
    def is_in_transit(self) -> bool:
        """Whether a message was on its way, in either direction, at the last ``peek``."""
        return bool(self._receipts or self._sends)

    def send(self, tag: int, data: bytes) -> None:
        self._sends.extend(map(self._comm.Isend, [data], [self._peer], [tag]))

    def flush(self) -> bool:
        """Move on what is being sent, and say whether all has gone."""
        while self._sends and self._sends[0].Test():
            self._sends.popleft()
        return not self._sends

    def peek(self) -> tuple[int, bytearray] | None:
        """The next message with its tag, if all of it has come. It stays the next until ``pop``."""
        self.flush()
        if not self._receipts:
            # A probe that finds nothing then reads the network, so only the next sees what came.
            if not (self._probe() or self._probe()):
                return None
            self._buffer, tag = bytearray(self._status.count), self._status.tag
            self._receipts.extend(map(self._comm.Irecv, [self._buffer], [self._peer], [tag]))
        return (self._status.tag, self._buffer) if self._receipts[0].Test() else None

    def pop(self) -> None:
        self._receipts.clear()
