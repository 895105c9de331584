"""The part of the shared memory through which the main process and one worker talk."""

import enum
import mmap
import socket
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from fastwrap import _core
from fastwrap._engine.workers.memory import SharedFile
from fastwrap._utils.types import Array

_STATUS_BYTES = 64
_CLOCK_OFFSET = 2 * _core.COUNTER_BYTES
#: What all the workers share, at the start of the file.
COMMON_BYTES = _CLOCK_OFFSET + _core.CLOCK_BYTES
_SIZES = _STATUS_BYTES, _core.COUNTER_BYTES, _core.STEP_BUFFER_BYTES, *[_core.RING_BYTES] * 2
#: In whole pages, as each worker maps its own.
MAILBOX_BYTES = -(-sum(_SIZES) // mmap.ALLOCATIONGRANULARITY) * mmap.ALLOCATIONGRANULARITY


class Phase(enum.IntEnum):
    """How far a worker has come."""

    #: Python is starting, and there is no env yet.
    STARTING = 0
    SERVING = 1
    #: It is closing its envs, or has done so.
    CLOSING = 2


class Assignment(NamedTuple):
    """What sets one worker apart from the others. Its replacements get the same."""

    number: int
    ids: list[int]
    #: Where its mailbox lies in the shared file.
    offset: int
    #: What ``worker_env`` gave for it.
    variables: dict[str, str]


class Surroundings(NamedTuple):
    """What a process inherits, as it was when the envs were asked for."""

    environ: dict[str, str]
    folder: str
    path: list[str]


class WorkerArguments(NamedTuple):
    """What a worker is given at its start."""

    assignment: Assignment
    surroundings: Surroundings
    file: SharedFile
    parent_pid: int
    #: Nothing is ever written to this pipe. It closes when the main process is gone.
    parent_pipe: "Connection[Any, Any]"
    #: Where there is no futex: the sockets that wake the main process, and this worker.
    main_socket: socket.socket | None
    own_socket: socket.socket | None
    #: How long it may spin, and whether the main process needs a turn on its core meanwhile.
    spin: tuple[float, bool]
    #: Whether to keep the clock going, which only a timeout needs.
    keeps_time: bool
    batch_seed: int | None


class Mailbox:
    """Views of the ``memory`` of one worker, and of the clock in the ``common`` part."""

    def __init__(self, common: Array, memory: Array) -> None:
        self.clock, self._all = _core.JobClock(common[_CLOCK_OFFSET:]), memory
        parts = np.split(memory, np.cumsum(_SIZES))
        status, self.counter, self.step_buffer, self.requests, self.replies, _ = parts
        words = [word.view(np.int32) for word in np.split(status[:20], 5)]
        # Each is one int32. The worker writes the first three, and they outlast it.
        self.current_env, self.phase, self.has_closed = words[:3]
        # Set by the main process when it sends SIGTERM, and by the worker when orphaned.
        self.must_stop, self.is_orphaned = words[3:5]

    def clear(self) -> None:
        self._all.fill(0)


def main_counter(memory: Array) -> Array:
    return memory[: _core.COUNTER_BYTES]


def broadcast(memory: Array) -> _core.BroadcastFutex:
    return _core.BroadcastFutex(memory[_core.COUNTER_BYTES : _CLOCK_OFFSET])
