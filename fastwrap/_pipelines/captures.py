"""What factories hold, and whether it can be sent to a worker."""

import io
from collections.abc import Iterable
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym

from fastwrap._utils.types import Env, EnvFactory


class Captures(NamedTuple):
    #: The envs that exist already. Pickling would silently build a MuJoCo env anew.
    envs: list[Env]
    can_be_pickled: bool

    @property
    def can_be_sent(self) -> bool:
        return self.can_be_pickled and not self.envs

    def holds(self, env: Env) -> bool:
        return any(env.unwrapped is each.unwrapped for each in self.envs)


def captures_of(factories: Iterable[EnvFactory]) -> Captures:
    inspector, can_be_pickled = _Inspector(), True
    for factory in factories:
        try:
            inspector.dump(factory)
        except Exception:
            can_be_pickled = False
    return Captures(inspector.envs, can_be_pickled)


class _Inspector(cloudpickle.CloudPickler):  # type: ignore[misc]
    def __init__(self) -> None:
        # The callback keeps large arrays from being copied.
        super().__init__(io.BytesIO(), protocol=5, buffer_callback=lambda _: None)
        self.envs: list[Env] = []

    def reducer_override(self, value: Any) -> Any:
        if issubclass(type(value), gym.Env):
            self.envs.append(value)
        # Locks and queues of multiprocessing do travel, but only while a process is being started.
        elif not str(type(value).__module__).startswith("multiprocessing."):
            return super().reducer_override(value)
        return object, ()
