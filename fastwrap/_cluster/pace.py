"""How long to sleep between two looks for a message. MPI has no way to wake a sleeper."""

import time
from collections import deque

# At the longest nap, a rank uses about 1% of a core.
SHORTEST_NAP, LONGEST_NAP = 2e-5, 5e-3
# What is slept of the time until a message is due, and of the time that it is overdue.
_PART_BEFORE, _PART_AFTER = 3 / 4, 1 / 8


class Pace:
    """Expects a message as soon as the quickest of the last few came, and looks most often then."""

    def __init__(self) -> None:
        self._waits, self._began = deque([0.0], maxlen=4), time.monotonic()

    def begin_wait(self) -> None:
        self._began = time.monotonic()

    def end_wait(self) -> None:
        self._waits.append(time.monotonic() - self._began)
        self.begin_wait()

    def nap(self) -> float:
        early = self._began + min(self._waits) - time.monotonic()
        seconds = early * _PART_BEFORE if early > 0 else -early * _PART_AFTER
        return min(max(seconds, SHORTEST_NAP), LONGEST_NAP)
