"""PettingZoo's parallel envs as games. PettingZoo itself is not imported."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from copy import deepcopy
from itertools import repeat
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap._simulators.games.game import Game, PerAgent
from fastwrap._utils.infos import ABSENT, LEFT, LENGTH
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree, zeros
from fastwrap._utils.types import Array, Info, Space

#: The entry of an observation or an info in which PettingZoo's games list the legal actions.
MASK = "action_mask"

ByAgent = Mapping[Any, Any]


def is_pettingzoo(env: object) -> bool:
    return callable(getattr(env, "observation_space", None)) and hasattr(env, "possible_agents")


def takes_turns(env: object) -> bool:
    """Whether a PettingZoo env has the AEC API."""
    return hasattr(type(env), "agent_iter")


def is_over(agents: Iterable[Any], terminations: ByAgent, truncations: ByAgent) -> bool:
    """Whether a game with these agents has ended. Many flag their last ones, yet keep them."""
    return all(terminations.get(agent) or truncations.get(agent) for agent in agents)


def last_flags(agent: Any, terminations: ByAgent, truncations: ByAgent) -> tuple[bool, bool]:
    """An agent's flags when its game ends. Only one that was still there can be truncated."""
    truncated = bool(truncations.get(agent))
    return bool(terminations.get(agent)) or not truncated, truncated


def blank(space: Space) -> Any:
    """What an agent observes that is not in its game: zeros, empty text, and the first choice."""
    tree = Tree(space)
    return tree.build(
        ["" if isinstance(x, spaces.Text) else getattr(x, "start", zeros(x)) for x in tree.leaves]
    )


class ParallelGame(Game):
    """An agent that is not in the game observes zeros, is paid nothing, and takes no action."""

    _saving = Saving(
        keys={
            "last_infos": "_last_infos",
            "latest": "_latest",
            "endings": "_endings",
            "missed": "_missed",
            "steps": "_steps",
        },
        unsaved=("_blanks",),
    )

    def __init__(self, env: Any) -> None:
        if takes_turns(env):
            raise TypeError(
                f"{env} is an AEC env, whose agents take turns. A batch needs a parallel env: use "
                "the game's parallel_env, or pettingzoo.utils.aec_to_parallel"
            )
        self.env = env
        self.possible_agents = agents = list(env.possible_agents)
        if not agents:
            raise ValueError(f"{env} has no possible_agents")
        self.observation_space = spaces.Tuple([env.observation_space(a) for a in agents])
        self.action_space = spaces.Tuple([env.action_space(a) for a in agents])
        self.row_space = self.observation_space[0]
        self.render_mode = getattr(env, "render_mode", None)
        self.metadata = getattr(env, "metadata", {})
        self._blanks = blank(self.observation_space)
        self._latest: tuple[ByAgent, ByAgent] = {}, {}
        # The last infos of the agents that have left, which their episodes' records are made of.
        self._last_infos: dict[Any, Info] = {}
        #: Their last observations and flags.
        self._endings: dict[Any, tuple[Any, bool, bool]] = {}
        #: The steps of this episode, and by agent those for which it was not in the game.
        self._steps, self._missed = 0, Counter[Any]()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Any:
        observations, infos = self._latest = self.env.reset(seed=seed, options=options)
        self._last_infos, self._endings, self._steps, self._missed = {}, {}, 0, Counter()
        seen = map(observations.get, self.possible_agents, self._blanks)
        return list(zip(seen, self._infos(infos, self.env.agents, observations), strict=True))

    def step(self, actions: Any) -> Any:
        env, agents = self.env, self.possible_agents
        acting, present = dict(zip(agents, actions, strict=True)), env.agents
        if present != agents:
            acting = {agent: acting[agent] for agent in present}
            self._missed.update(set(agents) - acting.keys())
        observations, rewards, terminations, truncations, infos = env.step(acting)
        self._latest, present, self._steps = (observations, infos), env.agents, self._steps + 1
        flags: Iterable[Iterable[bool]] = repeat(False), repeat(False)
        shown = observations
        if is_over(present, terminations, truncations):
            each = {agent: last_flags(agent, terminations, truncations) for agent in agents}
            present = present or acting  # Those that last until the end have not left.
            if self._missed:
                shown, infos = self._with_those_that_left(observations, infos, each, acting)
            flags = zip(*each.values(), strict=True)
        elif present != agents:
            for agent in acting.keys() - present:
                self._last_infos[agent] = deepcopy(infos.get(agent, {}))
                if agent in observations:
                    last = deepcopy(observations[agent])
                    self._endings[agent] = last, *last_flags(agent, terminations, truncations)
        seen = map(shown.get, agents, self._blanks)
        paid = map(rewards.get, agents, repeat(0))
        return list(
            zip(seen, paid, *flags, self._infos(infos, present, observations), strict=False)
        )

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def has_wrapper_attr(self, name: str) -> bool:
        return any(hasattr(layer, name) for layer in (self, self.env, self.env.unwrapped))

    def get_wrapper_attr(self, name: str) -> Any:
        owners = (layer for layer in (self, self.env) if hasattr(layer, name))
        return getattr(next(owners, self.env.unwrapped), name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        setattr(self.env if name in vars(self.env) else self.env.unwrapped, name, value)
        return True

    def __str__(self) -> str:
        return f"<{self.env}, {len(self.possible_agents)} agents>"

    def _with_those_that_left(
        self, observations: ByAgent, infos: ByAgent, flags: dict[Any, Any], acting: Container[Any]
    ) -> tuple[ByAgent, ByAgent]:
        """A game's last step, in which each agent that left earlier has its own last one."""
        observations, infos = dict(observations), dict(infos)
        for agent, missed in self._missed.items():
            info = infos.get(agent, {})
            if agent not in acting:
                info = {**info, **self._last_infos.get(agent, {})}
                if agent in self._endings:
                    observations[agent], *flags[agent] = self._endings[agent]
            infos[agent] = {**info, LENGTH: self._steps - missed}
        return observations, infos

    def _infos(self, infos: ByAgent, present: Any, seen: Container[Any]) -> Iterable[Info]:
        agents = self.possible_agents
        if len(present) < len(agents):
            gone = set(agents).difference(present)
            marks = {x: {LEFT: True} if x in seen else {LEFT: True, ABSENT: True} for x in gone}
            infos = {**infos, **{x: {**infos.get(x, {}), **marks[x]} for x in gone}}
        return map(infos.get, agents, repeat({}, len(agents)))


class MaskedGame(ParallelGame):
    """Answers ``action_masks`` for each row, as sb3-contrib's MaskablePPO asks of an env."""

    def action_masks(self) -> PerAgent:
        """Any action will do for an agent that is not in the game. A padded action is illegal."""
        infos = self._latest[1]
        present = {agent for agent in self.env.agents if not infos.get(agent, {}).get(LEFT)}
        given, size = self._given_masks(), _mask_size(self.action_space[0])  # type: ignore[index]
        masks = np.ones((len(self.possible_agents), size), bool)
        for mask, agent in zip(masks, self.possible_agents, strict=True):
            if agent in present:
                if (legal := given.get(agent)) is None:
                    raise ValueError(
                        f"{agent!r} has no {MASK!r} in its observation or its info, and the game "
                        "has no action_masks() that gives one for each agent"
                    )
                mask[:] = np.pad(_flat(legal), (0, size - len(_flat(legal))))
        return PerAgent(masks)

    def _given_masks(self) -> ByAgent:
        owners = (x for x in (self.env, self.env.unwrapped) if hasattr(x, "action_masks"))
        if (owner := next(owners, None)) is not None:
            own = owner.action_masks() if callable(owner.action_masks) else owner.action_masks
            if isinstance(own, Mapping):
                return own
            if len(own) == len(self.possible_agents) and np.ndim(own[0]):
                return dict(zip(self.possible_agents, own, strict=True))
        observations, infos = self._latest
        places = [*infos.items(), *observations.items()]
        return {agent: x[MASK] for agent, x in places if isinstance(x, Mapping) and MASK in x}


def _mask_size(space: Any) -> int:
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    raise TypeError(f"only Discrete and MultiDiscrete actions have masks; got {space}")


def _flat(mask: Any) -> Array:
    """Gymnasium's mask of a MultiDiscrete is a tuple, with an array for each choice."""
    return (
        np.concatenate(mask, None)
        if isinstance(mask, tuple) and np.ndim(mask[0])
        else np.ravel(mask)
    )
