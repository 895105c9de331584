"""Keeping a worker clear of the signals and the job control that are meant for its main process.

A worker leads a process group of its own. So Ctrl-C and a signal to the job's group reach neither
it nor the programs that its envs start, and one signal ends them all. On Windows a job object
stands in for the group.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fastwrap import _core
from fastwrap._engine.system import portable_only

if sys.platform != "win32":
    import fcntl
    import termios

_Handlers = dict[int, Any]


def _existing(*names: str) -> set[int]:
    return {getattr(signal, name) for name in names if hasattr(signal, name)}


# A job scheduler sends these to every process of a job, whatever its group.
FOR_THE_MAIN_PROCESS = _existing("SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_HELD = FOR_THE_MAIN_PROCESS | _existing(
    "SIGTERM", "SIGQUIT", "SIGTSTP", "SIGALRM", "SIGXCPU", "SIGPROF", "SIGVTALRM", "SIGPWR"
)
_HELD |= set(range(getattr(signal, "SIGRTMIN", 0), getattr(signal, "SIGRTMAX", -1) + 1))


class _Deferring:
    """A handler that only notes its signal, for a while in the place of the ``usual`` one."""

    def __init__(self, usual: Any) -> None:
        self.usual, self.was_called = usual, False

    def __call__(self, *_: object) -> None:
        self.was_called = True


@contextmanager
def held() -> Iterator[None]:
    """Put off signals while a worker starts. It is born with them blocked, until ``detach``."""
    handler = signal.getsignal(signal.SIGINT)
    deferring = _Deferring(handler)
    # Another thread may take the signal, and Python would then raise it in the main one.
    can_defer = callable(handler) and threading.current_thread() is threading.main_thread()
    if sys.platform != "win32":
        before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        if can_defer:
            signal.signal(signal.SIGINT, deferring)
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_BLOCK, _HELD)
        yield
    finally:
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        if can_defer:
            signal.signal(signal.SIGINT, handler)
        if deferring.was_called:
            signal.raise_signal(signal.SIGINT)


def detach(on_sigterm: Callable[..., None], start_thread: Callable[[], None]) -> None:
    """In a new worker: leave the main process's group, and drop what was sent to that meanwhile.

    ``start_thread`` is called while signals are still blocked, so that its thread never takes one.
    """
    signal.set_wakeup_fd(-1)  # After a fork, it would be the main process's event loop's.
    _core.lead_group()
    if sys.platform != "win32":
        _leave_job_control()
    # A handler that does nothing, as SIG_IGN would pass on to the programs that envs start.
    ours: _Handlers = {
        **dict.fromkeys(FOR_THE_MAIN_PROCESS, _do_nothing),
        signal.SIGTERM: on_sigterm,
    }
    usual: _Handlers = {
        number: signal.signal(number, signal.SIG_IGN) or signal.SIG_DFL for number in _HELD
    }
    while isinstance(usual[signal.SIGINT], _Deferring):  # A forked worker was born inside ``held``.
        usual[signal.SIGINT] = usual[signal.SIGINT].usual
    for number, handler in (usual | ours).items():
        signal.signal(number, handler)
    start_thread()
    if sys.platform != "win32":
        _restore_in_forks(ours, usual)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _HELD)


def continue_when_closed(parent_pipe: int) -> None:
    """Have Linux send SIGCONT when the main process is gone, as a stopped worker cannot tell.

    Elsewhere that is left to job control, which continues a group once it has been orphaned.
    """
    if sys.platform == "linux" and not portable_only():
        with suppress(OSError):  # There is no /proc.
            # An open file has one owner, so the pipe that every worker shares is opened anew.
            own = os.open(f"/proc/self/fd/{parent_pipe}", os.O_RDONLY | os.O_NONBLOCK)
            fcntl.fcntl(own, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(own, fcntl.F_SETSIG, signal.SIGCONT)
            fcntl.fcntl(own, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)


def _restore_in_forks(ours: _Handlers, usual: _Handlers) -> None:
    """A process that an env forks is no worker, and the env may count on a signal to end it.

    Signals are blocked across the fork, because Python forgets one that a new child has caught.
    """
    forking = threading.local()

    def block() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, ours)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def restore() -> None:
        for number, handler in ours.items():
            if signal.getsignal(number) is handler:  # The env may have put its own in its place.
                signal.signal(number, usual[number])
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore)


def _leave_job_control() -> None:
    """A group in the background is stopped when it uses its controlling terminal, so have none.

    The standard streams still lead to the terminal, and are then free to use. ``/dev/tty`` is not,
    so ``sys.stdin``, which multiprocessing has closed, is opened on the terminal in its place.
    """
    with suppress(OSError):  # There is no terminal.
        terminal = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY)
        fcntl.ioctl(terminal, termios.TIOCNOTTY)
        sys.stdin = os.fdopen(terminal)


def _do_nothing(*_: object) -> None:
    pass
