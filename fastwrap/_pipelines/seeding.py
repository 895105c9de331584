"""Old Gym's ``env.seed(s)``, for the envs that baselines' factories return."""

from functools import partial
from typing import Any

from fastwrap._utils.checks import whole_number
from fastwrap._utils.types import Env, Reset


def with_seed_method(env: Env, target: Env | None = None) -> Env:
    """``env``, given a ``seed(s)`` that seeds the next reset of ``target``, by default itself.

    It is set on the instance. A further wrapper would change the type that the factory returns,
    and a method of all our wrappers would hide the ``seed`` attribute of a user's env.
    """
    vars(env)["seed"] = partial(_seed_next_reset, target or env)
    return env


def _seed_next_reset(env: Env, seed: int | None = None) -> list[int | None]:
    if seed is not None:
        seed = whole_number("seed", seed, 0)
        vars(env)["reset"] = partial(_reset_with_seed, env, seed)
    return [seed]


def _reset_with_seed(env: Env, pending: int, *, seed: int | None = None, **kwargs: Any) -> Reset:
    vars(env).pop("reset", None)
    return env.reset(seed=pending if seed is None else seed, **kwargs)
