"""The interface of a batch with a Tuple over its games' agents, and its wrappers."""

import numbers
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastwrap._api.vec_env.adapter import StatefulVecEnvWrapper
from fastwrap._api.vec_env.base import Indices, VecEnv, VecEnvWrapper
from fastwrap._simulators.games.game import per_game
from fastwrap._utils.checks import Fallback
from fastwrap._utils.layers import layers
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree, is_array
from fastwrap._utils.types import Array, Info, VecStep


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
        _games_in(venv)
        super().__init__(venv)

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> VecStep:
        result: VecStep = self.venv.step_wait()
        return result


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

    _saving = Saving(keys={"returns": "_returns"})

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
            if not infos[row].get("worker_restarted"):
                self.outcomes["win" if lead > 0 else "loss" if lead < 0 else "draw"] += 1
                self.num_games += 1
            returns[:] = 0
        return observations, rewards, dones, infos


class VecAgentsAsEnvs(VecEnvWrapper):
    """Makes each agent one env of an ordinary VecEnv.

    With ``A`` agents, agent ``a`` of game ``g`` is env ``g * A + a``. Calls, seeds and options for
    an agent's env go to its game.

    Parameters
    ----------
    venv : VecMultiEnv
        Games whose agents all have the same spaces.
    """

    _saving = Saving(unsaved=("_agents", "_tree", "_action_tree"))

    def __init__(self, venv: VecMultiEnv) -> None:
        agents = _games_in(venv).num_agents
        observation_space, action_space = map(_common, (venv.observation_space, venv.action_space))
        super().__init__(venv, observation_space, action_space)
        self._agents: int = agents
        self.num_envs = venv.num_envs * self._agents
        self._tree, self._action_tree = Tree(observation_space), Tree(action_space)

    @property  # type: ignore[misc]
    def reset_infos(self) -> list[Info]:  # type: ignore[override]
        return self._per_agent(self.venv.reset_infos)

    def reset(self) -> Any:
        return self._interleave(self.venv.reset())

    def step_async(self, actions: Any) -> None:
        if is_array(self.action_space):  # So that it is converted only once.
            actions = np.asarray(actions)
        rows = (slice(agent, None, self._agents) for agent in range(self._agents))
        self.venv.step_async(tuple(self._action_tree.row(actions, each) for each in rows))

    def step_wait(self) -> VecStep:
        observations, rewards, dones, infos = self.venv.step_wait()
        flat_rewards, flat_dones = rewards.T.flatten(), np.repeat(dones, self._agents)
        return self._interleave(observations), flat_rewards, flat_dones, self._per_agent(infos)

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        return [each for each in self.venv.seed(seed) for _ in range(self._agents)]

    def set_options(self, options: list[Info] | Info | None = None) -> None:
        if isinstance(options, list | tuple) and len(options) == self.num_envs:
            options = per_game(options, self._agents, "options")
        self.venv.set_options(options)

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
        stacks: list[Array] = [np.array(batches).swapaxes(0, 1) for batches in leaves]
        return self._tree.build([each.reshape(self.num_envs, *each.shape[2:]) for each in stacks])

    _observe_again = _interleave

    def _per_agent(self, infos: list[Info]) -> list[Info]:
        flat = []
        for info in infos:
            shared = {key: value for key, value in info.items() if key != "agents"}
            for agent, own in enumerate(info.get("agents", [Info()] * self._agents)):
                flat.append({**shared, **own})
                if info.get("terminal_observation") is not None:
                    flat[-1]["terminal_observation"] = info["terminal_observation"][agent]
        return flat


def check_has_one_reward(venv: Any, user: str) -> None:
    """For ``user``, which needs one reward for each env."""
    if (games := _find_games(venv)) is not None and games.num_agents > 1:
        raise ValueError(
            f"{user} needs one reward for each env, and a VecMultiEnv has one for each agent. "
            "Wrap it in VecAgentsAsEnvs first"
        )


def _games_in(venv: Any) -> VecMultiEnv:
    if (games := _find_games(venv)) is None:
        raise TypeError(f"expected a VecMultiEnv, or a wrapper of one; got {type(venv).__name__}")
    return games


def _find_games(venv: Any) -> VecMultiEnv | None:
    """The outermost VecMultiEnv, if its agents have not been made envs since."""
    kinds = VecMultiEnv, VecAgentsAsEnvs
    found = next((layer for layer in layers(venv, "venv") if isinstance(layer, kinds)), None)
    return found if isinstance(found, VecMultiEnv) else None


def _common(by_agent: Any) -> Any:
    first, *others = by_agent.spaces
    if any(other != first for other in others):
        raise ValueError(f"the agents must have the same space to share a batch; got {by_agent}")
    return first
