"""The workers of one engine, and what they share."""

import multiprocessing
import os
import socket
import warnings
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
from fastwrap._engine.system import portable_only, usable_cores
from fastwrap._engine.workers import launch, mailbox, main, registry, wire
from fastwrap._engine.workers.alarms import AlarmedShard
from fastwrap._engine.workers.memory import SharedFile
from fastwrap._engine.workers.pickling import Pickling
from fastwrap._engine.workers.process import WorkerProcess
from fastwrap._engine.workers.shard import WorkerShard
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


def spin_seconds(n_workers: int) -> float:
    """How long a process may spin before it sleeps: not at all if another needs its core."""
    return _SPIN_SECONDS if n_workers + 1 <= usable_cores() else 0.0


class Share:
    """The envs of one worker, and of its replacements.

    A pool keeps none of these. It lives until it is closed, and a factory may lead back to the
    batch, which must be free to become garbage and so close the pool.
    """

    def __init__(self, index: int, ids: range, env_fns: Mapping[int, EnvFactory]) -> None:
        self.index, self.ids = index, list(ids)
        self.env_fns = [env_fns[env] for env in ids]
        self.factories = launch.PickledFactories(self.env_fns)


class Pool:
    """Owns the shared memory, the completion counter and the workers. ``close`` releases all."""

    def __init__(self, layout: Layout, shares: list[Share], specs: bytes | None) -> None:
        launch.leave_if_unguarded()
        self._n_workers, self._spin = len(shares), spin_seconds(len(shares))
        self._variables = [layout.variables_of(share.index) for share in shares]
        self._layout = replace(layout, worker_env=None)  # It may lead back to the batch too.
        self.start_method = layout.start_method or launch.default_start_method()
        if self.start_method == "forkserver" and any(self._variables):
            self.start_method = "spawn"  # The server may have imported a simulator already.
        self._pickling = Pickling.before_fork() if self.start_method == "fork" else Pickling()
        self._registry = b"" if self.start_method == "fork" else specs or registry.pack()
        self._pid = os.getpid()
        self._has_futex = _core.HAS_FUTEX and not portable_only()
        #: By index, the latest worker.
        self.workers: dict[int, WorkerShard] = {}
        self._worker_sockets: dict[int, socket.socket | None] = {}
        self._template: Template | None = None
        with ExitStack() as stack:
            self.file = SharedFile.create()
            stack.callback(self.file.close)
            self._memory = self.allocate(mailbox.bytes_for(len(shares)))
            self._parent_pipe, held = map(stack.enter_context, multiprocessing.Pipe(duplex=False))
            _held_parent_pipes.add(held)
            listening, self._signalling = self._socket_pair()
            stack.callback(_close, listening, self._signalling)
            #: Is signalled once for each reply.
            self.counter = _core.CompletionCounter(
                mailbox.main_counter(self._memory), listening, self._spin
            )
            self.broadcast = mailbox.broadcast(self._memory) if self._has_futex else None
            if self.start_method == "fork" and layout.restart:
                from fastwrap._engine.workers import template  # Windows cannot import it.

                with launch.launching("fork") as start:
                    works = [partial(self._work_in_fork, share) for share in shares]
                    self._template = template.Template(start, works, self._parent_pipe)
                    stack.callback(self._template.close)
            self._resources = stack.pop_all()

    def allocate(self, size: int) -> Array:
        """New shared bytes. The buffers must be the last to be allocated here."""
        self._last_offset = self.file.reserve(size)
        return self.file.map(self._last_offset, size)

    def start(self, share: Share) -> WorkerShard:
        """Start the worker for this share, or its replacement."""
        index, ids = share.index, share.ids
        box = mailbox.Mailbox(self._memory, index)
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
                    with launch.passing_on(self._variables[index]):
                        handle = start(main.main, self._arguments(share, listening), factories)
                    pickling = factories.pickling
            finally:
                _close(listening)
            process, layout = WorkerProcess(handle), self._layout
            its_counter = _core.CompletionCounter(
                box.counter, signalling, broadcast=self.broadcast, index=index
            )
            translate = partial(self._translate, factories.pickled)
            self.workers[index] = AlarmedShard(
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
        if self._template and share.index in self.workers:
            try:
                return self._template.fork(share.index, own_socket)
            except (EOFError, ConnectionError):
                self._template = None
                warnings.warn(
                    "the process that replacements are forked from has been killed. They are now "
                    "forked from the script, so their factories see whatever it has changed",
                    RuntimeWarning,
                    stacklevel=2,
                )
        return start(self._work_in_fork, share, own_socket)

    def _work_in_fork(self, share: Share, own_socket: socket.socket | None) -> None:
        main.main(self._arguments(share, own_socket), (share.env_fns, self._pickling))

    def _arguments(self, share: Share, own_socket: socket.socket | None) -> mailbox.WorkerArguments:
        return mailbox.WorkerArguments(
            self.file,
            (share.index, self._n_workers),
            share.ids,
            self._pid,
            self._parent_pipe,
            self._signalling,
            own_socket,
            self._spin,
            keeps_time=self._layout.timeout is not None,
            variables=self._variables[share.index],
        )

    def _socket_pair(self) -> tuple[socket.socket | None, socket.socket | None]:
        return (None, None) if self._has_futex else socket.socketpair()

    def _translate(self, factories: bytes | None, request: Build | Attach) -> Unpack | MapBuffers:
        if isinstance(request, Build):
            return Unpack(request.is_replacement, factories, self._registry)
        return MapBuffers.of(request, self._last_offset)


def _close(*wires: socket.socket | None) -> None:
    for each in wires:
        if each is not None:
            each.close()
