"""Finding layers in a stack of VecEnv wrappers. SB3's twin of a class counts as that class."""

import copy
from collections.abc import Callable
from typing import Any

from fastwrap._transforms.chains.normalizers import KEYS, OBSERVATIONS, normalizers
from fastwrap._transforms.chains.reading import traits_of
from fastwrap._utils.layers import layers
from fastwrap._utils.sb3 import class_key, find_layer
from fastwrap._utils.types import VecEnvLike


def unwrap_vec_wrapper(env: Any, vec_wrapper_class: type) -> Any:
    """Return a VecEnv's outermost wrapper of some class, or None.

    Parameters
    ----------
    env : VecEnv
        The outermost layer.
    vec_wrapper_class : type
        The class to look for. SB3's class of the same name counts.
    """
    return find_layer(env, class_key(vec_wrapper_class), "venv")


def is_vecenv_wrapped(env: Any, vec_wrapper_class: type) -> bool:
    """Whether a VecEnv has a wrapper of some class. SB3's class of the same name counts.

    Parameters
    ----------
    env : VecEnv
        The outermost layer.
    vec_wrapper_class : type
        The class to look for.
    """
    return unwrap_vec_wrapper(env, vec_wrapper_class) is not None


def unwrap_vec_normalize(env: Any) -> Any:
    """Return the outermost VecNormalize, or None.

    Parameters
    ----------
    env : VecEnv
        The outermost layer.
    """
    return find_layer(env, "VecNormalize", "venv")


def get_vec_normalize(venv: VecEnvLike) -> Any:
    """Another name for ``unwrap_vec_normalize``.

    Parameters
    ----------
    venv : VecEnv
        The outermost layer.
    """
    return unwrap_vec_normalize(venv)


def sync_envs_normalization(env: Any, eval_env: Any) -> None:
    """Copy the statistics of each normaliser to its counterpart in another env.

    Parameters
    ----------
    env, eval_env
        The source and the target, each of any API.

    Raises
    ------
    ValueError
        If the target has fewer normalisers.
    """
    for kind in KEYS:
        sources = [each for each in normalizers(env) if each.kind is kind]
        targets = [each for each in normalizers(eval_env) if each.kind is kind]
        # Evaluation needs no scaled rewards.
        if kind is OBSERVATIONS and len(sources) > len(targets):
            raise ValueError(
                f"env has {len(sources)} {_name_of_normalizer(env)} layer(s), "
                f"but eval_env has {len(targets)}"
            )
        for source, target in zip(sources, targets, strict=False):
            if source.rms is not None:
                target.rms = copy.deepcopy(source.rms)


def _name_of_normalizer(env: Any) -> str:
    return next(type(layer).__name__ for layer in layers(env) if OBSERVATIONS in traits_of(layer))


def envs_have(venv: VecEnvLike, name: str) -> bool:
    """Whether the separate envs of ``venv``, if it has such, have an attribute."""
    return hasattr(venv, "has_attr") and bool(venv.has_attr(name))


def get_render_func(venv: VecEnvLike) -> Callable[[], Any] | None:
    """Return a function that renders the first env, or None if there is no way to.

    Parameters
    ----------
    venv : VecEnv
        The outermost layer.
    """
    base = getattr(venv, "unwrapped", venv)
    if hasattr(base, "envs"):
        render: Callable[[], Any] = base.envs[0].render
        return render
    if hasattr(base, "env_method"):
        return lambda: base.env_method("render", indices=0)[0]
    return getattr(base, "render", None)
