"""What the conversions to torch and JAX share, and the way back from them."""

import sys
from typing import Any

import gymnasium as gym
import numpy as np

from fastwrap._utils.layers import layers
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree
from fastwrap._utils.tensors import is_tensor, to_numpy
from fastwrap._utils.types import Info

# Ours, and Gymnasium's in every version.
_CONVERTERS = {"TensorEnv", "ArrayConversion", "NumpyToTorch", "JaxToTorch"}


def dense_final_obs(tree: Tree, observations: Any, infos: Info, ended: list[int]) -> Any:
    """The observations that a step's actions led to, before the rows in ``ended`` were reset."""
    dense = np.array(observations) if tree.is_leaf else tree.copy(observations)
    if not ended:
        return dense
    if "final_obs" not in infos:
        raise ValueError("the env resets in the same step, but has no final_obs in its infos")
    for row in ended:
        if (final := infos["final_obs"][row]) is not None:
            tree.set_row(dense, row, final)
    return dense


class _AsNumpy:
    """Takes and gives NumPy arrays, over an env of either API that does not."""

    env: Any

    def reset(self, **kwargs: Any) -> Any:
        observations, infos = self.env.reset(**kwargs)
        self._example = next(_arrays_in(observations))
        return to_numpy((observations, infos))

    def step(self, actions: Any) -> Any:
        return to_numpy(self.env.step(self.convert(to_numpy(actions))))

    def adapt(self, policy: Any) -> Any:
        """A function on the env's own observations as one on this wrapper's. SB3's take NumPy's."""
        if hasattr(policy, "predict") or not callable(policy):
            return policy
        return lambda observations: policy(self.convert(observations))

    def convert(self, value: Any) -> Any:
        """``value`` in the env's own kind of array, on the env's device."""
        if isinstance(value, dict):
            return {key: self.convert(part) for key, part in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self.convert, value))
        if (array := np.asarray(value)).dtype.kind not in "biuf":
            return value
        example = self._example
        library = sys.modules["torch"] if is_tensor(example) else example.__array_namespace__()
        return library.asarray(array, device=example.device, copy=True)


class _EnvAsNumpy(_AsNumpy, gym.Wrapper[Any, Any, Any, Any]):
    _saving = Saving(unsaved=("_example",))


class _VectorEnvAsNumpy(_AsNumpy, gym.vector.VectorWrapper):
    _saving = Saving(unsaved=("_example",))

    def step(self, actions: Any) -> Any:
        *results, infos = super().step(actions)
        if type(dense := infos.get("final_obs")) in (dict, tuple):  # By entry, and not by row.
            tree = Tree(self.single_observation_space)
            infos["final_obs"] = [tree.row(dense, row) for row in range(self.num_envs)]
        return *results, infos


def as_numpy_env(env: Any) -> Any:
    """A wrapper that undoes a conversion to tensors, or None if ``env`` has none."""
    names = {cls.__name__ for layer in layers(env, "env") for cls in type(layer).__mro__}
    if not names & _CONVERTERS or not isinstance(env, gym.Env | gym.vector.VectorEnv):
        return None
    return _EnvAsNumpy(env) if isinstance(env, gym.Env) else _VectorEnvAsNumpy(env)


def _arrays_in(value: Any) -> Any:
    if isinstance(value, dict | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _arrays_in(part)
    elif hasattr(value, "__dlpack__"):
        yield value
