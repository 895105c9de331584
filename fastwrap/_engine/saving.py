"""Snapshots of an engine's envs. They are packed where they run, and travel as a call's bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from fastwrap._checkpoint.snapshots import packing
from fastwrap._engine.calls import CHECK, FETCH, FINISH, LOCATE, RESTORE, SAVE, SET_OPTIONS
from fastwrap._engine.engine import IDLE, INTERRUPTED, NEW, RESETTING, STEPPING, Engine
from fastwrap._utils.saving import InexactError, Saving

if TYPE_CHECKING:
    from fastwrap._engine.schedule import Schedule

_STATES = {state.name: state for state in (NEW, IDLE, RESETTING)}
# By batch and digest, the largest values of its last snapshot. A table then leaves its worker once.
_LAST_VALUES: "WeakKeyDictionary[Schedule, dict[str, bytes]]" = WeakKeyDictionary()
_WORTH_KEEPING = 1 << 22


def _save(schedule: "Schedule") -> dict[str, Any]:
    engine = schedule.engine
    _check_at_rest(schedule)
    if engine.count(INTERRUPTED):
        raise InexactError("a step or reset was interrupted; call reset() first")
    session = packing.SESSION.get(None)
    if session is None or id(schedule) in session.busy:
        raise InexactError("an env refers to a batch, which it cannot save")
    session.busy.add(id(schedule))
    _wait_for_spares(engine)
    saved, options, generators = zip(*_ask(engine, SAVE, [()] * engine.num_envs), strict=True)
    session.busy.remove(id(schedule))
    parts = list(filter(None, saved))
    _fetch_large_values(schedule, parts, session.large)
    return {
        "parts": parts,
        "options": options,
        **({"generators": generators} if any(generators) else {}),
        "in_rows": schedule.rows,
        "results": [engine.buffers.rows(env) for env in engine.all],
        "states": [state.name for state in engine.states],
        "arrived": dict(engine.arrived),
        "retired": sorted(engine.retired),
    }


def _fetch_large_values(schedule: "Schedule", parts: list[Any], large: dict[str, bytes]) -> None:
    """Each from one runner, unless the last snapshot had it too."""
    engine, last = schedule.engine, _LAST_VALUES.get(schedule, {})
    sources = {digest: ids[0] for ids, _, digests in parts for digest in digests}
    large.update({digest: last[digest] for digest in sources if digest in last})
    wanted: list[tuple[str, ...]] = [()] * engine.num_envs
    for digest, env in sources.items():
        wanted[env] += () if digest in large else (digest,)
    for fetched in _ask(engine, FETCH, wanted):
        large.update(fetched)
    _LAST_VALUES[schedule] = {x: large[x] for x in sources if len(large[x]) >= _WORTH_KEEPING}


def _check(schedule: "Schedule", state: dict[str, Any]) -> None:
    engine, session, count = schedule.engine, packing.SESSION.get(), len(state["states"])
    _check_at_rest(schedule)
    if count != engine.num_envs:
        raise InexactError(f"it is of {count} envs, spares included, and not of {engine.num_envs}")
    # Format 1 has a whole snapshot of each env.
    places = {env: (packing.read(data), 0) for env, data in enumerate(state.get("envs", ()))}
    for ids, table, digests in state.get("parts", ()):
        part = packing.Part(packing.FORMAT, table, {x: session.large[x] for x in digests})
        places |= {env: (part, place) for place, env in enumerate(ids)}
    _wait_for_spares(engine)
    arguments, sent = list[tuple[Any, ...]](), set()
    for env, runner in enumerate(_ask(engine, LOCATE, [()] * count)):
        part, place = places[env]
        arguments.append((None if (runner, id(part)) in sent else part, place, session.limits))
        sent.add((runner, id(part)))
    each = _ask(engine, CHECK, arguments)
    packing.warn_of(difference for differences, _ in each for difference in differences)
    session.may_fail |= any(may_fail for _, may_fail in each)


@contextmanager
def _loading(schedule: "Schedule", state: dict[str, Any]) -> Iterator[None]:
    engine, before = schedule.engine, list(schedule.engine.states)
    engine.mark(engine.all, INTERRUPTED)  # Until every env has one state or the other.
    try:
        _ask(engine, RESTORE, [(packing.SESSION.get().may_fail,)] * engine.num_envs)
        yield
    except Exception:
        if engine.is_usable and packing.SESSION.get().may_fail:
            _ask(engine, FINISH, [()] * engine.num_envs)
            for env, old in enumerate(before):
                engine.mark([env], old)
        raise
    engine.drop(engine.all)
    generators = state.get("generators") or [None] * engine.num_envs
    _ask(engine, FINISH, list(zip(state["results"], generators, strict=True)))
    # As a setting, which the replacement of a lost worker is given again.
    _ask(engine, SET_OPTIONS, [(options,) for options in state["options"]])
    # An env's own buffers need not be the main process's.
    for env, rows in enumerate(state["results"]):
        engine.buffers.set_rows(env, rows)
    schedule.rows[:] = state["in_rows"]  # In place, as the engine is quicker with its own list.
    engine.arrived.update(state["arrived"])
    engine.retired.update(state["retired"])
    for env, name in enumerate(state["states"]):
        engine.mark([env], _STATES[name])


def _wait_for_spares(engine: Engine) -> None:
    engine.wait([env for env in engine.all if engine.states[env] is RESETTING])


def _check_at_rest(schedule: "Schedule") -> None:
    schedule.engine.check_usable()
    states = {schedule.engine.states[env] for env in schedule.rows}
    if states & {STEPPING, RESETTING} or getattr(schedule, "pending", None):
        raise InexactError("a step or reset is under way; take its results first")


def _ask(engine: Engine, command: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
    results = engine.results_of(engine.send_call(command, engine.all, arguments))
    if refusals := [result for result in results if isinstance(result, str)]:
        raise InexactError(refusals[0]).at("")
    return results


#: A schedule stands for its engine. Its other attributes are saved as any object's are.
SCHEDULE = Saving(unsaved=("engine", "rows"), save=_save, check=_check, loading=_loading)
