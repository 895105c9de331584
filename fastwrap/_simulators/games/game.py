"""What the engine expects of an env with several rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence

from fastwrap._utils.errors import RefusalError
from fastwrap._utils.types import Space

T = TypeVar("T")


class Agent(NamedTuple):
    name: Any
    observation_space: Space
    action_space: Space


class Game(gym.Env[Any, Any]):
    """Its spaces are Tuples over ``possible_agents``, each of which has a row of the batch.

    ``step`` takes an action for each row. It and ``reset`` return a list, with what an env would
    return for each row. All rows end their episodes on the same step.
    """

    possible_agents: list[Any]
    #: The space of the observations in a row.
    row_space: Space


class PerAgent(list[Any]):
    """The result of a call to a game, if it has an entry for each row and is not for them all."""


def agents_of(env: Any) -> tuple[Agent, ...]:
    """Empty for an env that is no game."""
    if not isinstance(env, Game):
        return ()
    return tuple(map(Agent, env.possible_agents, env.observation_space, env.action_space))  # type: ignore[call-overload]


def per_game(values: Sequence[T], rows_per_game: int, what: str) -> list[T]:
    """From a value for each row, one for each game."""
    starts = range(0, len(values), rows_per_game)
    return [agreed(values[start : start + rows_per_game], what) for start in starts]


def agreed(values: Sequence[T], what: str) -> T:
    """The one value that a game gets of those given for its rows. None and {} give way."""
    first, *others = [x for x in values if not (x is None or _is_empty_dict(x))] or values[:1]
    if not all(other is first or data_equivalence(other, first, exact=True) for other in others):
        raise RefusalError(
            f"the rows of a game were given different {what}; give them all the same"
        )
    return first


def _is_empty_dict(value: object) -> bool:
    return isinstance(value, dict) and not value
