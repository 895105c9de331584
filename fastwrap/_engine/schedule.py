"""Schedules decide which envs move when. Adapters see rows, and the engine sees env ids."""

from copy import deepcopy
from typing import Any

from fastwrap._core import Batch, State, rows_where
from fastwrap._engine.calls import SET_OPTIONS
from fastwrap._engine.engine import RESETTING, STEPPING, Engine, PendingCall
from fastwrap._engine.saving import SCHEDULE
from fastwrap._utils.types import Info


class Schedule:
    """What all have in common. A ``send_`` method starts envs, and ``finish`` gives results."""

    _saving = SCHEDULE

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        #: The id of the env in each row.
        self.rows = engine.all

    def send_call(
        self, command: str, rows: list[int] | None, arguments: list[tuple[Any, ...]]
    ) -> PendingCall:
        """Start a call in the envs of these rows. None means every env that there is."""
        envs = self.rows if rows is None else [self.rows[row] for row in rows]
        return self.engine.send_call(command, envs, arguments)

    def call(self, command: str, rows: list[int] | None, *arguments: Any) -> list[Any]:
        """Make the same call in the envs of these rows, and wait for the results."""
        call = self.send_call(command, rows, [arguments] * len(self.rows if rows is None else rows))
        return self.engine.results_of(call)

    def set_default_options(self, options: list[Info | None] | Info | None) -> None:
        """Give every env these options, or each row its own, for the resets that have none."""
        is_listed = isinstance(options, list | tuple)
        each = list(options) if is_listed else [options] * len(self.rows)  # type: ignore[arg-type]
        if len(each) != len(self.rows):
            raise ValueError(f"expected one dict of options, or {len(self.rows)}; got {len(each)}")
        if not all(one is None or isinstance(one, dict) for one in each):
            raise TypeError(f"the options must be a dict or None; got {options!r}")
        rows = list(range(len(each))) if is_listed else None
        call = self.send_call(SET_OPTIONS, rows, [(deepcopy(one),) for one in each])
        self.engine.results_of(call)


class LockStep(Schedule):
    """Every row steps together, and one step or reset is under way at a time."""

    @property
    def pending(self) -> State | None:
        """STEPPING or RESETTING while there is a result to wait for."""
        count = self.engine.count
        return STEPPING if count(STEPPING) else RESETTING if count(RESETTING) else None

    def ended_rows(self) -> list[int]:
        """The rows whose episodes ended on their latest step."""
        buffers = self.engine.buffers
        return rows_where((buffers.terminated | buffers.truncated)[self.rows])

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
        return self.engine.wait(self.rows, patience)

    def finish(self, *, copy: bool = True) -> Batch:
        self.engine.wait(self.rows)
        return self.engine.take(self.rows, copy)
