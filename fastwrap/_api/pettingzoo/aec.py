"""Wrappers for PettingZoo's AEC envs, whose agents take turns."""

from typing import Any

from pettingzoo.utils.wrappers import BaseWrapper

from fastwrap._api.pettingzoo.agents import ByAgent, Plan, clipped
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import zeros
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Info


def _is_done(env: Any, agent: Any) -> bool:
    return bool(env.terminations[agent] or env.truncations[agent])


class MapObservations(BaseWrapper):
    _saving = Saving(keys={"maps": "_maps"})

    def __init__(self, env: Any, plan: Plan) -> None:
        super().__init__(env)
        self._maps = ByAgent(env, "observation_space", plan)

    def observation_space(self, agent: Any) -> Any:
        return self._maps[agent].space

    def observe(self, agent: Any) -> Any:
        seen = self.env.observe(agent)
        return None if seen is None else self._maps[agent].apply(seen)


class Remember(MapObservations):
    """An agent's memory takes in one observation as each of its turns comes, and none between.

    Until its first turn, an agent observes zeros.
    """

    _saving = Saving(keys={"latest": "_latest"})

    def reset(self, seed: int | None = None, options: Info | None = None) -> None:
        for memory in self._maps.values():
            memory.forget()
        self._latest: dict[Any, Any] = {}
        self.env.reset(seed=seed, options=options)
        self._begin_turn()

    def step(self, action: Any) -> None:
        env = self.env
        env.step(None if env.agents and _is_done(env, env.agent_selection) else action)
        self._begin_turn()

    def observe(self, agent: Any) -> Any:
        return self._latest[agent] if agent in self._latest else zeros(self._maps[agent].space)

    def _begin_turn(self) -> None:
        if self.env.agents:
            agent = self.env.agent_selection
            self._latest[agent] = super().observe(agent)


class MapActions(BaseWrapper):
    _saving = Saving(keys={"maps": "_maps"})

    def __init__(self, env: Any, plan: Plan) -> None:
        super().__init__(env)
        self._maps = ByAgent(env, "action_space", plan)

    def action_space(self, agent: Any) -> Any:
        return self._maps[agent].space

    def step(self, action: Any) -> None:
        env = self.env
        env.step(None if action is None else self._maps[env.agent_selection].apply(action))


class ClipReward(BaseWrapper):
    _traits = Trait.CHANGES_REWARDS
    _saving = Saving(keys={"bounds": "_bounds"})

    def __init__(self, env: Any, low: float, high: float) -> None:
        super().__init__(env)
        self._bounds = low, high

    def reset(self, seed: int | None = None, options: Info | None = None) -> None:
        self.env.reset(seed=seed, options=options)
        self._cumulative_rewards = dict.fromkeys(self.env.agents, 0)
        self._clip()

    def step(self, action: Any) -> None:
        actor = self.env.agent_selection
        self.env.step(action)
        self._clip()
        owed = {**self._cumulative_rewards, actor: 0}
        self._cumulative_rewards = {a: owed.get(a, 0) + paid for a, paid in self.rewards.items()}

    def _clip(self) -> None:
        self.rewards = {a: clipped(paid, *self._bounds) for a, paid in self.env.rewards.items()}


class FrameSkip(BaseWrapper):
    """An action stands for its agent's next ``num_frames`` turns.

    The game runs on until it comes to an agent with no action left. Those that leave it meanwhile
    get their last turns afterwards, so this layer keeps its own account of the agents.
    """

    _saving = Saving(keys={"planned": "_planned", "last_observations": "_last_observations"})

    def __init__(self, env: Any, num_frames: int) -> None:
        super().__init__(env)
        self.num_frames = num_frames

    def reset(self, seed: int | None = None, options: Info | None = None) -> None:
        self.env.reset(seed=seed, options=options)
        self.agents: list[Any] = []
        self.rewards: dict[Any, float] = {}
        self._cumulative_rewards: dict[Any, float] = {}
        self.terminations: dict[Any, bool] = {}
        self.truncations: dict[Any, bool] = {}
        self.infos: dict[Any, Info] = {}
        self._planned: dict[Any, list[Any]] = {}
        self._last_observations: dict[Any, Any] = {}
        self._skip_agent_selection = None
        self._catch_up()

    def observe(self, agent: Any) -> Any:
        last = self._last_observations
        return last[agent] if agent in last else self.env.observe(agent)

    def step(self, action: Any) -> None:
        env, actor = self.env, self.agent_selection
        if _is_done(self, actor):
            self._was_dead_step(action)
            return
        self._cumulative_rewards[actor] = 0
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._planned[actor] = [action] * self.num_frames
        while env.agents and (planned := self._planned.get(env.agent_selection)):
            env.step(planned.pop())
            self._catch_up(env.rewards)
        self._accumulate_rewards()
        self._deads_step_first()

    def _catch_up(self, paid: Any = None) -> None:
        """Take in the game's last turn, and give its finished agents theirs."""
        env = self.env
        for agent in env.agents:
            if agent not in self._planned:
                self.agents.append(agent)
                self._planned[agent] = []
                self.rewards[agent] = self._cumulative_rewards[agent] = 0.0
            if agent in self.rewards:  # Otherwise it has had its last turn here.
                self.rewards[agent] += paid[agent] if paid else 0
                self.terminations[agent] = env.terminations[agent]
                self.truncations[agent] = env.truncations[agent]
                self.infos[agent] = env.infos[agent]
        while env.agents and _is_done(env, env.agent_selection):
            self._last_observations[env.agent_selection] = env.observe(env.agent_selection)
            env.step(None)
        self.agent_selection = env.agent_selection
