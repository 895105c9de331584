"""Keeping the score that of the env itself, whatever the user's wrappers do to it.

A layer between the env and such a wrapper would hide the env's attributes from it. So these objects
stand in for methods of the layers that are there, and only where a wrapper may change the score.
"""

from itertools import takewhile
from typing import Any

from fastwrap._simulators.games.parallel import is_over, is_pettingzoo
from fastwrap._transforms.chains.reading import INWARDS, chain_in_env, chain_of, has, traits_of
from fastwrap._transforms.chains.scores import is_record
from fastwrap._utils.infos import RETURN
from fastwrap._utils.layers import layers, own_attribute
from fastwrap._utils.saving import StandIn, Stateful
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Env, Step

_GOES_ON = (
    "a wrapper ended an episode, and the env went on without a reset, so parts of a game would be "
    "logged as games. If it ends lives, give it a was_real_done attribute, as EpisodicLifeEnv has, "
    "and pass it as outer_wrapper=. Otherwise apply it in the function that makes the env"
)


def keep_score(given: Any, wrapped: Any) -> None:
    """Have ``wrapped`` tell, as each episode ends, the return of the env ``given`` inside it."""
    added = _added(given, wrapped)
    if lives := [type(x).__name__ for x in added if Trait.ENDS_LIVES in traits_of(x)]:
        raise ValueError(
            f"with {lives[0]} in wrapper=, each life would be logged as a game. Pass it as "
            "outer_wrapper="
        )
    if all(map(_leaves_scores_alone, added)):
        return
    is_inside = any(layer is given for layer in layers(wrapped, *INWARDS))
    if not is_inside and has(chain_in_env(wrapped), Trait.CHANGES_REWARDS):
        raise ValueError(
            "wrapper= changes rewards and goes around the env that it was given, so that env's "
            "score cannot be read. For a game, use fastwrap.supersuit's wrappers"
        )
    meter = _Meter(given)
    given.step, given.reset = meter, _MeteredReset(given, meter)
    wrapped.step = (_GameReporter if is_pettingzoo(wrapped) else _Reporter)(wrapped, meter)


def log_outer_endings(inner: Env, outer: Env) -> None:
    """Have the monitor in ``inner`` record the episodes that are ended further out.

    Where lives are episodes, the game goes on after such an ending, and is logged at its own.
    """
    if outer is inner or has(chain_of(outer), Trait.ENDS_LIVES):
        return
    if monitor := next((x for x in layers(inner) if hasattr(type(x), "_end_episode")), None):
        _check_recorders(_added(monitor, outer))
        reporters = (own_attribute(layer, "step") for layer in layers(monitor))
        meter = next((each.meter for each in reporters if isinstance(each, _Reporter)), None)
        outer.step = _Ender(outer, monitor, meter)  # type: ignore[method-assign]
    else:
        keep_score(inner, outer)


def _check_recorders(outside: list[Any]) -> None:
    """Their records would take the place of those of the monitor further in."""
    for depth, layer in enumerate(outside, 1):
        if Trait.RECORDS in traits_of(layer) and (
            hasattr(layer, "_stats_key") or not all(map(_leaves_scores_alone, outside[depth:]))
        ):
            raise ValueError(
                f"make records episodes already, and the {type(layer).__name__} in outer_wrapper= "
                "would replace its records. Leave that out, or pass monitor=False"
            )


def _added(given: Any, wrapped: Any) -> list[Any]:
    return list(takewhile(lambda layer: layer is not given, layers(wrapped, "env")))


def _leaves_scores_alone(layer: Any) -> bool:
    package = str(getattr(layer.step, "__module__", None)).partition(".")[0]
    return package in ("fastwrap", "gymnasium") and Trait.CHANGES_REWARDS not in traits_of(layer)


class _Meter(StandIn, Stateful):
    """A ``step`` that adds up its rewards. Those of an env of one agent are kept under None."""

    state_keys = ("totals", "has_ended")

    def __init__(self, env: Any) -> None:
        self._step = env.step
        self.totals: dict[Any, float] = {}
        self.has_ended = False

    def __call__(self, action: Any) -> Any:
        if self.has_ended:
            raise RuntimeError(_GOES_ON)
        result, totals = self._step(action), self.totals
        for agent, reward in (
            result[1].items() if isinstance(result[1], dict) else [(None, result[1])]
        ):
            totals[agent] = totals.get(agent, 0.0) + float(reward)
        return result

    def take(self, info: Any, agent: Any = None) -> Any:
        """``info`` with the total, which starts again. A wrapper may never have stepped the env."""
        self.has_ended |= agent in self.totals
        return {RETURN: self.totals.pop(agent), **info} if agent in self.totals else info


class _MeteredReset(StandIn):
    def __init__(self, env: Any, meter: _Meter) -> None:
        self._reset, self._meter = env.reset, meter

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._meter.totals, self._meter.has_ended = {}, False
        return self._reset(*args, **kwargs)


class _Reporter(StandIn, Stateful):
    """A ``step`` whose last info in each episode has the meter's total."""

    state_keys = ("meter",)

    def __init__(self, env: Any, meter: _Meter) -> None:
        self._env, self._step, self.meter = env, env.step, meter

    def __call__(self, action: Any) -> Any:
        result = self._step(action)
        return (*result[:4], self.meter.take(result[4])) if result[2] or result[3] else result


class _GameReporter(_Reporter):
    def __call__(self, action: Any) -> Any:
        *_, terminations, truncations, infos = result = self._step(action)
        if not is_over(self._env.agents, terminations, truncations):
            return result
        last = {x: self.meter.take(infos.get(x, {}), x) for x in list(self.meter.totals)}
        return *result[:4], {**infos, **last}


class _Ender(StandIn):
    """A ``step`` that tells the monitor of an ending that it has not seen."""

    def __init__(self, env: Env, monitor: Any, meter: _Meter | None) -> None:
        self._step, self._monitor, self._meter = env.step, monitor, meter

    def __call__(self, action: Any) -> Step:
        if self._monitor._has_ended:
            raise RuntimeError(_GOES_ON)
        *values, info = result = self._step(action)
        if not (result[2] or result[3]) or is_record(info.get("episode")):
            return result
        info = dict(info if self._meter is None else self._meter.take(info))
        self._monitor._end_episode(info)
        return *values, info  # type: ignore[return-value]
