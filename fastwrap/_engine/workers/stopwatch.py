"""Time that does not pass while the job is suspended."""

import time

from fastwrap._core import PATROL_SECONDS


class Stopwatch:
    """Counts the seconds since it was made, and must be read at least once a patrol.

    A longer gap counts only as far as this process was computing in it. The rest may have been
    Ctrl-Z, a scheduler's suspension or a frozen container, in which the workers stood still too.
    It may also have been sleep, which only the workers' JobClock counts.
    """

    def __init__(self) -> None:
        self._seconds, self._wall, self._cpu = 0.0, time.monotonic(), time.process_time()

    def read(self) -> float:
        wall, cpu = time.monotonic(), time.process_time()
        self._seconds += min(wall - self._wall, cpu - self._cpu + 2 * PATROL_SECONDS)
        self._wall, self._cpu = wall, cpu
        return self._seconds
