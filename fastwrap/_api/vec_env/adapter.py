"""The adapter for VecEnvs, and the base of every wrapper whose state must follow each step."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from fastwrap import _core
from fastwrap._api.vec_env.base import VecEnvWrapper, map_terminals
from fastwrap._transforms.base import Adapter, Masks, Transform
from fastwrap._utils.errors import MISSED_STEP, ClosedError, NotSteppingError, WorkerError
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Array, Info, Space, VecEnvLike, VecStep


class StatefulVecEnvWrapper(VecEnvWrapper):
    """After an exception or Ctrl-C has cut a step or a reset short, it steps only once reset.

    The envs may have moved on without this wrapper, so its stacks or sums would be wrong. A
    subclass gives ``_after_reset`` and ``_after_step``.
    """

    _needs_reset = False
    _saving = Saving(keys={"needs_reset": "_needs_reset"})

    def reset(self) -> Any:
        self._needs_reset = True
        observations = self._after_reset(self.venv.reset())
        self._needs_reset = False
        return observations

    def step_async(self, actions: Any) -> None:
        if self._needs_reset and not self.closed:
            raise ResetNeeded(MISSED_STEP)
        self.venv.step_async(actions)

    def step_wait(self) -> VecStep:
        try:
            return self._after_step(*self.venv.step_wait())
        except BaseException as error:
            self._step_failed(error)
            raise

    def _after_reset(self, observations: Any) -> Any:
        return observations

    def _after_step(
        self, observations: Any, rewards: Array, dones: Array, infos: list[Info]
    ) -> VecStep:
        return observations, rewards, dones, infos

    def _on_interrupt(self, interrupt: KeyboardInterrupt) -> None:
        self._step_failed(interrupt)

    def _step_failed(self, error: BaseException) -> None:
        # After these, either no env has moved or the envs themselves refuse to go on.
        if not isinstance(error, NotSteppingError | ClosedError | WorkerError):
            self._needs_reset = True


class VecEnvAdapter(Adapter, StatefulVecEnvWrapper):
    """Runs a transform on a VecEnv. ``plan`` makes it, given one env's observation space."""

    def __init__(self, venv: VecEnvLike, plan: Callable[[Space], Transform]) -> None:
        super().__init__(venv)
        self._transform = plan(self.observation_space)
        if self._transform.space is not None:
            self.observation_space = self._transform.space

    def _after_reset(self, observations: Any) -> Any:
        every = np.ones(self.num_envs, bool)
        self._transform.forget(every)
        return self._transform.reset(observations, every)

    def _after_step(
        self, observations: Any, rewards: Array, dones: Array, infos: list[Info]
    ) -> VecStep:
        return step_transform(self._transform, observations, rewards, dones, infos)


def step_transform(
    transform: Transform, observations: Any, rewards: Any, dones: Array, infos: list[Info]
) -> VecStep:
    """A VecEnv's step as ``transform`` makes it. The ``infos`` that are given stay as they are."""
    ended, terminated, finals = _core.rows_where(dones), dones, {}
    if ended:
        terminated = np.array(dones, bool)
        terminated[ended] = [not infos[row].get("TimeLimit.truncated") for row in ended]
    if ended and transform.space is not None:
        each = ((row, infos[row].get("terminal_observation")) for row in ended)
        finals = {row: final for row, final in each if final is not None}
    masks = Masks(dones, terminated, dones, None, ended)
    observations, rewards = transform.step(observations, rewards, masks, finals)
    if finals:
        infos = map_terminals(infos, dones, lambda row, _: finals[row])
    return observations, rewards, dones, infos
