"""The base of VecEnv wrappers whose state must follow every step."""

from typing import Any

from gymnasium.error import ResetNeeded

from fastwrap._api.vec_env.base import VecEnvWrapper
from fastwrap._utils.errors import MISSED_STEP, ClosedError, NotSteppingError, WorkerError
from fastwrap._utils.types import Array, Info, VecStep


class StatefulVecEnvWrapper(VecEnvWrapper):
    """After an exception or Ctrl-C has cut a step or a reset short, it steps only once reset.

    The envs may have moved on without this wrapper, so its stacks or sums would be wrong. A
    subclass gives ``_after_reset`` and ``_after_step``.
    """

    _needs_reset = False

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
