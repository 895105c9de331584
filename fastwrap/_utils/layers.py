"""Walking down a chain of wrappers, of any API and from any library."""

from collections.abc import Iterator
from typing import Any


def layers(env: Any, *inwards: str) -> Iterator[Any]:
    """``env`` and then each env inside it, down to the one that wraps nothing.

    ``inwards`` names the attributes that may lead there: "venv" for VecEnvs, and "env" for
    Gymnasium's two APIs. By default either does, so the walk goes on through an adapter.
    """
    while env is not None:
        yield env
        for name in inwards or ("venv", "env"):
            if (inner := stored_in(env, name)) is not None:
                break
        env = inner


def stored_in(layer: Any, name: str) -> Any:
    """What ``layer`` stores under ``name``, and does not compute. None if there is nothing.

    ``vars`` would tell too, but Python 3.11 and 3.12 are slower at every attribute of an object
    once its dict has been read. That would slow the user's own env on each step.
    """
    is_computed = hasattr(getattr(type(layer), name, None), "__get__")
    return None if is_computed else own_attribute(layer, name)


def own_attribute(layer: Any, name: str) -> Any:
    """An attribute of ``layer`` itself, and never of a layer further in. None if it has none."""
    try:
        return object.__getattribute__(layer, name)
    except AttributeError:
        return None


def is_ours(definition: Any) -> bool:
    """Whether a class or a function is fastwrap's own. A user's subclass is not."""
    return str(getattr(definition, "__module__", None)).startswith("fastwrap.")


def is_from(layer: Any, package: str) -> bool:
    """Whether ``package`` defines the class of ``layer``, or one of its bases."""
    return any(f"{cls.__module__}.".startswith(f"{package}.") for cls in type(layer).__mro__)


def has_patched_methods(layer: Any) -> bool:
    """Whether ``step`` or ``reset`` was assigned on this very object."""
    return "step" in vars(layer) or "reset" in vars(layer)


def env_id_of(batch: Any) -> str | None:
    """The registered id of the envs in a VecEnv or a VectorEnv, if it can be told."""
    base = getattr(batch, "unwrapped", batch)
    return getattr(base, "_env_id", None) or getattr(getattr(base, "spec", None), "id", None)


def assembly_of(env: Any) -> Any:
    """What ``make`` built the batch under ``env`` from: an Assembly, or None if it was not used."""
    return next(filter(None, (stored_in(layer, "_assembly") for layer in layers(env))), None)
