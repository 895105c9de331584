"""Starting worker processes."""

import multiprocessing
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing import forkserver, resource_tracker, spawn
from multiprocessing.context import get_spawning_popen
from multiprocessing.process import BaseProcess
from typing import Any

from fastwrap._engine.imports import imports_under_way
from fastwrap._engine.system import clear_mpi_env_vars
from fastwrap._engine.workers import signals
from fastwrap._engine.workers.pickling import Pickling
from fastwrap._utils.types import EnvFactory

WORKER_NAME = "fastwrap-worker"

#: The exit status of a worker that found itself running its parent's unguarded script.
UNGUARDED_STATUS = 87
GUARD_ADVICE = (
    "A worker imports the modules that its envs come from, and the main script too unless "
    "start_method is 'fresh'. So those must make envs only under `if __name__ == '__main__':`"
)


class _ProcessWide:
    """What all threads share in starting workers. A forked process begins it anew."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        # A fork server of our own. It is born with signals blocked, so none that is meant for the
        # main process ends it or a starting worker. Other libraries must not inherit that.
        self.server = forkserver.ForkServer()


_process_wide = _ProcessWide()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process_wide.__init__)  # type: ignore[misc]


def default_start_method() -> str:
    """SB3's default, where the main script can be imported again."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    if script is not None and not os.path.isfile(script):  # It was read from standard input.
        return "fresh"
    return "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"


def leave_if_unguarded() -> None:
    """In a worker that is importing the script or a module, exit quietly: the parent explains.

    Each of its own workers would import the same, and start more, without end.
    """
    process = multiprocessing.current_process()
    is_importing = getattr(process, "_inheriting", False) or imports_under_way()
    if process.name == WORKER_NAME and is_importing:
        os._exit(UNGUARDED_STATUS)


def let_fork_server_go() -> None:
    """In a worker: let the server end with the main process, and not wait for its children.

    Job control continues a stopped worker only once its parent, the server, is gone.
    """
    server: Any = forkserver._forkserver
    if server._forkserver_pid is None and server._forkserver_alive_fd is not None:
        os.close(server._forkserver_alive_fd)
        server._forkserver_alive_fd = None


@contextmanager
def launching(method: str) -> Iterator[Callable[..., BaseProcess]]:
    """Gives ``start(target, *arguments)``. Ctrl-C is put off until the block ends.

    The method "fresh" is spawn, without importing the main script again.
    """
    context: Any = multiprocessing.get_context("spawn" if method == "fresh" else method)

    def start(target: Callable[..., None], *arguments: Any) -> BaseProcess:
        process: BaseProcess = context.Process(None, target, WORKER_NAME, arguments, daemon=True)
        try:
            process.start()
        except (EOFError, ConnectionError) as error:
            raise RuntimeError(f"the worker exited as it started. {GUARD_ADVICE}") from error
        return process

    with _process_wide.lock, signals.held(), clear_mpi_env_vars(), ExitStack() as stack:
        if method != "fork" and sys.platform != "win32":
            with signals.held():  # Starting the tracker unblocks some signals.
                resource_tracker.ensure_running()
        # multiprocessing forbids a daemon to have children, lest they be orphaned. Ours cannot be.
        current = multiprocessing.current_process()
        stack.callback(setattr, current, "daemon", current.daemon)
        current.daemon = False
        if method == "fresh":
            stack.enter_context(_for_this_thread(spawn, "get_preparation_data", _without_script))
        elif method == "forkserver":
            stack.enter_context(_for_this_thread(forkserver, "connect_to_new_process", _own_server))
        yield start


@contextmanager
def passing_on(variables: Mapping[str, str]) -> Iterator[None]:
    """A process that is spawned in this block has these variables from its first instruction.

    multiprocessing can give a child no environment but that of this process.
    """
    with ExitStack() as stack:
        for name, value in variables.items() - os.environ.items():
            if name in os.environ:
                stack.callback(os.environ.update, {name: os.environ[name]})
            else:
                stack.callback(os.environ.pop, name, None)
            os.environ[name] = value
        yield


@contextmanager
def _for_this_thread(owner: Any, name: str, ours: Callable[..., Any]) -> Iterator[None]:
    """Turn this thread's calls of a function of multiprocessing into ``ours(theirs, ...)``."""
    theirs, thread, is_own = getattr(owner, name), threading.get_ident(), name in vars(owner)

    def either(*arguments: Any) -> Any:
        return ours(theirs, *arguments) if threading.get_ident() == thread else theirs(*arguments)

    setattr(owner, name, either)
    try:
        yield
    finally:
        if is_own:
            setattr(owner, name, theirs)
        else:
            delattr(owner, name)


def _without_script(get_data: Callable[[str], dict[str, Any]], name: str) -> dict[str, Any]:
    return {key: value for key, value in get_data(name).items() if not key.startswith("init_main")}


def _own_server(connect: Any, descriptors: list[int]) -> Any:
    server = _process_wide.server
    server.set_forkserver_preload(connect.__self__._preload_modules)
    return server.connect_to_new_process(descriptors)


class PickledFactories:
    """Pickles the factories while the process starts, and arrives there as None.

    Only at that moment can multiprocessing's locks and queues be pickled. The bytes then go by the
    channel, where neither their size nor a failure to load them can hang the start.
    """

    def __init__(self, env_fns: Sequence[EnvFactory]) -> None:
        self._env_fns, self.pickling = env_fns, Pickling()
        self.pickled: bytes | None = None
        self._holds_descriptors = False

    def for_next_start(self) -> "PickledFactories":
        """The same bytes, as the factories' values may have changed since they were given.

        But a descriptor is handed to one process by pickling it, and so must be pickled again.
        """
        return PickledFactories(self._env_fns) if self._holds_descriptors else self

    def __reduce__(self) -> tuple[Any, ...]:
        if self.pickled is None:
            self.pickled = self._pickle()
        return pickle.loads, (pickle.dumps(None),)

    def _pickle(self) -> bytes:
        def hand_over(duplicate: Callable[[int], int], descriptor: int) -> int:
            self._holds_descriptors = True
            return duplicate(descriptor)

        try:
            with _for_this_thread(get_spawning_popen(), "duplicate_for_child", hand_over):
                return self.pickling.dumps_first(self._env_fns)
        except Exception as error:
            raise TypeError(
                f"an env factory cannot be sent to a worker ({error}). Have it create what it "
                "needs when it is called, or pass start_method='fork'"
            ) from error
