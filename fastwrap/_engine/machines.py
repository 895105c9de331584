"""What the engine needs of a cluster, which is built on top of it."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, TypeAlias

from fastwrap import _core
from fastwrap._utils.types import EnvFactory

if TYPE_CHECKING:
    from fastwrap._engine.layout import Layout
    from fastwrap._engine.restart import RestartPolicy
    from fastwrap._engine.shard import Remote


class Machines(ABC):
    """The ranks of a job, each with a machine. Rank 0 is this process."""

    @property
    @abstractmethod
    def cores(self) -> list[int]:
        """By rank, how many cores there are for envs."""

    @abstractmethod
    def _start(
        self,
        shares: Mapping[int, range],
        env_fns: Mapping[int, EnvFactory],
        layout: "Layout",
        counter: _core.CompletionCounter,
        policy: "RestartPolicy",
    ) -> "list[Remote]":
        """A shard on each rank that ``shares`` gives ids to."""

    def _deal(self, num_envs: int, *, interleaved: bool) -> list[range]:
        """By rank, its ids, in proportion to its cores. Only like shares can be interleaved."""
        cores = self.cores
        edges = [-(-num_envs * each // sum(cores)) for each in itertools.accumulate([0, *cores])]
        runs = [range(*pair) for pair in itertools.pairwise(edges)]
        count = sum(map(bool, runs))
        if not interleaved or max(map(len, runs)) * count > num_envs:
            return runs
        return [run and range(run.start // len(run), num_envs, count) for run in runs]


#: A cluster, False for none, or None for the default one.
ClusterOption: TypeAlias = Machines | Literal[False] | None

#: The last of these is for batches that name no cluster.
defaults: list[Machines] = []

if hasattr(os, "register_at_fork"):  # A fork is no rank.
    os.register_at_fork(after_in_child=defaults.clear)
