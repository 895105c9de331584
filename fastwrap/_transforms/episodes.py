"""Counting episodes. Wrappers of every API own a tracker."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastwrap import _core
from fastwrap._transforms.base import Finals, Masks, Transform
from fastwrap._utils.infos import LENGTH, RETURN
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Array, Info, Mask


class EpisodeTracker(Transform):
    """The episode under way in each env, and the last ``keep`` that ended.

    Sums are kept in float64 and int64, and are reported as the two ``types``.
    """

    #: The env, the return and the length of each episode that the latest ``step`` ended.
    ended: list[tuple[int, float, int]]

    state_keys = ("totals", "start_times", "count", "returns", "lengths", "durations")
    _saving = Saving(clocks={"start_times": time.perf_counter})

    def __init__(
        self,
        num_envs: int,
        keep: int | None = 0,
        types: tuple[Callable[[float], Any], Callable[[int], Any]] = (float, int),
    ) -> None:
        self.totals = _core.EpisodeTotals(num_envs)
        self.start_times = np.full(num_envs, time.perf_counter())
        self.count = 0
        self.returns: deque[Any] = deque(maxlen=keep)
        self.lengths: deque[Any] = deque(maxlen=keep)
        self.durations: deque[float] = deque(maxlen=keep)
        self._types = types

    def forget(self, envs: Any = slice(None)) -> None:
        """Begin an episode in ``envs``: a mask over all envs, or their ids. By default in all."""
        self.totals.returns[envs] = self.totals.lengths[envs] = 0
        self.start_times[envs] = time.perf_counter()

    def step(
        self, observations: Any, rewards: Array, masks: Masks, finals: Finals
    ) -> tuple[Any, Array]:
        self.ended = self.totals.add(rewards, masks.dones, masks.acted, masks.rows)
        return observations, rewards

    def add(
        self, rewards: Array, dones: Mask, infos: Sequence[Info], rows: Array | None = None
    ) -> dict[int, Info]:
        """Count a step, and return what ``finish`` does.

        ``rows`` lists the env that each reward and flag belongs to; None means every env.
        """
        ended = self.totals.add(rewards, dones, None, rows)
        return self.finish(ended, infos) if ended else {}

    def finish(self, ended: list[tuple[int, float, int]], infos: Any) -> dict[int, Info]:
        """By env id, the return ``r``, length ``l`` and duration ``t`` of each of ``ended``.

        ``infos[env]`` is its last info, which may know the return or the length better. An episode
        that was lost with its worker has no record.
        """
        records, now = {}, time.perf_counter()
        as_return, as_length = self._types
        for env, total, length in ended:
            seconds = round(now - float(self.start_times[env]), 6)
            self.start_times[env] = now
            if (info := infos[env]).get("worker_restarted"):
                continue
            total, length = info.get(RETURN, total), info.get(LENGTH, length)
            record = records[env] = {"r": as_return(total), "l": as_length(length), "t": seconds}
            self.returns.append(record["r"])
            self.lengths.append(record["l"])
            self.durations.append(seconds)
        self.count += len(records)
        return records
