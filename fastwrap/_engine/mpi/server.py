"""The life of a serving rank."""

import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fastwrap._engine.mpi.letters import FAREWELL
from fastwrap._engine.mpi.link import Link
from fastwrap._engine.mpi.pace import LONGEST_NAP, Pace
from fastwrap._engine.mpi.relay import Relay
from fastwrap._engine.workers.signals import FOR_THE_MAIN_PROCESS

# While workers are stepping, a look takes a core from one of them.
_BUSY_NAP = 2.5e-4


def serve(comm: Any) -> None:
    """Run the envs that rank 0 asks for, until it says farewell."""
    with _leaving_signals_to_the_learner(), _keeping_warnings() as kept:
        _Server(Link(comm, 0, None), kept).run()


class _Server:
    def __init__(self, link: Link, warnings: list[str]) -> None:
        self._link, self._warnings, self._pace = link, warnings, Pace()
        self._relays: dict[int, Relay] = {}  # By tag.
        self._home, self._is_leaving = Path.cwd(), False

    def run(self) -> None:
        while self._relays or not self._is_leaving:
            while message := self._link.peek():
                self._link.pop()
                self._deliver(*message)
            for tag, relay in list(self._relays.items()):
                if relay.owes_a_reply:
                    relay.work()
                    if not relay.owes_a_reply:
                        self._pace.begin_wait()
                if relay.has_closed:
                    del self._relays[tag]
            self._sleep()
        self._link.send(FAREWELL, b"")
        while not self._link.flush():
            time.sleep(LONGEST_NAP)

    def _deliver(self, tag: int, message: bytearray) -> None:
        self._pace.begin_wait()
        if tag == FAREWELL:
            self._is_leaving = True
            for relay in self._relays.values():
                relay.is_closing = True
            return
        if tag not in self._relays:
            self._relays[tag] = Relay(self._link, tag, self._warnings, self._home)
        self._relays[tag].take(message)

    def _sleep(self) -> None:
        """One batch's workers can wake this process. Any other news has to be looked for."""
        busy = next((relay for relay in self._relays.values() if relay.owes_a_reply), None)
        if busy is None or self._link.is_in_transit:
            time.sleep(self._pace.nap())
        elif len(self._relays) > 1 or busy.expects_a_request:
            busy.sleep(max(self._pace.nap(), _BUSY_NAP))
        else:
            busy.sleep(LONGEST_NAP)


@contextmanager
def _leaving_signals_to_the_learner() -> Iterator[None]:
    """A launcher signals every rank. The script decides what follows, and may need its envs yet."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (*FOR_THE_MAIN_PROCESS, signal.SIGTERM):
                usual = signal.signal(number, lambda *_: None) or signal.SIG_DFL
                stack.callback(signal.signal, number, usual)
        yield


@contextmanager
def _keeping_warnings() -> Iterator[list[str]]:
    """The engine's warnings are for the script, and for its filters."""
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
