"""What the adapters for parallel and AEC envs have in common."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from fastwrap._utils.saving import Stateful
from fastwrap._utils.types import Space

T = TypeVar("T", bound=Stateful)

#: From an agent and its space to a FrameMap or a Memory.
Plan = Callable[[Any, Space], Any]


class ByAgent(Stateful, dict[Any, T]):
    """``plan(agent, space_of(agent))``, also for agents that a game makes up as it goes."""

    def __init__(self, env: Any, space_of: str, plan: Callable[[Any, Space], T]) -> None:
        self._env, self._space_of, self._plan = env, space_of, plan
        # What cannot be wrapped is refused now, and not in the middle of a game.
        for agent in getattr(env, "possible_agents", ()):
            self.__missing__(agent)

    def __missing__(self, agent: Any) -> T:
        made = self[agent] = self._plan(agent, getattr(self._env, self._space_of)(agent))
        return made

    def state(self) -> dict[str, Any]:
        return {"agents": {agent: each.state() for agent, each in self.items()}}

    def load(self, state: Mapping[str, Any]) -> None:
        for agent in self.keys() - state["agents"].keys():
            del self[agent]
        for agent, each in state["agents"].items():
            self[agent].load(each)


class AnyAgent:
    """A plan that depends on the space alone."""

    def __init__(self, plan: Callable[..., Any], *arguments: Any) -> None:
        self._plan, self._arguments = plan, arguments

    def __call__(self, _agent: Any, space: Space) -> Any:
        return self._plan(space, *self._arguments)


def clipped(reward: Any, low: float, high: float) -> Any:
    return max(min(reward, high), low)


def skip_length(env: Any, num_frames: tuple[int, int]) -> int:
    """It is drawn from the game's own generator, if there is a choice."""
    low, high = num_frames
    return low if low == high else int(env.unwrapped.np_random.integers(low, high + 1))
