"""Envs of the old ``gym`` package."""

import inspect
from typing import Any

import gymnasium as gym

from fastwrap._utils.checks import require
from fastwrap._utils.types import Env


def as_gymnasium(env: Any) -> Env:
    """``env`` itself, or an env of the old ``gym`` package adapted by shimmy."""
    if isinstance(env, gym.Env):
        return env
    if not any(cls.__module__ == "gym.core" for cls in type(env).__mro__):
        hint = ". fastwrap.make batches PettingZoo's games" * hasattr(env, "possible_agents")
        raise TypeError(f"expected a gymnasium.Env; got {type(env).__name__}{hint}")
    shimmy = require("shimmy", "gym")
    # Gym 0.26 moved the seed into reset() at the same time as it took up five-tuple steps.
    takes_seed = "seed" in inspect.signature(type(env.unwrapped).reset).parameters
    is_old = hasattr(env, "seed") and not takes_seed
    adapter = shimmy.GymV21CompatibilityV0 if is_old else shimmy.GymV26CompatibilityV0
    adapted: Env = adapter(env=env)
    return adapted
