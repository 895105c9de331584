"""Lock step in which no row waits for a reset, as a spare env that is reset already takes over."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from gymnasium.error import ResetNeeded

from fastwrap._core import Batch, State
from fastwrap._engine.calls import METHOD_CALLS, SETTERS
from fastwrap._engine.engine import RESETTING, STEPPING, Engine, PendingCall
from fastwrap._engine.schedule import LockStep
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Info


class Spares(LockStep):
    """An env whose game is over leaves its row, resets, and joins the end of a queue of spares.

    The head of the queue takes the row, ready or not. So results never depend on timing.
    """

    _saving = Saving(
        keys={"called": "_called", "queue": "_queue", "unfinished": "_unfinished"},
        unsaved=("_background_calls", "_is_same_step"),
    )

    def __init__(self, engine: Engine, count: int) -> None:
        super().__init__(engine)
        self.rows, self._queue = engine.all[:-count], deque(engine.all[-count:])
        self._is_same_step = engine.convention.autoreset == "SameStep"
        # A same step whose ended rows still lack their first observations, and those rows.
        self._unfinished: tuple[Batch, list[int]] | None = None
        self._background_calls: deque[PendingCall] = deque()
        # The spares that a call has changed since their reset, which is therefore out of date.
        self._called: set[int] = set()

    @property
    def pending(self) -> State | None:
        states = {self.engine.states[env] for env in self.rows}
        return STEPPING if STEPPING in states else RESETTING if RESETTING in states else None

    def send_reset(self, seeds: list[int | None], options: list[Info | None]) -> None:
        """With a seed, every env goes back to its first place, so that the run can be repeated."""
        engine, given = self.engine, [seed for seed in seeds if seed is not None]
        self._unfinished = None
        if not given and self._has_spares_on_the_way():
            for env in sorted(self._called.intersection(self._queue)):
                self._reset_spare(env)
            if engine.can_step(self.rows):  # Rows whose game is over may then take a spare.
                self.send_partial_reset(list(range(len(seeds))), seeds, options)
            else:
                super().send_reset(seeds, options)
            return
        rows = engine.all[: len(seeds)]
        engine.send_reset(rows, seeds, options)
        with engine.interrupted_on_error():
            self.rows, self._queue = rows, deque()
            for place, env in enumerate(engine.all[len(rows) :], 1):
                self._enqueue(env, max(given) + place if given else None)

    def send_partial_reset(
        self, rows: list[int], seeds: list[int | None], options: list[Info | None]
    ) -> None:
        if any(options) or any(seed is not None for seed in seeds):
            super().send_partial_reset(rows, seeds, options)
            return
        self._check_idle()
        with self.engine.interrupted_on_error():
            replaced = self._replace_retired(rows, RESETTING)
            rest = [self.rows[row] for row in rows if row not in replaced]
            self.engine.send_reset(rest, [None] * len(rest), [None] * len(rest))

    def send_step(self, actions: Any) -> None:
        self._check_idle()
        self._report_background_errors()
        if not self.engine.retired:
            super().send_step(actions)
            return
        # In next-step mode, a spare's reset is what answers the step after an episode's last.
        going_on = [row for row, env in enumerate(self.rows) if env not in self.engine.retired]
        self.engine.send_step([self.rows[r] for r in going_on], [actions[r] for r in going_on])
        with self.engine.interrupted_on_error():
            self._replace_retired(range(len(self.rows)), STEPPING)

    def wait(self, patience: float | None = None) -> bool:
        engine = self.engine
        if not super().wait(patience):
            return False
        if not (self._is_same_step and engine.retired):
            return True
        with engine.interrupted_on_error():
            batch = engine.take(self.rows)
            self._unfinished = batch, self._replace_retired(range(len(self.rows)), STEPPING)
        return super().wait(patience)

    def finish(self, *, copy: bool = True) -> Batch:
        engine = self.engine
        self.wait()
        if self._unfinished is None:
            return engine.take(self.rows)
        with engine.interrupted_on_error():
            (batch, rows), self._unfinished = self._unfinished, None
            firsts = engine.take([self.rows[row] for row in rows])
            for leaf, first in zip(batch.observations, firsts.observations, strict=True):
                leaf[rows] = first
            for row, info in zip(rows, firsts.infos, strict=True):
                batch.endings[row] = batch.endings[row][0], info
        return batch

    def send_call(
        self, command: str, rows: list[int] | None, arguments: list[tuple[Any, ...]]
    ) -> PendingCall:
        """A call that changes every env reaches the spares too, but nothing waits for them."""
        if rows is not None and command in SETTERS:
            if len(set(rows)) < len(self.rows) or any(
                x[-1] is not arguments[0][-1] for x in arguments
            ):
                raise ValueError(
                    "with spares, envs move from row to row, so a row cannot have a setting of its "
                    "own; give all envs the same one"
                )
            rows, arguments = None, arguments[: len(self.rows)]
        if self.pending is STEPPING:  # Which envs are in the rows is known only after the step.
            self.wait()
        call = super().send_call(command, rows, arguments)
        if rows is None:
            self._call_spares(command, arguments[0], call)
        return call

    def _has_spares_on_the_way(self) -> bool:
        states = [self.engine.states[env] for env in self._queue]
        return states.count(RESETTING) == self.engine.num_envs - len(self.rows)

    def _check_idle(self) -> None:
        self.engine.check_idle(self.rows)
        if self.engine.states[self._queue[0]] is not RESETTING:
            raise ResetNeeded("before the first step, call reset(), for every env")

    def _call_spares(self, command: str, arguments: tuple[Any, ...], of_rows: PendingCall) -> None:
        self.engine.wait(of_rows.missing)
        name, spares = command in METHOD_CALLS and arguments[0], list(self._queue)
        if of_rows.errors():
            return
        if name == "reset":
            for env in spares:
                self._reset_spare(env, arguments[-1].get("seed"), arguments[-1].get("options"))
        elif of_rows.has_changed() or command not in METHOD_CALLS:
            self._called.update(spares if of_rows.has_changed() else ())
            each = [arguments] * len(spares)
            call = self.engine.send_call(command, spares, each, wants_results=False)
            self._background_calls.append(call)

    def _reset_spare(self, env: int, seed: int | None = None, options: Info | None = None) -> None:
        self.engine.send_reset([env], [seed], [options])
        self._called.discard(env)

    def _enqueue(self, env: int, seed: int | None = None) -> None:
        self._reset_spare(env, seed)
        self._queue.append(env)

    def _replace_retired(self, rows: Iterable[int], state: State) -> list[int]:
        """Give a spare to each of these rows whose game is over, and return those rows."""
        replaced = [row for row in rows if self.rows[row] in self.engine.retired]
        for row in replaced:
            self._enqueue(self.rows[row])
            self.rows[row] = self._queue.popleft()
            if self.rows[row] in self._called:
                self._reset_spare(self.rows[row])
            self.engine.mark([self.rows[row]], state)
        return replaced

    def _report_background_errors(self) -> None:
        """A spare that has missed a setting would play by other rules than the rows."""
        while self._background_calls and not self._background_calls[0].missing():
            for error in self._background_calls.popleft().errors():
                raise error
