"""Arrays as plain data. Their order in memory is kept, since sums and torch round by it."""

import ast
from typing import Any

import numpy as np

from fastwrap._utils.types import Array

# The bounds of an image's space are as large as the image, and all alike.
_WORTH_A_LOOK = 1024


def dtype_to_text(dtype: np.dtype[Any]) -> str:
    """As in a .npy file."""
    return str(np.lib.format.dtype_to_descr(dtype))


def dtype_from_text(text: str) -> np.dtype[Any]:
    description: Any = ast.literal_eval(text) if text.startswith("[") else text
    dtype: np.dtype[Any] = np.lib.format.descr_to_dtype(description)
    return dtype


def numeric_dtype(text: str) -> np.dtype[Any]:
    """For bytes from a file, which must never be taken as pointers."""
    if (dtype := dtype_from_text(text)).hasobject:
        raise ValueError("an array of bytes has the dtype of objects")
    return dtype


def to_plain(array: Array) -> tuple[dict[str, Any], memoryview]:
    """What describes it, and the bytes of all items or of one. They are not copied if in order."""
    axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    size, data = array.itemsize, np.ascontiguousarray(array.transpose(axes)).ravel().view(np.uint8)
    stretches = (data[: size * 16], data) if array.size >= _WORTH_A_LOOK else ()
    if stretches and all(np.array_equal(each[size:], each[:-size]) for each in stretches):
        data = data[:size]
    return {"dtype": dtype_to_text(array.dtype), "shape": array.shape, "axes": axes}, data.data


def from_plain(facts: dict[str, Any], data: Any) -> Array:
    shape, axes = facts["shape"], facts["axes"]
    stored = np.empty([shape[axis] for axis in axes], numeric_dtype(facts["dtype"]))
    if stored.nbytes:
        stored.reshape(-1)[:] = np.frombuffer(data, stored.dtype)
    return stored if axes == sorted(axes) else stored.transpose(np.argsort(axes))


def root_of(array: Array) -> Array:
    """The array of which this is a view, or else itself."""
    root = array
    while type(root.base) in (np.ndarray, np.memmap):
        root = root.base  # type: ignore[assignment]
    return root if (root.flags.forc or root.flags.owndata) and root.size else array


def offset_in(root: Array, view: Array) -> int:
    return int(view.__array_interface__["data"][0] - root.__array_interface__["data"][0])
