"""Starting worker processes."""

import multiprocessing
import os
import pickle
import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from typing import Any

import cloudpickle

from fastwrap._checks import one_of
from fastwrap._engine import child
from fastwrap._engine.system import clear_mpi_env_vars
from fastwrap._types import EnvFactory

_WORKER_NAME = "fastwrap-worker"

#: The exit status of a worker that found itself running its parent's unguarded script.
UNGUARDED_STATUS = 87
GUARD_ADVICE = (
    "Workers import the main script again, so it must make its envs under "
    "`if __name__ == '__main__':`. Add that guard, or pass start_method='fresh'"
)


class CloudpickleWrapper:
    """Carries ``var`` to another process by cloudpickle, which handles lambdas and closures."""

    def __init__(self, var: Any = None, *, x: Any = None) -> None:
        self.var = var if x is None else x

    @property
    def x(self) -> Any:
        """baselines' name for ``var``."""
        return self.var

    def __getstate__(self) -> bytes:
        pickled: bytes = cloudpickle.dumps(self.var)
        return pickled

    def __setstate__(self, pickled: bytes) -> None:
        self.var = pickle.loads(pickled)


def choose_start_method(name: str | None) -> str:
    """Check a start method, or pick SB3's default where the main script can be imported again.

    "fresh" is spawn without that import: workers get only what the factories carry.
    """
    available = multiprocessing.get_all_start_methods()
    if name is not None:
        return one_of("start_method", name, *available, "fresh")
    script = getattr(sys.modules["__main__"], "__file__", None)
    if script is not None and not os.path.isfile(script):  # It was read from standard input.
        return "fresh"
    return "forkserver" if "forkserver" in available else "spawn"


def leave_if_unguarded() -> None:
    """In a worker that is still importing the main script, exit quietly: the parent explains."""
    process = multiprocessing.current_process()
    if process.name == _WORKER_NAME and getattr(process, "_inheriting", False):
        os._exit(UNGUARDED_STATUS)


def start(
    method: str, link: child.Link, env_fns: Sequence[EnvFactory]
) -> tuple[BaseProcess, bytes | None]:
    """Start a worker. Returns it, and the pickled factories unless it inherited them."""
    context: Any = multiprocessing.get_context("spawn" if method == "fresh" else method)
    parcel = _Parcel(env_fns)
    arguments = (link, env_fns if method == "fork" else parcel)
    process = context.Process(target=child.main, args=arguments, name=_WORKER_NAME, daemon=True)
    with clear_mpi_env_vars(), _as_parent(hide_script=method == "fresh"):
        try:
            process.start()
        except (EOFError, ConnectionError) as error:
            raise RuntimeError(f"the worker exited as it started. {GUARD_ADVICE}") from error
    return process, parcel.pickled


class _Parcel:
    """Pickles the factories while the process starts, and arrives there as None.

    Only at that moment can multiprocessing's locks and queues be pickled. The bytes then go by the
    channel, where neither their size nor a failure to load them can hang the start.
    """

    def __init__(self, env_fns: Sequence[EnvFactory]) -> None:
        self._env_fns = env_fns
        self.pickled: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            self.pickled = cloudpickle.dumps(self._env_fns)
        except Exception as error:
            raise TypeError(
                f"an env factory cannot be sent to a worker ({error}). Have it create what it "
                "needs when it is called, or pass start_method='fork'"
            ) from error
        return pickle.loads, (pickle.dumps(None),)


@contextmanager
def _as_parent(*, hide_script: bool) -> Iterator[None]:
    # multiprocessing forbids a daemon to have children, lest they be orphaned. Ours cannot be.
    process, script = multiprocessing.current_process(), sys.modules["__main__"]
    was_daemon, process.daemon = process.daemon, False
    if hide_script:
        # The stand-in has the script's names, for pickle, but not the file it came from.
        stand_in = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(stand_in).update(vars(script), __spec__=None, __file__=None)
    try:
        yield
    finally:
        process.daemon, sys.modules["__main__"] = was_daemon, script
