"""Refusing to step on after an exception or Ctrl-C has left a step half done."""

import multiprocessing
from collections.abc import Callable
from typing import Any

from gymnasium import error as errors

from fastwrap._api.vector.base import AnyVectorEnv, VectorAdapter, split_reset_mask
from fastwrap._transforms.base import Transform
from fastwrap._transforms.chains.reading import schedule_of
from fastwrap._utils.errors import MISSED_STEP, RefusalError
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Info, Reset, Space, VectorStep

# Whoever raises one of these has moved no env, or has kept the results for a later call.
_REFUSALS = (
    RefusalError,
    errors.AlreadyPendingCallError,
    errors.ClosedEnvironmentError,
    errors.NoAsyncCallError,
    multiprocessing.TimeoutError,
)


class Uncounted:
    """Stands for another library's base, which may have moved some envs before any error."""

    _moves = 0

    def _has_moved_since(self, moves: int) -> bool:
        return True


def counter_of(env: AnyVectorEnv) -> Any:
    """What has ``_moves`` and ``_has_moved_since`` for the envs under ``env``."""
    return env.unwrapped if schedule_of(env.unwrapped) else Uncounted()


def has_missed_a_move(error: BaseException, counter: Any, moves: int) -> bool:
    """Whether envs may have moved unseen in a call that began at ``moves`` and raised ``error``."""
    if not isinstance(error, Exception):  # Ctrl-C can come anywhere.
        return True
    return not isinstance(error, _REFUSALS) and bool(counter._has_moved_since(moves))


class GuardedAdapter(VectorAdapter):
    """If the envs have moved on without this wrapper, it steps only once all of them are reset."""

    _needs_reset = False
    #: Whether the state is still right after ``_after_step`` has raised an exception.
    _survives_own_errors = False
    _counter: Any = Uncounted()

    _saving = Saving(keys={"needs_reset": "_needs_reset"}, unsaved=("_counter",))

    def __init__(self, env: AnyVectorEnv, plan: Callable[[Space], Transform]) -> None:
        super().__init__(env, plan)
        self._counter = counter_of(env)

    def reset(self, seed: Any = None, options: Info | None = None) -> Reset:
        mask, _ = split_reset_mask(options, self.num_envs)
        result: Reset = self._guarded(super().reset, seed=seed, options=options)
        self._needs_reset &= not mask.all()
        return result

    def async_reset(self, *args: Any, **kwargs: Any) -> None:
        self._guarded(super().async_reset, *args, **kwargs)
        self._needs_reset = False

    def step(self, actions: Any, env_id: Any = None) -> VectorStep:
        if self._needs_reset and not self.closed:
            raise errors.ResetNeeded(MISSED_STEP)
        env: Any = self._foreign or self.env
        moves, step = self._counter._moves, None
        try:
            step = env.step(actions) if env_id is None else env.step(actions, env_id)
            return self._follow(step)
        except BaseException as error:
            self._failed(error, moves, is_own=step is not None)
            raise

    def recv(self, *args: Any, **kwargs: Any) -> VectorStep:
        if self._needs_reset and not self.closed:
            raise errors.ResetNeeded(MISSED_STEP)
        receive, moves, step = self._inner("recv"), self._counter._moves, None
        try:
            step = receive(*args, **kwargs)
            return self._follow(step)
        except BaseException as error:
            self._failed(error, moves, is_own=step is not None)
            raise

    def _guarded(self, reset: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        moves = self._counter._moves
        try:
            return reset(*args, **kwargs)
        except BaseException as error:
            self._failed(error, moves)
            raise

    def _failed(self, error: BaseException, moves: int, *, is_own: bool = False) -> None:
        if not (is_own and self._survives_own_errors and isinstance(error, Exception)):
            self._needs_reset |= has_missed_a_move(error, self._counter, moves)
