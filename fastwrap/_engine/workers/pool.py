"""The workers of one engine, and what they share."""

import multiprocessing
import os
import socket
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from fastwrap import _core
from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import Attach, Build, MapBuffers, Unpack
from fastwrap._engine.shard import close_all
from fastwrap._engine.system import portable_only, usable_cores
from fastwrap._engine.workers import launch, mailbox, main, registry
from fastwrap._engine.workers.memory import SharedFile
from fastwrap._engine.workers.pickling import Pickling
from fastwrap._engine.workers.process import WorkerProcess
from fastwrap._engine.workers.shard import WorkerShard
from fastwrap._types import Array, EnvFactory

# Long enough to outlast the spread between two Atari shares, as waking a core is slow and erratic.
_SPIN_SECONDS = 1e-3

_held_lifelines: "weakref.WeakSet[Connection[Any, Any]]" = weakref.WeakSet()


def _drop_lifelines() -> None:
    for lifeline in list(_held_lifelines):
        lifeline.close()


if hasattr(os, "register_at_fork"):
    # A forked copy of the parent, such as a data loader, must not keep its workers alive.
    os.register_at_fork(after_in_child=_drop_lifelines)


def spin_seconds(n_workers: int) -> float:
    """How long a process may spin before it sleeps: not at all if another needs its core."""
    return _SPIN_SECONDS if n_workers + 1 <= usable_cores() else 0.0


class Pool:
    """Owns the shared memory, the caller's bell and the workers. ``close`` releases them all."""

    def __init__(self, layout: Layout, n_workers: int) -> None:
        launch.leave_if_unguarded()
        self._layout, self._n_workers, self._spin = layout, n_workers, spin_seconds(n_workers)
        self.start_method = layout.start_method or launch.default_start_method()
        self._pickling = Pickling.before_fork() if self.start_method == "fork" else Pickling()
        self._registry = b"" if self.start_method == "fork" else registry.pack()
        self._pid = os.getpid()
        self._has_futex = _core.HAS_FUTEX and not portable_only()
        #: By index, the latest worker.
        self.workers: dict[int, WorkerShard] = {}
        self._worker_wires: dict[int, socket.socket | None] = {}
        with ExitStack() as stack:
            self._file = SharedFile.create()
            stack.callback(self._file.close)
            self._memory = self.allocate(mailbox.bytes_for(n_workers))
            self._lifeline, held = map(stack.enter_context, multiprocessing.Pipe(duplex=False))
            _held_lifelines.add(held)
            listening, self._ringing = self._wires()
            stack.callback(_close, listening, self._ringing)
            #: Rings once for each reply.
            self.bell = _core.Bell(mailbox.callers_bell(self._memory), listening, self._spin)
            self._resources = stack.pop_all()

    def allocate(self, size: int) -> Array:
        """New shared bytes. The buffers must be the last to be allocated."""
        self._last_offset = self._file.reserve(size)
        return self._file.map(self._last_offset, size)

    def start(self, index: int, ids: list[int], env_fns: Sequence[EnvFactory]) -> WorkerShard:
        """Start the worker with this index, or its replacement."""
        box = mailbox.Mailbox(self._memory, index)
        if index in self.workers:
            self.workers[index].close(force=True)
            _close(self._worker_wires[index])
            box.clear()
        box.current_env[0] = ids[0]
        is_forked = self.start_method == "fork"
        pickling = self._pickling if is_forked else Pickling()
        parcel = launch.Parcel(env_fns, pickling)
        with launch.launching(self.start_method) as start:
            listening, ringing = self._wires()
            self._worker_wires[index] = ringing
            link = self._link(index, ids, listening)
            try:
                handle = start(main.main, link, (env_fns, pickling) if is_forked else parcel)
            finally:
                _close(listening)
            channel = _core.Channel(box.requests, box.replies, _core.Bell(box.bell, ringing))
            translate = partial(self._translate, parcel.pickled)
            self.workers[index] = WorkerShard(
                ids, WorkerProcess(handle), box, channel, self.bell, pickling, translate, self._layout
            )
        return self.workers[index]

    def check_sendable(self, values: list[Any]) -> None:
        try:
            _core.encode(values, self._pickling.dumps)
        except _core.Unsendable as error:
            raise error.as_argument_error() from error

    def close(self) -> None:
        workers, self.workers = self.workers, {}
        with self._resources:
            self._resources.callback(_close, *self._worker_wires.values())
            close_all(workers.values())

    def _link(self, index: int, ids: list[int], own_wire: socket.socket | None) -> mailbox.Link:
        return mailbox.Link(
            self._file,
            (index, self._n_workers),
            ids,
            self._pid,
            self._lifeline,
            self._ringing,
            own_wire,
            self._spin,
            keeps_time=self._layout.timeout is not None,
        )

    def _wires(self) -> tuple[socket.socket | None, socket.socket | None]:
        return (None, None) if self._has_futex else socket.socketpair()

    def _translate(self, factories: bytes | None, request: Build | Attach) -> Unpack | MapBuffers:
        if isinstance(request, Build):
            return Unpack(request.is_replacement, factories, self._registry)
        space, num_envs = request.buffers.tree.space, request.buffers.num_envs
        return MapBuffers(space, num_envs, self._last_offset, request.convention)


def _close(*wires: socket.socket | None) -> None:
    for each in wires:
        if each is not None:
            each.close()
