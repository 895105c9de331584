"""Giving a worker the env ids that only the caller has registered."""

import dataclasses
import pickle
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator, parse_env_id

from fastwrap._engine.workers.pickling import Pickling
from fastwrap._types import Env, EnvFactory


def pack() -> bytes:
    """Each spec that is not Gymnasium's own, pickled apart, as loading one may import much."""
    packed, pickling = {}, Pickling()
    for env_id, spec in list(gym.registry.items()):
        if not str(spec.entry_point).startswith("gymnasium.envs."):
            with suppress(Exception):  # The worker then says that it does not know the id.
                packed[env_id] = pickling.dumps(portable_spec(spec))
    return pickle.dumps(packed)


def portable_spec(spec: EnvSpec) -> EnvSpec:
    """Workers may not have the script, so a spec that points into it gets the class itself."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


def with_registry(env_fn: EnvFactory, packed: bytes, loads: Callable[[bytes], EnvSpec]) -> Env:
    """Call ``env_fn``. If it asks for an id that the caller has, register that and try again."""
    try:
        return env_fn()
    except gym.error.UnregisteredEnv as error:
        specs = pickle.loads(packed)
        wanted = [
            env_id
            for env_id in specs.keys() - gym.registry.keys()
            if any(part and part in str(error) for part in parse_env_id(env_id)[:2])
        ]
        if not wanted:
            raise
    gym.registry.update({env_id: loads(specs[env_id]) for env_id in wanted})
    with warnings.catch_warnings():  # Importing the env's package registers its ids once more.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        return with_registry(env_fn, packed, loads)
