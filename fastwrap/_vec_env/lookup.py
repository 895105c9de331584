"""Finding layers in a stack of VecEnv wrappers. SB3's twin of a class counts as that class."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

from fastwrap._layers import layers
from fastwrap._sb3 import class_key, find_layer, has_key
from fastwrap._statistics.chain import normalizers_by_kind
from fastwrap._transforms.normalize import statistics_of
from fastwrap._types import VecEnvLike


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
    return next(normalizers(env), None)


def get_vec_normalize(venv: VecEnvLike) -> Any:
    """Another name for ``unwrap_vec_normalize``.

    Parameters
    ----------
    venv : VecEnv
        The outermost layer.
    """
    return unwrap_vec_normalize(venv)


def normalizers(env: Any) -> Iterator[Any]:
    """The layers that SB3 would take for a VecNormalize. It never looks past an adapter."""
    return (layer for layer in layers(env, "venv") if has_key(layer, "VecNormalize"))


def sync_envs_normalization(env: Any, eval_env: Any) -> None:
    """Copy the statistics of each normaliser to its counterpart in another env.

    Parameters
    ----------
    env, eval_env
        The source and the target. Both are VecEnvs, or each is a vector env or a single env.

    Raises
    ------
    ValueError
        If the target has fewer normalisers.
    """
    sources, targets = normalizers_by_kind(env), normalizers_by_kind(eval_env)
    for kind in ("VecNormalize", "NormalizeObservation"):  # Evaluation needs no scaled rewards.
        if len(sources[kind]) > len(targets[kind]):
            raise ValueError(
                f"env has {len(sources[kind])} {kind} layer(s), "
                f"but eval_env has {len(targets[kind])}. To go from a VecEnv to a vector env, "
                "use load_state_dict"
            )
    for kind in sources:
        for source, target in zip(sources[kind], targets[kind], strict=False):
            for name, rms in statistics_of(source).items():
                setattr(target, name, copy.deepcopy(rms))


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
