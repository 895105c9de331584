"""Forking replacements from a copy of the caller as it was when its workers were forked.

A fork of the caller itself would see all that the script has changed since, such as a dict that a
factory reads, and so would build other envs than those that were lost.
"""

import multiprocessing
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import connection, forkserver, popen_forkserver, reduction, util
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeAlias

from fastwrap._core import PATROL_SECONDS
from fastwrap._engine.workers import launch, signals

_Line: TypeAlias = "Connection[Any, Any]"
#: By index, what each worker runs. It is given the wire that its bell wakes by, if there is one.
_Works: TypeAlias = Sequence[Callable[[socket.socket | None], None]]


class Template:
    """A fork of the caller that does nothing but fork. Like a fork server, it takes no signal.

    Make it, and call ``fork``, inside ``launch.launching``, which gives ``start``.
    """

    def __init__(self, start: Callable[..., BaseProcess], works: _Works, lifeline: _Line) -> None:
        self._line, far_end = multiprocessing.Pipe()
        with far_end:
            self._process = start(_serve, works, far_end, lifeline)
        self._owner = os.getpid()

    def fork(self, index: int, wire: socket.socket | None) -> BaseProcess:
        """Start a worker. Raises EOFError or OSError if the template is gone."""
        process = _Grandchild(lambda status: self._order(index, status, wire))
        process.start()
        return process

    def close(self) -> None:
        self._line.close()
        if os.getpid() == self._owner:  # A forked copy of the caller has no say over it.
            self._process.kill()
            self._process.join()
            with suppress(ValueError):  # A program that ignores SIGCHLD never gets its status.
                self._process.close()

    def _order(self, index: int, status: int, wire: socket.socket | None) -> None:
        self._line.send((index, wire is not None))
        for descriptor in [status] if wire is None else [status, wire.fileno()]:
            reduction.send_handle(self._line, descriptor, self._process.pid)


class _StatusPipe(popen_forkserver.Popen):
    """The template reports as a fork server does: the child's id, and later its exit status."""

    def _launch(self, process: "_Grandchild") -> None:
        self.sentinel, far_end = os.pipe()
        self.finalizer = util.Finalize(self, os.close, (self.sentinel,))
        try:
            process.order(far_end)
        finally:
            os.close(far_end)
        self.pid = forkserver.read_signed(self.sentinel)


class _Grandchild(BaseProcess):
    """multiprocessing's object for a worker that ``order(status pipe)`` has the template fork."""

    _Popen = _StatusPipe

    def __init__(self, order: Callable[[int], None]) -> None:
        super().__init__(name=launch.WORKER_NAME, daemon=True)
        self.order = order


def _serve(works: _Works, line: _Line, lifeline: _Line) -> None:
    multiprocessing.current_process().daemon = False  # A daemon may not have children.
    signals.continue_when_closed(lifeline.fileno())
    status_pipes: dict[BaseProcess, int] = {}
    try:
        while True:
            ready = connection.wait([line, lifeline], PATROL_SECONDS if status_pipes else None)
            if lifeline in ready:
                break
            if ready:
                worker, status = _fork(works, line)
                status_pipes[worker] = status
            for worker in [each for each in status_pipes if each.exitcode is not None]:
                _report(status_pipes[worker], worker.exitcode)
                os.close(status_pipes.pop(worker))
                worker.close()
    finally:
        os._exit(0)  # Returning would wait for the workers, which follow the caller themselves.


def _fork(works: _Works, line: _Line) -> tuple[BaseProcess, int]:
    index, has_wire = line.recv()
    status = reduction.recv_handle(line)
    wire = socket.socket(fileno=reduction.recv_handle(line)) if has_wire else None

    def run() -> None:
        line.close()  # The caller learns that the template is gone from these two closing.
        os.close(status)
        works[index](wire)

    worker = multiprocessing.get_context("fork").Process(None, run, launch.WORKER_NAME)
    worker.start()
    if wire is not None:
        wire.close()
    _report(status, worker.pid)
    return worker, status


def _report(status: int, number: int | None) -> None:
    assert number is not None
    with suppress(BrokenPipeError):  # The caller has lost interest in this worker.
        forkserver.write_signed(status, number)
