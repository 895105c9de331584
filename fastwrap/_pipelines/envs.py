"""Which envs ``make`` is asked for, and making one of them wherever it is to run."""

import copy
import os
import warnings
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym

from fastwrap._pipelines.api import log_name
from fastwrap._pipelines.games import GameMaker
from fastwrap._pipelines.sources import EnvId, resolve
from fastwrap._pipelines.stages import EachEnv, Monitor, Stage
from fastwrap._pipelines.watching import USE_THE_RECORDER, RecordEpisodes
from fastwrap._simulators import record_for_snapshots
from fastwrap._simulators.ale import Atari
from fastwrap._simulators.games.parallel import is_pettingzoo
from fastwrap._simulators.old_gym import as_gymnasium
from fastwrap._simulators.source import Source
from fastwrap._transforms.chains.scores import NOT_THE_SCORE
from fastwrap._utils.checks import env_count, one_of, whole_number
from fastwrap._utils.errors import closed_on_error
from fastwrap._utils.types import Env, Space

#: By the id of each env that was made here, its observation space before each stage, and after all.
_SPACES: dict[int, list[Space]] = {}


def spaces_between_stages(env: Env) -> list[Space]:
    """For an env that an EnvMaker has made in this process."""
    return _SPACES[id(env)]


class Envs:
    """``sources`` and ``kwargs`` each have one entry for all envs, or one for each."""

    def __init__(
        self,
        env_id: EnvId | Sequence[EnvId],
        num_envs: int | None,
        env_kwargs: Any,
        seed: int | None,
        spares: int,
        snapshots: bool = False,
    ) -> None:
        self.records = one_of("snapshots", snapshots, True, False)
        self.seed = None if seed is None else whole_number("seed", seed, 0)
        #: How many there are, spares included.
        self.count = _count({"env_id": env_id, "env_kwargs": env_kwargs}, num_envs, spares)
        self.sources = [resolve(each) for each in _as_list(env_id)]
        self.kwargs = [_as_kwargs(each) for each in _as_list(env_kwargs)]
        #: The simulator, if it makes and steps the whole batch.
        self.batched = next((source for source in self.sources if source.is_batched), None)
        if self.batched and (len(self.sources) > 1 or len(self.kwargs) > 1):
            raise ValueError(
                f"{self.batched.name} makes a batch of like envs, so it takes no lists"
            )
        if self.batched and snapshots:
            raise ValueError(f"{self.batched.name} does not show its envs' state to snapshots")

    def __getitem__(self, index: int) -> tuple[Source, dict[str, Any]]:
        return self.sources[index % len(self.sources)], self.kwargs[index % len(self.kwargs)]

    def usual_recipe(self, pipeline: str) -> str:
        kinds = (self[index] for index in range(max(len(self.sources), len(self.kwargs))))
        usual = {source.usual_recipe(kwargs) for source, kwargs in kinds}
        if len(usual) > 1 and pipeline == "auto":
            raise ValueError("these envs differ in their usual recipe; name one with pipeline=")
        return usual.pop()


@dataclass(frozen=True)
class EnvMaker:
    """A function that makes env ``index``. It holds nothing of the other envs."""

    index: int
    source: Source
    kwargs: dict[str, Any]
    seed: int | None
    stages: Sequence[Stage]
    builders: Mapping[type, Any]
    make_game: GameMaker
    records: bool = False
    #: The folder for videos of this env's episodes.
    video: str | None = None

    def __call__(self) -> Env:
        bare = self._make_bare()
        if is_pettingzoo(bare):
            with closed_on_error(bare):
                if self.video:
                    raise ValueError(f"this is a game of several agents; {USE_THE_RECORDER}")
                return self.make_game(bare)
        env = as_gymnasium(bare)
        _own_the_action_space(env.unwrapped)
        _reserve_generator(env.unwrapped)
        if self.records:
            record_for_snapshots(env)
        spaces = [env.observation_space]
        for stage in self.stages:
            with closed_on_error(env):  # The traceback would keep its log open.
                env = self._build(env, stage)
            spaces.append(env.observation_space)
        if self.video:
            with closed_on_error(env):
                env = RecordEpisodes(env, self.video)
        _SPACES[id(env)] = spaces
        weakref.finalize(env, _SPACES.pop, id(env), None)
        if self.seed is not None:
            env.action_space.seed(self.seed + self.index)
        return env

    @property
    def log_path(self) -> str | None:
        """The log that the env is to write, if it has one."""
        folders = (stage.folder for stage in self.stages if isinstance(stage, Monitor))
        return next((os.path.join(x.path, log_name(self.index)) for x in folders if x), None)

    def logging_in(self, path: str) -> "EnvMaker":
        """The same, with another folder for that log."""
        stages = [
            replace(stage, folder=replace(stage.folder, path=path))
            if isinstance(stage, Monitor) and stage.folder
            else stage
            for stage in self.stages
        ]
        return replace(self, stages=stages)

    def _make_bare(self) -> Any:
        if callable(self.source.target):
            return self.source.target(**self.kwargs)
        if not self.source.renders_for_free:
            return gym.make(self.source.target, **self.kwargs)
        if self.seed is not None and isinstance(self.source, Atari):
            return self.source.make_for_seed(self.seed + self.index, self.kwargs)
        return self.source.make(**self.kwargs)

    def _build(self, env: Env, stage: Stage) -> Any:
        if isinstance(stage, EachEnv):
            return stage.wrap(env, **stage.options)
        with warnings.catch_warnings():  # The main process says so once, for all its envs.
            warnings.filterwarnings("ignore", NOT_THE_SCORE)
            return self.builders[type(stage)](env, stage, self.index)


def _own_the_action_space(env: Env) -> None:
    """That of a class would be seeded, and drawn from, by all the envs in a process."""
    shared = getattr(type(env), "action_space", None)
    if isinstance(shared, gym.Space) and env.action_space is shared:
        env.action_space = copy.deepcopy(shared)


def _reserve_generator(env: Env) -> None:
    """Python 3.11 is slower at every attribute of an object that outgrows its class's layout.

    A first reset adds these two, but by then all the envs have been laid out without them.
    """
    if isinstance(env, gym.Env):
        env._np_random, env._np_random_seed = env._np_random, env._np_random_seed


def _count(lists: dict[str, Any], count: int | None, spares: int) -> int:
    lengths = {name: len(each) for name, each in lists.items() if isinstance(each, list | tuple)}
    if count is None:
        count = max([1, *(length - spares for length in lengths.values())])
    total = env_count("num_envs", count) + spares
    for name, length in lengths.items():
        if length != total:
            more = f", with the {spares} spare(s)" if spares else ""
            raise ValueError(f"{name} lists {length} env(s), but there are {total}{more}")
    return env_count("num_envs and spares together", total)


def _as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _as_kwargs(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"env_kwargs must be a dict, or a list of dicts; got {value!r}")
    return dict(value or {})
