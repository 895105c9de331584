"""An engine that has borrowed another's envs, and steps most of them in forks of this process."""

import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap._core import Batch
from fastwrap._engine.borrowing import export_state, import_state, lend
from fastwrap._engine.engine import IDLE, INTERRUPTED, STEPPING, Engine
from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import Failed, Reply
from fastwrap._simulators.mujoco import global_callbacks
from fastwrap._utils.errors import WorkerError
from fastwrap._utils.tensors import is_tensor

# How long a step that was cut short may take to end, before the envs can come back.
_INTERRUPTED_SECONDS = 10.0


class Forks(Engine):
    """``home`` lends the envs, and this process keeps the first of the ``shares``."""

    def __init__(self, home: Engine, shares: int) -> None:
        #: Each env's failure, as one process would have stopped at the first of them.
        self.errors: list[Exception] = []
        #: Whether the envs at home have the forks' state again.
        self.has_given_back = False
        self._home, self._surroundings = home, _surroundings()
        space: Any = home.descriptions[0].action_space
        is_discrete = type(space) is spaces.Discrete
        self._choices = range(space.start, space.start + space.n) if is_discrete else None
        layout = Layout(shares - 1, True, "fork", cluster=False, caller_is_first=True)
        with warnings.catch_warnings():
            # Python and JAX warn of a fork beside threads. These forks use none of those.
            warnings.filterwarnings("ignore", ".*fork")
            super().__init__(lend(home.shards.local_envs), layout, home.convention)
        _hand_over(home, self)

    def objection(self, actions: Any) -> str | None:
        """Why this step has to be taken at home, if it has."""
        if _surroundings() != self._surroundings:
            return "the program changed its folder, NumPy's handling of errors or a MuJoCo callback"
        # If an env refuses its action, those after it must not have stepped.
        is_array, choices = type(actions) is np.ndarray, self._choices
        if not is_array and any(map(is_tensor, actions)):
            return "it was given tensors"
        if choices and not all(x in choices for x in (actions.tolist() if is_array else actions)):
            return "it was given an action from outside its space"
        return None

    def step(self, actions: Any) -> Batch:
        batch, buffers = step(self, actions, copy=True), self._home.buffers
        buffers.rewards[:] = batch.rewards
        buffers.terminated[:], buffers.truncated[:] = batch.terminated, batch.truncated
        return batch

    def give_back(self) -> None:
        """Bring the envs at home up to date, after any step that is under way."""
        if self.has_given_back:
            return
        away = self.all[len(self.shards.local_envs) :]
        is_stepping = bool(self.count(STEPPING))  # A signal's handler has come in between.
        patience = _INTERRUPTED_SECONDS if is_stepping or self.count(INTERRUPTED) else None
        call = self.send_call("apply", away, [(export_state,)] * len(away))
        if not self.wait(call.missing, patience) or (is_stepping and not self.wait(away, 0)):
            raise TimeoutError("an env has not ended the step that was interrupted")
        for env, state in zip(away, call.results(), strict=True):
            import_state(self._home.shards.local_envs[env], *state)
        self.has_given_back = True

    def leave(self) -> None:
        """End the forks, once they have given back the envs and no step is under way."""
        if not self.closed:
            _hand_over(self, self._home)
            self.close()

    def first_error(self) -> BaseException:
        """As the env raised it. One from this process has no index, and its env is before all."""
        first = min(self.errors, key=lambda error: getattr(error, "env_index", -1))
        return first.__cause__ or first if isinstance(first, WorkerError) else first

    def _receive(self, request_id: int, reply: Reply, is_of_a_move: bool) -> None:
        if type(reply) is Failed and request_id not in self._calls:
            self.errors.append(reply.error)
        super()._receive(request_id, reply, is_of_a_move)


def step(engine: Engine, actions: Any, *, copy: bool) -> Batch:
    engine.send_step(engine.all, actions)
    engine.wait(engine.all)
    return engine.take(engine.all, copy)


@contextmanager
def handlers_deferred() -> Iterator[None]:
    """The program's handlers of signals may use the envs, so they wait while those are moved."""
    caught: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        stack.callback(lambda: list(map(signal.raise_signal, caught)))
        for number in signal.valid_signals() if is_main else ():
            handler = signal.getsignal(number)
            if callable(handler) and handler is not signal.default_int_handler:
                stack.callback(signal.signal, number, handler)
                signal.signal(number, lambda number, _: caught.append(number))
        yield


def _surroundings() -> tuple[Any, ...]:
    """What a fork has as it was at that moment, and is quick enough to read at every step."""
    return os.stat(".").st_ino, np.geterr(), global_callbacks()


def _hand_over(old: Engine, new: Engine) -> None:
    """The latest results tell an engine which envs have ended, and are due for a reset."""
    for env in old.all:
        new.buffers.set_rows(env, old.buffers.rows(env))
        new.mark([env], IDLE if old.states[env] is IDLE else INTERRUPTED)
