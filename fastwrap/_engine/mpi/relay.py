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
    Attach,
    Build,
    Failed,
    MapBuffers,
    Reply,
    Request,
    Reset,
    Step,
)
from fastwrap._engine.mpi.letters import (
    CLOSING,
    HEARTBEAT_SECONDS,
    Correspondence,
    Failure,
    Letter,
    Opening,
)
from fastwrap._engine.mpi.link import Link
from fastwrap._engine.mpi.logs import WorkingLogs
from fastwrap._engine.restart import RestartPolicy
from fastwrap._engine.shards import Shards


class Relay:
    """Passes a remote shard's requests on to a group of workers, and their replies back.

    The envs keep their ids, so the buffers have rows for the whole batch. Those of other ranks'
    envs are never touched, and so take no memory. ``warnings`` is emptied into the letters.
    ``home`` is the folder in which this rank began to serve.
    """

    def __init__(self, link: Link, tag: int, warnings: list[str], home: Path) -> None:
        self._home = home
        self._post, self._warnings = Correspondence(link, tag, RestartPolicy(0)), warnings
        self._ids, self._is_lock_step = range(1), False
        self._shards: Shards | None = None
        self._group, self._logs = Group([], None), WorkingLogs()
        self._open: dict[int, Request] = {}
        self._count, self._last_letter = 0, time.monotonic()
        self.is_closing = self.has_closed = False

    @property
    def owes_a_reply(self) -> bool:
        return bool(self._open) or self.is_closing

    @property
    def expects_a_request(self) -> bool:
        """Whether one may well come before the next reply."""
        return not (self._open and self._is_lock_step)

    def take(self, message: bytearray) -> None:
        letter = self._post.read(message)
        if letter.request_id == CLOSING:
            self.is_closing = True
            return
        try:
            request = self._local_form(self._post.codec.decode(letter.body)[0])
            self._group.submit(letter.request_id, request)
        except Exception as error:
            self._fail(letter.request_id, Failed(failure.wrap(error, self._ids[0])))
        else:
            self._open[letter.request_id] = request

    def work(self) -> None:
        """Send what is ready, without waiting."""
        if self.is_closing:
            self._go_on_closing()
        elif self._shards and self._shards.counter:
            self._count = self._shards.counter.count()
            while self._open and (answer := self._group.poll()):
                self._reply(*answer)
        if self.owes_a_reply and time.monotonic() - self._last_letter > HEARTBEAT_SECONDS:
            self._send(Letter())

    def sleep(self, seconds: float) -> None:
        """Wake sooner if a reply may have become ready since ``work``."""
        if self._shards and self._shards.counter:
            self._shards.counter.wait(self._count, self._group.missing(), seconds)
        else:
            time.sleep(seconds)

    def _local_form(self, request: Any) -> Any:
        if type(request) is Opening:
            self._start(request)
            return Build()
        if type(request) is MapBuffers:
            assert self._shards
            self._buffers = request.buffers(self._shards.allocate)
            self._encoder = _core.DeltaEncoder(self._buffers)
            return Attach(self._buffers, request.convention)
        return request

    def _start(self, opening: Opening) -> None:
        ids, layout, variables, factories, specs, logs, folder = opening
        try:
            os.chdir(self._home / folder)
        except OSError as error:
            os.chdir(self._home)
            self._warnings.append(
                f"the envs work in {self._home}, as they cannot follow the script to its new "
                f"folder ({error})"
            )
        self._ids, self._is_lock_step = ids, not layout.overlaps
        given = zip(ids, self._post.pickling.loads_first(factories), strict=True)
        env_fns = {env: self._logs.redirect(env, env_fn, logs) for env, env_fn in given}
        shards = self._shards = Shards([ids], replace(layout, worker_env=variables.__getitem__))
        self._post.policy = shards.policy
        shards.start(env_fns, raw_errors=False, specs=specs)
        self._group = Group(shards.shares, shards.broadcast)

    def _reply(self, request_id: int, reply: Reply) -> None:
        request = self._open.pop(request_id)
        try:
            if type(reply) is Failed:
                self._fail(request_id, reply)
            elif isinstance(request, Step | Reset):
                self._send(self._with_rows(request_id, request, reply))
            else:
                body = self._post.codec.encode(reply)
                self._send(Letter(request_id, body, logs=self._logs.news(self._ids)))
        except _core.Unsendable as error:
            self._fail(request_id, Failed(failure.wrap(error, self._ids[0])))

    def _with_rows(self, request_id: int, request: Step | Reset, reply: Reply) -> Letter:
        envs, buffers = request.envs, self._buffers
        objects = buffers.objects(envs) if buffers.has_objects else None
        body = self._post.codec.encode(reply, objects)
        # A look at a log is a system call, and most steps add to none.
        logging = buffers.ended(envs) if type(request) is Step else envs
        return Letter(request_id, body, self._encoder.pack(envs), self._logs.news(logging))

    def _fail(self, request_id: int, failed: Failed) -> None:
        cause = None
        with suppress(Exception):  # The text is enough.
            cause = self._post.pickling.dumps(failed.error.__cause__)
        self._send(Letter(request_id, self._post.codec.encode(Failure(*failed, cause))))

    def _go_on_closing(self) -> None:
        if self._group.close():
            if self._shards:
                self._shards.close()
            self._send(Letter(CLOSING, logs=self._logs.news(self._ids)))
            self._logs.close()
            self.is_closing, self.has_closed = False, True
            self._open.clear()

    def _send(self, letter: Letter) -> None:
        self._post.send(letter._replace(warnings=self._warnings) if self._warnings else letter)
        self._warnings.clear()
        self._last_letter = time.monotonic()
