"""Stateless maps of observations. Each takes one observation or a batch, and returns its own."""

import operator
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap import _core
from fastwrap._transforms.base import Transform
from fastwrap._utils.checks import whole_number
from fastwrap._utils.keys import Entries, Keys, look_up
from fastwrap._utils.spaces import Tree, box_like, is_image, shape_of
from fastwrap._utils.types import Array, Space

#: The longest side of an image that the kernels take.
MAX_SIDE = 16384
_LUMA_WEIGHTS = np.array([0.2125, 0.7154, 0.0721])


class NotAnImageError(TypeError, ValueError):
    """A space or a size cannot be an image's. Gymnasium's users catch either base."""


@dataclass(eq=False)
class FrameMap(Transform):
    """A function of observations, and the space of its results. Both can be pickled."""

    space: Space = field()
    apply: Callable[[Any], Any] = field()

    state_keys = ("space",)  # A space has a generator.

    def observe(self, observations: Any) -> Any:
        return self.apply(observations)

    def then(self, plan: Callable[[Space], "FrameMap"]) -> "FrameMap":
        """This map, followed by the one that ``plan`` makes for its space."""
        second = plan(self.space)
        return FrameMap(second.space, partial(_compose, self.apply, second.apply))


def side(name: str, value: Any) -> int:
    """``value`` as the height or width of an image, from 1 to ``MAX_SIDE``."""
    try:
        return whole_number(name, value, maximum=MAX_SIDE)
    except TypeError as error:
        raise NotAnImageError(*error.args) from None


def sides(size: Sequence[int]) -> tuple[int, int]:
    if not isinstance(size, Sized) or len(size) != 2:
        raise NotAnImageError(f"size must be (height, width); got {size!r}")
    return side("height", size[0]), side("width", size[1])


def plan_resize(
    shape: tuple[int, ...], size: Sequence[int], method: str = "area", gray: bool = False
) -> _core.Resampler:
    """The resampler for arrays of ``shape``: (H, W), (H, W, C) or (N, H, W, C)."""
    if not 2 <= len(shape) <= 4:
        raise ValueError(f"expected shape (H, W), (H, W, C) or (N, H, W, C); got {shape}")
    frame = (*shape, 1) if len(shape) == 2 else shape[-3:]
    return _core.resampler(frame, sides(size), method, gray)


def image_shape(space: Space, *ranks: int) -> tuple[int, ...]:
    """The shape of a uint8 image space with one of these numbers of axes."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
        raise NotAnImageError(f"expected a Box of uint8 images; got {space}")
    if len(space.shape) not in ranks:
        forms = " or ".join("(H, W)" if rank == 2 else "(H, W, C)" for rank in ranks)
        raise ValueError(f"expected images of shape {forms}; got {space.shape}")
    return space.shape


def resize(space: Space, size: Sequence[int], method: str = "area", gray: bool = False) -> FrameMap:
    """To (height, width), keeping the rank. See ``fastwrap.kernels.resize`` for the methods."""
    shape = image_shape(space, 2, 3)
    resampler = plan_resize(shape, size, method, gray)
    channels = (1,) * (len(shape) - 2) if gray else shape[2:]
    resized = spaces.Box(0, 255, (*size, *channels), np.uint8 if method == "area" else np.float32)
    return FrameMap(resized, resampler if channels else partial(_without_channels, resampler))


def warp(space: Space, height: int, width: int, grayscale: bool = True) -> FrameMap:
    """OpenCV's gray and area resize. The result always has a channel axis."""
    if len(image_shape(space, 2, 3)) == 2:
        expanded = FrameMap(_bytes_box(*shape_of(space), 1), partial(np.expand_dims, axis=-1))
        return expanded.then(partial(resize, size=(height, width)))
    return resize(space, (height, width), gray=grayscale)


def grayscale(space: Space, *, luma: bool, keep_channel: bool) -> FrameMap:
    """Gymnasium's gray if ``luma``, else OpenCV's."""
    height, width, channels = image_shape(space, 3)
    if channels != 3:
        raise ValueError(f"expected RGB images, of shape (H, W, 3); got {shape_of(space)}")
    gray = FrameMap(_bytes_box(height, width, 1), _luma if luma else _core.grayscale)
    return gray if keep_channel else gray.then(drop_channel)


def unit_float(space: Space, dtype: Any = np.float32) -> FrameMap:
    """Divided by 255, as float32 or float16."""
    if dtype not in (np.float32, np.float16):
        raise ValueError(f"dtype must be float32 or float16; got {dtype}")
    scaled = spaces.Box(0, 1, shape_of(space), dtype)
    if space.dtype == np.uint8:
        return FrameMap(scaled, partial(_core.unit_float, half=dtype == np.float16))
    return FrameMap(scaled, partial(_divide_floats, dtype))


def channels_first(space: Space, *, view: bool) -> FrameMap:
    """(H, W, C) to (C, H, W): a view of the input, or a new contiguous array."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 3:
        raise ValueError(f"expected a Box of shape (H, W, C); got {space}")
    moved = box_like(space, transposed_view(space.low), transposed_view(space.high))
    if view:
        return FrameMap(moved, transposed_view)
    if space.dtype == np.uint8:
        return FrameMap(moved, _core.channels_first)
    return FrameMap(moved, _transposed_copy)


def transposed_view(image: Array) -> Array:
    return image.transpose(2, 0, 1) if image.ndim == 3 else image.transpose(0, 3, 1, 2)


def drop_channel(space: Space) -> FrameMap:
    """(H, W, 1) to (H, W), as a view."""
    height, width, _ = image_shape(space, 3)
    return FrameMap(_bytes_box(height, width), operator.itemgetter((..., 0)))


def entry(space: Space, key: Any) -> FrameMap:
    """One entry of a Dict, by its name or its path."""
    Entries(space, [key], option="key")
    return FrameMap(look_up(space, key), partial(look_up, key=key))


def on_images(
    space: Space, plan: Callable[[Space], FrameMap], keys: Keys = None, *, may_be_none: bool = False
) -> FrameMap:
    """``plan`` for an array. For a nested space, for the entries in ``keys`` or else each image."""
    entries = Entries(space, keys, is_image)
    if not (entries.paths or may_be_none):
        raise NotAnImageError(f"expected uint8 images, or keys that name the entries; got {space}")
    return on_entries(entries, plan)


def on_entries(entries: Entries, plan: Callable[[Space], FrameMap]) -> FrameMap:
    maps = entries.plan(plan)
    if entries.tree.is_leaf:
        return maps[0]
    by_path = dict(zip(entries.paths, maps, strict=True))
    apply = partial(_apply_to_leaves, entries.tree, list(map(by_path.get, entries.tree.paths)))
    return FrameMap(entries.space_with(each.space for each in maps), apply)


def unchanged(space: Space) -> FrameMap:
    return FrameMap(space, _identity)


def _identity(value: Any) -> Any:
    return value


def _bytes_box(*shape: int) -> spaces.Box:
    return spaces.Box(0, 255, shape, np.uint8)


def _compose(first: Callable[[Any], Any], second: Callable[[Any], Any], value: Any) -> Any:
    return second(first(value))


def _without_channels(resampler: _core.Resampler, frames: Array) -> Array:
    # With a channel axis, a batch of 2-D frames cannot be mistaken for one colour frame.
    return resampler(np.asarray(frames)[..., None])[..., 0]


def _luma(frames: Any) -> Array:
    frames = np.asarray(frames)
    if frames.dtype == np.uint8:
        return _core.grayscale(frames, luma=True)
    # Gymnasium takes frames of any dtype from an env whose space says uint8.
    gray: Array = (frames * _LUMA_WEIGHTS).sum(axis=-1, keepdims=True)
    return gray.astype(np.uint8)


def _transposed_copy(image: Any) -> Array:
    return np.array(transposed_view(np.asarray(image)), order="C")


def _divide_floats(dtype: Any, frames: Array) -> Array:
    return (np.asarray(frames, np.float32) / np.float32(255)).astype(dtype, copy=False)


def _apply_to_leaves(tree: Tree, maps: list[FrameMap | None], value: Any) -> Any:
    parts = zip(maps, tree.flatten(value), strict=True)
    return tree.build([part if m is None else m.apply(part) for m, part in parts])
