"""Arrays as plain data. Their order in memory is kept, since sums and torch round by it."""

from typing import Any

import numpy as np

from fastwrap._utils.types import Array

# The bounds of an image's space are as large as the image, and all alike.
_WORTH_A_LOOK = 1024


def dtype_to_plain(dtype: np.dtype[Any]) -> Any:
    return np.lib.format.dtype_to_descr(dtype)


def dtype_from_plain(plain: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.lib.format.descr_to_dtype(plain)
    return dtype


def to_plain(array: Array) -> tuple[Any, ...]:
    """The dtype, the shape, the axes from the slowest, and the bytes of all items or of one."""
    axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    data = array.transpose(axes).tobytes()
    if array.size >= _WORTH_A_LOOK and data[array.itemsize :] == data[: -array.itemsize]:
        data = data[: array.itemsize]
    return dtype_to_plain(array.dtype), array.shape, axes, data


def from_plain(dtype: Any, shape: tuple[int, ...], axes: list[int], data: bytes) -> Array:
    stored = np.empty([shape[axis] for axis in axes], dtype_from_plain(dtype))
    if data:
        stored.reshape(-1)[:] = np.frombuffer(data, stored.dtype)
    return stored if axes == sorted(axes) else stored.transpose(np.argsort(axes))


def root_of(array: Array) -> Array:
    """The array of which this is a view, or else itself."""
    root = array
    while type(root.base) is np.ndarray:
        root = root.base
    return root if root.flags.c_contiguous and root.size else array


def offset_in(root: Array, view: Array) -> int:
    return int(view.__array_interface__["data"][0] - root.__array_interface__["data"][0])


def is_in_foreign_memory(array: Array) -> bool:
    """Whether a native object owns the memory, as a simulator does that of its positions."""
    owner = type(array.base).__module__.partition(".")[0]
    is_capsule = type(array.base).__name__ == "PyCapsule"
    return array.flags.writeable and (is_capsule or owner not in ("builtins", "numpy", "fastwrap"))
