"""Stepping envs that exist already in forked workers, and taking their state back.

A fork has the envs as they are, open logs included, so no factory runs again. The originals wait in
the main process, where a snapshot of each fork's env later brings them up to date.
"""

import io
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastwrap._checkpoint.snapshots import packing
from fastwrap._simulators import simulator_of
from fastwrap._utils.references import reachable
from fastwrap._utils.saving import InexactError
from fastwrap._utils.types import Env

# These snapshots never leave the process's own workers.
_LIMITS = packing.Limits(trust=True, max_expansion=1 << 62)


@dataclass(frozen=True)
class Borrowed:
    """The factory of an env that has another owner. A runner does not close such an env."""

    env: Env
    owner_pid: int
    #: By descriptor, the inodes that a fork must not keep open.
    foreign: dict[int, int]

    def __call__(self) -> Env:
        if os.getpid() != self.owner_pid:
            _let_go_of(self.foreign)
        return self.env


def lend(envs: Sequence[Env]) -> list[Borrowed]:
    """For forks that are about to be made, on Linux."""
    own = {0, 1, 2}
    for env in envs:
        flush_files(env)
        for file in _files_in(env):
            with suppress(OSError):  # It may be in memory.
                own.add(file.fileno())
    foreign = {}
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - own:
        with suppress(OSError):  # The listing's own is gone.
            if _is_waited_for(descriptor):
                foreign[descriptor] = os.fstat(descriptor).st_ino
    return [Borrowed(env, os.getpid(), foreign) for env in envs]


def flush_files(env: Env) -> None:
    """A fork would write a buffer's text a second time, and it exits without writing its own."""
    for file in _files_in(env):
        if file.writable():
            file.flush()


def export_state(env: Env) -> tuple[bytes, Any, set[int]]:
    """All that a reader of ``env`` could see. Raises InexactError."""
    flush_files(env)
    derived = simulator_of(env.unwrapped).export_derived(env.unwrapped)
    return packing.dumps({"env": env}), derived, _open_files(env)


def import_state(env: Env, snapshot: bytes, derived: Any, open_files: set[int]) -> None:
    if open_files != _open_files(env):
        raise InexactError(
            f"{env} has opened or closed a file in its worker, and cannot bring that back. Have it "
            "open its files in its constructor, or leave out --parallel"
        )
    packing.restore({"env": env}, snapshot, _LIMITS)
    simulator_of(env.unwrapped).import_derived(env.unwrapped, derived)


def _files_in(env: Env) -> list[Any]:
    return [x for x in reachable(env) if issubclass(type(x), io.IOBase) and not x.closed]


def _open_files(env: Env) -> set[int]:
    """A fork's objects have the ids of the originals."""
    return {id(file) for file in _files_in(env) if type(file) is io.FileIO}


def _is_waited_for(descriptor: int) -> bool:
    """Whether another process may wait for its closing: a pipe, a socket or a locked file."""
    is_a_stream = os.readlink(f"/proc/self/fd/{descriptor}").startswith(("pipe:", "socket:"))
    return is_a_stream or "lock:" in Path(f"/proc/self/fdinfo/{descriptor}").read_text()


def _let_go_of(descriptors: dict[int, int]) -> None:
    """Each number stays in use, as the objects that have it may yet close it."""
    with open(os.devnull, "r+b") as nothing:
        while descriptors:
            descriptor, inode = descriptors.popitem()
            with suppress(OSError):
                if os.fstat(descriptor).st_ino == inode:
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)
