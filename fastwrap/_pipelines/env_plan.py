"""Making one env of a pipeline, in whichever process is to step it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from gymnasium.wrappers import TimeLimit

from fastwrap._errors import closed_on_error
from fastwrap._layers import layers
from fastwrap._logs.folder import LogFolder
from fastwrap._pipelines.recipes import Raw
from fastwrap._simulators.source import Source
from fastwrap._types import Env
from fastwrap._wrappers.episodes import RecordEpisodeStatistics
from fastwrap._wrappers.monitor import Monitor


@dataclass(frozen=True)
class EnvPlan:
    """A function that makes env ``index``. It holds nothing of the other envs."""

    index: int
    source: Source
    kwargs: dict[str, Any]
    recipe: Raw
    seed: int | None
    wrapper: Callable[[Env], Env] | None
    outer_wrapper: Callable[[Env], Env] | None
    folder: LogFolder | None
    info_keywords: Sequence[str]
    vector: bool
    #: False if the monitor, and all that follows it, goes on the batch.
    has_monitor_stage: bool

    def __call__(self) -> Env:
        settings = self.recipe.env_kwargs(self.source, self.index)
        env = self.source.make(**{**settings, **self.kwargs})
        for stage in self._stages():
            with closed_on_error(env):  # The traceback would keep its log open.
                env = stage(env)
        if self.seed is not None:
            env.action_space.seed(self.seed + self.index)
        return env

    def _stages(self) -> Iterator[Callable[[Env], Env]]:
        """What is done to the bare env, from the inside out."""
        recipe = self.recipe
        if self.wrapper is not None:
            yield self.wrapper
        yield recipe.inside_monitor
        if self.has_monitor_stage:
            if recipe.monitor:
                yield self._monitored
            only_clamps = self.vector and not recipe.monitors_each_env
            yield recipe.clamp_rewards if only_clamps else recipe.outside_monitor
            if self.outer_wrapper is not None:
                yield partial(_wrap_last, outer_wrapper=self.outer_wrapper)

    def _monitored(self, env: Env) -> Env:
        if self.vector and self.folder is None:
            return RecordEpisodeStatistics(env)
        with opening_log(self.folder, f"{self.index}.monitor.csv", self.recipe) as path:
            return Monitor(env, path, info_keywords=self.info_keywords)


def _wrap_last(env: Env, outer_wrapper: Callable[[Env], Env]) -> Env:
    wrapped = outer_wrapper(env)
    added = takewhile(lambda layer: layer is not env, layers(wrapped, "env"))
    if any(isinstance(layer, TimeLimit) for layer in added):
        raise ValueError(
            "the monitor would not see the episodes that a TimeLimit in outer_wrapper ends; "
            "pass it as wrapper=, or give env_kwargs a max_episode_steps"
        )
    return wrapped


def opening_log(
    folder: LogFolder | None, name: str, recipe: Raw
) -> AbstractContextManager[str | None]:
    """Gives the path for a monitor that is built inside the block; None if there is no folder."""
    if folder is None:
        return nullcontext()
    return folder.opening(name, length_per_step=recipe.length_per_step)
