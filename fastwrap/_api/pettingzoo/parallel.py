"""Wrappers for PettingZoo's parallel envs."""

from typing import Any

from pettingzoo.utils.wrappers import BaseParallelWrapper

from fastwrap._api.pettingzoo.agents import ByAgent, Plan, clipped, skip_length
from fastwrap._simulators.games.parallel import blank, is_over, last_flags
from fastwrap._utils.checks import alias
from fastwrap._utils.infos import LEFT
from fastwrap._utils.saving import Saving
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Info, Space

#: Under this key PettingZoo allows observations that are no agent's own.
_COMMON = "common"


class _Wrapper(BaseParallelWrapper):
    # Every step reads this, and __getattr__ would find it only after a failed search in each layer.
    agents = alias("env.agents")

    def __str__(self) -> str:
        return f"{type(self).__name__}<{self.env}>"


class MapObservations(_Wrapper):
    _saving = Saving(keys={"maps": "_maps"})

    def __init__(self, env: Any, plan: Plan) -> None:
        super().__init__(env)
        self._maps = ByAgent(env, "observation_space", plan)

    @property
    def observation_spaces(self) -> dict[Any, Space]:
        return {agent: each.space for agent, each in self._maps.items()}

    def observation_space(self, agent: Any) -> Any:
        return self._maps[agent].space

    def reset(self, seed: int | None = None, options: Info | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        return self._observe(observations), infos

    def step(self, actions: Any) -> Any:
        observations, *rest = self.env.step(actions)
        return self._observe(observations), *rest

    def _observe(self, observations: Any) -> dict[Any, Any]:
        maps = self._maps
        if _COMMON in observations and _COMMON not in maps:
            own = {key: seen for key, seen in observations.items() if key != _COMMON}
            return {**self._observe(own), _COMMON: observations[_COMMON]}
        return {agent: maps[agent].apply(seen) for agent, seen in observations.items()}


class Remember(MapObservations):
    def reset(self, seed: int | None = None, options: Info | None = None) -> Any:
        for memory in self._maps.values():
            memory.forget()
        return super().reset(seed, options)


class MapActions(_Wrapper):
    _saving = Saving(keys={"maps": "_maps"})

    def __init__(self, env: Any, plan: Plan) -> None:
        super().__init__(env)
        self._maps = ByAgent(env, "action_space", plan)

    @property
    def action_spaces(self) -> dict[Any, Space]:
        return {agent: each.space for agent, each in self._maps.items()}

    def action_space(self, agent: Any) -> Any:
        return self._maps[agent].space

    def step(self, actions: Any) -> Any:
        maps = self._maps
        return self.env.step({a: maps[a].apply(actions[a]) for a in self.env.agents})


class ClipReward(_Wrapper):
    _traits = Trait.CHANGES_REWARDS
    _saving = Saving(keys={"bounds": "_bounds"})

    def __init__(self, env: Any, low: float, high: float) -> None:
        super().__init__(env)
        self._bounds = low, high

    def step(self, actions: Any) -> Any:
        observations, rewards, *rest = self.env.step(actions)
        low, high = self._bounds
        return observations, {a: clipped(paid, low, high) for a, paid in rewards.items()}, *rest


class FrameSkip(_Wrapper):
    def __init__(self, env: Any, num_frames: tuple[int, int], default_action: Any = None) -> None:
        super().__init__(env)
        self.num_frames, self.default_action = num_frames, default_action

    def step(self, actions: Any) -> Any:
        env, began = self.env, actions
        rewards = dict.fromkeys(env.agents, 0.0)
        latest: tuple[dict[Any, Any], ...] = {}, {}, {}, {}
        for _ in range(skip_length(env, self.num_frames)):
            observations, paid, terminations, truncations, infos = env.step(actions)
            for agent, reward in paid.items():
                rewards[agent] = rewards.get(agent, 0.0) + reward
            for kept, new in zip(
                latest, (observations, terminations, truncations, infos), strict=True
            ):
                kept.update(new)
            if is_over(present := env.agents, terminations, truncations):
                break
            if present != list(actions):
                actions = {
                    a: actions[a] if a in actions else self._first_action(a) for a in present
                }
        # An agent that came and went within the skip never shows.
        for agent in rewards.keys() - began.keys() - set(env.agents):
            for each in (rewards, *latest):
                each.pop(agent, None)
        return latest[0], rewards, *latest[1:]

    def _first_action(self, agent: Any) -> Any:
        if self.default_action is None:
            raise ValueError(f"{agent!r} joined during a skip; give frame_skip_v0 a default_action")
        return self.default_action


class BlackDeath(BaseParallelWrapper):
    """Every agent stays until the game ends. One that has left observes zeros."""

    def reset(self, seed: int | None = None, options: Info | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        self.agents = list(self.env.agents)
        return self._observe(observations), infos

    def step(self, actions: Any) -> Any:
        env = self.env
        result = env.step({agent: actions[agent] for agent in env.agents})
        observations, rewards, terminations, truncations, infos = result
        agents = self.agents = list(dict.fromkeys([*self.agents, *env.agents]))
        infos = {**{a: {} if a in observations else {LEFT: True} for a in agents}, **infos}
        observations = self._observe(observations)
        rewards = {agent: rewards.get(agent, 0.0) for agent in agents}
        flags = dict.fromkeys(agents, (False, False))
        if is_over(env.agents, terminations, truncations):
            flags, self.agents = {a: last_flags(a, terminations, truncations) for a in agents}, []
        terminated, truncated = ({a: pair[k] for a, pair in flags.items()} for k in (0, 1))
        return observations, rewards, terminated, truncated, infos

    def _observe(self, given: Any) -> dict[Any, Any]:
        space_of = self.env.observation_space
        shown = {a: given[a] if a in given else blank(space_of(a)) for a in self.agents}
        return shown | {key: given[key] for key in given.keys() & {_COMMON}}
