"""The arrays of torch and JAX as NumPy's, without importing either library."""

import functools
from typing import Any

import numpy as np

from fastwrap._utils.types import Array

# What ``dtype.isbuiltin`` is for a dtype that another package has added, as JAX does.
_REGISTERED = 2


def is_tensor(value: object) -> bool:
    """Whether ``value`` is torch's."""
    return hasattr(value, "detach")


@functools.cache
def _is_exotic(dtype: object) -> bool:
    return str(dtype).removeprefix("torch.").startswith(("bfloat", "float8"))


def without_bfloat16(value: Any) -> Any:
    """An array or a tensor, as float32 if its dtype is a kind of float that NumPy lacks."""
    if is_tensor(value):
        return value.float() if _is_exotic(value.dtype) else value
    return value.astype(np.float32) if _is_exotic(value.dtype) else value


def as_array(value: Any) -> Array:
    """It may share memory with ``value``. From a GPU, this waits until the values are there."""
    if is_tensor(value):
        is_ready = value.is_cpu and not value.requires_grad  # Forcing takes four calls of torch's.
        array: Array = without_bfloat16(value).numpy(force=not is_ready)
        return array
    array = np.asarray(value)
    return without_bfloat16(array) if array.dtype.isbuiltin == _REGISTERED else array


def to_numpy(value: Any) -> Any:
    """``value`` with every array in it, at any depth of dicts, tuples and lists, as NumPy's."""
    if hasattr(value, "__dlpack__"):
        return as_array(value)
    if isinstance(value, dict):
        return {key: to_numpy(part) for key, part in value.items()}
    return type(value)(map(to_numpy, value)) if type(value) in (tuple, list) else value
