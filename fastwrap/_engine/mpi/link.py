"""Bytes to and from one other rank.

A blocking MPI call spins on a core, and MPI cannot wake a sleeping process. So both ends poll with
non-blocking calls, and sleep in between.
"""

import time
from collections import deque
from functools import partial
from typing import Any

from fastwrap._utils.checks import require

#: The bounds of a sleep between two polls. At the upper one, a rank uses about 1% of a core.
MIN_SLEEP, MAX_SLEEP = 2e-5, 1e-2
# A sleep lasts this fraction of the wait so far, which bounds the delay that it adds.
_SLEEP_FRACTION = 1 / 16
# A message is assumed to have arrived this far into the last sleep. At 1, sleeps never shrink.
_ARRIVAL_FRACTION = 3 / 4
# The most that the time between two polls adds to a SilenceTimer.
_MAX_POLL_GAP = 0.1


class Link:
    """Sends to rank ``peer``, and receives its messages with this ``tag``, or with None any tag.

    Ctrl-C may land anywhere. MPI must never be left with a buffer that has been freed, so requests,
    which hold their buffers, are stored by ``extend(map(...))``: no Python code runs within that.
    """

    def __init__(self, comm: Any, peer: int, tag: int | None) -> None:
        mpi = require("mpi4py.MPI", "mpi")
        self._comm, self._peer, self._status, self._buffer = comm, peer, mpi.Status(), bytearray()
        self._probe = partial(comm.Iprobe, peer, mpi.ANY_TAG if tag is None else tag, self._status)
        self._sends: deque[Any] = deque()
        self._receives: list[Any] = []  # At most one.

    @property
    def is_in_transit(self) -> bool:
        """Whether a message was on its way, in either direction, at the last ``peek``."""
        return bool(self._receives or self._sends)

    def send(self, tag: int, data: bytes) -> None:
        self._sends.extend(map(self._comm.Isend, [data], [self._peer], [tag]))

    def flush(self) -> bool:
        """Make progress on the pending sends, and return whether all are complete."""
        while self._sends and self._sends[0].Test():
            self._sends.popleft()
        return not self._sends

    def peek(self) -> tuple[int, bytearray] | None:
        """The next message and its tag, if all of it has arrived. ``pop`` removes it."""
        self.flush()
        if not self._receives:
            # A failed probe reads the network afterwards, so only a second one sees new data.
            if not (self._probe() or self._probe()):
                return None
            self._buffer, tag = bytearray(self._status.count), self._status.tag
            self._receives.extend(map(self._comm.Irecv, [self._buffer], [self._peer], [tag]))
        return (self._status.tag, self._buffer) if self._receives[0].Test() else None

    def pop(self) -> None:
        self._receives.clear()


class SilenceTimer:
    """Measures how long a rank has been polled without an answer.

    Time between distant polls does not count, as a long message moves only while both ends poll.
    """

    def __init__(self) -> None:
        self._seconds, self._last_poll = 0.0, time.monotonic()

    def read(self) -> float:
        before, self._last_poll = self._last_poll, time.monotonic()
        self._seconds += min(self._last_poll - before, _MAX_POLL_GAP)
        return self._seconds


class Backoff:
    """Chooses ever longer sleeps between polls as a wait goes on.

    Each wake-up costs CPU time, so a wait starts by sleeping as long as the shorter of the last two
    waits took.
    """

    def __init__(self) -> None:
        self._waits = deque([0.0], maxlen=2)
        self.begin_wait()

    def begin_wait(self) -> None:
        self._began, self._arrival = time.monotonic(), 0.0

    def end_wait(self) -> None:
        self._waits.append(self._arrival)
        self.begin_wait()

    def next_sleep(self) -> float:
        """How many seconds to sleep after a poll that found nothing."""
        waited = time.monotonic() - self._began
        seconds = max(min(self._waits) - waited, _SLEEP_FRACTION * waited, MIN_SLEEP)
        seconds = min(seconds, MAX_SLEEP)
        self._arrival = waited + _ARRIVAL_FRACTION * seconds
        return seconds
