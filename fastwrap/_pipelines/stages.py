"""The stages of which a pipeline is a list. They are plain data, and say nothing of an API."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastwrap._checkpoint.statistics.record import Record
from fastwrap._logs.folder import LogFolder
from fastwrap._transforms.base import Transform
from fastwrap._utils.keys import Keys
from fastwrap._utils.types import Env, Space


@dataclass(frozen=True)
class Stage:
    pass


@dataclass(frozen=True)
class EachEnv(Stage):
    """``wrap(env, **options)``, which only a single env can take."""

    wrap: Callable[..., Env]
    options: Mapping[str, Any] = field(default_factory=dict)
    #: What a live feed of observations goes through in its place. None if that is the stage itself.
    on_feed: "tuple[EachEnv, ...] | None" = None


def each_env(wrap: Callable[..., Env], **options: Any) -> EachEnv:
    """A stage that only changes the observations that it is given."""
    return EachEnv(wrap, options)


def playing(wrap: Callable[..., Env], *on_feed: EachEnv, **options: Any) -> EachEnv:
    """A stage that needs the simulator. What it does to each observation is ``on_feed``."""
    return EachEnv(wrap, options, on_feed)


@dataclass(frozen=True)
class OnBatch(Stage):
    """The transform ``plan(space, num_envs)``, which each API runs through its adapter."""

    plan: Callable[[Space, int], Transform]

    def planner(self, num_envs: int) -> Callable[[Space], Transform]:
        return lambda space: self.plan(space, num_envs)


@dataclass(frozen=True)
class Monitor(Stage):
    #: How much an agent step adds to a record's ``l``, where a reader could doubt it.
    length_per_step: int | None = None
    folder: LogFolder | None = None
    info_keywords: Sequence[str] = ()


@dataclass(frozen=True)
class ClipReward(Stage):
    limit: float = 1
    #: Whether a VecEnv takes the sign, as SB3 does. Gymnasium always clamps.
    by_sign: bool = False
    #: The normaliser that it gives way to, if vector observations switch that on.
    unless: "Normalize | None" = None


@dataclass(frozen=True)
class CollectEpisodes(Stage):
    """Shows on the batch what the monitors in the envs have recorded."""

    #: Whether they would be one monitor on the batch, but for an outer wrapper.
    were_moved: bool


@dataclass(frozen=True)
class Normalize(Stage):
    """None for a switch means: if the observations hold vectors. None for a limit is the API's."""

    norm_obs: bool | None
    norm_reward: bool | None
    gamma: float | None
    clip_obs: float | None
    clip_reward: float | None
    #: The entries of a Dict to normalise. By default they are the vectors.
    keys: Keys = None
    #: Whether a Dict's vectors count at any depth and in either API. Otherwise only a VecEnv's
    #: outermost ones switch the normalisers on.
    is_deep: bool = False
    #: What to start from, and the settings that the user's options take precedence over.
    saved: Record | None = None
    given: frozenset[str] = frozenset()


@dataclass(frozen=True)
class DropChannel(Stage):
    """A gray frame loses its channel axis in the API that stacks on a new one."""


@dataclass(frozen=True)
class Stack(Stage):
    depth: int
    #: Whether a VecEnv's images end up channels first.
    channels_first: bool = False
    #: The entries of a Dict to stack. By default they are all, or else the cameras.
    keys: Keys = None
    only_cameras: bool = False
    #: The entries that are cameras, if they are not found by their spaces.
    cameras: Keys = None
