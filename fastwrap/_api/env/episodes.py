"""Gymnasium's episode statistics, and the attributes that its vector wrapper has too."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from fastwrap._api.env.base import FrameHook, Wrapper
from fastwrap._transforms.chains import peers
from fastwrap._transforms.chains.scores import (
    check_recorder,
    is_record,
)
from fastwrap._transforms.episodes import EpisodeTracker
from fastwrap._utils.checks import alias
from fastwrap._utils.saving import Saving
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Env, Info, Reset, Step


class TrackerAttributes:
    """Shows the wrapper's ``_transform`` under Gymnasium's names."""

    _transform: EpisodeTracker
    _stats_key: str

    _traits = property(peers.recorder)
    _saving = Saving(keys={"transform": "_transform", "stats_key": "_stats_key"})
    episode_count = alias("_transform.count")
    return_queue = alias("_transform.returns")
    length_queue = alias("_transform.lengths")
    time_queue = alias("_transform.durations")

    def _check_key_is_free(self, info: Info) -> None:
        if is_record(info.get(self._stats_key)):
            raise ValueError(
                f"the info already has {self._stats_key!r}: remove the other wrapper that records "
                "episodes, or give this one another stats_key"
            )


def _total(name: str, key: str, doc: str) -> Any:
    """A property for the one number in the array ``name`` of the totals, or ``key`` of a record."""

    def read(self: "RecordEpisodeStatistics") -> Any:
        totals = self._transform.totals
        if key in self._last_record and not totals.lengths[0]:
            return self._last_record[key]
        return getattr(totals, name).item()

    def write(self: "RecordEpisodeStatistics", value: Any) -> None:
        self._last_record = {k: v for k, v in self._last_record.items() if k != key}
        getattr(self._transform.totals, name).fill(value)

    return property(read, write, doc=doc)


class _RecordBatchOfOne(TrackerAttributes, Wrapper):
    def reset(self, **kwargs: Any) -> Reset:
        result = self.env.reset(**kwargs)
        self._transform.forget()
        return result

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        done = np.array([terminated or truncated])
        for record in self._transform.add(np.array([float(reward)]), done, [info]).values():
            info = self._report(info, record)
        return observation, reward, terminated, truncated, info

    def _report(self, info: Info, record: Info) -> Info:
        self._check_key_is_free(info)
        return {**info, self._stats_key: record}


class RecordEpisodeStatistics(_RecordBatchOfOne, gym.wrappers.RecordEpisodeStatistics[Any, Any]):
    """Puts ``r``, ``l`` and the episode's duration ``t`` in ``info[stats_key]`` when it ends.

    Parameters
    ----------
    env
        The env to wrap.
    buffer_length
        How many episodes ``return_queue``, ``length_queue`` and ``time_queue`` keep.
    stats_key
        The record's key in the info.
    """

    _last_record: Mapping[str, Any] = {}
    _saving = Saving(keys={"last_record": "_last_record"})
    _traits = property(lambda self: peers.recorder(self) | Trait.BLIND)

    def __init__(self, env: Env, buffer_length: int = 100, stats_key: str = "episode") -> None:
        super().__init__(env, buffer_length=buffer_length, stats_key=stats_key)
        self._transform, self._stats_key = EpisodeTracker(1, buffer_length), stats_key
        check_recorder(self)

    episode_returns = _total("returns", "r", "The episode's return, until the next one begins.")
    episode_lengths = _total("lengths", "l", "The episode's length, until the next one begins.")

    @property
    def episode_start_time(self) -> float:
        """When the episode began, by ``time.perf_counter``."""
        return float(self._transform.start_times[0])

    @episode_start_time.setter
    def episode_start_time(self, seconds: float) -> None:
        self._transform.start_times[0] = seconds

    def reset(self, **kwargs: Any) -> Reset:
        self._last_record = {}
        return super().reset(**kwargs)

    def _report(self, info: Info, record: Info) -> Info:
        self._last_record = dict(record)
        return super()._report(info, record)

    def _totals_so_far(self) -> tuple[float, int]:
        return self.episode_returns, self.episode_lengths

    def _frame_hook(self) -> FrameHook:
        return FrameHook(record=self._count_frames)

    def _count_frames(self, rewards: list[float], done: bool, info: Info) -> None:
        self._transform.totals.lengths[0] += len(rewards) - 1  # The rest are counted as one step.
        self._count(sum(rewards), done, info)

    @property
    def _has_ended(self) -> bool:
        return bool(self._last_record)

    def _end_episode(self, info: Info) -> None:
        """A wrapper further out has ended the episode, or has dropped its record."""
        if self._last_record:
            info[self._stats_key] = dict(self._last_record)
        else:
            self._transform.totals.lengths[0] -= 1  # The ending is no step of its own.
            self._count(0.0, True, info)

    def _count(self, reward: float, done: bool, info: Info) -> None:
        for record in self._transform.add(np.array([reward]), np.array([done]), [info]).values():
            info.update(self._report(info, record))


class TotalEpisodeReward(_RecordBatchOfOne):
    """Puts the episode's return ``r`` and length ``l`` in ``info["episode"]`` when it ends.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._transform, self._stats_key = EpisodeTracker(1), "episode"
        check_recorder(self)

    def _report(self, info: Info, record: Info) -> Info:
        return {**info, "episode": {"r": record["r"], "l": record["l"]}}
