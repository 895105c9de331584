"""Wrappers that change each frame on its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium import wrappers as theirs

from fastwrap._api.env.base import MapObservation
from fastwrap._api.env.fused_resize import FusedResize
from fastwrap._transforms import frames
from fastwrap._transforms.frames import FrameMap
from fastwrap._utils.checks import alias, number, require, whole_number
from fastwrap._utils.keys import Entries, Keys
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import is_image, shape_of
from fastwrap._utils.types import Array, Env, Space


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
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    def __init__(
        self,
        env: Env,
        width: int = 84,
        height: int = 84,
        grayscale: bool = True,
        dict_space_key: str | None = None,
        *,
        keys: Keys = None,
    ) -> None:
        self.width, self.height = width, height
        space, key = env.observation_space, dict_space_key
        if key is not None and keys is not None:
            raise TypeError("dict_space_key and keys are the same option; give only one")
        if key is not None and not (isinstance(space, spaces.Dict) and key in space.spaces):
            raise ValueError(f"dict_space_key={key!r} is not a key of {space}")
        plan = partial(frames.warp, height=height, width=width, grayscale=grayscale)
        warp = frames.on_images(space, plan, keys if key is None else [key])
        super().__init__(
            env,
            warp,
            width=width,
            height=height,
            grayscale=grayscale,
            dict_space_key=key,
            keys=keys,
        )


class _WithOwnStep(MapObservation):
    """Has a step of its own for each image, before or after its FrameMap."""

    _entries: Entries | None = None
    _saving = Saving(unsaved=("_entries",))

    def __init__(self, env: Env, plan: Callable[[Space], FrameMap], **arguments: Any) -> None:
        space, keys = env.observation_space, arguments["keys"]
        super().__init__(env, frames.on_images(space, plan, keys), **arguments)
        self._entries = Entries(space, keys, is_image)

    def _each(self, change: Callable[[Array], Array], observation: Any) -> Any:
        return (
            change(observation) if self._entries is None else self._entries.map(change, observation)
        )


class ThresholdResizeFrame(_WithOwnStep):
    """Warps frames as WarpFrame does, and then makes each pixel either 0 or 255.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    width, height : int
        The size of the result, in pixels.
    threshold : int
        Pixels brighter than this become 255.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    def __init__(
        self, env: Env, width: int = 84, height: int = 84, threshold: int = 1, *, keys: Keys = None
    ) -> None:
        plan = partial(frames.warp, height=height, width=width)
        super().__init__(env, plan, width=width, height=height, threshold=threshold, keys=keys)
        self.threshold = number("threshold", threshold)

    def observation(self, observation: Any) -> Any:
        return self._each(self._split, self._apply(observation))

    def _split(self, frame: Array) -> Array:
        return np.where(frame > self.threshold, np.uint8(255), np.uint8(0))


class ScaledFloatFrame(MapObservation):
    """Divides observations by 255, giving float32.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    def __init__(self, env: Env, *, keys: Keys = None) -> None:
        scale = frames.on_images(env.observation_space, frames.unit_float, keys)
        super().__init__(env, scale, keys=keys)


class Downsample(MapObservation):
    """Shrinks uint8 images by a whole factor, averaging over each area.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    ratio : int
        The height and the width are divided by this, and rounded down.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    def __init__(self, env: Env, ratio: int, *, keys: Keys = None) -> None:
        def plan(space: Space) -> FrameMap:
            height, width, *_ = frames.image_shape(space, 2, 3)
            factor = whole_number("ratio", ratio, maximum=min(height, width))
            return frames.resize(space, (height // factor, width // factor))

        shrink = frames.on_images(env.observation_space, plan, keys)
        super().__init__(env, shrink, ratio=ratio, keys=keys)


class Rgb2gray(MapObservation):
    """Turns RGB images into OpenCV's gray, as uint8 of shape (H, W, 1).

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    def __init__(self, env: Env, *, keys: Keys = None) -> None:
        plan = partial(frames.grayscale, luma=False, keep_channel=True)
        super().__init__(env, frames.on_images(env.observation_space, plan, keys), keys=keys)


class GrayscaleObservation(MapObservation, theirs.GrayscaleObservation[Any, Any, Any]):
    """Turns RGB images into Gymnasium's gray, as uint8 of shape (H, W).

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    keep_dim : bool
        Whether to keep a channel axis of length 1.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    func = alias("_apply")

    def __init__(self, env: Env, keep_dim: bool = False, *, keys: Keys = None) -> None:
        plan = partial(frames.grayscale, luma=True, keep_channel=keep_dim)
        gray = frames.on_images(env.observation_space, plan, keys)
        super().__init__(env, gray, keep_dim=keep_dim, keys=keys)
        self.keep_dim = keep_dim  # type: ignore[misc]


class ResizeObservation(FusedResize, theirs.ResizeObservation[Any, Any, Any]):
    """Resizes uint8 images, averaging over each area.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    shape : (int, int)
        The height and the width of the result.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    func = alias("_apply")

    def __init__(self, env: Env, shape: tuple[int, int], *, keys: Keys = None) -> None:
        resize = frames.on_images(env.observation_space, partial(frames.resize, size=shape), keys)
        super().__init__(env, resize, shape=shape, keys=keys)
        height, width = shape
        self.shape, self.cv2_shape = (height, width), (width, height)  # type: ignore[misc]


class TransposeImage(MapObservation):
    """Moves the channels of each image to the front, from (H, W, C) to a contiguous (C, H, W).

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    def __init__(self, env: Env, *, keys: Keys = None) -> None:
        plan = partial(frames.channels_first, view=False)
        super().__init__(env, frames.on_images(env.observation_space, plan, keys), keys=keys)


class WrapPyTorch(TransposeImage):
    """Another name for TransposeImage.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """


class ExtractDictObs(MapObservation):
    """Keeps one entry of a Dict observation, such as ViZDoom's "screen".

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    key : str or tuple
        The name or the path of the entry to keep.
    """

    def __init__(self, env: Env, key: str | tuple[Any, ...]) -> None:
        super().__init__(env, frames.entry(env.observation_space, key), key=key)


class ProcessFrame84(_WithOwnStep):
    """Makes the first DQN's frames, which are gray uint8 of shape (84, 84, 1).

    The resize is Pillow's bilinear one, to within one level.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    crop : bool
        Whether to resize to 110x84 and keep rows 18 to 101, and not resize straight to 84x84.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    _saving = Saving(unsaved=("_rows",))

    def __init__(self, env: Env, crop: bool = True, *, keys: Keys = None) -> None:
        def plan(space: Space) -> FrameMap:
            frames.image_shape(space, 3)
            resized = frames.resize(space, (110 if crop else 84, 84), "triangle", True)
            return FrameMap(spaces.Box(0, 255, (84, 84, 1), np.uint8), resized.apply)

        super().__init__(env, plan, crop=crop, keys=keys)
        self._rows = slice(18, 102) if crop else slice(None)

    def observation(self, observation: Any) -> Any:
        return self._each(self._to_levels, self._apply(observation))

    def _to_levels(self, frame: Array) -> Array:
        # A flat 200 can come out as 199.99998 in float32, and must not truncate to 199.
        levels: Array = frame[self._rows] + np.float32(1e-3)
        return levels.astype(np.uint8)


class PreprocessImage(_WithOwnStep):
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
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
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
        keys: Keys = None,
    ) -> None:
        def plan(space: Space) -> FrameMap:
            blank = np.zeros(frames.image_shape(space, 2, 3), np.uint8)
            cropped = spaces.Box(0, 255, self._cropped(blank).shape, np.uint8)
            resize = frames.resize(cropped, (height, width), "gaussian", grayscale)
            if order == 1:
                return resize
            require("skimage.transform", "skimage")
            return FrameMap(resize.space, partial(_skimage_resize, shape_of(resize.space), order))

        self.crop = crop
        super().__init__(
            env,
            plan,
            height=height,
            width=width,
            grayscale=grayscale,
            crop=crop,
            order=order,
            keys=keys,
        )

    def observation(self, observation: Any) -> Any:
        return self._apply(self._each(self._cropped, observation))

    def _cropped(self, frame: Array) -> Array:
        return np.atleast_3d(self.crop(frame) if self.crop else frame)


def _skimage_resize(shape: tuple[int, ...], order: int, frame: Array) -> Array:
    transform = require("skimage.transform", "skimage")
    resized: Array = transform.resize(frame, shape[:2], order=order, preserve_range=True)
    if resized.shape != shape:
        resized = resized[..., :3] @ np.array([[0.299], [0.587], [0.114]])
    return resized.astype(np.float32)
