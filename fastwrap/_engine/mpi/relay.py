"""A serving rank's side of one batch."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastwrap import _core
from fastwrap._engine import failure
from fastwrap._engine.group import Group
from fastwrap._engine.messages import (
    Answered,
    Attach,
    Build,
    Failed,
    MapBuffers,
    Reply,
    Request,
    Reset,
    Step,
)
from fastwrap._engine.mpi.link import Link
from fastwrap._engine.mpi.logs import LogCopies
from fastwrap._engine.mpi.protocol import (
    CLOSE_ID,
    HEARTBEAT_SECONDS,
    Endpoint,
    Message,
    MessageTooLargeError,
    RemoteBuild,
    RemoteFailure,
)
from fastwrap._engine.restart import RestartPolicy
from fastwrap._engine.shards import Shards
from fastwrap._engine.workers.launch import passing_on


class Relay:
    """Passes a remote shard's requests on to a group of workers, and their replies back.

    The envs keep their ids, so the buffers have rows for the whole batch. Those of other ranks'
    envs are never touched, and so take no memory. ``warnings`` is emptied into the messages.
    ``folder`` is the folder in which this rank began to serve.
    """

    def __init__(self, link: Link, tag: int, warnings: list[str], folder: Path) -> None:
        self._folder = folder
        self._endpoint, self._warnings = Endpoint(link, tag, RestartPolicy(0)), warnings
        self._ids, self._is_lock_step = range(1), False
        self._shards: Shards | None = None
        self._group, self._logs = Group([], None), LogCopies("")
        self._pending: dict[int, Request] = {}
        self._completions, self._last_sent = 0, time.monotonic()
        self.is_closing = self.has_closed = False

    @property
    def has_pending(self) -> bool:
        return bool(self._pending) or self.is_closing

    @property
    def expects_a_request(self) -> bool:
        """Whether another request may arrive before the next reply is sent."""
        return not (self._pending and self._is_lock_step)

    def receive(self, data: bytearray) -> None:
        message = self._endpoint.read(data)
        if message.request_id == CLOSE_ID:
            self.is_closing = True
            return
        try:
            request = self._local_form(self._endpoint.codec.decode(message.body)[0])
            self._group.submit(message.request_id, request)
        except Exception as error:
            self._fail(message.request_id, Failed(failure.wrap(error, self._ids[0])))
        else:
            self._pending[message.request_id] = request

    def progress(self) -> None:
        """Send what is ready, without waiting."""
        if self.is_closing:
            self._continue_closing()
        elif self._shards and self._shards.counter:
            self._completions = self._shards.counter.count()
            while self._pending and (answer := self._group.poll()):
                self._reply(*answer)
        if self.has_pending and time.monotonic() - self._last_sent > HEARTBEAT_SECONDS:
            self._send(Message())

    def sleep(self, seconds: float) -> None:
        """Sleep, but wake early if a reply has become ready since ``progress``."""
        if self._shards and self._shards.counter:
            self._shards.counter.wait(self._completions, self._group.missing(), seconds)
        else:
            time.sleep(seconds)

    def _local_form(self, request: Any) -> Any:
        if type(request) is RemoteBuild:
            self._start(request)
            return Build()
        if type(request) is MapBuffers:
            assert self._shards
            self._logs.remove_markers()
            self._buffers = request.buffers(self._shards.allocate)
            self._encoder = _core.DeltaEncoder(self._buffers)
            return Attach(self._buffers, request.convention)
        return request

    def _start(self, build: RemoteBuild) -> None:
        ids, layout, variables, inherited, factories, program, logs, suffix, script_folder = build
        self._ids, self._is_lock_step = ids, not layout.overlaps
        (self._folder / script_folder).mkdir(parents=True, exist_ok=True)
        os.chdir(self._folder / script_folder)
        self._logs = LogCopies(suffix)
        given = zip(ids, self._endpoint.pickling.loads_first(factories), strict=True)
        env_fns = {env: self._logs.redirect(env, env_fn, logs) for env, env_fn in given}
        shards = self._shards = Shards([ids], replace(layout, worker_env=variables.__getitem__))
        self._endpoint.policy = shards.policy
        with passing_on(inherited):
            shards.start(env_fns, raw_errors=False, program=program)
        self._group = Group(shards.shares, shards.broadcast)

    def _reply(self, request_id: int, reply: Reply) -> None:
        request = self._pending.pop(request_id)
        try:
            if type(reply) is Failed:
                self._fail(request_id, reply)
            elif isinstance(request, Step | Reset):
                self._send(self._with_rows(request_id, request, reply))
            else:
                if type(request) is Build and type(reply) is Answered:
                    for env, description in zip(self._ids, reply.results, strict=True):
                        self._logs.follow(env, description.logs)
                body = self._endpoint.codec.encode(reply)
                self._send(Message(request_id, body, logs=self._logs.changes(self._ids)))
        except _core.Unsendable as error:
            self._fail(request_id, Failed(failure.wrap(error, self._ids[0])))

    def _with_rows(self, request_id: int, request: Step | Reset, reply: Reply) -> Message:
        envs, buffers = request.envs, self._buffers
        objects = buffers.objects(envs) if buffers.has_objects else None
        body = self._endpoint.codec.encode(reply, objects)
        # Checking a log costs a system call, and a step adds a row only where an episode ended.
        logging = buffers.ended(envs) if type(request) is Step else envs
        return Message(request_id, body, self._encoder.pack(envs), self._logs.changes(logging))

    def _fail(self, request_id: int, failed: Failed) -> None:
        cause = None
        with suppress(Exception):  # The text is enough.
            cause = self._endpoint.pickling.dumps(failed.error.__cause__)
        self._send(Message(request_id, self._endpoint.codec.encode(RemoteFailure(*failed, cause))))

    def _continue_closing(self) -> None:
        if self._group.close():
            if self._shards:
                self._shards.close()
            self._send(Message(CLOSE_ID, logs=self._logs.changes(self._ids)))
            self._logs.close()
            self.is_closing, self.has_closed = False, True
            self._pending.clear()

    def _send(self, message: Message) -> None:
        if self._warnings:
            message = message._replace(warnings=self._warnings)
        try:
            self._endpoint.send(message)
        except MessageTooLargeError as error:
            # Later rows are encoded against these, so without them the batch cannot go on.
            failed = RemoteFailure(failure.wrap(error, self._ids[0]), bool(message.rows), None)
            body = self._endpoint.codec.encode(failed)
            self._endpoint.send(message._replace(body=body, rows=b""))
        self._warnings.clear()
        self._last_sent = time.monotonic()
