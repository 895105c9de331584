"""What must agree between a layer and the one that its snapshot fills, besides their class."""

import inspect
import numbers
from typing import Any

import gymnasium as gym

from fastwrap._utils.layers import is_ours, layers, own_attribute
from fastwrap._utils.spaces import Tree

# How a run is watched or logged changes none of its numbers.
_FREE = {"render_mode", "filename", "override_existing", "video_folder"}


def identity_of(layer: Any) -> dict[str, str]:
    """Its size, its spaces, and those of its arguments that are numbers, flags or words."""
    found = dict(own_attribute(layer, "_saved_kwargs") or {})
    if isinstance(layer, gym.Env) and not isinstance(layer, gym.Wrapper) and layer.spec:
        found |= {"id": layer.spec.name, "version": layer.spec.version, **layer.spec.kwargs}
    for name in ("num_envs", "autoreset_mode"):
        found[name] = getattr(value := own_attribute(layer, name), "value", value)
    identity = {name: str(value) for name, value in found.items() if is_setting(name, value)}
    for name in ("observation_space", "action_space"):
        if isinstance(space := own_attribute(layer, name), gym.Space):
            identity[name] = ", ".join(map(_outline, Tree(space).leaves))
    return identity


def arguments_of(obj: Any) -> dict[str, Any]:
    """The attributes that are named as some constructor's parameters."""
    constructors = (vars(cls).get("__init__") for cls in type(obj).__mro__)
    each = (inspect.signature(x).parameters for x in constructors if inspect.isfunction(x))
    names = sorted({name for parameters in each for name in parameters})
    return {name: vars(obj)[name] for name in names if name in getattr(obj, "__dict__", ())}


def arguments_in(env: Any) -> dict[str, str]:
    """Those of all its layers that are numbers, flags or words, and are not fastwrap's own.

    Training may change them, so they tell two pipelines apart only as those were built.
    """
    return {
        f"{type(layer).__name__}.{name}": str(value)
        for layer in layers(env)
        if not is_ours(type(layer))
        for name, value in arguments_of(layer).items()
        if is_setting(name, value)
    }


def difference(saved: dict[str, str], own: dict[str, str]) -> str | None:
    """The first setting that differs, in words."""
    for name in sorted(saved.keys() | own.keys()):
        if saved.get(name) != own.get(name):
            return f"its {name} was {saved.get(name)}, and is now {own.get(name)}"
    return None


def is_setting(name: str, value: Any) -> bool:
    if name in _FREE or "seed" in name:
        return False
    is_word = isinstance(value, str) and not {"/", "\\"} & set(value)  # A path may differ.
    return is_word or isinstance(value, numbers.Real)


def _outline(leaf: Any) -> str:
    if isinstance(leaf, gym.spaces.Discrete):
        return f"Discrete({leaf.n})"
    return f"{leaf.shape} {leaf.dtype}"
