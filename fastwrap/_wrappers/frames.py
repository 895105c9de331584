"""Wrappers that change each frame on its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium import wrappers as theirs

from fastwrap._checks import alias, number, require, whole_number
from fastwrap._spaces import shape_of
from fastwrap._transforms import frames
from fastwrap._transforms.frames import FrameMap
from fastwrap._types import Array, Env
from fastwrap._wrappers.base import MapObservation
from fastwrap._wrappers.fused_resize import FusedResize


class WarpFrame(FusedResize):
    """Makes images gray and resizes them, to uint8 (height, width, 1), as OpenCV does.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    width, height : int
        The size of the result, in pixels.
    grayscale : bool
        False keeps the colours.
    dict_space_key : str, optional
        For Dict observations, the entry to warp.
    """

    def __init__(
        self,
        env: Env,
        width: int = 84,
        height: int = 84,
        grayscale: bool = True,
        dict_space_key: str | None = None,
    ) -> None:
        self.width, self.height = width, height
        space, key = env.observation_space, dict_space_key
        if key is not None and not (isinstance(space, spaces.Dict) and key in space.spaces):
            raise ValueError(f"dict_space_key={key!r} is not a key of {space}")
        plan = partial(frames.warp, height=height, width=width, grayscale=grayscale)
        if key is None:
            warp = plan(space)
        else:
            warp = frames.on_leaves(
                space, lambda path, leaf: plan(leaf) if path == (key,) else None
            )
        super().__init__(
            env, warp, width=width, height=height, grayscale=grayscale, dict_space_key=key
        )


class ThresholdResizeFrame(MapObservation):
    """Warps frames as WarpFrame does, and then makes each pixel either 0 or 255.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    width, height : int
        The size of the result, in pixels.
    threshold : int
        Pixels brighter than this become 255.
    """

    def __init__(self, env: Env, width: int = 84, height: int = 84, threshold: int = 1) -> None:
        warp = frames.warp(env.observation_space, height, width)
        super().__init__(env, warp, width=width, height=height, threshold=threshold)
        self.threshold = number("threshold", threshold)

    def observation(self, observation: Array) -> Array:
        return np.where(self._apply(observation) > self.threshold, np.uint8(255), np.uint8(0))


class ScaledFloatFrame(MapObservation):
    """Divides observations by 255, giving float32.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env, frames.unit_float(env.observation_space))


class Downsample(MapObservation):
    """Shrinks uint8 images by a whole factor, averaging over each area.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    ratio : int
        The height and the width are divided by this, and rounded down.
    """

    def __init__(self, env: Env, ratio: int) -> None:
        height, width, *_ = frames.image_shape(env.observation_space, 2, 3)
        ratio = whole_number("ratio", ratio, maximum=min(height, width))
        size = (height // ratio, width // ratio)
        super().__init__(env, frames.resize(env.observation_space, size), ratio=ratio)


class Rgb2gray(MapObservation):
    """Turns RGB images into OpenCV's gray, as uint8 of shape (H, W, 1).

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(
            env, frames.grayscale(env.observation_space, luma=False, keep_channel=True)
        )


class GrayscaleObservation(MapObservation, theirs.GrayscaleObservation[Any, Any, Any]):
    """Turns RGB images into Gymnasium's gray, as uint8 of shape (H, W).

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    keep_dim : bool
        Whether to keep a channel axis of length 1.
    """

    func = alias("_apply")

    def __init__(self, env: Env, keep_dim: bool = False) -> None:
        gray = frames.grayscale(env.observation_space, luma=True, keep_channel=keep_dim)
        super().__init__(env, gray, keep_dim=keep_dim)
        self.keep_dim = keep_dim  # type: ignore[misc]


class ResizeObservation(FusedResize, theirs.ResizeObservation[Any, Any, Any]):
    """Resizes uint8 images, averaging over each area.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    shape : (int, int)
        The height and the width of the result.
    """

    func = alias("_apply")

    def __init__(self, env: Env, shape: tuple[int, int]) -> None:
        super().__init__(env, frames.resize(env.observation_space, shape), shape=shape)
        height, width = shape
        self.shape, self.cv2_shape = (height, width), (width, height)  # type: ignore[misc]


class TransposeImage(MapObservation):
    """Moves the channels of each image to the front, from (H, W, C) to a contiguous (C, H, W).

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env, frames.channels_first(env.observation_space, view=False))


class WrapPyTorch(TransposeImage):
    """Another name for TransposeImage.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    """


class ExtractDictObs(MapObservation):
    """Keeps one entry of a Dict observation, such as ViZDoom's "screen".

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    key : str
        The entry to keep.
    """

    def __init__(self, env: Env, key: str) -> None:
        super().__init__(env, frames.entry(env.observation_space, key), key=key)


class ProcessFrame84(MapObservation):
    """Makes the first DQN's frames, which are gray uint8 of shape (84, 84, 1).

    The resize is Pillow's bilinear one, to within one level.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    crop : bool
        Whether to resize to 110x84 and keep rows 18 to 101, and not resize straight to 84x84.
    """

    def __init__(self, env: Env, crop: bool = True) -> None:
        frames.image_shape(env.observation_space, 3)
        resized = frames.resize(env.observation_space, (110 if crop else 84, 84), "triangle", True)
        box = spaces.Box(0, 255, (84, 84, 1), np.uint8)
        super().__init__(env, FrameMap(box, resized.apply), crop=crop)
        self._rows = slice(18, 102) if crop else slice(None)

    def observation(self, observation: Array) -> Array:
        # A flat 200 can come out as 199.99998 in float32, and must not truncate to 199.
        levels: Array = self._apply(observation)[self._rows] + np.float32(1e-3)
        return levels.astype(np.uint8)


class PreprocessImage(MapObservation):
    """Resizes uint8 images as scikit-image does, to float32 (height, width, C) from 0 to 255.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    height, width : int
        The size of the result, in pixels.
    grayscale : bool
        Whether to turn the colours into one gray channel.
    crop : callable, optional
        A function from a frame to the part of it to resize.
    order : int
        The order of the interpolation. Any but 1 calls scikit-image itself, which is slower.
    """

    def __init__(
        self,
        env: Env,
        height: int = 84,
        width: int = 84,
        grayscale: bool = False,
        crop: Callable[[Array], Array] | None = None,
        *,
        order: int = 1,
    ) -> None:
        blank = np.zeros(frames.image_shape(env.observation_space, 2, 3), np.uint8)
        cropped = spaces.Box(0, 255, np.atleast_3d(crop(blank) if crop else blank).shape, np.uint8)
        resize = frames.resize(cropped, (height, width), "gaussian", grayscale)
        if order != 1:
            require("skimage.transform", "skimage")
            resize = FrameMap(resize.space, partial(_skimage_resize, shape_of(resize.space), order))
        super().__init__(
            env, resize, height=height, width=width, grayscale=grayscale, crop=crop, order=order
        )
        self.crop = crop

    def observation(self, observation: Array) -> Any:
        return self._apply(np.atleast_3d(self.crop(observation) if self.crop else observation))


def _skimage_resize(shape: tuple[int, ...], order: int, frame: Array) -> Array:
    transform = require("skimage.transform", "skimage")
    resized: Array = transform.resize(frame, shape[:2], order=order, preserve_range=True)
    if resized.shape != shape:
        resized = resized[..., :3] @ np.array([[0.299], [0.587], [0.114]])
    return resized.astype(np.float32)
