"""The parent's hold on its workers: asking, listening, and ending them."""

import multiprocessing
import os
import signal
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from fastwrap import _core
from fastwrap._engine import launch
from fastwrap._engine.child import Link, rows_of
from fastwrap._engine.failure import Failure
from fastwrap._engine.memory import SharedFile
from fastwrap._engine.runner import Request
from fastwrap._engine.system import portable_only
from fastwrap._errors import WorkerError, WorkerTimeoutError
from fastwrap._types import EnvFactory

# Seconds into closing: until when a busy worker may go on, and when all are killed.
_PATIENCE, _LAST_CALL = 1.0, 4.0

# How long to wait for a worker to fetch each part of a long request, before turning to the others.
_HANDOVER_SECONDS = 0.05

_held_lifelines: "weakref.WeakSet[Connection[Any, Any]]" = weakref.WeakSet()


def _drop_lifelines() -> None:
    for lifeline in list(_held_lifelines):
        lifeline.close()


if hasattr(os, "register_at_fork"):
    # A forked copy of the parent, such as a data loader, must not keep its workers alive.
    os.register_at_fork(after_in_child=_drop_lifelines)


class Crew:
    """The workers of one engine, and what they have in common."""

    def __init__(self, start_method: str, spin: float) -> None:
        self.start_method, self.spin = start_method, spin
        self.workers: list[Worker] = []
        self.file = SharedFile.create()
        # Nothing is ever written to this pipe. Workers watch for it to close.
        self.lifeline, self._held = multiprocessing.Pipe(duplex=False)
        _held_lifelines.add(self._held)

    def hire(self, rows: slice, env_fns: Sequence[EnvFactory]) -> None:
        worker = Worker(self, rows, env_fns)
        worker.start(is_replacement=False)
        self.workers.append(worker)

    def dismiss(self) -> None:
        """End every worker, politely if it listens, and release everything."""
        began, untold = time.monotonic(), list(self.workers)

        def all_told() -> bool:
            untold[:] = [worker for worker in untold if not worker.ask_to_close()]
            return not untold

        try:
            _wait_until(all_told, began + _PATIENCE)
            for worker in untold:
                worker.terminate()
            _wait_until(lambda: not any(w.is_alive() for w in self.workers), began + _LAST_CALL)
        finally:
            while self.workers:
                self.workers.pop().kill()
            for resource in (self.file, self.lifeline, self._held):
                resource.close()


class Worker:
    """One worker process, or after a restart its replacement, running the envs of ``rows``."""

    def __init__(self, crew: Crew, rows: slice, env_fns: Sequence[EnvFactory]) -> None:
        self.rows = rows
        self._crew, self._env_fns = crew, env_fns
        self._offset = crew.file.reserve(_core.MAILBOX_BYTES)
        self._mailbox = crew.file.map(self._offset, _core.MAILBOX_BYTES)
        self.process: Any = None
        self._bell: Connection[Any, Any] | None = None

    def start(self, *, is_replacement: bool) -> None:
        """Start the process, and ask it to build its envs."""
        crew, far_bell = self._crew, None
        if portable_only() or not _core.HAS_FUTEX:
            self._bell, far_bell = multiprocessing.Pipe()
        if is_replacement:
            self._mailbox.fill(0)
        self._channel = _core.Channel(self._mailbox, False, crew.spin, self._bell)
        self._channel.current_env[0] = self.rows.start
        link = Link(crew.file, self._offset, far_bell, crew.lifeline, crew.spin, self.rows)
        try:
            self.process, pickled_fns = launch.start(crew.start_method, link, self._env_fns)
        finally:
            if far_bell is not None:
                far_bell.close()
        request = ("build", pickled_fns, is_replacement)
        self.ask(request, _core.encode(request))

    @property
    def pid(self) -> int | None:
        return None if self.process is None else int(self.process.pid)

    def is_alive(self) -> bool:
        if self.process is None or self.process.exitcode is not None:
            return False
        # A program that ignores SIGCHLD never gets an exit status.
        return sys.platform == "win32" or _exists(self.process.pid)

    def ask(self, request: Request, encoded: bytes) -> None:
        self.request = request
        try:
            self._channel.send(encoded, _HANDOVER_SECONDS)
        except (EOFError, ConnectionError):  # It is dead, and waiting for the reply will show that.
            return

    def reply(self, seconds: float) -> dict[str, Any] | Failure | None:
        """The answer to the last request, or None if there is none within ``seconds``."""
        try:
            message = self._channel.receive(seconds)
        except (EOFError, ConnectionError):
            self.process.join(seconds)
            return None
        if message is None:
            return None
        try:
            answer: dict[str, Any] | Failure = _core.decode(message)[1]
        except _core.Unsendable as error:
            return Failure.of_unsendable(error, rows_of(self.request, self.rows))
        return answer

    def is_idle(self, seconds: float) -> bool:
        """Wait up to ``seconds`` for it to finish what it is doing. Its reply is left unread."""
        try:
            return self._channel.wait(seconds)
        except (EOFError, ConnectionError):
            return False

    def death(self) -> WorkerError:
        """The error for a process that has exited."""
        self.process.join(0.1)  # A fork server may be about to pass the status on.
        status = self.process.exitcode
        fate = f"exited with status {status}"
        if status == launch.UNGUARDED_STATUS:
            fate = f"tried to start workers of its own. {launch.GUARD_ADVICE}"
        elif status is not None and status < 0:
            name = signal.Signals(-status).name if -status in list(signal.Signals) else -status
            fate = f"was killed by signal {name}"
        index = int(self._channel.current_env[0])
        return WorkerError(f"the worker of env {index} (pid {self.pid}) {fate}", env_index=index)

    def overdue(self, seconds: float) -> WorkerTimeoutError:
        index = int(self._channel.current_env[0])
        message = f"env {index} did not finish {self.request[0]!r} within {seconds:g} seconds"
        return WorkerTimeoutError(message, env_index=index)

    def ask_to_close(self) -> bool:
        """Tell it to close its envs and exit. False if it is still too busy to be told."""
        if not self.is_alive():
            return True
        if not self.is_idle(0):
            return False
        self.ask(("close",), _core.encode(("close",)))
        return True

    def terminate(self) -> None:
        if self.is_alive():
            self.process.terminate()

    def replace(self) -> None:
        """End the process, giving its envs a moment to close, and start another."""
        self.terminate()
        _wait_until(lambda: not self.is_alive(), time.monotonic() + _PATIENCE)
        self.kill()
        self.start(is_replacement=True)

    def kill(self) -> None:
        """End the process and whatever its envs started, and release its descriptors."""
        process = self.process
        if process is None:
            return
        if sys.platform != "win32" and (self.is_alive() or not _exists(process.pid)):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        if self.is_alive():
            process.kill()
        _wait_until(lambda: not self.is_alive(), time.monotonic() + 0.5)
        process.join(0.1)
        with suppress(ValueError):  # No exit status came.
            process.close()
        if self._bell is not None:
            self._bell.close()
        self.process = self._bell = None


def _exists(pid: int) -> bool:
    """Whether a process has this id. If ours has exited, it is a stranger that reused the id."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _wait_until(condition: Callable[[], bool], deadline: float) -> bool:
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.002)
    return True
