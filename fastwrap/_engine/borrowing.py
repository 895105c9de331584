"""Stepping envs that exist already in forked workers, and taking their state back.

A fork has the envs as they are, open logs included, so no factory runs again. The originals wait in
the main process, where a snapshot of each fork's env later brings them up to date.
"""

import io
from dataclasses import dataclass
from typing import Any

from fastwrap._checkpoint.snapshots import packing
from fastwrap._simulators import simulator_of
from fastwrap._utils.references import reachable
from fastwrap._utils.types import Env

# These snapshots never leave the process's own workers.
_LIMITS = packing.Limits(trust=True, max_expansion=1 << 62)


@dataclass(frozen=True)
class Borrowed:
    """The factory of an env that has another owner. A runner does not close such an env."""

    env: Env

    def __call__(self) -> Env:
        return self.env


def flush_files(env: Env) -> None:
    """A fork would write a buffer's text a second time, and it exits without writing its own."""
    for each in reachable(env):
        if issubclass(type(each), io.IOBase) and not each.closed and each.writable():
            each.flush()


def export_state(env: Env) -> tuple[bytes, Any]:
    """All that a reader of ``env`` could see. Raises InexactError."""
    flush_files(env)
    return packing.dumps({"env": env}), simulator_of(env.unwrapped).export_derived(env.unwrapped)


def import_state(env: Env, snapshot: bytes, derived: Any) -> None:
    packing.restore({"env": env}, snapshot, _LIMITS)
    simulator_of(env.unwrapped).import_derived(env.unwrapped, derived)
