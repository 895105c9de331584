"""VecEnv wrappers that record episodes."""

import numbers
import os
import warnings
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastwrap import _core
from fastwrap._checks import alias, require
from fastwrap._engine.engine import env_id_of
from fastwrap._logs.writer import EpisodeLog
from fastwrap._sb3 import find_layer
from fastwrap._types import Array, Info, StrPath, VecEnvLike, VecStep
from fastwrap._vec_env.base import VecEnvWrapper
from fastwrap._wrappers.monitor import Monitor


class _CountEpisodes(VecEnvWrapper):
    def __init__(self, venv: VecEnvLike) -> None:
        super().__init__(venv)
        self._totals = _core.EpisodeTotals(self.num_envs)

    def reset(self) -> Any:
        observations = self.venv.reset()
        self._totals.returns[:] = self._totals.lengths[:] = 0
        return observations


class VecMonitor(_CountEpisodes, EpisodeLog):
    """Puts ``info["episode"]``, with ``r``, ``l`` and ``t``, on each episode's last step.

    With a ``filename`` it also writes one log for all envs; see ResultsWriter. Returns are summed
    in float64 and reported as float32. ``epret_buf`` and ``eplen_buf`` keep the last ``keep_buf``.
    """

    def __init__(
        self,
        venv: VecEnvLike,
        filename: StrPath | None = None,
        info_keywords: Sequence[str] = (),
        *,
        keep_buf: int = 0,
        override_existing: bool = True,
    ) -> None:
        _CountEpisodes.__init__(self, venv)
        if self.env_is_wrapped(Monitor)[0]:
            warnings.warn(
                "VecMonitor will overwrite the records of the envs' Monitor", stacklevel=2
            )
        env_id = env_id_of(venv)
        EpisodeLog.__init__(self, filename or None, env_id, info_keywords, (), override_existing)
        self.episode_count, self.keep_buf = 0, keep_buf
        self.epret_buf: deque[np.float32] = deque(maxlen=keep_buf)
        self.eplen_buf: deque[np.int32] = deque(maxlen=keep_buf)

    @property
    def episode_returns(self) -> Array:
        """The returns of the episodes under way."""
        return self._totals.returns

    @episode_returns.setter
    def episode_returns(self, values: Array) -> None:
        self._totals.returns[:] = values

    @property
    def episode_lengths(self) -> Array:
        """The lengths of the episodes under way."""
        return self._totals.lengths

    @episode_lengths.setter
    def episode_lengths(self, values: Array) -> None:
        self._totals.lengths[:] = values

    eprets = alias("episode_returns")
    eplens = alias("episode_lengths")
    epcount = alias("episode_count")

    def step_wait(self) -> VecStep:
        observations, rewards, dones, infos = self.venv.step_wait()
        ended = self._totals.add(rewards, dones)
        if ended:
            infos = list(infos)
            for row, total, length in ended:
                record = self._log_episode(np.float32(total), np.int32(length), infos[row])
                infos[row] = {**infos[row], "episode": record}
                self.epret_buf.append(record["r"])
                self.eplen_buf.append(record["l"])
            self.episode_count += len(ended)
        return observations, rewards, dones, infos

    def close_extras(self) -> None:
        self._close_log()


class VecTensorboardMonitor(_CountEpisodes, EpisodeLog):
    """Writes ``episode/return``, ``episode/length`` and ``episode/<keyword>`` for TensorBoard.

    The x value is the steps taken in all envs. Where a monitor lies inside, its records are used,
    so that returns are whole and unscaled.
    """

    def __init__(
        self, venv: VecEnvLike, logdir: StrPath, info_keywords: Sequence[str] = ()
    ) -> None:
        _CountEpisodes.__init__(self, venv)
        EpisodeLog.__init__(self, None, None, info_keywords)
        self._has_monitor = has_monitor(self)
        self.writer = require("tensorboardX", "tensorboard").SummaryWriter(os.fspath(logdir))
        self.num_steps = 0

    def step_wait(self) -> VecStep:
        observations, rewards, dones, infos = self.venv.step_wait()
        self.num_steps += self.num_envs
        for row, total, length in self._totals.add(rewards, dones):
            info = infos[row]
            if "episode" in info:
                self._write(self._log_episode(info["episode"]["r"], info["episode"]["l"], info))
            elif not self._has_monitor:
                self._write(self._log_episode(total, length, info))
        return observations, rewards, dones, infos

    def close_extras(self) -> None:
        self.writer.close()

    def _write(self, record: Info) -> None:
        keywords = {key: record[key] for key in self.info_keywords if record[key] is not None}
        for name, value in {"return": record["r"], "length": record["l"], **keywords}.items():
            if not isinstance(value, numbers.Real | np.bool_):
                raise TypeError(f"TensorBoard needs a number for {name!r}; got {value!r}")
            self.writer.add_scalar(f"episode/{name}", float(value), self.num_steps)


def has_monitor(venv: VecEnvLike) -> bool:
    """Whether a Monitor or a VecMonitor, ours or SB3's, records the episodes of ``venv``."""
    if find_layer(venv, "VecMonitor", "venv") is not None:
        return True
    return hasattr(venv, "env_is_wrapped") and any(venv.env_is_wrapped(Monitor))
