"""Games for a batch that keeps its agents apart, so that their spaces may differ."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from fastwrap._simulators.games.game import Agent, Game
from fastwrap._simulators.games.parallel import ParallelGame, takes_turns
from fastwrap._simulators.old_gym import as_gymnasium
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree, zeros
from fastwrap._utils.types import Array, Env, Info, Space


def any_game(env_fn: Callable[[], Any]) -> Game:
    env = env_fn()
    game: Game
    if hasattr(env, "possible_agents") and not takes_turns(env):
        game = ParallelGame(env)
    elif type(getattr(env, "observation_space", None)).__name__ == "Tuple":
        game = TupleGame(as_gymnasium(env))
    else:
        raise TypeError(
            "expected a PettingZoo parallel env, or an env with Tuple spaces over its agents; "
            f"got {type(env).__name__}"
        )
    kinds = Kinds(game.observation_space)
    return game if kinds.are_one else _ByKind(game, kinds)


class Kinds:
    """The agents of a Tuple space, by the shapes and dtypes of their observations.

    If there are several kinds, a row has an entry for each, and its agent fills only its own.
    """

    def __init__(self, by_agent: Any) -> None:
        firsts: dict[tuple[Any, ...], tuple[int, Tree]] = {}
        trees = list(map(Tree, by_agent))
        found = [firsts.setdefault(tuple(x.layout()), (len(firsts), x)) for x in trees]
        #: Each agent's kind.
        self.of_agents = [kind for kind, _ in found]
        self._trees = [tree for _, tree in firsts.values()]
        self.are_one = len(firsts) == 1

    @property
    def row_space(self) -> Space:
        return spaces.Tuple([tree.space for tree in self._trees])

    def own(self, rows: Sequence[Any]) -> tuple[Any, ...]:
        """Each agent's observation, from its row."""
        if self.are_one:
            return tuple(rows)
        return tuple(row[kind] for row, kind in zip(rows, self.of_agents, strict=True))

    def build(self, leaves: list[Array]) -> tuple[Any, ...]:
        """Each agent's batch, from the leaves of a row. Those have the agents first."""
        if self.are_one and self._trees[0].is_leaf:
            return tuple(leaves[0])
        starts = [0, *accumulate(len(tree.leaves) for tree in self._trees)]
        return tuple(
            self._trees[kind].build([x[agent] for x in leaves[starts[kind] : starts[kind + 1]]])
            for agent, kind in enumerate(self.of_agents)
        )


class _ByKind(gym.Wrapper[Any, Any, Any, Any], Game):
    _saving = Saving(unsaved=("_blank", "_kinds"))

    def __init__(self, game: Game, kinds: Kinds) -> None:
        super().__init__(game)
        self.possible_agents, self.row_space = game.possible_agents, kinds.row_space
        self._kinds, self._blank = kinds.of_agents, zeros(self.row_space)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Any:
        return list(map(self._placed, self._kinds, self.env.reset(seed=seed, options=options)))

    def step(self, actions: Any) -> Any:
        return list(map(self._placed, self._kinds, self.env.step(actions)))

    def _placed(self, kind: int, result: Any) -> tuple[Any, ...]:
        observation, *rest = result
        return (*self._blank[:kind], observation, *self._blank[kind + 1 :]), *rest


class TupleGame(gym.Wrapper[Any, Any, Any, Any], Game):
    """An env whose spaces are Tuples over its agents, and whose reward has one number for each.

    Its agents have no names, and its one info is in the first row.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        by_agent: Any = env.observation_space
        self.possible_agents, self.row_space = [None] * len(by_agent), by_agent[0]

    @staticmethod
    def is_behind(agents: Sequence[Agent]) -> bool:
        return agents[0].name is None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Any:
        observations, info = self.env.reset(seed=seed, options=options)
        return list(zip(observations, self._infos(info), strict=True))

    def step(self, actions: Any) -> Any:
        rewards: Any
        observations, rewards, terminated, truncated, info = self.env.step(tuple(actions))
        if np.shape(rewards) != (len(observations),):
            raise ValueError(
                f"expected a reward for each of {len(observations)} agents; got {rewards}"
            )
        rows = zip(observations, rewards, self._infos(info), strict=True)
        return [(seen, paid, terminated, truncated, own) for seen, paid, own in rows]

    def _infos(self, info: Info) -> list[Info]:
        return [info] + [{}] * (len(self.possible_agents) - 1)
