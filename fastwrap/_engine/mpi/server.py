"""The main loop of a serving rank."""

import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fastwrap._engine.mpi.link import MAX_SLEEP, Backoff, Link
from fastwrap._engine.mpi.protocol import SHUTDOWN_TAG
from fastwrap._engine.mpi.relay import Relay
from fastwrap._engine.workers.signals import FOR_THE_MAIN_PROCESS

# The shortest sleep while workers are stepping, as each poll takes a core from one of them.
_BUSY_SLEEP = 2.5e-4


def serve(comm: Any) -> None:
    """Run the envs that rank 0 asks for, until it asks this rank to stop."""
    with _ignoring_signals(), _collecting_warnings() as kept:
        _Server(Link(comm, 0, None), kept).run()


class _Server:
    def __init__(self, link: Link, warnings: list[str]) -> None:
        self._link, self._warnings, self._backoff = link, warnings, Backoff()
        self._relays: dict[int, Relay] = {}  # By tag.
        self._folder, self._is_stopping = Path.cwd(), False

    def run(self) -> None:
        while self._relays or not self._is_stopping:
            while message := self._link.peek():
                self._link.pop()
                self._deliver(*message)
            for tag, relay in list(self._relays.items()):
                if relay.has_pending:
                    relay.progress()
                    if not relay.has_pending:
                        self._backoff.begin_wait()
                if relay.has_closed:
                    del self._relays[tag]
            self._sleep()
        self._link.send(SHUTDOWN_TAG, b"")
        while not self._link.flush():
            time.sleep(MAX_SLEEP)

    def _deliver(self, tag: int, data: bytearray) -> None:
        self._backoff.begin_wait()
        if tag == SHUTDOWN_TAG:
            self._is_stopping = True
            for relay in self._relays.values():
                relay.is_closing = True
            return
        if tag not in self._relays:
            self._relays[tag] = Relay(self._link, tag, self._warnings, self._folder)
        self._relays[tag].receive(data)

    def _sleep(self) -> None:
        """Only one batch's workers can end the sleep, so it is short if more may happen."""
        busy = next((relay for relay in self._relays.values() if relay.has_pending), None)
        if busy is None or self._link.is_in_transit:
            time.sleep(self._backoff.next_sleep())
        elif len(self._relays) > 1 or busy.expects_a_request:
            busy.sleep(max(self._backoff.next_sleep(), _BUSY_SLEEP))
        else:
            busy.sleep(MAX_SLEEP)


@contextmanager
def _ignoring_signals() -> Iterator[None]:
    """A launcher signals every rank, but the script's handler on rank 0 may still need its envs."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (*FOR_THE_MAIN_PROCESS, signal.SIGTERM):
                usual = signal.signal(number, lambda *_: None) or signal.SIG_DFL
                stack.callback(signal.signal, number, usual)
        yield


@contextmanager
def _collecting_warnings() -> Iterator[list[str]]:
    """Collect the engine's warnings, so that rank 0 can issue them under the script's filters."""
    kept: list[str] = []
    with warnings.catch_warnings():
        show = warnings.showwarning

        def keep(message: Warning | str, category: type[Warning], *where: Any) -> None:
            if category is RuntimeWarning:
                kept.append(str(message))
            else:
                show(message, category, *where)

        warnings.simplefilter("always", RuntimeWarning)
        warnings.showwarning = keep  # type: ignore[assignment]
        yield kept
