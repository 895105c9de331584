"""Rank 0's side of the envs on one other rank."""

import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from fastwrap import _core
from fastwrap._engine import failure
from fastwrap._engine.buffers import Buffers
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
from fastwrap._engine.mpi.hosts import Host
from fastwrap._engine.mpi.link import MIN_SLEEP, Backoff, Link, SilenceTimer
from fastwrap._engine.mpi.logs import MainLogs
from fastwrap._engine.mpi.protocol import CLOSE_ID, Endpoint, Message, RemoteBuild, RemoteFailure
from fastwrap._engine.restart import RestartPolicy
from fastwrap._engine.workers import wire
from fastwrap._utils.errors import ClosedError, WorkerTimeoutError
from fastwrap._utils.types import EnvFactory

# A rank times its own workers, and sends heartbeats while they work. It may be silent this long:
_GRACE_SECONDS = 5.0  # beyond the batch's timeout,
_SILENT_SECONDS = 60.0  # if the batch has no timeout,
_BUSY_SECONDS = 120.0  # and while it starts its workers or a long message is in transit.


class Batch(NamedTuple):
    """What the remote shards of one engine have in common."""

    tag: int
    env_fns: Mapping[int, EnvFactory]
    layout: Layout
    counter: _core.CompletionCounter
    policy: RestartPolicy
    #: What a local worker would inherit: the program's state, and its variables and folder.
    program: bytes
    variables: dict[str, str]
    folder: str


class RemoteShard:
    """The envs with these ``ids``, on ``host``.

    A message cannot wake the engine, so a poll that finds nothing limits the engine's next sleep.
    """

    def __init__(self, host: Host, comm: Any, ids: range, batch: Batch) -> None:
        self._host, self._ids, self._owner, timeout = host, ids, os.getpid(), batch.layout.timeout
        self._link = Link(comm, host.rank, batch.tag)
        self._endpoint = Endpoint(self._link, batch.tag, batch.policy)
        self._max_silence = timeout + _GRACE_SECONDS if timeout else _SILENT_SECONDS
        self._backoff, self._silence = Backoff(), SilenceTimer()
        self._pending: dict[int, Request] = {}
        self._lost: Failed | None = None
        # These two may keep shared memory mapped, and are dropped on closing.
        self._counter: _core.CompletionCounter | None = batch.counter
        self._attached: tuple[Buffers, _core.DeltaEncoder] | None = None
        self._is_closing = False
        #: Whether the rank has said that the envs are closed.
        self.has_closed = False

        layout, env_fns = _layout_on(host, batch.layout), [batch.env_fns[env] for env in ids]
        self.worker_shares, _ = layout.shares_of(ids)
        workers = range(len(self.worker_shares))
        variables = list(map(batch.layout.variables_of, workers))
        self._logs = MainLogs()
        self._build: RemoteBuild | None = RemoteBuild(
            ids,
            layout,
            variables,
            batch.variables,
            self._pickled(env_fns),
            batch.program,
            self._logs.contents(env_fns),
            self._logs.marker_suffix,
            batch.folder,
        )

    def describe(self) -> str:
        return str(self._host)

    def check_sendable(self, values: list[Any]) -> None:
        wire.check_sendable(values, self._endpoint.pickling)

    def submit(self, request_id: int, request: Request) -> None:
        if self._is_closing:
            raise ClosedError("the cluster of these envs is closed")
        self._send(request_id, self._wire_form(request))
        self._pending[request_id] = request

    def poll(self) -> tuple[int, Reply] | None:
        while self._pending and not self._lost:
            if (received := self._receive()) is None:
                if self._counter is not None:
                    seconds = MIN_SLEEP if self._link.is_in_transit else self._backoff.next_sleep()
                    self._counter.wake_within(seconds)
                break
            message, request = received
            if request is not None:
                self._backoff.end_wait()
                return message.request_id, self._decode_reply(message, request)
        return (next(iter(self._pending)), self._lost) if self._pending and self._lost else None

    def close(self, *, force: bool = False) -> bool:
        if os.getpid() != self._owner or self.has_closed:  # A fork does not own these envs.
            return True
        if not self._is_closing:
            self._send(CLOSE_ID, Close())
            self._is_closing, self._counter, self._attached = True, None, None
        while not (self._lost or self.has_closed) and self._receive():
            pass
        if self.has_closed or self._lost:
            self._logs.close()
            self._lost = self._lost or Failed(ClosedError(), is_lost=True)
        return force or self._lost is not None

    def _pickled(self, factories: list[EnvFactory]) -> bytes:
        try:
            return self._endpoint.pickling.dumps_first(factories)
        except Exception as error:
            raise TypeError(
                f"an env factory cannot be sent to {self._host} ({error}). Have it create what it "
                "needs when it is called, or pass cluster=False"
            ) from error

    def _wire_form(self, request: Request) -> Any:
        if type(request) is Build:
            build, self._build = self._build, None
            return build
        if type(request) is Attach:
            self._attached = request.buffers, _core.DeltaEncoder(request.buffers)
            return MapBuffers.of(request, offset=0)
        return request

    def _send(self, request_id: int, request: Any) -> None:
        try:
            body = self._endpoint.codec.encode(request)
        except _core.Unsendable as error:
            raise error.as_argument_error() from error
        self._endpoint.send(Message(request_id, body))
        if not self._pending:
            self._silence = SilenceTimer()
            self._backoff.begin_wait()

    def _receive(self) -> tuple[Message, Request | None] | None:
        """The next message, and the open request that it answers if there is one."""
        if (received := self._link.peek()) is None:
            self._check_silence()
            return None
        message = self._endpoint.read(received[1])
        # Later messages build on these rows and logs. They are applied before the message is
        # popped, so that after Ctrl-C they are applied again and not lost.
        if message.rows and self._attached:
            self._attached[1].unpack(message.rows)
        try:
            self._logs.write(message.logs)
        except OSError as error:
            self._lost = Failed(failure.wrap(error, self._ids[0]), is_lost=True)
            return None
        request = self._pending.pop(message.request_id, None)
        self.has_closed, self._silence = message.request_id == CLOSE_ID, SilenceTimer()
        self._link.pop()
        for text in message.warnings:
            warnings.warn(f"on {self._host}, {text}", RuntimeWarning, stacklevel=2)
        return message, request

    def _check_silence(self) -> None:
        is_starting = self._attached is None and not self._is_closing
        limit = max(self._max_silence, _BUSY_SECONDS * (is_starting or self._link.is_in_transit))
        if self._silence.read() > limit:
            message = f"{self._host} has not answered for {limit:g} seconds"
            self._lost = Failed(WorkerTimeoutError(message, env_index=self._ids[0]), is_lost=True)

    def _decode_reply(self, message: Message, request: Request) -> Reply:
        try:
            decoded, objects = self._endpoint.codec.decode(message.body)
        except _core.Unsendable as error:
            raised = wire.unsendable_result(error, request, list(self._ids))
            return Failed(failure.as_error(raised, None))
        reply: Reply | RemoteFailure = decoded
        if isinstance(reply, RemoteFailure):
            return self._as_failed(reply)
        if objects and self._attached and isinstance(request, Step | Reset):
            self._attached[0].set_objects(request.envs, objects)
        return reply

    def _as_failed(self, reply: RemoteFailure) -> Failed:
        error, is_lost, cause = reply
        text = f"on {self._host}, {error.args[0]}"
        if "No module named" in text:
            text += ". The modules that your envs use must be importable on every machine"
        error.args = (text,)
        with suppress(Exception):  # The text is enough.
            error.__cause__ = self._endpoint.pickling.loads(cause) if cause else None
        return Failed(error, is_lost)


def _layout_on(host: Host, layout: Layout) -> Layout:
    """A serving rank steps no env itself, so that it can always answer. It has no script."""
    return replace(
        layout,
        n_workers=host.cores if layout.n_workers == "auto" else layout.n_workers,
        caller_steps=False,
        start_method="fresh",
        worker_env=None,
        cluster=False,
    )
