"""The buffers of SB3's DummyVecEnv, which callbacks read and subclasses fill."""

import copy
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastwrap._core import Batch, State
from fastwrap._engine.buffers import Buffers
from fastwrap._engine.engine import STEPPING
from fastwrap._engine.schedule import LockStep
from fastwrap._utils.checks import Fallback, alias
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Array, Info, Mask


@dataclass
class _Results:
    infos: list[Info]
    rewards: Array
    dones: Mask


class StepBuffers:
    """Shows the latest step under SB3's names. Nothing is built until one of them is read."""

    _step_buffers: Buffers
    _step_infos: list[Info]
    _built_results: _Results | None = None
    _built_from: list[Info] | None = None

    buf_infos = alias("_step_results.infos")
    buf_rews = alias("_step_results.rewards")
    buf_dones = alias("_step_results.dones")
    keys = Fallback(lambda self: [_key(path) for path in self._step_buffers.tree.paths])
    buf_obs = Fallback(
        lambda self: OrderedDict(zip(self.keys, self._step_buffers.observations, strict=True))
    )
    _saving = Saving(keys={"built_from": "_built_from", "built_results": "_built_results"})

    @property
    def _step_results(self) -> _Results:
        return self._build_results()

    def _build_results(self) -> _Results:
        if self._built_results is None or self._built_from is not self._step_infos:
            buffers, self._built_from = self._step_buffers, self._step_infos
            rewards = buffers.rewards.astype(np.float32)
            dones = buffers.terminated | buffers.truncated
            self._built_results = _Results(
                [dict(info) for info in self._step_infos], rewards, dones
            )
        return self._built_results

    # SB3's subclasses call these two by name.
    def _save_obs(self, env_idx: int, obs: Any) -> None:
        parts = self._step_buffers.tree.flatten(obs)
        for column, part in zip(self.buf_obs.values(), parts, strict=True):
            column[env_idx] = part

    def _obs_from_buf(self) -> Any:
        return self._step_buffers.tree.build(copy.deepcopy(list(self.buf_obs.values())))


def _key(path: tuple[Any, ...]) -> Any:
    """None for a plain space, the key or place in a flat one, and the path in a nested one."""
    return path[0] if len(path) == 1 else path or None


class LateStep(LockStep):
    """Only notes the actions until ``finish``, for a subclass that may step the envs itself."""

    actions: Any = None
    _is_due = False
    _saving = Saving(keys={"is_due": "_is_due"})

    @property
    def pending(self) -> State | None:
        return STEPPING if self._is_due else super().pending

    def send_reset(self, seeds: list[int | None], options: list[Info | None]) -> None:
        self._is_due = False
        super().send_reset(seeds, options)

    def send_step(self, actions: Any) -> None:
        self.engine.check_idle(self.rows)
        self.actions, self._is_due = actions, True

    def finish(self, *, copy: bool = True) -> Batch:
        if self._is_due:
            self._is_due = False
            super().send_step(self.actions)
        return super().finish(copy=copy)
