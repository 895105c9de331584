"""Refusing to step on after an exception or Ctrl-C has left a step half done."""

import traceback
from typing import Any

from gymnasium.error import ResetNeeded
from gymnasium.vector import SyncVectorEnv

from fastwrap._errors import MISSED_STEP
from fastwrap._types import Info, Reset, VectorStep
from fastwrap._vector.base import MaskedWrapper, split_reset_mask


class GuardedWrapper(MaskedWrapper):
    """If the envs have moved on without this wrapper, it steps only once all of them are reset."""

    _needs_reset = False
    #: Whether the state is still right after ``_after_step`` has raised an exception.
    _survives_own_errors = False

    def reset(self, seed: Any = None, options: Info | None = None) -> Reset:
        mask, _ = split_reset_mask(options, self.num_envs)
        try:
            result = super().reset(seed=seed, options=options)
        except BaseException as error:
            self._needs_reset |= not raised_in(error, self.unwrapped, "reset")
            raise
        if mask.all():
            self._needs_reset = False
        return result

    def async_reset(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().async_reset(*args, **kwargs)
        except BaseException as error:
            self._needs_reset |= not raised_in(error, self.unwrapped, "async_reset")
            raise
        self._needs_reset = False

    def step(self, actions: Any, env_id: Any = None) -> VectorStep:
        if self._needs_reset and not self.closed:
            raise ResetNeeded(MISSED_STEP)
        try:
            return MaskedWrapper.step(self, actions, env_id)
        except BaseException as error:
            self._step_failed(error)
            raise

    def recv(self, *args: Any, **kwargs: Any) -> VectorStep:
        if self._needs_reset and not self.closed:
            raise ResetNeeded(MISSED_STEP)
        try:
            return super().recv(*args, **kwargs)
        except BaseException as error:
            self._step_failed(error)
            raise

    def _step_failed(self, error: BaseException) -> None:
        is_survived = self._survives_own_errors and raised_in(error, self, "_after_step")
        self._needs_reset |= not (is_survived or is_refusal(error, self.unwrapped))


def is_refusal(error: BaseException, base: object) -> bool:
    """Whether the base env raised ``error`` without moving any env, or will refuse to go on."""
    if isinstance(base, SyncVectorEnv) and raised_in(error, base, "step_wait"):
        return False  # One of our envs in this process raised it, after others had stepped.
    return raised_in(error, base, "step") or raised_in(error, base, "recv")


def raised_in(error: BaseException, owner: object, method: str) -> bool:
    """Whether ``error`` is an Exception, and so no Ctrl-C, that came out of ``owner.method``.

    Its type cannot tell a step that the base env refused, which moved no env, from one that a
    wrapper dropped. Its traceback can, and costs nothing until there is an error.
    """
    return isinstance(error, Exception) and any(
        frame.f_code.co_name == method and frame.f_locals.get("self") is owner
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )
