"""The part of the shared memory through which the main process and one worker talk."""

import enum
import socket
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from fastwrap import _core
from fastwrap._engine.workers.memory import SharedFile
from fastwrap._utils.types import Array

_STATUS_BYTES = 64
_CLOCK_OFFSET = 2 * _core.COUNTER_BYTES
_COMMON_BYTES = _CLOCK_OFFSET + _core.CLOCK_BYTES
_MAILBOX_BYTES = (
    _STATUS_BYTES + _core.COUNTER_BYTES + _core.STEP_BUFFER_BYTES + 2 * _core.RING_BYTES
)


class Phase(enum.IntEnum):
    """How far a worker has come."""

    #: Python is starting, and there is no env yet.
    STARTING = 0
    SERVING = 1
    #: It is closing its envs, or has done so.
    CLOSING = 2


class WorkerArguments(NamedTuple):
    """What a worker is given at its start."""

    file: SharedFile
    #: Which of the pool's mailboxes is its own, and how many there are.
    index_and_count: tuple[int, int]
    ids: list[int]
    parent_pid: int
    #: Nothing is ever written to this pipe. It closes when the main process is gone.
    parent_pipe: "Connection[Any, Any]"
    #: Where there is no futex: the sockets that wake the main process, and this worker.
    main_socket: socket.socket | None
    own_socket: socket.socket | None
    spin: float
    #: Whether to keep the clock going, which only a timeout needs.
    keeps_time: bool
    #: What ``worker_env`` gave for this worker.
    variables: dict[str, str]


class Mailbox:
    """Views of one worker's mailbox. What all workers share comes before the first."""

    def __init__(self, memory: Array, index: int) -> None:
        start = bytes_for(index)
        #: The clock that all the workers share.
        self.clock = _core.JobClock(memory[_CLOCK_OFFSET:_COMMON_BYTES])
        self._all = memory[start : start + _MAILBOX_BYTES]
        edges = np.cumsum(
            [_STATUS_BYTES, _core.COUNTER_BYTES, _core.STEP_BUFFER_BYTES, _core.RING_BYTES]
        )
        status, self.counter, self.step_buffer, self.requests, self.replies = np.split(
            self._all, edges
        )
        words = [word.view(np.int32) for word in np.split(status[:24], 6)]
        # Each is one int32. The worker writes the first three, and they outlast it.
        self.current_env, self.phase, self.has_closed = words[:3]
        # Set by the main process when it sends SIGTERM, and by the worker when orphaned.
        self.must_stop, self.is_orphaned = words[3:5]
        # Set by the worker if its envs share an OpenGL context, and cleared by the main process.
        self.shares_context = words[5]

    def clear(self) -> None:
        self._all.fill(0)


def bytes_for(n_workers: int) -> int:
    return _COMMON_BYTES + n_workers * _MAILBOX_BYTES


def main_counter(memory: Array) -> Array:
    return memory[: _core.COUNTER_BYTES]


def broadcast(memory: Array) -> _core.BroadcastFutex:
    return _core.BroadcastFutex(memory[_core.COUNTER_BYTES : _CLOCK_OFFSET])
