"""Vector wrappers that change observations, ``final_obs`` included."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium.wrappers import vector as theirs

from fastwrap._api.env.normalize import ObservationNormalizerAttributes, observation_normalizer
from fastwrap._api.vector.base import AnyVectorEnv, VectorAdapter, last_infos
from fastwrap._api.vector.guard import GuardedAdapter
from fastwrap._checkpoint.statistics.chain import VectorChain
from fastwrap._transforms import frames
from fastwrap._transforms.base import Finals, Masks, with_finals
from fastwrap._transforms.chains.stacking import workers_under
from fastwrap._transforms.frames import FrameMap
from fastwrap._transforms.stack import Stacker, gymnasium_stacker
from fastwrap._utils.checks import alias
from fastwrap._utils.infos import ABSENT
from fastwrap._utils.keys import Keys
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree
from fastwrap._utils.types import Array, Info, Mask, Space, VectorStep


class MapObservations(VectorAdapter):
    """Passes each observation through a FrameMap."""

    def __init__(
        self, env: AnyVectorEnv, plan: Callable[[Space], FrameMap], keys: Keys = None
    ) -> None:
        super().__init__(env, partial(frames.on_images, plan=plan, keys=keys))

    def observations(self, observations: Any) -> Any:
        """Transform a batch, as ``step`` and ``reset`` do.

        Parameters
        ----------
        observations : array_like
            A batch from the wrapped env.
        """
        return self._transform.observe(observations)

    def _after_reset(self, observations: Any, mask: Mask) -> Any:
        return self.observations(observations)

    def _apply(self, observations: Any, rewards: Array, masks: Masks, finals: Finals) -> Any:
        for place, final in finals.items():
            batch = self.observations(self._tree.row(final, None))
            finals[place] = Tree(self.single_observation_space).row(batch, 0)
        return self.observations(observations), rewards


class GrayscaleObservation(MapObservations, theirs.GrayscaleObservation):
    """Turns each env's RGB image into Gymnasium's gray, as uint8 of shape (H, W).

    Parameters
    ----------
    env : VectorEnv
        The batch to wrap.
    keep_dim : bool
        Whether to keep a channel axis of length 1.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    def __init__(self, env: AnyVectorEnv, keep_dim: bool = False, *, keys: Keys = None) -> None:
        super().__init__(env, partial(frames.grayscale, luma=True, keep_channel=keep_dim), keys)


class ResizeObservation(MapObservations, theirs.ResizeObservation):
    """Resizes each env's uint8 image, averaging over each area.

    Parameters
    ----------
    env : VectorEnv
        The batch to wrap.
    shape : (int, int)
        The height and the width of the result.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    def __init__(self, env: AnyVectorEnv, shape: tuple[int, int], *, keys: Keys = None) -> None:
        super().__init__(env, partial(frames.resize, size=shape), keys)


class WarpFrame(MapObservations):
    """Makes each env's image gray and resizes it, to uint8 (height, width, 1), as OpenCV does.

    Parameters
    ----------
    env : VectorEnv
        The batch to wrap.
    width, height : int
        The size of the result, in pixels.
    grayscale : bool
        False keeps the colours.
    keys : list, optional
        For Dict observations, the names or paths of the entries to change. By default, each image.
    """

    def __init__(
        self,
        env: AnyVectorEnv,
        width: int = 84,
        height: int = 84,
        grayscale: bool = True,
        *,
        keys: Keys = None,
    ) -> None:
        super().__init__(
            env, partial(frames.warp, height=height, width=width, grayscale=grayscale), keys
        )


class FrameStackObservation(GuardedAdapter):
    """Stacks each env's last few observations, oldest first, on a new axis after the batch's.

    Parameters
    ----------
    env : VectorEnv
        The batch to wrap.
    stack_size : int
        How many observations.
    padding_type : "reset", "zero" or an observation
        What stands before an episode's first observation: that one, zeros, or the one given.
    keys : list, optional
        For Dict observations, the names or paths of the entries to stack. By default, all.
    """

    def __init__(
        self, env: AnyVectorEnv, stack_size: int, *, padding_type: Any = "reset", keys: Keys = None
    ) -> None:
        super().__init__(
            env,
            lambda space: gymnasium_stacker(space, env.num_envs, stack_size, padding_type, keys),
        )
        self.stack_size, self.padding_type = stack_size, padding_type
        self._delegate_partial_batches()

    _transform: Stacker
    update_running_mean = alias("training")
    _saving = Saving(after=lambda self: self._transform.delegate_later(workers_under(self, "env")))

    def _after_reset(self, observations: Any, mask: Mask) -> Any:
        stacks = super()._after_reset(observations, mask)
        self._transform.delegate(observations, workers_under(self, "env"))
        return stacks

    def _forget(self, mask: Mask) -> None:
        super()._forget(mask)
        self._delegate_partial_batches()

    def _delegate_partial_batches(self) -> None:
        """Workers are enlisted before any step, as later that would wait for the slowest env."""
        if self.batch_size:
            self._transform.delegate(None, workers_under(self, "env"))


class NormalizeObservation(
    ObservationNormalizerAttributes, GuardedAdapter, theirs.NormalizeObservation
):
    """Centres and scales observations by running statistics, giving float32.

    Every observation counts once in the statistics, an episode's last included.

    Parameters
    ----------
    env : VectorEnv
        The batch to wrap.
    epsilon : float
        Added to the variance, so that nothing is divided by zero.
    clip : float, optional
        The largest magnitude of a result. By default there is no limit.
    on_nonfinite : "raise" or "skip"
        Whether NaN or infinity raises ValueError and changes nothing, or only leaves that env's
        value out of the statistics.
    keys : list, optional
        For Dict observations, the names or paths of the entries to normalise. By default, each
        Box that is no image.
    """

    _survives_own_errors = True
    state_dict, load_state_dict = VectorChain.state_dict, VectorChain.load_state_dict

    def __init__(
        self,
        env: AnyVectorEnv,
        epsilon: float = 1e-8,
        *,
        clip: float | None = None,
        on_nonfinite: str = "raise",
        keys: Keys = None,
    ) -> None:
        super().__init__(
            env, lambda space: observation_normalizer(space, epsilon, clip, on_nonfinite, keys)
        )

    @property
    def clip(self) -> float | None:
        """The largest magnitude of a result, or None. The bounds of the spaces follow it."""
        return self._transform.clip

    @clip.setter
    def clip(self, limit: float | None) -> None:
        self._transform.clip = limit
        self._after_load()

    def observations(self, observations: Any) -> Any:
        """Learn from a batch, unless frozen, and scale it."""
        return self._transform.learn_and_scale(observations)

    def _forget(self, mask: Mask) -> None:
        self._check_is_ready()

    def _to_learn_from(self, mask: Mask, infos: Info) -> Mask:
        return mask & ~infos[f"_{ABSENT}"] if ABSENT in infos else mask

    def _after_step(self, step: VectorStep, masks: Masks) -> VectorStep:
        infos = step[4]
        if ABSENT in infos or (masks.restarted and ABSENT in last_infos(infos, masks)):
            none = np.zeros(len(masks.dones), bool)
            rows, finals = (x.get(f"_{ABSENT}", none) for x in (infos, last_infos(infos, masks)))
            masks = masks._replace(real=~np.concatenate([rows, finals[masks.restarted]]))
        return VectorAdapter._after_step(self, step, masks)

    def _after_reset(self, observations: Any, mask: Mask) -> Any:
        if type(self).observations is NormalizeObservation.observations:
            return super()._after_reset(observations, mask)
        fresh = self.observations(self._tree.row(observations, mask))
        if mask.all():
            return fresh
        learns, self._transform.learns = self._transform.learns, False
        try:  # The observations of the envs that were not reset have been counted already.
            return self.observations(observations)
        finally:
            self._transform.learns = learns

    def _apply(self, observations: Any, rewards: Array, masks: Masks, finals: Finals) -> Any:
        if type(self).observations is NormalizeObservation.observations:
            return self._transform.step(observations, rewards, masks, finals)
        return with_finals(self._tree, self.observations, observations, finals), rewards
