"""The workers of one engine, and what they share."""

import gc
import multiprocessing
import os
import socket
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

from fastwrap import _core
from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import Attach, Build, MapBuffers, Unpack
from fastwrap._engine.shard import close_all
from fastwrap._engine.system import clear_mpi_env_vars, portable_only, usable_cores
from fastwrap._engine.workers import launch, mailbox, main, program, wire
from fastwrap._engine.workers.mailbox import Assignment, Surroundings
from fastwrap._engine.workers.memory import SharedFile
from fastwrap._engine.workers.pickling import Pickling
from fastwrap._engine.workers.process import WorkerProcess
from fastwrap._engine.workers.shard import WorkerShard
from fastwrap._utils.errors import WorkerError
from fastwrap._utils.types import Array, EnvFactory

if TYPE_CHECKING:
    from fastwrap._engine.workers.template import Template

# Long enough to outlast the spread between two Atari shares, as waking a core is slow and erratic.
_SPIN_SECONDS = 1e-3

_held_parent_pipes: "weakref.WeakSet[Connection[Any, Any]]" = weakref.WeakSet()


def _drop_parent_pipes() -> None:
    for parent_pipe in list(_held_parent_pipes):
        parent_pipe.close()


if hasattr(os, "register_at_fork"):
    # A forked copy of the parent, such as a data loader, must not keep its workers alive.
    os.register_at_fork(after_in_child=_drop_parent_pipes)


def spin_seconds(n_processes: int) -> float:
    """How long so many processes may spin before they sleep: not at all without a core each."""
    return _SPIN_SECONDS if n_processes <= usable_cores() else 0.0


class Share:
    """The envs of one worker, and of its replacements.

    A pool keeps none of these. It lives until it is closed, and a factory may lead back to the
    batch, which must be free to become garbage and so close the pool.
    """

    def __init__(self, assignment: Assignment, env_fns: Mapping[int, EnvFactory]) -> None:
        self.assignment, self.env_fns = assignment, env_fns
        self.factories = launch.PickledFactories([env_fns[env] for env in assignment.ids])


class Pool:
    """Owns the shared memory, the completion counter and the workers. ``close`` releases all."""

    def __init__(
        self,
        layout: Layout,
        variables: list[dict[str, str]],
        env_fns: Mapping[int, EnvFactory],
        packed_program: bytes | None,
    ) -> None:
        """``variables`` has an entry for each of the workers that are planned."""
        launch.leave_if_unguarded()
        self._layout = replace(layout, worker_env=None)  # It may lead back to the batch too.
        self.start_method = layout.start_method or launch.default_start_method()
        if self.start_method == "forkserver" and any(variables):
            self.start_method = "spawn"  # The server may have imported a simulator already.
        self._pickling = Pickling.before_fork() if self.start_method == "fork" else Pickling()
        self._packed_program = packed_program
        self._program_region: tuple[int, int] | None = None
        with clear_mpi_env_vars():
            self._surroundings = Surroundings(dict(os.environ), os.getcwd(), list(sys.path))
        self._mailboxes: list[Array] = []
        self._pid = os.getpid()
        self._has_futex = _core.HAS_FUTEX and not portable_only()
        #: By index, the latest worker.
        self.workers: dict[int, WorkerShard] = {}
        self._worker_sockets: dict[int, socket.socket | None] = {}
        self._template: Template | None = None
        with ExitStack() as stack:
            self.file = SharedFile.create()
            stack.callback(self.file.close)
            self._memory = self.allocate(mailbox.COMMON_BYTES)
            self._parent_pipe, held = map(stack.enter_context, multiprocessing.Pipe(duplex=False))
            _held_parent_pipes.add(held)
            listening, self._signalling = self._socket_pair()
            stack.callback(_close, listening, self._signalling)
            #: Is signalled once for each reply.
            self.counter = _core.CompletionCounter(mailbox.main_counter(self._memory), listening)
            # With a worker on every core, this process sleeps. It is woken on a core where a worker
            # spins and gives way, which takes far less time than waking a core that is idle.
            self.counter.spin = spin_seconds(len(variables) + 1)
            self._spin = spin_seconds(len(variables)), not self.counter.spin
            self.broadcast = mailbox.broadcast(self._memory) if self._has_futex else None
            if self.start_method == "fork" and layout.restart:
                from fastwrap._engine.workers import template  # Windows cannot import it.

                with launch.launching("fork") as start:
                    work = partial(self._work_in_fork, env_fns)
                    self._template = template.Template(start, work, self._parent_pipe)
                    stack.callback(self._template.close)
            self._resources = stack.pop_all()

    def allocate(self, size: int) -> Array:
        """New shared bytes. The buffers must be the last to be allocated here."""
        self._last_offset = self.file.reserve(size)
        return self.file.map(self._last_offset, size)

    def assign(self, shares: list[range], variables: list[dict[str, str]]) -> list[Assignment]:
        """Make room for more workers, with these env ids."""
        first, size = len(self._mailboxes), mailbox.MAILBOX_BYTES
        self._mailboxes += list(self.allocate(len(shares) * size).reshape(-1, size))
        return [
            Assignment(first + place, list(ids), self._last_offset + place * size, variables[place])
            for place, ids in enumerate(shares)
        ]

    def start(self, share: Share) -> WorkerShard:
        """Start the worker for this share, or its replacement."""
        index, ids, _, variables = share.assignment
        box = mailbox.Mailbox(self._memory, self._mailboxes[index])
        if index in self.workers:
            self.workers[index].close(force=True)
            _close(self._worker_sockets[index])
            box.clear()
        box.current_env[0] = ids[0]
        factories = share.factories = share.factories.for_next_start()
        with launch.launching(self.start_method) as start:
            listening, signalling = self._socket_pair()
            self._worker_sockets[index] = signalling
            try:
                if self.start_method == "fork":
                    handle, pickling = self._fork(start, share, listening), self._pickling
                else:
                    with launch.passing_on(self._surroundings.environ | variables):
                        arguments = self._arguments(share.assignment, listening)
                        handle = start(main.main, arguments, factories)
                    pickling = factories.pickling
            finally:
                _close(listening)
            process, layout = WorkerProcess(handle), self._layout
            its_counter = _core.CompletionCounter(
                box.counter, signalling, broadcast=self.broadcast, index=index
            )
            translate = partial(self._translate, factories.pickled)
            self.workers[index] = WorkerShard(
                ids, process, box, its_counter, self.counter, pickling, translate, layout
            )
        return self.workers[index]

    def check_sendable(self, values: list[Any]) -> None:
        wire.check_sendable(values, self._pickling)

    def close(self) -> None:
        workers, self.workers = self.workers, {}
        with self._resources:
            self._resources.callback(_close, *self._worker_sockets.values())
            close_all(workers.values())

    def _fork(
        self, start: Callable[..., BaseProcess], share: Share, own_socket: socket.socket | None
    ) -> BaseProcess:
        if not (self._template and share.assignment.number in self.workers):
            return start(self._work_in_fork, share.env_fns, share.assignment, own_socket)
        try:
            return self._template.fork(share.assignment, own_socket)
        except (EOFError, ConnectionError):
            raise WorkerError(
                "a worker cannot be replaced, as the process that replacements are forked from has "
                "been killed. start_method='fresh' needs no such process",
                env_index=share.assignment.ids[0],
            ) from None

    def _work_in_fork(
        self,
        env_fns: Mapping[int, EnvFactory],
        assignment: Assignment,
        own_socket: socket.socket | None,
    ) -> None:
        gc.freeze()  # The main process's garbage, such as an open file, is not ours to close.
        own = [env_fns[env] for env in assignment.ids]
        main.main(self._arguments(assignment, own_socket), (own, self._pickling))

    def _arguments(
        self, assignment: Assignment, own_socket: socket.socket | None
    ) -> mailbox.WorkerArguments:
        return mailbox.WorkerArguments(
            assignment,
            self._surroundings,
            self.file,
            self._pid,
            self._parent_pipe,
            self._signalling,
            own_socket,
            self._spin,
            keeps_time=self._layout.timeout is not None,
            batch_seed=self._layout.batch_seed,
        )

    def _socket_pair(self) -> tuple[socket.socket | None, socket.socket | None]:
        return (None, None) if self._has_futex else socket.socketpair()

    def _translate(self, factories: bytes | None, request: Build | Attach) -> Unpack | MapBuffers:
        if isinstance(request, Build):
            return Unpack(request.is_replacement, factories, self._share_program())
        return MapBuffers.of(request, self._last_offset)

    def _share_program(self) -> tuple[int, int] | None:
        """First called while the workers start. A peer's start method carries no settings."""
        if self._program_region is None and self.start_method != "fork":
            layout = self._layout
            is_ours = layout.is_from_make or layout.caller_steps or self.start_method == "fresh"
            packed = self._packed_program or program.pack(with_settings=is_ours)
            self.allocate(len(packed)).data[:] = packed
            self._packed_program, self._program_region = None, (self._last_offset, len(packed))
        return self._program_region


def _close(*wires: socket.socket | None) -> None:
    for each in wires:
        if each is not None:
            each.close()
