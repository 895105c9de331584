"""The learner's side of the envs on one other rank."""

import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fastwrap import _core
from fastwrap._cluster.hosts import Host
from fastwrap._cluster.letters import CLOSING, Correspondence, Failure, Letter, Opening
from fastwrap._cluster.link import Link
from fastwrap._cluster.logs import HomeLogs
from fastwrap._cluster.pace import Pace
from fastwrap._engine import failure
from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import (
    Attach,
    Build,
    Close,
    Failed,
    MapBuffers,
    Reply,
    Request,
    Reset,
    Step,
)
from fastwrap._engine.restart import RestartPolicy
from fastwrap._engine.workers import wire
from fastwrap._engine.workers.stopwatch import Stopwatch
from fastwrap._errors import ClosedError, WorkerTimeoutError
from fastwrap._types import EnvFactory

# A rank times its own workers, and writes even while they are busy. It may be silent this long:
# beyond the timeout if there is one, if there is none, and while it starts or sends a long message.
_GRACE_SECONDS, _SILENT_SECONDS, _BUSY_SECONDS = 5.0, 60.0, 120.0


class RemoteShard:
    """The envs with these ``ids``, on ``host``. ``specs`` is the registry for their workers.

    MPI cannot ring ``bell``, so a poll that finds nothing cuts the engine's next sleep short.
    """

    def __init__(
        self,
        host: Host,
        comm: Any,
        tag: int,
        ids: range,
        env_fns: Mapping[int, EnvFactory],
        specs: bytes,
        layout: Layout,
        bell: _core.Bell,
        policy: RestartPolicy,
    ) -> None:
        self._host, self._ids, self._bell, self._owner = host, ids, bell, os.getpid()
        self._link = Link(comm, host.rank, tag)
        self._post = Correspondence(self._link, tag, policy)
        self._patience = layout.timeout + _GRACE_SECONDS if layout.timeout else _SILENT_SECONDS
        self._open: dict[int, Request] = {}
        self._pace, self._silence = Pace(), Stopwatch()
        self._lost: Failed | None = None
        self._attached: tuple[Attach, _core.Mirror] | None = None
        #: Whether closing has begun, and whether the rank has said that it is done.
        self.is_closing = self.has_closed = False

        theirs, factories = _layout_on(host, layout), [env_fns[env] for env in ids]
        self.worker_shares, _ = theirs.shares_of(ids)
        variables = list(map(layout.variables_of, range(len(self.worker_shares))))
        self._logs = HomeLogs(factories)
        self._opening: Opening | None = Opening(
            ids, theirs, variables, self._pickled(factories), specs, self._logs.contents()
        )

    def describe(self) -> str:
        return str(self._host)

    def check_sendable(self, values: list[Any]) -> None:
        wire.check_sendable(values, self._post.pickling)

    def submit(self, ticket: int, request: Request) -> None:
        if self.is_closing:
            raise ClosedError("the cluster of these envs is closed")
        self._send(ticket, self._wire_form(request))
        self._open[ticket] = request

    def poll(self) -> tuple[int, Reply] | None:
        while self._open and not self._lost:
            if (received := self._receive()) is None:
                self._bell.wake_within(self._pace.nap())
                break
            letter, request = received
            if request is not None:
                self._pace.end_wait()
                return letter.ticket, self._reply_in(letter, request)
        return (next(iter(self._open)), self._lost) if self._open and self._lost else None

    def close(self, *, force: bool = False) -> bool:
        if os.getpid() != self._owner or self.has_closed:  # A fork has no say over these envs.
            return True
        if not self.is_closing:
            self._send(CLOSING, Close())
            self.is_closing, self._attached = True, None
        while not (self._lost or self.has_closed) and self._receive():
            pass
        if self.has_closed or self._lost:
            self._logs.close()
            self._lost = self._lost or Failed(ClosedError(), is_lost=True)
        return force or self._lost is not None

    def _pickled(self, factories: list[EnvFactory]) -> bytes:
        try:
            return self._post.pickling.dumps_first(factories)
        except Exception as error:
            raise TypeError(
                f"an env factory cannot be sent to {self._host} ({error}). Have it create what it "
                "needs when it is called, or pass cluster=False"
            ) from error

    def _wire_form(self, request: Request) -> Any:
        if type(request) is Build:
            opening, self._opening = self._opening, None
            return opening
        if type(request) is Attach:
            self._attached = request, _core.Mirror(request.buffers)
            return MapBuffers.of(request, offset=0)
        return request

    def _send(self, ticket: int, message: Any) -> None:
        try:
            body = self._post.codec.encode(message)
        except _core.Unsendable as error:
            raise error.as_argument_error() from error
        self._post.send(Letter(ticket, body))
        if not self._open:
            self._silence = Stopwatch()
            self._pace.begin_wait()

    def _receive(self) -> tuple[Letter, Request | None] | None:
        """The next letter, and the open request that it answers if there is one."""
        if (message := self._link.peek()) is None:
            self._patrol()
            return None
        letter = self._post.read(message[1])
        try:  # Before the letter is taken, so that Ctrl-C leaves no gap in a log.
            self._logs.write(letter.logs)
        except OSError as error:
            self._lost = Failed(failure.wrap(error, self._ids[0]), is_lost=True)
            return None
        request = self._open.pop(letter.ticket, None)
        self.has_closed, self._silence = letter.ticket == CLOSING, Stopwatch()
        self._link.pop()
        for text in letter.warnings:
            warnings.warn(f"on {self._host}, {text}", RuntimeWarning, stacklevel=2)
        return letter, request

    def _patrol(self) -> None:
        is_starting = self._attached is None and not self.is_closing
        patience = max(self._patience, _BUSY_SECONDS * (is_starting or self._link.is_receiving))
        if self._silence.read() > patience:
            message = f"{self._host} has not answered for {patience:g} seconds"
            self._lost = Failed(WorkerTimeoutError(message, env_index=self._ids[0]), is_lost=True)

    def _reply_in(self, letter: Letter, request: Request) -> Reply:
        try:
            decoded, objects = self._post.codec.decode(letter.body)
        except _core.Unsendable as error:
            raised = wire.unsendable_result(error, request, list(self._ids))
            return Failed(failure.as_error(raised, None))
        reply: Reply | Failure = decoded
        if isinstance(reply, Failure):
            return self._as_failed(reply)
        if isinstance(request, Step | Reset) and self._attached:
            (attach, mirror), envs = self._attached, request.envs
            mirror.unpack(envs, type(request) is Reset, letter.rows)
            if objects:
                attach.buffers.set_objects(envs, objects)
        return reply

    def _as_failed(self, reply: Failure) -> Failed:
        error, is_lost, cause = reply
        text = f"on {self._host}, {error.args[0]}"
        if "No module named" in text:
            text += ". The modules that your envs use must be importable on every machine"
        error.args = (text,)
        with suppress(Exception):  # The text is enough.
            error.__cause__ = self._post.pickling.loads(cause) if cause else None
        return Failed(error, is_lost)


def _layout_on(host: Host, layout: Layout) -> Layout:
    """A serving rank steps no env itself, so that it can always answer. It has no script either."""
    return replace(
        layout,
        n_workers=host.cores if layout.n_workers == "auto" else layout.n_workers,
        caller_steps=False,
        start_method="fresh",
        worker_env=None,
        cluster=False,
    )
