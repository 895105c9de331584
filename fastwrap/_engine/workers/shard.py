"""The main process's side of a worker."""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.process import BaseProcess
from typing import Any

from fastwrap import _core
from fastwrap._core import HEALTH_CHECK_SECONDS
from fastwrap._engine import failure
from fastwrap._engine.buffers import Buffers
from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import (
    Attach,
    Build,
    Call,
    Close,
    Failed,
    Raised,
    Reply,
    Request,
    Reset,
    Resume,
    Step,
    Stepped,
)
from fastwrap._engine.workers import wire
from fastwrap._engine.workers.mailbox import Mailbox, Phase
from fastwrap._engine.workers.pickling import Pickling
from fastwrap._engine.workers.process import WorkerProcess
from fastwrap._utils.errors import WorkerError, WorkerTimeoutError

# Starting Python and a simulator can take far longer than a step. With a timeout, this bounds it.
_START_SECONDS = 120.0
# How long a worker may stand stopped while its main process runs, before that is a failure.
_STOPPED_SECONDS = 5.0
# In closing: how long a busy worker may go on, and how long it has after being interrupted.
_PATIENCE_SECONDS, _GRACE_SECONDS = 1.0, 3.0


class Stopwatch:
    """Counts the seconds since it was made, and must be read at least once a health check.

    A longer gap counts only as far as this process was computing in it. The rest may have been
    Ctrl-Z, a scheduler's suspension or a frozen container, in which the workers stood still too.
    It may also have been sleep, which only the workers' JobClock counts.
    """

    def __init__(self) -> None:
        self._seconds, self._wall, self._cpu = 0.0, time.monotonic(), time.process_time()

    def read(self) -> float:
        wall, cpu = time.monotonic(), time.process_time()
        self._seconds += min(wall - self._wall, cpu - self._cpu + 2 * HEALTH_CHECK_SECONDS)
        self._wall, self._cpu = wall, cpu
        return self._seconds


class WorkerShard(_core.Requester):
    """Envs in another process. ``translate`` gives the wire's form of ``Build`` and ``Attach``.

    ``submit`` and ``poll`` are in the compiled base.
    """

    def __init__(
        self,
        ids: list[int],
        process: WorkerProcess,
        mailbox: Mailbox,
        its_counter: _core.CompletionCounter,
        counter: _core.CompletionCounter,
        pickling: Pickling,
        translate: Callable[[Build | Attach], Any],
        layout: Layout,
    ) -> None:
        channel = _core.Channel(mailbox.requests, mailbox.replies, its_counter)
        step_buffer = _core.StepBuffer(mailbox.step_buffer, its_counter, Step)
        super().__init__(
            channel, step_buffer, wire.codec(pickling), counter, mailbox.clock, Step, Stepped
        )
        #: multiprocessing's object for the worker, until that has been closed.
        self.process: BaseProcess | None = process.handle
        self.pid, self._owner = process.pid, os.getpid()
        self._ids, self._process, self._mailbox, self._layout = ids, process, mailbox, layout
        self._pickling, self._translate = pickling, translate
        self._buffers: Buffers | None = None
        self._closing: Iterator[bool] | None = None

    def close(self, *, force: bool = False) -> bool:
        if (
            os.getpid() != self._owner
        ):  # A forked copy of the main process has no say over its workers.
            return True
        self._closing = self._closing or self._close_in_stages()
        is_closed = next(self._closing, True)
        if force:
            self._release()  # First, as a generator that is dropped would swallow Ctrl-C.
            self._closing = iter(())
        return is_closed or force

    def _encode(self, request: Request) -> bytes:
        if type(request) is Attach:
            self._buffers = request.buffers
            request = request._replace(convention=request.convention._replace(packs_infos=True))
        if isinstance(request, Build | Attach):
            return self.codec.encode(self._translate(request))
        if type(request) is Resume and self._buffers:
            return self.codec.encode(request, self._buffers.objects(self._ids))
        return self.codec.encode(request)

    def _interpret(self, request: Request, reply: Any, objects: list[list[Any]] | None) -> Reply:
        if isinstance(reply, _core.Unsendable):
            reply = wire.unsendable_result(reply, request, self._ids)
        if objects and self._buffers:
            self._buffers.set_objects(getattr(request, "envs", []), objects)
        return self._as_failure(reply) if type(reply) is Raised else reply

    def _as_failure(self, raised: Raised) -> Failed:
        cause = None
        with suppress(Exception):  # The text is enough.
            cause = self._pickling.loads(raised.pickled) if raised.pickled else None
        return Failed(failure.as_error(raised, cause))

    def _check_health(self, is_first: bool) -> Failed | None:
        """Look for why no reply to the oldest request has come."""
        if is_first:
            self._waited, self._last_running = Stopwatch(), 0.0
        waited, request = self._waited.read() + HEALTH_CHECK_SECONDS, self.oldest_request()[1]
        env, timeout = int(self._mailbox.current_env[0]), self._layout.timeout
        if timeout and not isinstance(request, Step | Reset | Call):
            timeout = max(timeout, _START_SECONDS)
        if not self._process.is_stopped():
            self._last_running = waited
        worker = f"the worker of env {env} (pid {self.pid})"
        if not self._process.is_alive():
            error = WorkerError(f"{worker} {self._process.fate()}", env_index=env)
        elif timeout and max(waited, self.clock.seconds_since(self.began)) > timeout:
            name = request.command if type(request) is Call else type(request).__name__.lower()
            message = f"env {env} did not finish {name!r} within {timeout:g} seconds"
            error = WorkerTimeoutError(message, env_index=env)
        elif waited - self._last_running > _STOPPED_SECONDS:
            message = f"{worker} has been stopped by a signal for {_STOPPED_SECONDS:g} seconds"
            error = WorkerError(message, env_index=env)
        else:
            return None
        return Failed(error, is_lost=True)

    def _close_in_stages(self) -> Iterator[bool]:
        """Yields False for as long as there is something to wait for."""
        mailbox, limit = self._mailbox, self._layout.close_timeout
        try:
            if mailbox.phase[0] == Phase.STARTING:
                return
            self.fall_back()
            is_idle = not self.channel.unanswered and not self._process.is_stopped()
            # A spare's long reset is no sign that it will also hang in closing.
            is_resetting = self.channel.unanswered and type(self.oldest_request()[1]) is Reset
            self.channel.send(0, self.codec.encode(Close()))
            if not self.lost:
                patience = limit if is_idle else _PATIENCE_SECONDS
                yield from self._until(lambda: mailbox.phase[0] == Phase.CLOSING, patience)
            if mailbox.phase[0] != Phase.CLOSING:
                mailbox.must_stop[0] = True
                self._process.terminate()
                yield from self._until(lambda: mailbox.phase[0] == Phase.CLOSING, _GRACE_SECONDS)
                if mailbox.phase[0] != Phase.CLOSING:
                    limit = 0
                elif self.lost or not is_resetting:
                    limit = min(limit, _GRACE_SECONDS)
            yield from self._until(lambda: mailbox.has_closed[0], limit)
            if not mailbox.has_closed[0] and self._process.is_alive():
                self._warn_of_cut(limit)
            else:
                yield from self._until(lambda: False, _GRACE_SECONDS)
        finally:
            self._release()

    def _until(self, condition: Callable[[], Any], seconds: float) -> Iterator[bool]:
        stopwatch, began = Stopwatch(), self.clock.read()
        while not condition() and self._process.is_alive():
            if max(stopwatch.read(), self.clock.seconds_since(began)) >= seconds:
                return
            self.channel.receive()  # A worker with replies that it cannot send reads no request.
            yield False

    def _warn_of_cut(self, seconds: float) -> None:
        envs, why = self._ids, "was busy and could not be interrupted"
        if self._mailbox.phase[0] == Phase.CLOSING:
            envs = envs[envs.index(int(self._mailbox.current_env[0])) :]
            why = f"had {seconds:g} seconds; an idle one has close_timeout"
        names = f"env {envs[0]}" if len(envs) == 1 else f"envs {envs}"
        message = f"{names} did not close, and the worker was killed. It {why}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _release(self) -> None:
        if self.process is not None:
            self._process.kill()
            self.process = None
