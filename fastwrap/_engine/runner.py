"""One process's share of the envs: building them, stepping them, and calling into them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import gymnasium as gym

from fastwrap import _core
from fastwrap._checks import require
from fastwrap._engine.buffers import Buffers
from fastwrap._sb3 import find_layer
from fastwrap._types import Array, Env, EnvFactory, Info, Space

#: A command, and its arguments for one process's envs.
Request = tuple[Any, ...]
#: One info per env, and by env index the reset infos of the envs that were reset in the same step.
Infos = tuple[list[Info], dict[int, Info]]


class Description(NamedTuple):
    """What the caller needs to know of an env that may live elsewhere."""

    observation_space: Space
    action_space: Space
    metadata: dict[str, Any]
    render_mode: str | None
    env_id: str | None
    must_reset_first: bool
    text: str


class MissingAttributeError(AttributeError):
    """No layer of an env has the name asked for. That is the caller's mistake, not the env's."""


def as_gymnasium(env: Any) -> Env:
    """``env`` itself, or an env of the old ``gym`` package adapted by shimmy."""
    if isinstance(env, gym.Env):
        return env
    if not any(cls.__module__ == "gym.core" for cls in type(env).__mro__):
        raise TypeError(f"expected a gymnasium.Env; got {type(env).__name__}")
    shimmy = require("shimmy", "gym")
    # Gym 0.26 dropped seed() at the same time as it took up five-tuple steps.
    adapter = shimmy.GymV21CompatibilityV0 if hasattr(env, "seed") else shimmy.GymV26CompatibilityV0
    adapted: Env = adapter(env=env)
    return adapted


class Runner:
    """Runs the envs of rows ``first`` and following. ``current[0]`` names the env being called."""

    def __init__(self, first: int, current: Array) -> None:
        self.envs: list[Env] = []
        self.first, self.current = first, current
        current[0] = first

    def build(self, env_fns: Sequence[EnvFactory]) -> list[Description]:
        for row, env_fn in enumerate(env_fns, self.first):
            self.current[0] = row
            self.envs.append(as_gymnasium(env_fn()))
        if len({id(env.unwrapped) for env in self.envs}) < len(self.envs):
            raise ValueError("the factories returned the same env twice; each must make a new one")
        return [
            Description(
                env.observation_space,
                env.action_space,
                dict(env.metadata),
                env.render_mode,
                getattr(env.unwrapped.spec, "id", None),
                env.has_wrapper_attr("has_reset"),
                str(env),
            )
            for env in self.envs
        ]

    def attach(self, buffers: Buffers, mode: str) -> None:
        self.stepper = _core.Stepper(self.envs, self.first, buffers, mode, self.current)

    def run(self, command: str, *arguments: Any) -> Any:
        if command == "step":
            return self.stepper.step(*arguments)
        if command == "reset":
            return self.stepper.reset(*arguments)
        results = []
        for row, call_arguments in arguments[0]:
            self.current[0] = row
            results.append(CALLS[command](self.envs[row - self.first], *call_arguments))
        return results

    def close(self) -> None:
        """Close every env, even if one of them raises."""
        with ExitStack() as stack:
            for env in reversed(self.envs):
                stack.callback(env.close)


def _get(env: Env, name: str) -> Any:
    try:
        return env.get_wrapper_attr(name)
    except AttributeError:
        raise MissingAttributeError(f"no layer of {env} has the attribute {name!r}") from None


def _get_or_call(env: Env, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found = _get(env, name)
    return found(*args, **kwargs) if callable(found) else found


def _render(env: Env) -> Any:
    frame: Any = env.render()
    return frame.copy() if hasattr(frame, "copy") else frame  # Some simulators reuse the array.


#: What can be asked of single envs. A failure in one of these leaves the batch usable.
CALLS: dict[str, Callable[..., Any]] = {
    "get": _get,
    "has": lambda env, name: env.has_wrapper_attr(name),
    "set": setattr,
    "set_on_owner": lambda env, name, value: env.set_wrapper_attr(name, value),
    "method": lambda env, name, args, kwargs: _get(env, name)(*args, **kwargs),
    "get_or_call": _get_or_call,
    "is_wrapped": lambda env, key: find_layer(env, key, "env") is not None,
    "render": _render,
}
