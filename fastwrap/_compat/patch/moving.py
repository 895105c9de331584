"""Giving every core to a batch that asked for one process, where no result can tell.

The envs are made and reset in this process, as asked. Once their steps have proved heavy, forks of
this process step most of them. Anything but a step first brings them back, so the program only ever
sees the real envs. Timings decide when they move, and both places give the same bytes.
"""

import os
import statistics
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from fastwrap._compat.patch import children, obstacles
from fastwrap._compat.patch.forks import Forks, handlers_deferred, step
from fastwrap._core import Batch, State
from fastwrap._engine.engine import STEPPING, BusyError, Engine
from fastwrap._engine.layout import shares_worth
from fastwrap._engine.schedule import LockStep
from fastwrap._simulators import record_for_snapshots
from fastwrap._utils.errors import WorkerError
from fastwrap._utils.layers import own_attribute
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Env, Info

#: This key is among what ``children`` inherit while the user has promised that envs share nothing.
PROMISE = "fastwrap_parallel"

# How many steps are timed, here before a move and in the workers after it.
_TIMED_STEPS = 16
# By how much the steps must then have sped up, or else the envs come back.
_LEAST_GAIN = 1.0
# After a return, the batch steps here for so many times as long as the round trip took.
_REST = 10

_away: "weakref.WeakSet[MovingStep]" = weakref.WeakSet()
_local = threading.local()


@dataclass
class Whereabouts:
    """What the report says of one batch."""

    name: str
    reason: str = f"it was not left alone for {_TIMED_STEPS} steps in a row"
    processes: int = 0
    steps: int = 0
    steps_away: int = 0
    returns: int = 0

    def __str__(self) -> str:
        if not self.steps_away:
            return f"{self.name} stayed in this process, as {self.reason}"
        share = f"{self.steps_away / self.steps:.0%} of its steps"
        text = f"{self.name} moved to {self.processes} processes for {share}"
        return f"{text}, and last came back as {self.reason}" if self.returns else text


class MovingStep(LockStep):
    """Takes each step at ``finish``, here or in the forks. ``engine`` is always the one here."""

    _saving = Saving(kind="LockStep", only=())

    def __init__(self, engine: Engine, name: str, *, is_promised: bool) -> None:
        self._home, self.rows, self._is_promised = engine, engine.all, is_promised
        self._forks: Forks | None = None
        self._lock = threading.RLock()  # Another thread may look at the envs during a step.
        self._is_due, self._actions = False, None
        self._seconds: deque[float] = deque(maxlen=_TIMED_STEPS)
        # How many steps in a row it takes before a move, and how many of those are left.
        self._patience = self._countdown = _TIMED_STEPS
        self.whereabouts, self._may_move = Whereabouts(name), True
        if reason := obstacles.lasting_obstacle(engine.shards.local_envs, is_promised=is_promised):
            self.stay(reason)
        for env in engine.shards.local_envs if self._may_move else ():
            record_for_snapshots(env)

    @property
    def engine(self) -> Engine:  # type: ignore[override]
        """Whoever asks for it is about to use the envs."""
        self.come_back("the program reset, read or called its envs")
        self._countdown = self._patience
        return self._home

    @property
    def pending(self) -> State | None:
        return STEPPING if self._is_due else LockStep(self._home).pending

    def ended_rows(self) -> list[int]:
        return LockStep(self._home).ended_rows()

    def send_reset(self, seeds: list[int | None], options: list[Info | None]) -> None:
        self._is_due = False
        super().send_reset(seeds, options)

    def send_step(self, actions: Any) -> None:
        if self._is_due:
            raise BusyError(self.rows)
        engine = self._forks or self._home
        engine.check_idle(engine.all)
        self._is_due, self._actions = True, actions

    def wait(self, patience: float | None = None) -> bool:
        return True

    def finish(self, *, copy: bool = True) -> Batch:
        if not copy:
            self.stay("copy=False hands out its own buffers. Leave that argument out")
        is_step, self._is_due = self._is_due, False
        if not is_step:
            with self._watching_generators():
                return super().finish(copy=copy)
        self.whereabouts.steps += 1
        if not self._may_move:
            return step(self._home, self._actions, copy=copy)
        with self._lock:
            self._countdown -= 1
            if self._countdown < 0:
                self._decide()
            if self._forks and (reason := self._forks.objection(self._actions)):
                self.come_back(reason)
            if self._countdown >= _TIMED_STEPS:
                return self._step()
            with self._watching_generators():
                start, batch = time.perf_counter(), self._step()
                self._seconds.append(time.perf_counter() - start)
            return batch

    def stay(self, reason: str) -> None:
        """Keep the envs in this process from now on."""
        self.come_back(reason)
        if self._may_move:
            self._may_move, self.whereabouts.reason = False, reason

    def come_back(self, reason: str | None) -> None:
        """If this raises, the envs are still away, and so are never seen stale."""
        if self._forks is None:
            return
        with self._lock, handlers_deferred():
            if (forks := self._forks) is None or forks.has_given_back:
                return
            start = time.perf_counter()
            forks.give_back()
            if not forks.count(STEPPING):  # Otherwise this is a signal's handler, inside ``_step``.
                self._end_forks()
            round_trip = self._move_seconds + time.perf_counter() - start
            self._patience = max(self._patience, int(_REST * round_trip / self._seconds_here))
            self._countdown = self._patience
            if reason:
                self.whereabouts.reason = reason
                self.whereabouts.returns += 1

    def close(self) -> None:
        """Bring the envs back to be closed. If they cannot come, nothing is left running."""
        if (forks := self._forks) is not None:
            with closing(forks):
                if not forks.errors:  # Otherwise the program has been told that they are lost.
                    self.come_back(None)

    def __getstate__(self) -> dict[str, Any]:
        self.come_back("the program copied it")
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def _decide(self) -> None:
        seconds = statistics.median(self._seconds)
        if self._forks is None:
            self._seconds_here, reason = seconds, self._move(seconds)
        elif _LEAST_GAIN * seconds > self._seconds_here:
            self.come_back(reason := "the other cores made it no faster")
        else:
            self._countdown = 1 << 62
            return
        if reason:
            self.whereabouts.reason, self._patience = reason, 4 * self._patience
        self._countdown = self._patience if reason else 4 * _TIMED_STEPS

    def _move(self, step_seconds: float) -> str | None:
        """Returns the reason if it cannot."""
        start, home = time.perf_counter(), self._home
        if (shares := shares_worth(step_seconds, home.num_envs)) < 2:
            return "its steps are too quick to gain from other cores"
        if reason := obstacles.obstacle(home, is_promised=self._is_promised):
            return reason
        with handlers_deferred():
            _local.is_moving = True
            try:
                self._forks, self._thread = Forks(home, shares), threading.get_ident()
            except (OSError, WorkerError) as error:
                return f"no worker could be started: {error}"
            finally:
                _local.is_moving = False
            _away.add(self)
            self.whereabouts.processes, self._move_seconds = shares, time.perf_counter() - start
        return None

    def _step(self) -> Batch:
        if (forks := self._forks) is None:
            return step(self._home, self._actions, copy=True)
        self.whereabouts.steps_away += 1
        try:
            return forks.step(self._actions)
        except Exception as error:
            if self._forks is None:  # A signal's handler took the envs back before it began.
                return self._step()
            is_lost = isinstance(error, WorkerError) and not error.remote_traceback
            if is_lost or not forks.errors:
                raise
            self.come_back("an env raised an exception")
            raise forks.first_error() from None
        finally:
            if forks.has_given_back:
                self._end_forks()

    def _end_forks(self) -> None:
        forks, self._forks = self._forks, None
        _away.discard(self)
        if forks is not None:
            forks.leave()

    @contextmanager
    def _watching_generators(self) -> Iterator[None]:
        before = obstacles.global_generators() if self._may_move else None
        yield
        if before and obstacles.global_generators() != before:
            self.stay(obstacles.DRAWS)


class Movable:
    """For a batch class that keeps its envs in this process, and shows them as ``envs``."""

    _schedule: Any
    _engine: Engine

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        count, first = self._engine.num_envs, self._engine.descriptions[0]
        name = f"{type(self).__name__} of {count} x {first.env_id or first.text}"
        is_promised = PROMISE in children.inherited()
        self._schedule = MovingStep(self._engine, name, is_promised=is_promised)

    @property
    def envs(self) -> list[Env]:
        return self._schedule.engine.shards.local_envs  # type: ignore[no-any-return]

    @envs.setter
    def envs(self, envs: Iterable[Env]) -> None:
        self._schedule.engine.shards.replace_local_envs(envs)

    def close_extras(self, *args: Any, **kwargs: Any) -> None:
        with ExitStack() as stack:
            stack.callback(super().close_extras, *args, **kwargs)  # type: ignore[misc]
            if type(schedule := own_attribute(self, "_schedule")) is MovingStep:
                schedule.close()


def _before_fork() -> None:
    """A fork of the program's own expects to have the envs."""
    for schedule in () if getattr(_local, "is_moving", False) else list(_away):
        if schedule._thread == threading.get_ident():
            with suppress(Exception):  # Its next use raises that again.
                schedule.come_back("the program forked")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
