"""The image kernels, as plain functions of uint8 arrays.

A 2-D input is (H, W), a 3-D one is always (H, W, C), and a 4-D one is a batch (N, H, W, C). The
result has the input's rank. It is a new array, or ``out`` if that is given. Inputs may be read-only
and have any strides; each side must be from 1 to 16384.
"""

from collections.abc import Sequence

import numpy as np

from fastwrap import _core
from fastwrap._transforms.frames import plan_resize
from fastwrap._types import Array

__all__ = ["backend", "backends", "grayscale", "resize", "warp"]


def backends() -> list[str]:
    """The backends that this CPU can run, slowest first. ``FASTWRAP_SIMD`` forces one by name."""
    return _core.backends()


def backend() -> str:
    """The backend in use."""
    return _core.backend()


def grayscale(image: Array, *, out: Array | None = None) -> Array:
    """OpenCV's gray of an RGB or RGBA image. The channel axis stays, with length 1.

    >>> grayscale(np.array([[[255, 0, 0], [9, 9, 9]]], np.uint8)).tolist()
    [[[76], [9]]]
    """
    return _deliver(_core.grayscale(image), out)


def resize(
    image: Array, size: Sequence[int], *, method: str = "area", out: Array | None = None
) -> Array:
    """Resize to ``size``, which is (height, width).

    ``method`` is "area" for OpenCV's ``INTER_AREA``, as uint8; "gaussian" for scikit-image's
    ``resize``; or "triangle" for Pillow's bilinear. The last two give float32 from 0 to 255.

    >>> resize(np.array([[0, 10, 20, 30]], np.uint8), (1, 2)).tolist()
    [[5, 25]]
    """
    return _deliver(plan_resize(np.shape(image), size, method)(image), out)


def warp(image: Array, size: Sequence[int], *, out: Array | None = None) -> Array:
    """``resize(grayscale(image), size)`` in one pass.

    >>> warp(np.zeros((210, 160, 3), np.uint8), (84, 84)).shape
    (84, 84, 1)
    """
    return _deliver(plan_resize(np.shape(image), size, gray=True)(image), out)


def _deliver(result: Array, out: Array | None) -> Array:
    # Going through a copy lets `out` have any strides, and overlap the input.
    if out is None:
        return result
    if not isinstance(out, np.ndarray) or out.dtype != result.dtype:
        got = getattr(out, "dtype", type(out).__name__)
        raise TypeError(f"out must be a {result.dtype} array; got {got}")
    if out.shape != result.shape:
        raise ValueError(f"out must have shape {result.shape}; got {out.shape}")
    np.copyto(out, result)
    return out
