"""The image kernels, as plain functions of uint8 arrays.

A 2-D input is (H, W), a 3-D one is always (H, W, C), and a 4-D one is a batch (N, H, W, C). The
result has the input's rank. It is a new array, or ``out`` if that is given. Inputs may be read-only
and have any strides; each side must be from 1 to 16384.
"""

from collections.abc import Sequence

import numpy as np

from fastwrap import _core
from fastwrap._transforms.frames import plan_resize, sides
from fastwrap._utils.types import Array

__all__ = ["backend", "backends", "grayscale", "resize", "warp"]


def backends() -> list[str]:
    """The backends that this CPU can run, slowest first. ``FASTWRAP_SIMD`` forces one by name."""
    return _core.backends()


def backend() -> str:
    """The backend in use."""
    return _core.backend()


def grayscale(image: Array, *, out: Array | None = None) -> Array:
    """Turn an RGB or RGBA image into OpenCV's gray.

    Parameters
    ----------
    image : ndarray
        uint8 of shape (H, W, C), or a batch of those.
    out : ndarray, optional
        An array of the result's shape and dtype, to be filled and returned.

    Returns
    -------
    ndarray
        uint8 of the same shape, but with one channel.

    Examples
    --------
    >>> grayscale(np.array([[[255, 0, 0], [9, 9, 9]]], np.uint8)).tolist()
    [[[76], [9]]]
    """
    return _deliver(_core.grayscale(image), out)


def resize(
    image: Array, size: Sequence[int], *, method: str = "area", out: Array | None = None
) -> Array:
    """Resize an image.

    Parameters
    ----------
    image : ndarray
        uint8 of shape (H, W), (H, W, C) or (N, H, W, C).
    size : (int, int)
        The height and the width of the result.
    method : "area", "gaussian", "triangle" or "nearest"
        These are OpenCV's ``INTER_AREA``, scikit-image's ``resize``, Pillow's bilinear, and
        SuperSuit's ``resize_v1`` with ``linear_interp=False``.
    out : ndarray, optional
        An array of the result's shape and dtype, to be filled and returned.

    Returns
    -------
    ndarray
        Of the same rank. It is uint8 for "area" and "nearest", and otherwise float32 from 0 to 255.

    Examples
    --------
    >>> resize(np.array([[0, 10, 20, 30]], np.uint8), (1, 2)).tolist()
    [[5, 25]]
    """
    if method == "nearest":
        return _deliver(_core.sample(image, *sides(size)), out)
    return _deliver(plan_resize(np.shape(image), size, method)(image), out)


def warp(image: Array, size: Sequence[int], *, out: Array | None = None) -> Array:
    """Compute ``resize(grayscale(image), size)`` in one pass.

    Parameters
    ----------
    image : ndarray
        uint8 of shape (H, W, C), or a batch of those.
    size : (int, int)
        The height and the width of the result.
    out : ndarray, optional
        An array of the result's shape and dtype, to be filled and returned.

    Returns
    -------
    ndarray
        uint8 of the same rank, with one channel.

    Examples
    --------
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
