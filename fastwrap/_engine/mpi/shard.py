"""The learner's side of the envs on one other rank."""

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
from fastwrap._engine.mpi.letters import CLOSING, Correspondence, Failure, Letter, Opening
from fastwrap._engine.mpi.link import Link
from fastwrap._engine.mpi.logs import HomeLogs
from fastwrap._engine.mpi.pace import SHORTEST_NAP, Pace, Silence
from fastwrap._engine.restart import RestartPolicy
from fastwrap._engine.workers import wire
from fastwrap._utils.errors import ClosedError, WorkerTimeoutError
from fastwrap._utils.types import EnvFactory

# A rank times its own workers, and writes even while they are busy. It may be silent this long:
# beyond the timeout if there is one, if there is none, and while it starts or a long message moves.
_GRACE_SECONDS, _SILENT_SECONDS, _BUSY_SECONDS = 5.0, 60.0, 120.0


class Batch(NamedTuple):
    """What the remote shards of one engine have in common."""

    tag: int
    env_fns: Mapping[int, EnvFactory]
    layout: Layout
    counter: _core.CompletionCounter
    policy: RestartPolicy
    #: What a local worker would inherit: the registry, and the script's variables and folder.
    specs: bytes
    variables: dict[str, str]
    folder: str


class RemoteShard:
    """The envs with these ``ids``, on ``host``.

    MPI cannot signal the engine's counter, so a poll that finds nothing cuts the next sleep short.
    """

    def __init__(self, host: Host, comm: Any, ids: range, batch: Batch) -> None:
        self._host, self._ids, self._owner, timeout = host, ids, os.getpid(), batch.layout.timeout
        self._link = Link(comm, host.rank, batch.tag)
        self._post = Correspondence(self._link, batch.tag, batch.policy)
        self._patience = timeout + _GRACE_SECONDS if timeout else _SILENT_SECONDS
        self._pace, self._silence = Pace(), Silence()
        self._open: dict[int, Request] = {}
        self._lost: Failed | None = None
        # These two may keep shared memory mapped, and are let go in closing.
        self._counter: _core.CompletionCounter | None = batch.counter
        self._attached: tuple[Buffers, _core.DeltaEncoder] | None = None
        self._is_closing = False
        #: Whether the rank has said that the envs are closed.
        self.has_closed = False

        layout, env_fns = _layout_on(host, batch.layout), [batch.env_fns[env] for env in ids]
        self.worker_shares, _ = layout.shares_of(ids)
        workers = range(len(self.worker_shares))
        variables = [batch.variables | batch.layout.variables_of(index) for index in workers]
        self._logs = HomeLogs(env_fns)
        self._opening: Opening | None = Opening(
            ids,
            layout,
            variables,
            self._pickled(env_fns),
            batch.specs,
            self._logs.contents(),
            batch.folder,
        )

    def describe(self) -> str:
        return str(self._host)

    def check_sendable(self, values: list[Any]) -> None:
        wire.check_sendable(values, self._post.pickling)

    def submit(self, request_id: int, request: Request) -> None:
        if self._is_closing:
            raise ClosedError("the cluster of these envs is closed")
        self._send(request_id, self._wire_form(request))
        self._open[request_id] = request

    def poll(self) -> tuple[int, Reply] | None:
        while self._open and not self._lost:
            if (received := self._receive()) is None:
                if self._counter is not None:
                    nap = SHORTEST_NAP if self._link.is_in_transit else self._pace.nap()
                    self._counter.wake_within(nap)
                break
            letter, request = received
            if request is not None:
                self._pace.end_wait()
                return letter.request_id, self._reply_in(letter, request)
        return (next(iter(self._open)), self._lost) if self._open and self._lost else None

    def close(self, *, force: bool = False) -> bool:
        if os.getpid() != self._owner or self.has_closed:  # A fork has no say over these envs.
            return True
        if not self._is_closing:
            self._send(CLOSING, Close())
            self._is_closing, self._counter, self._attached = True, None, None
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
            self._attached = request.buffers, _core.DeltaEncoder(request.buffers)
            return MapBuffers.of(request, offset=0)
        return request

    def _send(self, request_id: int, message: Any) -> None:
        try:
            body = self._post.codec.encode(message)
        except _core.Unsendable as error:
            raise error.as_argument_error() from error
        self._post.send(Letter(request_id, body))
        if not self._open:
            self._silence = Silence()
            self._pace.begin_wait()

    def _receive(self) -> tuple[Letter, Request | None] | None:
        """The next letter, and the open request that it answers if there is one."""
        if (message := self._link.peek()) is None:
            self._check_health()
            return None
        letter = self._post.read(message[1])
        # Later rows and logs build on these. So they come first, and are redone after Ctrl-C.
        if letter.rows and self._attached:
            self._attached[1].unpack(letter.rows)
        try:
            self._logs.write(letter.logs)
        except OSError as error:
            self._lost = Failed(failure.wrap(error, self._ids[0]), is_lost=True)
            return None
        request = self._open.pop(letter.request_id, None)
        self.has_closed, self._silence = letter.request_id == CLOSING, Silence()
        self._link.pop()
        for text in letter.warnings:
            warnings.warn(f"on {self._host}, {text}", RuntimeWarning, stacklevel=2)
        return letter, request

    def _check_health(self) -> None:
        is_starting = self._attached is None and not self._is_closing
        patience = max(self._patience, _BUSY_SECONDS * (is_starting or self._link.is_in_transit))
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
        if objects and self._attached and isinstance(request, Step | Reset):
            self._attached[0].set_objects(request.envs, objects)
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
