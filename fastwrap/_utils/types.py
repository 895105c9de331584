"""Types used across the package."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Protocol, SupportsFloat, TypeAlias

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]
Info: TypeAlias = dict[str, Any]
StrPath: TypeAlias = str | os.PathLike[str]

Env: TypeAlias = gym.Env[Any, Any]
EnvFactory: TypeAlias = Callable[[], Env]
Space: TypeAlias = gym.Space[Any]

Reset: TypeAlias = tuple[Any, Info]
Step: TypeAlias = tuple[Any, SupportsFloat, bool, bool, Info]
VecStep: TypeAlias = tuple[Any, Array, Array, list[Info]]
VectorStep: TypeAlias = tuple[Any, Array, Array, Array, Info]

# SB3's names, for its users' annotations.
VecEnvIndices: TypeAlias = int | Iterable[int] | None
VecEnvObs: TypeAlias = Array | dict[str, Array] | tuple[Array, ...]
VecEnvStepReturn: TypeAlias = tuple[VecEnvObs, Array, Array, list[Info]]


class VecEnvLike(Protocol):
    """The least that a VecEnv wrapper needs of what it wraps: ours, SB3's, or Procgen's."""

    num_envs: int

    @property
    def observation_space(self) -> Any: ...
    @property
    def action_space(self) -> Any: ...
    def reset(self) -> Any: ...
    def step_async(self, actions: Any, /) -> None: ...
    def step_wait(self) -> Any: ...
    def step(self, actions: Any, /) -> Any: ...
    def close(self) -> None: ...
