"""Finding the cameras in an observation, and bringing each to one size and order of axes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap._transforms import frames
from fastwrap._transforms.frames import FrameMap
from fastwrap._utils.keys import Entries, Keys
from fastwrap._utils.spaces import Tree, shape_of
from fastwrap._utils.types import Array, Space

INTERPOLATIONS = ("area", "nearest")
_MOST_COLOURS = 4


def is_camera(space: Space, name: Any = "depth") -> bool:
    """A uint8 picture, or a map of depths: floats or uint16 with one channel.

    Floats on two axes may as well be a table of features, so their entry's name has to tell.
    """
    if not isinstance(space, spaces.Box) or len(shape := space.shape) not in (2, 3):
        return False
    if space.dtype == np.uint8:
        return True
    if len(shape) == 2:
        return space.dtype == np.uint16 or (
            space.dtype.kind == "f" and "depth" in str(name).lower()
        )
    return 1 in shape[::2] and (space.dtype.kind == "f" or space.dtype == np.uint16)


def camera_entries(space: Space, keys: Keys) -> Entries:
    if keys is None and not (tree := Tree(space)).is_leaf:
        keys = [x for x, leaf in zip(tree.paths, tree.leaves, strict=True) if is_camera(leaf, x)]
    return Entries(space, keys, option="camera_keys")


def cameras(
    space: Space, size: Sequence[int] | None, gray: bool, keys: Keys, interpolation: Any
) -> FrameMap:
    """Each camera as (H, W, C). ``interpolation`` is one for all, or a dict of some by key."""
    entries = camera_entries(space, keys)
    if keys is None and not any(map(is_camera, entries.leaves)):
        raise ValueError(
            f"the observations hold no uint8 image or depth map: {space}. To observe what the env "
            "draws, pass render=True"
        )
    chosen = dict.fromkeys(entries.paths, interpolation if isinstance(interpolation, str) else None)
    for key, method in interpolation.items() if isinstance(interpolation, dict) else ():
        named = Entries(space, [key], option="interpolation").paths
        if not chosen.keys() & named:
            raise ValueError(f"interpolation names {key!r}, which is no camera; see camera_keys")
        chosen |= dict.fromkeys(chosen.keys() & named, method)
    methods = iter(chosen.values())
    return frames.on_entries(entries, lambda leaf: _camera(leaf, size, gray, next(methods)))


def _camera(space: Any, size: Sequence[int] | None, gray: bool, method: str | None) -> FrameMap:
    """An average of labels is another label, and one of depths a surface that is not there."""
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        raise ValueError(f"a camera has the shape (H, W), (H, W, C) or (C, H, W); got {space}")
    is_picture = space.dtype == np.uint8 and space.high.max() == 255
    image = _channels_last(space)
    *own_size, colours = shape_of(image.space)
    if space.dtype == np.uint8 and (method == "area" or (is_picture and not method)):
        return image.then(partial(frames.resize, size=size or own_size, gray=gray and colours > 1))
    if is_picture and gray and colours > 1:
        image = image.then(partial(frames.resize, size=own_size, gray=True))
    return image.then(partial(_resize, size=size or own_size, is_nearest=method != "area"))


def _channels_last(space: spaces.Box) -> FrameMap:
    shape = space.shape
    if len(shape) == 2:
        return FrameMap(_box_like(space, (*shape, 1)), partial(np.expand_dims, axis=-1))
    if shape[2] > max(shape[0], _MOST_COLOURS):
        moved = partial(np.moveaxis, source=-3, destination=-1)
        return FrameMap(_box_like(space, (*shape[1:], shape[0])), moved)
    return frames.unchanged(_box_like(space, shape))


def _box_like(space: Any, shape: tuple[int, ...]) -> spaces.Box:
    """SB3 takes uint8 for an image only if its bounds are 0 and 255."""
    low, high = (0, 255) if space.dtype == np.uint8 else (space.low.min(), space.high.max())
    return spaces.Box(low, high, shape, space.dtype)


def _resize(space: Space, size: Sequence[int], is_nearest: bool) -> FrameMap:
    *own_size, colours = shape_of(space)
    pairs = list(zip(own_size, frames.sides(size), strict=True))
    if is_nearest:  # The pixels that OpenCV's INTER_NEAREST takes.
        picks = [(np.arange(new) * (1 / (new / old))).astype(int) for old, new in pairs]
        apply = partial(_pick, *picks)
    else:
        down, across = (_shares(*pair) for pair in pairs)
        apply = partial(_average, down, across, space.dtype)
    return FrameMap(_box_like(space, (*size, colours)), apply)


def _pick(rows: Array, columns: Array, image: Any) -> Array:
    return np.take(np.take(image, rows, -3), columns, -2)


def _shares(old: int, new: int) -> Array:
    """How much of each new pixel each old one covers."""
    edges, starts = np.arange(new + 1)[:, None] * old / new, np.arange(old)
    covered = np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)
    shares: Array = covered.clip(0) * (new / old)
    return shares


def _average(down: Array, across: Array, dtype: Any, image: Any) -> Array:
    if not np.isfinite(image).all():
        raise ValueError("a camera with NaN or infinity cannot be averaged; use 'nearest' for it")
    means = np.moveaxis(down @ np.moveaxis(image, -1, -3) @ across.T, -3, -1)
    return np.ascontiguousarray(means if dtype.kind == "f" else np.rint(means), dtype)
