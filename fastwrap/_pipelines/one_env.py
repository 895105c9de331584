"""A pipeline for one env, and for a feed of observations that comes from no env at all."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import gymnasium as gym
import numpy as np

from fastwrap._api.env.base import EnvAdapter
from fastwrap._api.vec_env.envs import DummyVecEnv
from fastwrap._api.vector.envs import SyncVectorEnv
from fastwrap._checkpoint.statistics.record import Record
from fastwrap._pipelines.api import Api
from fastwrap._pipelines.assembler import add_batch_stages
from fastwrap._pipelines.assembly import Assembly
from fastwrap._pipelines.recipes import Raw
from fastwrap._pipelines.stages import CollectEpisodes, EachEnv, Normalize, Stage
from fastwrap._transforms import frames
from fastwrap._transforms.chains.normalizers import check_has_data, normalizers
from fastwrap._transforms.frames import FrameMap
from fastwrap._transforms.sequence import Sequential
from fastwrap._utils.keys import Entries, subscripts
from fastwrap._utils.spaces import Tree, is_array
from fastwrap._utils.types import Env, Reset, Space, Step


class Feed(gym.Env[Any, Any]):
    """An env that shows the observation that it was last given."""

    observation: Any = None

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, **_: Any) -> Reset:
        return self.observation, {}

    def step(self, action: Any) -> Step:
        return self.observation, 0.0, False, False, {}


def in_env(api: Api, env: Env, stages: Sequence[Stage]) -> Env:
    for stage in stages:
        if isinstance(stage, EachEnv):
            env = stage.wrap(env, **stage.options)
        else:
            env = api.in_env[type(stage)](env, stage, 0)
    return env


def as_on_batch(
    api: Api, env: Env, recipe: Raw, stages: Sequence[Stage], record: Record | None
) -> Env:
    """``env`` under the very transforms that ``stages`` give a batch, frozen."""
    stand_in = partial(Feed, env.observation_space, env.action_space)
    assembly = Assembly(
        recipe,
        [],
        [
            replace(stage, saved=record) if isinstance(stage, Normalize) else stage
            for stage in stages
            if not isinstance(stage, CollectEpisodes)
        ],
    )
    with (SyncVectorEnv if api.is_vector else DummyVecEnv)([stand_in]) as bare:
        batch = add_batch_stages(api, bare, assembly)
    batch.training = False
    check_has_data(normalizers(batch))
    # A batch's buffers have the dtypes of its space, whatever the env gives.
    cast = frames.on_entries(Entries(env.observation_space, default=is_array), _cast)
    space = batch.single_observation_space if api.is_vector else batch.observation_space
    return EnvAdapter(env, Sequential([cast, *assembly.transforms], space))


def _cast(space: Space) -> FrameMap:
    return FrameMap(space, partial(np.array, dtype=space.dtype if is_array(space) else object))


class Preprocessor:
    """Turns a live feed of raw observations into what the policy was trained on.

    ``Pipeline.preprocessor`` makes one. What it returns is the caller's own.
    """

    def __init__(self, feed: Feed, env: Env, read_frame: FrameMap) -> None:
        self._feed, self._env, self._read_frame = feed, env, read_frame.apply
        self._tree = Tree(feed.observation_space)
        #: The space of what it returns.
        self.observation_space = env.observation_space

    def reset(self, *raw: Any) -> Any:
        """Begin an episode, and return its first observation.

        Parameters
        ----------
        *raw
            The observation. Of several frames, the pixelwise maximum is taken, as in Atari's skip.
        """
        self._show(raw)
        return self._env.reset()[0]

    def __call__(self, *raw: Any, action: Any = None) -> Any:
        """Return the episode's next observation.

        Parameters
        ----------
        *raw
            As for ``reset``.
        action : optional
            The action that led to it. Only a wrapper of your own can need that.
        """
        if self._feed.observation is None:
            raise RuntimeError("call reset(raw) with the first observation of each episode")
        self._show(raw)
        return self._env.step(action)[0]

    def _show(self, raw: tuple[Any, ...]) -> None:
        if not raw or (len(raw) > 1 and not self._tree.is_leaf):
            raise TypeError(f"expected one observation, or frames to pool; got {len(raw)}")
        observation = reduce(np.maximum, map(self._read_frame, raw))
        for path, leaf in zip(self._tree.paths, self._tree.leaves, strict=True):
            _check_part(observation, path, leaf)
        self._feed.observation = observation


def _check_part(observation: Any, path: tuple[Any, ...], leaf: Space) -> None:
    try:
        part = np.asarray(reduce(lambda value, key: value[key], path, observation))
    except (LookupError, TypeError):
        raise ValueError(f"the observation lacks the entry {subscripts(path)}") from None
    if not is_array(leaf):
        return
    is_whole = np.dtype(leaf.dtype).kind != "f" and part.dtype != leaf.dtype
    is_lost = is_whole and (part.dtype.kind == "f" or np.any(part.astype(leaf.dtype) != part))
    if part.shape != leaf.shape or is_lost:
        raise ValueError(
            f"expected raw{subscripts(path)} of {leaf.dtype} {leaf.shape}; "
            f"got {part.dtype} {part.shape}"
        )
