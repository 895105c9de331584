"""Gymnasium's episode statistics, which its single-env and vector wrappers both inherit."""

import time
from collections import deque
from typing import Any

import numpy as np

from fastwrap import _core
from fastwrap._types import Array, Info, Mask


class EpisodeRecorder:
    def _start_recording(self, num_envs: int, buffer_length: int, stats_key: str) -> None:
        self.episode_count = 0
        self.return_queue: deque[float] = deque(maxlen=buffer_length)
        self.length_queue: deque[int] = deque(maxlen=buffer_length)
        self.time_queue: deque[float] = deque(maxlen=buffer_length)
        self._stats_key = stats_key
        self._totals = _core.EpisodeTotals(num_envs)
        self._start_times = np.full(num_envs, time.perf_counter())

    def _begin_episodes(self, rows: Any) -> None:
        self._totals.returns[rows] = 0
        self._totals.lengths[rows] = 0
        self._start_times[rows] = time.perf_counter()

    def _count_step(self, rewards: Array, dones: Mask, acted: Mask | None) -> dict[int, Info]:
        """By env, the return ``r``, length ``l`` and duration ``t`` of the episodes that ended."""
        records = {}
        for row, total, length in self._totals.add(rewards, dones, acted):
            seconds = round(time.perf_counter() - float(self._start_times[row]), 6)
            records[row] = {"r": total, "l": length, "t": seconds}
            self.return_queue.append(total)
            self.length_queue.append(length)
            self.time_queue.append(seconds)
            self.episode_count += 1
            self._begin_episodes(row)
        return records

    def _check_key_is_free(self, info: Info) -> None:
        if self._stats_key in info:
            raise ValueError(
                f"the info already has {self._stats_key!r}: remove the other wrapper that records "
                "episodes, or give this one another stats_key"
            )
