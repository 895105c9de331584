"""Giving a worker the main process's env registry, with its added ids and changed specs."""

import dataclasses
import pickle
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator, parse_env_id

from fastwrap._engine.workers.pickling import Pickling
from fastwrap._utils.types import Env, EnvFactory


def pack() -> bytes:
    """Each spec, pickled apart, as loading one may import much."""
    packed, pickling = {}, Pickling()
    for env_id, spec in list(gym.registry.items()):
        with suppress(Exception):  # The worker then has only what its own imports register.
            packed[env_id] = pickling.dumps(portable_spec(spec))
    return pickle.dumps(packed)


def portable_spec(spec: EnvSpec) -> EnvSpec:
    """Workers may not have the script, so a spec that points into it gets the class itself."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


class MainRegistry:
    """In a worker, the main process's specs. Each is loaded once the worker shows a use for it."""

    def __init__(self, packed: bytes, loads: Callable[[bytes], EnvSpec]) -> None:
        self._waiting: dict[str, bytes] = pickle.loads(packed)
        self._loads, self._size = loads, 0
        self._correct()

    def call(self, env_fn: EnvFactory) -> Env:
        """Call ``env_fn``, and again if it lacked a spec or met an outdated one."""
        try:
            env = env_fn()
        except gym.error.UnregisteredEnv as error:
            if not self._supply(str(error)):
                raise
        else:
            if not self._correct():
                return env
            env.close()
        with warnings.catch_warnings():  # Importing the env's package registers its ids once more.
            warnings.filterwarnings("ignore", ".*Overriding environment")
            return self.call(env_fn)

    def _supply(self, complaint: str) -> bool:
        """Register the missing ids that ``complaint`` names, and say whether there were any."""
        wanted = [
            env_id
            for env_id in self._waiting.keys() - gym.registry.keys()
            if any(part and part in complaint for part in parse_env_id(env_id)[:2])
        ]
        # They stay among those that wait, as an import may yet register over them.
        gym.registry.update({env_id: self._loads(self._waiting[env_id]) for env_id in wanted})
        return bool(wanted)

    def _correct(self) -> bool:
        """Take the main process's specs of the envs known here. Say whether any differed."""
        if len(gym.registry) == self._size:  # Nothing has been registered since the last time.
            return False
        known, differed = set(map(_without_version, gym.registry)), False
        for env_id in [each for each in self._waiting if _without_version(each) in known]:
            with suppress(Exception):  # What cannot be loaded here leaves the worker's own spec.
                spec = self._loads(self._waiting.pop(env_id))
                if _as_text(spec) != _as_text(gym.registry.get(env_id)):
                    gym.registry[env_id], differed = spec, True
        self._size = len(gym.registry)
        return differed


def _without_version(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id)


def _as_text(spec: EnvSpec | None) -> str:
    """Specs may hold arrays and functions, for which ``==`` does not tell a copy from a change."""
    return re.sub(r" at 0x\w+", "", repr(spec))
