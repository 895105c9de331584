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
from fastwrap._engine.system import clear_mpi_env_vars, process_status
from fastwrap._engine.workers import launch, mailbox, signals, wire
from fastwrap._engine.workers.mailbox import Phase, Surroundings, WorkerArguments
from fastwrap._engine.workers.pickling import Pickling
from fastwrap._engine.workers.program import Program
from fastwrap._utils.types import EnvFactory

# Where no signal can say that the main process is gone, an idle worker looks for itself.
_IDLE_SECONDS = 0.2 if sys.platform == "win32" else 3600.0


class _Terminated(BaseException):
    """SIGTERM arrived. Nothing but ``main`` catches this."""


def main(given: WorkerArguments, inherited: tuple[Sequence[EnvFactory], Pickling] | None) -> None:
    # A daemon may not have children, but envs may. The flag was only for the parent's exit.
    multiprocessing.current_process().daemon = False
    worker = _Worker(given, *(inherited or ((), Pickling())))
    is_terminated = False
    _take_on(given.surroundings, given.assignment.variables)
    with clear_mpi_env_vars():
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
    if (
        inherited is None
    ):  # A fork exits with no shutdown, and holds the main process's garbage too.
        worker.free_envs()


def _take_on(surroundings: Surroundings, variables: dict[str, str]) -> None:
    """A fork server has older ones, and the script may have newer ones by the time of a restart."""
    for name in os.environ.keys() - surroundings.environ.keys():
        del os.environ[name]
    os.environ.update(surroundings.environ | variables)
    sys.path[:] = surroundings.path
    with suppress(OSError):
        os.chdir(surroundings.folder)


class _Worker:
    _buffers: Buffers

    def __init__(
        self, given: WorkerArguments, env_fns: Sequence[EnvFactory], pickling: Pickling
    ) -> None:
        number, self._ids, offset, _ = given.assignment
        memory, (spin, yields) = given.file.map(0, mailbox.COMMON_BYTES), given.spin
        self._given, self._pickling, self._codec = given, pickling, wire.codec(pickling)
        box = self._mailbox = mailbox.Mailbox(memory, given.file.map(offset, mailbox.MAILBOX_BYTES))
        for each in filter(None, (given.own_socket, given.main_socket)):
            each.set_inheritable(False)
        self._counter = _core.CompletionCounter(
            box.counter, given.own_socket, spin, mailbox.broadcast(memory), number
        )
        self._counter.yields = yields
        self._main_counter = _core.CompletionCounter(
            mailbox.main_counter(memory), given.main_socket
        )
        self._channel = _core.Channel(box.replies, box.requests, self._main_counter)
        self._step_buffer = _core.StepBuffer(box.step_buffer, self._main_counter, Step)
        self._runner = Runner(self._ids, env_fns, box.current_env, given.batch_seed)

    def follow_parent(self) -> None:
        if sys.platform == "win32":
            parent_pipe = multiprocessing.parent_process().sentinel
        else:
            parent_pipe = os.dup(
                self._given.parent_pipe.fileno()
            )  # The thread outlasts that object.
            signals.continue_when_closed(parent_pipe)
            launch.let_fork_server_go()
        box = self._mailbox
        clock = box.clock if self._given.keeps_time else None
        arguments = parent_pipe, box.is_orphaned, box.has_closed, clock
        threading.Thread(target=_core.follow_parent, args=arguments, daemon=True).start()

    def on_sigterm(self, *_: object) -> None:
        """A scheduler sends SIGTERM to a whole job. Outlive it if the main process does."""
        box = self._mailbox
        is_for_us = box.must_stop[0] or box.is_orphaned[0]
        if box.phase[0] != Phase.CLOSING and (
            is_for_us or not self._main_process_survives_sigterm()
        ):
            self.begin_closing()
            raise _Terminated

    def serve(self) -> None:
        self._mailbox.phase[0] = Phase.SERVING
        counter, channel = self._counter, self._channel
        while True:
            since = counter.count()
            self._serve_step_buffer()
            if received := channel.wait_for_message(counter, since, _IDLE_SECONDS):
                self._serve_step_buffer()  # A step that is there by now came before the message.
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

    def _serve_step_buffer(self) -> None:
        if (posted := self._step_buffer.take()) is None:
            return
        request_id, request = posted
        try:
            reply = self._run(request_id, request)
            if not self._buffers.has_objects and self._step_buffer.finish(reply):
                return
            data = self._encode(reply, request)
        except _Terminated:
            raise
        except BaseException as error:
            data = self._codec.encode(self._describe(error))
        self._step_buffer.decline()
        self._channel.send(request_id, data)

    def _answer(self, request_id: int, data: bytes) -> bytes | None:
        """The reply to a request, or None for ``Close``."""
        try:
            request, objects = self._codec.decode(data)
            if objects:  # The last observations of the envs that these replace.
                self._buffers.set_objects(self._ids, objects)
            if type(request) is Close:
                return None
            return self._encode(self._run(request_id, request), request)
        except _Terminated:
            raise
        except BaseException as error:
            return self._codec.encode(self._describe(error))

    def _run(self, request_id: int, request: Any) -> Stepped | Answered:
        if type(request) is not Step and type(request) is not Reset:
            return self._runner.run(self._local_form(request))
        if self._buffers.backup:
            self._buffers.backup.save(request.envs, request_id)
        return self._runner.run(request)

    def _encode(self, reply: Stepped | Answered, request: Any) -> bytes:
        has_objects = type(reply) is Stepped and self._buffers.has_objects
        objects = self._buffers.objects(request.envs) if has_objects else None
        try:
            return self._codec.encode(reply, objects)
        except _core.Unsendable as error:
            return self._codec.encode(wire.unsendable_result(error, request, self._ids))

    def _local_form(self, request: Any) -> Any:
        if type(request) is Unpack:
            if request.factories is not None and request.program is not None:
                self._program(*request.program).install()
                self._runner.env_fns = self._pickling.loads_first(request.factories)
            return Build(request.is_replacement)
        if type(request) is MapBuffers:
            self._buffers = request.buffers(partial(self._given.file.map, request.offset))
            return Attach(self._buffers, request.convention, self._given.file)
        if type(request) is Resume:  # An env that draws from here would replay its first episodes.
            np.random.seed(request.seeds[0])
        return request

    def _program(self, offset: int, size: int) -> Program:
        usual = self._given.surroundings.environ
        has_own = not self._given.assignment.variables.items() <= usual.items()
        return Program(self._given.file.map(offset, size), usual if has_own else None)

    def _describe(self, error: BaseException) -> Raised:
        raised = failure.describe(error, int(self._mailbox.current_env[0]))
        with suppress(Exception):  # The text is enough, and some exceptions hold locks.
            return raised._replace(pickled=self._pickling.dumps(error))
        return raised

    def _main_process_survives_sigterm(self) -> bool:
        masks = (process_status(self._given.parent_pid, name) for name in ("SigCgt", "SigIgn"))
        return any(int(mask or "0", 16) >> (signal.SIGTERM - 1) & 1 for mask in masks)
