"""Batches of games with several agents, from PettingZoo's parallel envs."""

import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from fastwrap._checks import Fallback
from fastwrap._engine.layout import CLOSE_TIMEOUT, Layout, WorkerCount, WorkerEnv
from fastwrap._simulators.old_gym import as_gymnasium
from fastwrap._spaces import Tree
from fastwrap._transforms.stack import zeros
from fastwrap._types import Array, Env, Info, Reset, Step, VecStep
from fastwrap._vec_env.base import Indices, VecEnv, VecEnvWrapper
from fastwrap._vec_env.envs import EngineVecEnv
from fastwrap._vec_env.stateful import StatefulVecEnvWrapper


class _Game(gym.Env[Any, Any]):
    """A parallel env as one env whose observations and actions are tuples over its agents."""

    def __init__(self, game: Any) -> None:
        self.game = game
        self.possible_agents = agents = list(game.possible_agents)
        self.observation_space = spaces.Tuple([game.observation_space(a) for a in agents])
        self.action_space = spaces.Tuple([game.action_space(a) for a in agents])
        self.render_mode = getattr(game, "render_mode", None)
        self.metadata = getattr(game, "metadata", {})
        self._absent = zeros(self.observation_space)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        observations, infos = self.game.reset(seed=seed, options=options)
        return self._ordered(observations, self._absent), self._info(infos)

    def step(self, action: Any) -> Step:
        chosen = dict(zip(self.possible_agents, action, strict=True))
        acting = {agent: chosen[agent] for agent in self.game.agents}
        observations, rewards, terminations, truncations, infos = self.game.step(acting)
        present = self.game.agents or acting  # Those that last until the end have not left.
        gone = {a: {**infos.get(a, {}), "agent_done": True} for a in chosen if a not in present}
        infos = {**infos, **gone}
        each = np.array(self._ordered(rewards, [0] * len(chosen)), np.float32)
        over, truncated = not self.game.agents, False
        if over:  # Only an agent that was still alive has a value to bootstrap from.
            cut = {a: bool(truncations.get(a) and not terminations.get(a)) for a in chosen}
            infos = {a: {**infos.get(a, {}), "TimeLimit.truncated": cut[a]} for a in chosen}
            truncated = any(cut.values())
        ordered = self._ordered(observations, self._absent)
        return ordered, 0.0, over and not truncated, truncated, self._info(infos, rewards=each)

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def has_wrapper_attr(self, name: str) -> bool:
        return any(hasattr(layer, name) for layer in (self, self.game, self.game.unwrapped))

    def get_wrapper_attr(self, name: str) -> Any:
        owners = (layer for layer in (self, self.game) if hasattr(layer, name))
        return getattr(next(owners, self.game.unwrapped), name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        setattr(self.game if name in vars(self.game) else self.game.unwrapped, name, value)
        return True

    def _ordered(self, by_agent: dict[Any, Any], defaults: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(map(by_agent.get, self.possible_agents, defaults))

    def _info(self, infos: dict[Any, Info], **more: Any) -> Info:
        return {"agents": [infos.get(agent, {}) for agent in self.possible_agents], **more}


class _TupleGame(gym.Wrapper[Any, Any, Any, Any]):
    """An env whose spaces are Tuples over its agents, and whose reward has one number for each."""

    def step(self, action: Any) -> Step:
        observations, rewards, terminated, truncated, info = self.env.step(action)
        each = np.array(rewards, np.float32)
        if each.shape != (len(observations),):
            raise ValueError(
                f"expected a reward for each of {len(observations)} agents; got {each}"
            )
        return observations, 0.0, terminated, truncated, {**info, "rewards": each}


def _make_game(env_fn: Callable[[], Any]) -> Env:
    game = env_fn()
    if hasattr(game, "possible_agents") and not hasattr(game, "agent_iter"):
        return _Game(game)
    if type(getattr(game, "observation_space", None)).__name__ == "Tuple":
        return _TupleGame(as_gymnasium(game))
    raise TypeError(
        "expected a PettingZoo parallel env, or an env with Tuple spaces over its agents; "
        f"got {type(game).__name__}"
    )


class VecMultiEnv(VecEnv):
    """A batch of games with ``num_agents`` agents each. Its spaces are Tuples over the agents.

    Observations and actions are tuples with one batch per agent, and rewards have the shape
    (num_agents, num_envs). A game is done when all its agents are; one that left earlier gets zeros
    and its actions are ignored. ``info["agents"]`` lists the agents' own infos, which have
    ``agent_done`` from the step on which they leave a game that goes on.

    It takes VecEnv's arguments, and ``num_agents`` may come second, before the two spaces.

    Parameters
    ----------
    num_envs : int
        How many games there are.
    *arguments, **keywords
        The two spaces, as for VecEnv, which ``num_agents`` may precede.
    """

    num_agents = Fallback(lambda self: len(self.observation_space.spaces))

    def __init__(self, num_envs: int, *arguments: Any, **keywords: Any) -> None:
        if arguments and isinstance(arguments[0], numbers.Integral):
            self.num_agents, arguments = arguments[0], arguments[1:]
        elif "num_agents" in keywords:
            self.num_agents = keywords.pop("num_agents")
        VecEnv.__init__(self, num_envs, *arguments, **keywords)


class VecMultiWrapper(VecEnvWrapper, VecMultiEnv):
    """The base of wrappers for a VecMultiEnv. As it stands, it changes nothing.

    Parameters
    ----------
    venv : VecMultiEnv
        The games to wrap.
    """

    def __init__(self, venv: VecMultiEnv) -> None:
        _check_multi(venv)
        super().__init__(venv)

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> VecStep:
        result: VecStep = self.venv.step_wait()
        return result


class _EngineVecMultiEnv(EngineVecEnv, VecMultiEnv):
    def __init__(self, env_fns: Iterable[Callable[[], Any]], layout: Layout) -> None:
        games = [partial(_make_game, env_fn) for env_fn in env_fns]
        self._convention = self._convention._replace(raw_errors=layout.n_workers == 0)
        super().__init__(games, layout)

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self._schedule.call("set_on_owner", self._rows_or_all(indices), attr_name, value)

    def step_async(self, actions: Any) -> None:
        if len(actions) != self.num_agents:
            raise ValueError(f"expected actions for {self.num_agents} agents; got {len(actions)}")
        super().step_async(self._engine.actions.split(actions, self.num_envs))

    def step_wait(self) -> VecStep:
        observations, _, dones, infos = super().step_wait()
        nothing = np.zeros(self.num_agents, np.float32)  # For a step that a restart stood in for.
        rewards = np.stack([info.pop("rewards", nothing) for info in infos], axis=1)
        return observations, rewards, dones, infos


class DummyVecMultiEnv(_EngineVecMultiEnv):
    """Steps PettingZoo parallel envs one after another in this process.

    Parameters
    ----------
    env_fns : iterable of callable
        Each makes one game.
    """

    def __init__(self, env_fns: Iterable[Callable[[], Any]]) -> None:
        super().__init__(env_fns, Layout())


class SubprocVecMultiEnv(_EngineVecMultiEnv):
    """Steps PettingZoo parallel envs in worker processes.

    Parameters
    ----------
    env_fns : iterable of callable
        Each makes one game.
    start_method, n_workers, timeout, restart, caller_steps, close_timeout, worker_env
        As for SubprocVecEnv.
    """

    def __init__(
        self,
        env_fns: Iterable[Callable[[], Any]],
        start_method: str | None = None,
        *,
        n_workers: WorkerCount = None,
        timeout: float | None = None,
        restart: int = 0,
        caller_steps: bool = False,
        close_timeout: float = CLOSE_TIMEOUT,
        worker_env: WorkerEnv = None,
    ) -> None:
        super().__init__(env_fns, Layout.among(locals()))


class VecGameOutcome(StatefulVecEnvWrapper, VecMultiWrapper):
    """Counts one agent's games in ``outcomes``, under "win", "loss" and "draw".

    It wins if its return is above every other agent's, and draws if it ties with the best.

    Parameters
    ----------
    venv : VecMultiEnv
        Games of two or more agents.
    agent_idx : int
        The agent to follow.
    """

    def __init__(self, venv: VecMultiEnv, agent_idx: int) -> None:
        super().__init__(venv)
        if not (0 <= agent_idx < self.num_agents and self.num_agents > 1):
            raise ValueError(f"agent {agent_idx} has no opponent among {self.num_agents} agent(s)")
        self.agent_idx = agent_idx
        self.outcomes = Counter({"win": 0, "loss": 0, "draw": 0})
        self.num_games = 0
        self._returns = np.zeros((self.num_agents, self.num_envs))

    def _after_reset(self, observations: Any) -> Any:
        self._returns[:] = 0
        return observations

    def _after_step(
        self, observations: Any, rewards: Array, dones: Array, infos: list[Info]
    ) -> VecStep:
        self._returns += rewards
        for row in np.flatnonzero(dones):
            returns = self._returns[:, row]
            lead = returns[self.agent_idx] - np.delete(returns, self.agent_idx).max()
            self.outcomes["win" if lead > 0 else "loss" if lead < 0 else "draw"] += 1
            self.num_games += 1
            returns[:] = 0
        return observations, rewards, dones, infos


class VecAgentsAsEnvs(VecEnvWrapper):
    """Makes each agent one env of an ordinary VecEnv.

    With ``A`` agents, agent ``a`` of game ``g`` is env ``g * A + a``. Calls to an agent's env go to
    its game.

    Parameters
    ----------
    venv : VecMultiEnv
        Games whose agents all have the same spaces.
    """

    def __init__(self, venv: VecMultiEnv) -> None:
        _check_multi(venv)
        observation_space, action_space = map(_common, (venv.observation_space, venv.action_space))
        super().__init__(venv, observation_space, action_space)
        self._agents = venv.num_agents
        self.num_envs = venv.num_envs * self._agents
        self._tree, self._action_tree = Tree(observation_space), Tree(action_space)

    @property  # type: ignore[misc]
    def reset_infos(self) -> list[Info]:  # type: ignore[override]
        return self._per_agent(self.venv.reset_infos)

    def reset(self) -> Any:
        return self._interleave(self.venv.reset())

    def step_async(self, actions: Any) -> None:
        agents = range(self._agents)
        rows = [slice(agent, None, self._agents) for agent in agents]
        self.venv.step_async(tuple(self._action_tree.row(actions, each) for each in rows))

    def step_wait(self) -> VecStep:
        observations, rewards, dones, infos = self.venv.step_wait()
        flat_rewards, flat_dones = rewards.T.flatten(), np.repeat(dones, self._agents)
        return self._interleave(observations), flat_rewards, flat_dones, self._per_agent(infos)

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return super().get_attr(attr_name, self._games(indices))

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        super().set_attr(attr_name, value, self._games(indices))

    def env_method(
        self, method_name: str, *method_args: Any, indices: Indices = None, **method_kwargs: Any
    ) -> list[Any]:
        games = self._games(indices)
        once = list(dict.fromkeys(games))
        results = super().env_method(method_name, *method_args, indices=once, **method_kwargs)
        return [results[once.index(game)] for game in games]

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        return super().env_is_wrapped(wrapper_class, self._games(indices))

    def _games(self, indices: Indices) -> list[int]:
        return [index // self._agents for index in self._get_indices(indices)]

    def _interleave(self, by_agent: Sequence[Any]) -> Any:
        leaves = zip(*map(self._tree.flatten, by_agent), strict=True)
        stacks: list[Array] = [np.stack(batches, axis=1) for batches in leaves]
        return self._tree.build([each.reshape(self.num_envs, *each.shape[2:]) for each in stacks])

    def _per_agent(self, infos: list[Info]) -> list[Info]:
        flat = []
        for info in infos:
            shared = {key: value for key, value in info.items() if key != "agents"}
            for agent, own in enumerate(info.get("agents", [Info()] * self._agents)):
                flat.append({**shared, **own})
                if info.get("terminal_observation") is not None:
                    flat[-1]["terminal_observation"] = info["terminal_observation"][agent]
        return flat


def _check_multi(venv: object) -> None:
    if not isinstance(venv, VecMultiEnv):
        raise TypeError(f"expected a VecMultiEnv; got {type(venv).__name__}")


def _common(by_agent: Any) -> Any:
    first, *others = by_agent.spaces
    if any(other != first for other in others):
        raise ValueError(f"the agents must have the same space to share a batch; got {by_agent}")
    return first
