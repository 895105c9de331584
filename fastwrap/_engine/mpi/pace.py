"""Waiting for a message by looking for it now and then, as MPI has no way to wake a sleeper."""

import time
from collections import deque

#: At the longest nap, a rank uses about 1% of a core.
SHORTEST_NAP, LONGEST_NAP = 2e-5, 1e-2
# A nap is this part of the wait so far, and so delays a message by no more.
_NAP_PER_WAIT = 1 / 16
# A message is taken to have come this far into the last nap. At 1, long naps would never shorten.
_ARRIVAL_IN_NAP = 3 / 4
# The most that a gap between two looks counts for.
_LONGEST_GAP = 0.1


class Silence:
    """For how long a rank has been listened to in vain.

    Time spent otherwise does not count: a long message moves only while both ends look for it.
    """

    def __init__(self) -> None:
        self._seconds, self._last_look = 0.0, time.monotonic()

    def read(self) -> float:
        before, self._last_look = self._last_look, time.monotonic()
        self._seconds += min(self._last_look - before, _LONGEST_GAP)
        return self._seconds


class Pace:
    """Looks ever more seldom as a wait goes on.

    Waking is costly, so once waits have ended, it sleeps through the shorter of the last two.
    """

    def __init__(self) -> None:
        self._waits = deque([0.0], maxlen=2)
        self.begin_wait()

    def begin_wait(self) -> None:
        self._began, self._arrival = time.monotonic(), 0.0

    def end_wait(self) -> None:
        self._waits.append(self._arrival)
        self.begin_wait()

    def nap(self) -> float:
        """How long to sleep, after a look that found nothing."""
        waited = time.monotonic() - self._began
        seconds = max(min(self._waits) - waited, _NAP_PER_WAIT * waited, SHORTEST_NAP)
        seconds = min(seconds, LONGEST_NAP)
        self._arrival = waited + _ARRIVAL_IN_NAP * seconds
        return seconds
