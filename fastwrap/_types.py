"""Type aliases used across the package."""

import os
from collections.abc import Callable
from typing import Any, SupportsFloat, TypeAlias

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
