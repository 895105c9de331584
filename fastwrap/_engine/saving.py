"""Snapshots of an engine's envs. Each is packed where it runs, and travels as a call's bytes."""

from typing import TYPE_CHECKING, Any

from fastwrap._checkpoint.snapshots.packing import warn_of
from fastwrap._engine.calls import CHECK, RESTORE, SAVE, SET_OPTIONS
from fastwrap._engine.engine import IDLE, INTERRUPTED, NEW, RESETTING, STEPPING, Engine
from fastwrap._utils.saving import InexactError, Saving

if TYPE_CHECKING:
    from fastwrap._engine.schedule import Schedule

_STATES = {state.name: state for state in (NEW, IDLE, RESETTING)}


def _save(schedule: "Schedule") -> dict[str, Any]:
    engine = schedule.engine
    _check_at_rest(schedule)
    if engine.count(INTERRUPTED):
        raise InexactError("a step or reset was interrupted; call reset() first")
    engine.wait([env for env in engine.all if engine.states[env] is RESETTING])  # The spares.
    packed, options = zip(*_ask(engine, SAVE, [()] * engine.num_envs), strict=True)
    return {
        "envs": packed,
        "options": options,
        "in_rows": schedule.rows,
        "results": [engine.buffers.rows(env) for env in engine.all],
        "states": [state.name for state in engine.states],
        "arrived": dict(engine.arrived),
        "retired": sorted(engine.retired),
    }


def _check(schedule: "Schedule", state: dict[str, Any]) -> None:
    engine, count = schedule.engine, len(state["envs"])
    _check_at_rest(schedule)
    if count != engine.num_envs:
        raise InexactError(f"it is of {count} envs, spares included, and not of {engine.num_envs}")
    each = _ask(engine, CHECK, [(packed,) for packed in state["envs"]])
    warn_of(difference for differences in each for difference in differences)


def _load(schedule: "Schedule", state: dict[str, Any]) -> None:
    engine = schedule.engine
    engine.mark(engine.all, INTERRUPTED)  # Until every env has its state.
    engine.drop(engine.all)
    _ask(engine, RESTORE, list(zip(state["envs"], state["results"], strict=True)))
    # As a setting, which the replacement of a lost worker is given again.
    _ask(engine, SET_OPTIONS, [(options,) for options in state["options"]])
    for env, rows in enumerate(
        state["results"]
    ):  # An env's own buffers need not be the main process's.
        engine.buffers.set_rows(env, rows)
    schedule.rows[:] = state["in_rows"]  # In place, as the engine is quicker with its own list.
    engine.arrived.update(state["arrived"])
    engine.retired.update(state["retired"])
    for env, name in enumerate(state["states"]):
        engine.mark([env], _STATES[name])


def _check_at_rest(schedule: "Schedule") -> None:
    schedule.engine.check_usable()
    states = {schedule.engine.states[env] for env in schedule.rows}
    if states & {STEPPING, RESETTING} or getattr(schedule, "pending", None):
        raise InexactError("a step or reset is under way; take its results first")


def _ask(engine: Engine, command: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
    results = engine.results_of(engine.send_call(command, engine.all, arguments))
    for env, result in enumerate(results):
        if isinstance(result, str):
            raise InexactError(f"in env {env}, {result}").inside("", is_start=True)
    return results


#: A schedule stands for its engine. Its other attributes are saved as any object's are.
SCHEDULE = Saving(unsaved=("engine", "rows"), save=_save, check=_check, load=_load)
