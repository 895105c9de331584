"""The schedule in which every row steps together."""

from typing import Any

from fastwrap._engine.engine import RESETTING, STEPPING, Batch, Engine, PendingCall, State
from fastwrap._types import Info


class LockStep:
    """One step or reset at a time: a ``send_`` method starts it, and ``finish`` ends it."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        #: The id of the env in each row.
        self.rows = engine.all

    @property
    def pending(self) -> State | None:
        """STEPPING or RESETTING while there is a result to wait for."""
        states = self.engine.states
        return STEPPING if STEPPING in states else RESETTING if RESETTING in states else None

    def send_reset(self, seeds: list[int | None], options: list[Info | None]) -> None:
        """Reset every row, dropping whatever is under way."""
        self.engine.send_reset(self.rows, seeds, options)

    def send_partial_reset(
        self, rows: list[int], seeds: list[int | None], options: list[Info | None]
    ) -> None:
        self.engine.check_idle(self.rows)
        self.engine.send_reset([self.rows[row] for row in rows], seeds, options)

    def send_step(self, actions: Any) -> None:
        self.engine.send_step(self.rows, actions)

    def wait(self, patience: float | None = None) -> bool:
        """Whether the result has come within ``patience`` seconds."""
        return self.engine.wait_for(self.rows, patience)

    def finish(self, *, copy: bool = True) -> Batch:
        self.wait()
        return self.engine.take(self.rows, copy=copy)

    def send_call(
        self, command: str, rows: list[int] | None, arguments: list[tuple[Any, ...]]
    ) -> PendingCall:
        """Start a call in the envs of these rows. None means every env that there is."""
        envs = self.rows if rows is None else [self.rows[row] for row in rows]
        return self.engine.send_call(command, envs, arguments)

    def call(self, command: str, rows: list[int] | None, *arguments: Any) -> list[Any]:
        """Make the same call in the envs of these rows, and wait for the results."""
        call = self.send_call(command, rows, [arguments] * len(self.rows if rows is None else rows))
        self.engine.wait(call.missing)
        return call.results()
