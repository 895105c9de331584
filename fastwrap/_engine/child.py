"""The life of a worker process.

A request is ``(command, *arguments)``. A reply is ``(True, dict of results)``, or ``(False,
Failure)``. Every request gets one reply, but for "close".
"""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from fastwrap import _core
from fastwrap._engine.buffers import Buffers
from fastwrap._engine.failure import Failure
from fastwrap._engine.memory import SharedFile
from fastwrap._engine.runner import CALLS, Request, Runner
from fastwrap._engine.system import clear_mpi_env_vars
from fastwrap._logs.writer import resuming_logs
from fastwrap._types import EnvFactory, Space

_IDLE_SECONDS = 3600.0


class Link(NamedTuple):
    """What ties a worker to its parent."""

    file: SharedFile
    mailbox_offset: int
    bell: "Connection[Any, Any] | None"
    lifeline: "Connection[Any, Any]"
    spin: float
    rows: slice


class _Terminated(BaseException):
    """SIGTERM arrived. Nothing but ``main`` catches this."""


def main(link: Link, inherited_fns: Sequence[EnvFactory] | None) -> None:
    session = _Session(link, inherited_fns)
    terminated = False
    with clear_mpi_env_vars():
        try:
            _detach(link)
            session.serve()
        except (
            _Terminated,
            EOFError,
            ConnectionError,
        ):  # The last two: the bell's far end is gone.
            terminated = True
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            session.runner.close()
        except Exception:
            traceback.print_exc()
    if terminated:  # Die of the signal, so that the exit status names it.
        sys.stdout.flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if sys.platform != "win32":  # The parent may be gone, so take the envs' children along.
            os.killpg(os.getpid(), signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)


def _detach(link: Link) -> None:
    """Leave Ctrl-C to the parent, and arrange never to outlive it."""
    # A daemon may not have children, but envs may. The flag was only for the parent's exit.
    multiprocessing.current_process().daemon = False
    # A handler, as SIG_IGN would be inherited by the programs that envs start.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, _raise_terminated)
    if sys.platform == "win32":
        lifeline = multiprocessing.parent_process().sentinel
    else:
        os.setpgid(0, 0)  # One signal then ends this worker and whatever its envs started.
        lifeline = link.lifeline.fileno()
    threading.Thread(target=_core.follow_parent, args=(lifeline,), daemon=True).start()


def _raise_terminated(*_: object) -> None:
    raise _Terminated


class _Session:
    def __init__(self, link: Link, inherited_fns: Sequence[EnvFactory] | None) -> None:
        self.link, self.inherited_fns = link, inherited_fns
        mailbox = link.file.map(link.mailbox_offset, _core.MAILBOX_BYTES)
        self.channel = _core.Channel(mailbox, True, link.spin, link.bell)
        self.runner = Runner(link.rows.start, self.channel.current_env)

    def serve(self) -> None:
        while True:
            message = self.channel.receive(_IDLE_SECONDS)
            if message is None:
                continue
            try:
                request = _core.decode(message)
                if request[0] == "close":
                    return
                reply = self.answer(request)
            except _Terminated:
                raise
            except BaseException as error:
                reply = _core.encode((False, Failure.of(error, int(self.runner.current[0]))))
            self.channel.send(reply)

    def answer(self, request: Request) -> bytes:
        command, rows = request[0], self.link.rows
        if command in ("step", "reset"):
            infos, started = self.runner.run(*request)
            results = {"infos": infos, "started": started, "objects": self.buffers.objects(rows)}
        elif command in CALLS:
            results = {"results": self.runner.run(*request)}
        else:
            results = {"results": getattr(self, command)(*request[1:])}
        try:
            return _core.encode((True, results))
        except _core.Unsendable as error:
            return _core.encode((False, Failure.of_unsendable(error, rows_of(request, rows))))

    def build(self, pickled_fns: bytes | None, is_replacement: bool) -> Any:
        with resuming_logs() if is_replacement else nullcontext():
            env_fns = self.inherited_fns if pickled_fns is None else pickle.loads(pickled_fns)
            return self.runner.build(env_fns or ())

    def attach(self, space: Space, num_envs: int, offset: int, size: int, mode: str) -> None:
        self.buffers = Buffers(space, num_envs, self.link.file.map(offset, size))
        self.runner.attach(self.buffers, mode)

    def stand_in(self, seeds: list[int | None], objects: list[list[Any]]) -> None:
        self.buffers.set_objects(self.link.rows, objects)
        self.runner.stepper.stand_in(seeds)


def rows_of(request: Request, rows: slice) -> list[int]:
    """The envs that the reply to ``request`` speaks of, in order."""
    if request[0] in CALLS:
        return [row for row, _ in request[1]]
    return list(range(rows.start, rows.stop))
