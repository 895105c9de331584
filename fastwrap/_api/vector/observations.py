"""Vector wrappers that change observations, ``final_obs`` included."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from gymnasium.wrappers import vector as theirs

from fastwrap._api.env.normalize import ObservationNormalizerAttributes, observation_normalizer
from fastwrap._api.vector.base import AnyVectorEnv, MaskedWrapper, Masks
from fastwrap._api.vector.guard import GuardedWrapper
from fastwrap._checkpoint.statistics.chain import VectorChain
from fastwrap._transforms import frames
from fastwrap._transforms.chains.stacking import workers_under
from fastwrap._transforms.frames import FrameMap
from fastwrap._transforms.stack import gymnasium_stacker, stacked_space
from fastwrap._utils.checks import alias
from fastwrap._utils.keys import Entries, Keys
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree
from fastwrap._utils.types import Mask, Space, VectorStep


class MapObservations(MaskedWrapper):
    """Passes each observation through a FrameMap."""

    def __init__(
        self, env: AnyVectorEnv, plan: Callable[[Space], FrameMap], keys: Keys = None
    ) -> None:
        super().__init__(env)
        space, self._apply = frames.on_images(env.single_observation_space, plan, keys)
        self._observe_space(space)

    def observations(self, observations: Any) -> Any:
        """Transform a batch, as ``step`` and ``reset`` do.

        Parameters
        ----------
        observations : array_like
            A batch from the wrapped env.
        """
        return self._apply(observations)

    def _after_reset(self, observations: Any, mask: Mask) -> Any:
        return self.observations(observations)

    def _after_step(self, step: VectorStep, masks: Masks) -> VectorStep:
        observations, rewards, terminated, truncated, infos = step
        if masks.restarted:
            finals = {row: self._one(final) for row, final in self._finals(infos, masks)}
            infos = self._with_finals(infos, finals)
        return self.observations(observations), rewards, terminated, truncated, infos

    def _one(self, observation: Any) -> Any:
        batch = self.observations(self._tree.row(observation, None))
        return Tree(self.single_observation_space).row(batch, 0)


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


class FrameStackObservation(GuardedWrapper):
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
        super().__init__(env)
        self.stack_size, self.padding_type = stack_size, padding_type
        space = env.single_observation_space
        self._stacker = gymnasium_stacker(space, self.num_envs, stack_size, padding_type, keys)
        self._observe_space(self._stacker.space)

    update_running_mean = alias("training")
    _saving = Saving(after=lambda self: self._stacker.delegate_later(workers_under(self, "env")))

    def _after_load(self) -> None:
        keys = None if self._tree.is_leaf else self._stacker.entries.paths
        entries = Entries(self.env.single_observation_space, keys)
        stacks = [stacked_space(leaf, self.stack_size, "new") for leaf in entries.leaves]
        self._observe_space(entries.space_with(stacks))

    def _after_reset(self, observations: Any, mask: Mask) -> Any:
        stacks = self._stacker.push(observations, mask, mask)
        self._stacker.delegate(observations, workers_under(self, "env"))
        return stacks

    def _after_step(self, step: VectorStep, masks: Masks) -> VectorStep:
        observations, rewards, terminated, truncated, infos = step
        if masks.restarted:
            finals = {
                row: self._stacker.finish(masks.envs(row), final)
                for row, final in self._finals(infos, masks)
            }
            infos = self._with_finals(infos, finals)
        stacks = self._stacker.push(observations, masks.starts, None, masks.rows)
        return stacks, rewards, terminated, truncated, infos


class NormalizeObservation(
    ObservationNormalizerAttributes, GuardedWrapper, theirs.NormalizeObservation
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
        super().__init__(env)
        space = env.single_observation_space
        self._normalizer = observation_normalizer(space, epsilon, clip, on_nonfinite, keys)
        self._after_load()

    def _after_load(self) -> None:
        self._observe_space(self._scaled_space(self.env.single_observation_space))

    @property
    def clip(self) -> float | None:
        """The largest magnitude of a result, or None. The bounds of the spaces follow it."""
        return self._normalizer.clip

    @clip.setter
    def clip(self, limit: float | None) -> None:
        self._normalizer.clip = limit
        self._after_load()

    def observations(self, observations: Any) -> Any:
        """Learn from a batch, unless frozen, and scale it."""
        self._normalizer.update(observations)
        return self._normalizer.scale(observations)

    def _forget(self, mask: Mask) -> None:
        self._check_is_ready()

    def _after_reset(self, observations: Any, mask: Mask) -> Any:
        if type(self).observations is NormalizeObservation.observations:
            self._normalizer.update(observations, mask)
            return self._normalizer.scale(observations)
        fresh = self.observations(self._tree.row(observations, mask))
        if mask.all():
            return fresh
        learns, self._normalizer.learns = self._normalizer.learns, False
        try:  # The observations of the envs that were not reset have been counted already.
            return self.observations(observations)
        finally:
            self._normalizer.learns = learns

    def _after_step(self, step: VectorStep, masks: Masks) -> VectorStep:
        observations, rewards, terminated, truncated, infos = step
        finals = dict(self._finals(infos, masks)) if masks.restarted else {}
        if not finals:
            if type(self).observations is not NormalizeObservation.observations:
                return self.observations(observations), rewards, terminated, truncated, infos
            self._normalizer.update(observations, rows=masks.rows)
            return self._normalizer.scale(observations), rewards, terminated, truncated, infos
        tree, count = self._tree, len(rewards)
        batches = [observations, *(tree.row(final, None) for final in finals.values())]
        seen = tree.join(batches)
        if type(self).observations is not NormalizeObservation.observations:
            scaled = self.observations(seen)
        else:
            self._normalizer.update(seen, rows=masks.envs(np.array([*range(count), *finals])))
            scaled = self._normalizer.scale(seen)
        # A view would keep the whole batch alive.
        copies = [deepcopy(tree.row(scaled, count + place)) for place in range(len(finals))]
        infos = self._with_finals(infos, dict(zip(finals, copies, strict=True)))
        parts = [part[:count] for part in tree.flatten(scaled)]
        return tree.build(parts), rewards, terminated, truncated, infos
