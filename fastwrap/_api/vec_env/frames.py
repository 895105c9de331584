"""VecEnv wrappers that change each observation on its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap._api.vec_env.base import VecEnvObservationWrapper
from fastwrap._transforms import frames
from fastwrap._transforms.base import Adapter
from fastwrap._transforms.frames import FrameMap
from fastwrap._utils.keys import Keys
from fastwrap._utils.spaces import is_channels_first, is_image, modernize
from fastwrap._utils.types import Array, Space, VecEnvLike


class _VecMap(Adapter, VecEnvObservationWrapper):
    """It calls its transform through ``process``, which a subclass may override."""

    def __init__(self, venv: VecEnvLike, plan: Callable[[Space], FrameMap]) -> None:
        super().__init__(venv)
        self._transform: FrameMap = plan(self.observation_space)
        self.observation_space = self._transform.space

    def process(self, obs: Any) -> Any:
        return self._transform.apply(obs)

    def _one(self, _row: int, observation: Any) -> Any:
        return self._transform.apply(observation)  # A FrameMap needs no batch axis.


def _on_images(plan: Callable[[Space], FrameMap], keys: Keys) -> Callable[[Space], FrameMap]:
    return partial(frames.on_images, plan=plan, keys=keys, may_be_none=True)


class VecTransposeImage(_VecMap):
    """Moves the channels of each image to the front, from (H, W, C) to (C, H, W).

    The results are views whose memory stays channels-last, as in SB3, because torch rounds
    differently on a contiguous copy.

    Parameters
    ----------
    venv : VecEnv
        The batch to wrap, which may be fastwrap's or another library's.
    skip : bool
        Whether to change nothing, which keeps SB3 from adding a transpose of its own.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    def __init__(self, venv: VecEnvLike, skip: bool = False, *, keys: Keys = None) -> None:
        self.skip = skip
        super().__init__(venv, frames.unchanged if skip else _on_images(_transposed, keys))

    @staticmethod
    def transpose_space(observation_space: spaces.Box, key: str = "") -> Space:
        """The space of the transposed images.

        Parameters
        ----------
        observation_space : gymnasium.spaces.Box
            A space of channels-last uint8 images.
        key : str
            SB3's argument, which is not needed.
        """
        return _transposed(modernize(observation_space)).space

    @staticmethod
    def transpose_image(image: Array) -> Array:
        """A channels-first view of one image, or of a batch.

        Parameters
        ----------
        image : ndarray
            Of shape (H, W, C) or (N, H, W, C).
        """
        return frames.transposed_view(image)

    def transpose_observations(self, observations: Any) -> Any:
        """Transpose the images in a batch, as this wrapper does.

        Parameters
        ----------
        observations : ndarray or dict
            A batch from the env inside.
        """
        return self._transform.apply(observations)


def _transposed(space: Space) -> FrameMap:
    if not is_image(space) or is_channels_first(space):
        raise ValueError(f"expected uint8 images from 0 to 255, with channels last; got {space}")
    return frames.channels_first(space, view=True)


class VecExtractDictObs(_VecMap):
    """Keeps one entry of Dict observations.

    Parameters
    ----------
    venv : VecEnv
        The batch to wrap, which may be fastwrap's or another library's.
    key : str or tuple
        The name or the path of the entry to keep.
    """

    def __init__(self, venv: VecEnvLike, key: str | tuple[Any, ...]) -> None:
        self.key = key
        super().__init__(venv, partial(frames.entry, key=key))


class VecWarpFrame(_VecMap):
    """Does what WarpFrame does to a whole batch, for simulators that are batched already.

    Parameters
    ----------
    venv : VecEnv
        The batch to wrap, which may be fastwrap's or another library's.
    width, height : int
        The size of the result, in pixels.
    grayscale : bool
        False keeps the colours.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    def __init__(
        self,
        venv: VecEnvLike,
        width: int = 84,
        height: int = 84,
        grayscale: bool = True,
        *,
        keys: Keys = None,
    ) -> None:
        warp = partial(frames.warp, height=height, width=width, grayscale=grayscale)
        super().__init__(venv, _on_images(warp, keys))


class VecScaledFloatFrame(_VecMap):
    """Divides images by 255.

    Parameters
    ----------
    venv : VecEnv
        The batch to wrap, which may be fastwrap's or another library's.
    dtype : float32 or float16
        The dtype of the result.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    def __init__(self, venv: VecEnvLike, dtype: Any = np.float32, *, keys: Keys = None) -> None:
        scale = partial(frames.unit_float, dtype=np.dtype(dtype).type)
        super().__init__(venv, _on_images(scale, keys))
