"""Forking replacements from a copy of the main process as it was when its workers were forked.

A fork of the main process itself would see all that the script has changed since, such as a dict
that a factory reads, and so would build other envs than those that were lost.
"""

import multiprocessing
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import connection, forkserver, popen_forkserver, reduction, util
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeAlias

from fastwrap._core import HEALTH_CHECK_SECONDS
from fastwrap._engine.workers import launch, signals
from fastwrap._engine.workers.mailbox import Assignment

_Pipe: TypeAlias = "Connection[Any, Any]"
#: What a worker runs. It is given the socket that wakes it too, if there is one.
_Work: TypeAlias = Callable[[Assignment, socket.socket | None], None]


class Template:
    """A fork of the main process that only forks. Like a fork server, it takes no signal.

    Make it, and call ``fork``, inside ``launch.launching``, which gives ``start``.
    """

    def __init__(self, start: Callable[..., BaseProcess], work: _Work, parent_pipe: _Pipe) -> None:
        self._pipe, far_end = multiprocessing.Pipe()
        with far_end:
            self._process = start(_serve, work, far_end, parent_pipe)
        self._owner = os.getpid()

    def fork(self, assignment: Assignment, sock: socket.socket | None) -> BaseProcess:
        """Start a worker. Raises EOFError or OSError if the template is gone."""
        process = _Grandchild(lambda status: self._ask_to_fork(assignment, status, sock))
        process.start()
        return process

    def close(self) -> None:
        self._pipe.close()
        if os.getpid() == self._owner:  # A forked copy of the main process has no say over it.
            self._process.kill()
            self._process.join()
            with suppress(ValueError):  # A program that ignores SIGCHLD never gets its status.
                self._process.close()

    def _ask_to_fork(self, assignment: Assignment, status: int, sock: socket.socket | None) -> None:
        self._pipe.send((assignment, sock is not None))
        for descriptor in [status] if sock is None else [status, sock.fileno()]:
            reduction.send_handle(self._pipe, descriptor, self._process.pid)


class _StatusPipe(popen_forkserver.Popen):
    """The template reports as a fork server does: the child's id, and later its exit status."""

    def _launch(self, process: "_Grandchild") -> None:
        self.sentinel, far_end = os.pipe()
        self.finalizer = util.Finalize(self, os.close, (self.sentinel,))
        try:
            process.ask_to_fork(far_end)
        finally:
            os.close(far_end)
        self.pid = forkserver.read_signed(self.sentinel)


class _Grandchild(BaseProcess):
    """multiprocessing's object for a worker that ``ask_to_fork(pipe)`` has the template fork."""

    _Popen = _StatusPipe

    def __init__(self, ask_to_fork: Callable[[int], None]) -> None:
        super().__init__(name=launch.WORKER_NAME, daemon=True)
        self.ask_to_fork = ask_to_fork


def _serve(work: _Work, pipe: _Pipe, parent_pipe: _Pipe) -> None:
    multiprocessing.current_process().daemon = False  # A daemon may not have children.
    signals.continue_when_closed(parent_pipe.fileno())
    status_pipes: dict[BaseProcess, int] = {}
    try:
        while True:
            ready = connection.wait(
                [pipe, parent_pipe], HEALTH_CHECK_SECONDS if status_pipes else None
            )
            if parent_pipe in ready:
                break
            if ready:
                worker, status = _fork(work, pipe)
                status_pipes[worker] = status
            for worker in [each for each in status_pipes if each.exitcode is not None]:
                _report(status_pipes[worker], worker.exitcode)
                os.close(status_pipes.pop(worker))
                worker.close()
    finally:
        os._exit(
            0
        )  # Returning would wait for the workers, which follow the main process themselves.


def _fork(work: _Work, pipe: _Pipe) -> tuple[BaseProcess, int]:
    assignment, has_socket = pipe.recv()
    status = reduction.recv_handle(pipe)
    sock = socket.socket(fileno=reduction.recv_handle(pipe)) if has_socket else None

    def run() -> None:
        pipe.close()  # The main process learns that the template is gone from these two closing.
        os.close(status)
        work(assignment, sock)

    worker = multiprocessing.get_context("fork").Process(None, run, launch.WORKER_NAME)
    worker.start()
    if sock is not None:
        sock.close()
    _report(status, worker.pid)
    return worker, status


def _report(status: int, number: int | None) -> None:
    assert number is not None
    with suppress(BrokenPipeError):  # The main process has lost interest in this worker.
        forkserver.write_signed(status, number)
