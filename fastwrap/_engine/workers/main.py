"""The life of a worker process."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from fastwrap import _core
from fastwrap._engine import failure
from fastwrap._engine.buffers import Buffers
from fastwrap._engine.messages import (
    Answered,
    Attach,
    Build,
    Close,
    MapBuffers,
    Raised,
    Reset,
    Resume,
    Step,
    Stepped,
    Unpack,
)
from fastwrap._engine.runner import Runner
from fastwrap._engine.sharing import ContextWatch
from fastwrap._engine.system import clear_mpi_env_vars, process_status
from fastwrap._engine.workers import launch, mailbox, registry, signals, wire
from fastwrap._engine.workers.mailbox import Link, Phase
from fastwrap._engine.workers.pickling import Pickling
from fastwrap._utils.types import EnvFactory

# Where no signal can say that the caller is gone, an idle worker looks for itself.
_IDLE_SECONDS = 0.2 if sys.platform == "win32" else 3600.0


class _Terminated(BaseException):
    """SIGTERM arrived. Nothing but ``main`` catches this."""


def main(link: Link, inherited: tuple[Sequence[EnvFactory], Pickling] | None) -> None:
    # A daemon may not have children, but envs may. The flag was only for the parent's exit.
    multiprocessing.current_process().daemon = False
    worker = _Worker(link, *(inherited or ((), Pickling())))
    is_terminated = False
    with clear_mpi_env_vars():
        os.environ.update(link.variables)  # Importing the script again may have replaced them.
        try:
            signals.detach(worker.on_sigterm, worker.follow_parent)
            worker.serve()
            worker.begin_closing()
        except _Terminated:
            is_terminated = True
        worker.close()
    if is_terminated:  # Die of the signal, so that the exit status names it.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    if inherited is None:  # A fork exits with no shutdown, and holds the caller's garbage too.
        worker.free_envs()


class _Worker:
    _buffers: Buffers

    def __init__(self, link: Link, env_fns: Sequence[EnvFactory], pickling: Pickling) -> None:
        index, count = link.index_and_count
        memory = link.file.map(0, mailbox.bytes_for(count))
        self._link, self._pickling, self._codec = link, pickling, wire.codec(pickling)
        box = self._mailbox = mailbox.Mailbox(memory, index)
        for each in filter(None, (link.own_wire, link.caller_wire)):
            each.set_inheritable(False)
        self._bell = _core.Bell(box.bell, link.own_wire, link.spin, mailbox.gong(memory), index)
        self._callers_bell = _core.Bell(mailbox.callers_bell(memory), link.caller_wire)
        self._channel = _core.Channel(box.replies, box.requests, self._callers_bell)
        self._desk = _core.Desk(box.desk, self._callers_bell, Step)
        self._runner = Runner(link.ids, env_fns, box.current_env)
        self._runner.watch = ContextWatch(len(link.ids), self._raise_alarm, is_alone=True)
        self._is_alarmed = False

    def follow_parent(self) -> None:
        if sys.platform == "win32":
            lifeline = multiprocessing.parent_process().sentinel
        else:
            lifeline = os.dup(self._link.lifeline.fileno())  # The thread outlasts the link.
            signals.continue_when_closed(lifeline)
            launch.let_fork_server_go()
        box = self._mailbox
        clock = box.clock if self._link.keeps_time else None
        arguments = lifeline, box.is_orphaned, box.has_closed, clock
        threading.Thread(target=_core.follow_parent, args=arguments, daemon=True).start()

    def on_sigterm(self, *_: object) -> None:
        """A scheduler sends SIGTERM to every process of a job. Outlive it if the caller does."""
        box = self._mailbox
        is_order = box.must_stop[0] or box.is_orphaned[0]
        if box.phase[0] != Phase.CLOSING and (is_order or not self._caller_survives_sigterm()):
            self.begin_closing()
            raise _Terminated

    def serve(self) -> None:
        self._mailbox.phase[0] = Phase.SERVING
        bell, channel = self._bell, self._channel
        while True:
            rings = bell.count()
            self._serve_desk()
            if received := channel.wait_for_message(bell, rings, _IDLE_SECONDS):
                self._serve_desk()  # An order that is there by now was given before the message.
                if (reply := self._answer(*received)) is None:
                    return
                channel.send(received[0], reply)
            elif self._mailbox.is_orphaned[0]:
                return

    def begin_closing(self) -> None:
        """From now on SIGTERM interrupts nothing."""
        self._mailbox.phase[0] = Phase.CLOSING

    def close(self) -> None:
        try:
            self._runner.close()
        except Exception:
            with suppress(OSError):
                traceback.print_exc()
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # Whoever read it may be gone.
                stream.flush()
        self._mailbox.has_closed[0] = True
        while self._mailbox.is_orphaned[0]:  # The thread that follows the parent ends the group.
            time.sleep(1)

    def free_envs(self) -> None:
        """A simulator may have callbacks in its destructors, which fail once Python shuts down."""
        self._runner.envs.clear()
        gc.collect()

    def _serve_desk(self) -> None:
        if (order := self._desk.take()) is None:
            return
        ticket, request = order
        try:
            reply = self._run(ticket, request)
            is_plain = not (self._buffers.has_objects or self._is_alarmed)
            if is_plain and self._desk.finish(reply):
                return
            data = self._encode(reply, request)
        except _Terminated:
            raise
        except BaseException as error:
            data = self._codec.encode(self._describe(error))
        self._desk.decline()
        self._channel.send(ticket, data)

    def _answer(self, ticket: int, data: bytes) -> bytes | None:
        """The reply to a request, or None for ``Close``."""
        try:
            request, objects = self._codec.decode(data)
            if objects:  # The last observations of the envs that these replace.
                self._buffers.set_objects(self._link.ids, objects)
            if type(request) is Close:
                return None
            return self._encode(self._run(ticket, request), request)
        except _Terminated:
            raise
        except BaseException as error:
            return self._codec.encode(self._describe(error))

    def _run(self, ticket: int, request: Any) -> Stepped | Answered:
        if type(request) is not Step and type(request) is not Reset:
            return self._runner.run(self._local_form(request))
        if self._buffers.backup:
            self._buffers.backup.save(request.envs, ticket)
        return self._runner.run(request)

    def _encode(self, reply: Stepped | Answered, request: Any) -> bytes:
        has_objects = type(reply) is Stepped and self._buffers.has_objects
        objects = self._buffers.objects(request.envs) if has_objects else None
        if self._is_alarmed:  # The caller looks closer at a reply that has a list here.
            objects, self._is_alarmed = objects or [], False
        try:
            return self._codec.encode(reply, objects)
        except _core.Unsendable as error:
            return self._codec.encode(wire.unsendable_result(error, request, self._link.ids))

    def _raise_alarm(self) -> None:
        self._mailbox.shares_context[0] = self._is_alarmed = True

    def _local_form(self, request: Any) -> Any:
        if type(request) is Unpack:
            if request.factories is not None:
                env_fns = self._pickling.loads_first(request.factories)
                specs = registry.CallersRegistry(request.registry, self._pickling.loads)
                self._runner.env_fns = [partial(specs.call, env_fn) for env_fn in env_fns]
            return Build(request.is_replacement)
        if type(request) is MapBuffers:
            self._buffers = request.buffers(partial(self._link.file.map, request.offset))
            return Attach(self._buffers, request.convention, self._link.file)
        if type(request) is Resume:  # An env that draws from here would replay its first episodes.
            np.random.seed(request.seeds[0])
        return request

    def _describe(self, error: BaseException) -> Raised:
        raised = failure.describe(error, int(self._mailbox.current_env[0]))
        with suppress(Exception):  # The text is enough, and some exceptions hold locks.
            return raised._replace(pickled=self._pickling.dumps(error))
        return raised

    def _caller_survives_sigterm(self) -> bool:
        masks = (process_status(self._link.parent_pid, name) for name in ("SigCgt", "SigIgn"))
        return any(int(mask or "0", 16) >> (signal.SIGTERM - 1) & 1 for mask in masks)
