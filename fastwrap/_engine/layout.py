"""The worker options: how envs are spread over processes, and what happens when one fails."""

import itertools
import multiprocessing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

from fastwrap._engine.machines import ClusterOption, Machines, defaults
from fastwrap._engine.system import usable_cores
from fastwrap._utils.checks import one_of, positive, whole_number

WorkerCount: TypeAlias = int | Literal["auto"] | None
#: From a worker's index to its environment variables.
WorkerEnv: TypeAlias = Callable[[int], Mapping[str, str]] | None

#: How long an idle worker's envs may take to close, unless the user says otherwise.
CLOSE_TIMEOUT = 30.0
# Beyond this many processes, a mistake is far likelier than a machine that can hold them.
_MOST_WORKERS = 4096
# A share with less work than this, in seconds, costs more to hand over than it saves.
_SMALLEST_SHARE = 1e-4


def shares_worth(step_seconds: float, num_envs: int) -> int:
    """How many processes should share a batch whose step takes so long in one."""
    return min(usable_cores(), num_envs, int(step_seconds / _SMALLEST_SHARE))


@dataclass(frozen=True)
class Layout:
    """The one record of worker options. SubprocVecEnv and AsyncVectorEnv document them."""

    n_workers: WorkerCount = 0
    caller_steps: bool = False
    start_method: str | None = None
    timeout: float | None = None
    restart: int = 0
    close_timeout: float = CLOSE_TIMEOUT
    spares: int = 0
    batch_size: int | None = None
    ordered: bool = False
    worker_env: WorkerEnv = None
    #: Once the record is made, this is the cluster that takes envs, or False.
    cluster: ClusterOption = None
    #: Whether the batch is from ``make``, and so owes nothing to a peer's behaviour.
    is_from_make: bool = False
    #: If given, env ``i`` has its own ``random`` and ``np.random``, seeded by this plus ``i``.
    batch_seed: int | None = None
    #: With ``caller_steps``, whether this process has the first envs, and not the last.
    caller_is_first: bool = False

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Layout":
        """The worker options among a function's ``arguments``, so that none is left behind."""
        return cls(**{f.name: arguments[f.name] for f in fields(cls) if f.name in arguments})

    def __post_init__(self) -> None:
        if self.n_workers not in (None, "auto"):
            whole_number("n_workers, unless it is 'auto' or None,", self.n_workers, 0)
        one_of("caller_steps", self.caller_steps, False, True, None)
        methods = multiprocessing.get_all_start_methods()
        one_of("start_method", self.start_method, *methods, "fresh", None)
        whole_number("restart", self.restart, 0)
        positive("close_timeout", self.close_timeout)
        if self.timeout is not None:
            positive("timeout", self.timeout)
        if self.worker_env is not None and not callable(self.worker_env):
            raise TypeError(
                f"worker_env must be a function of the worker's index; got {self.worker_env!r}"
            )
        if self.worker_env is not None and self.start_method == "fork":
            raise ValueError(
                "worker_env cannot take effect under 'fork', as a forked worker has all that this "
                "process has imported; use the start method 'fresh' or 'spawn'"
            )
        self._settle_cluster()
        if self.forbids_local_envs and (self.caller_steps or self.n_workers == 0):
            raise ValueError(
                "worker_env, timeout and restart need every env in a worker, so they rule out "
                "n_workers=0 and caller_steps"
            )
        if whole_number("spares", self.spares, 0) and self.batch_size is not None:
            raise ValueError("spares are for lock step; with a batch_size, add envs instead")
        if self.ordered and self.batch_size is None:
            raise ValueError("ordered=True needs a batch_size")

    def _settle_cluster(self) -> None:
        cluster = defaults[-1] if self.cluster is None and defaults else self.cluster
        if not (cluster is None or cluster is False or isinstance(cluster, Machines)):
            raise TypeError(
                f"cluster must be a fastwrap.distributed.Cluster, False or None; got {cluster!r}"
            )
        object.__setattr__(self, "cluster", self.n_workers != 0 and (cluster or False))
        if self.caller_steps and self.is_all_remote:
            raise ValueError("caller_steps rules out a cluster that has no local envs")

    @property
    def is_all_remote(self) -> bool:
        """Whether this machine is to have no envs."""
        return isinstance(self.cluster, Machines) and not self.cluster.cores[0]

    @property
    def overlaps(self) -> bool:
        """Whether some envs are at work while others are waited for, and so rows are not envs."""
        return bool(self.spares) or self.batch_size is not None

    @property
    def forbids_local_envs(self) -> bool:
        """Whether no env may be made in the calling process."""
        return any((self.timeout, self.restart, self.worker_env is not None, self.is_all_remote))

    @property
    def needs_workers(self) -> bool:
        """Whether every env of a batch goes into a worker, unless ``n_workers`` says otherwise."""
        return self.forbids_local_envs or self.batch_size is not None

    def variables_of(self, index: int) -> dict[str, str]:
        """The environment variables that are set for this worker."""
        variables = {} if self.worker_env is None else self.worker_env(index)
        if not isinstance(variables, Mapping) or not all(
            isinstance(text, str) for pair in variables.items() for text in pair
        ):
            raise TypeError(
                f"worker_env({index}) must give a dict of strings to strings; got {variables!r}"
            )
        for name, value in variables.items():
            if not name or "=" in name or "\0" in name + value:
                raise ValueError(f"worker_env({index}) cannot set {name!r} to {value!r}")
        return dict(variables)

    def requiring_workers(self, alternative: str) -> "Layout":
        """This layout, for a class that exists to use workers. ``alternative`` uses none."""
        if self.n_workers == 0:
            raise ValueError(
                "n_workers must be at least 1, 'auto' or None; got 0. To keep the envs in this "
                f"process, use {alternative}"
            )
        return self

    def by_rank(self, num_envs: int) -> list[range]:
        """The env ids of each machine. This one is first."""
        if not self.cluster:
            return [range(num_envs)]
        return self.cluster._deal(num_envs, interleaved=self.batch_size is not None)

    def shares_of(self, ids: range) -> tuple[list[range], range | None]:
        """Split one machine's env ids: those of each worker, and any of the main process's.

        Partial batches deal the ids out in turn, so that any run of them keeps every process busy.
        """
        if self.n_workers == 0 or not ids:
            return [], ids or None
        if self.n_workers is None:
            count = len(ids)
        elif self.n_workers == "auto":
            count = usable_cores()
        else:
            count = self.n_workers + bool(self.caller_steps)
        count = min(count, len(ids))
        if count > _MOST_WORKERS:
            raise ValueError(
                f"{count} workers are over the limit of {_MOST_WORKERS}; pass a lower n_workers"
            )
        # Early shares take the remainder. The main process's is last, as it has other work too.
        size, extra = divmod(len(ids), count)
        edges = [index * size + min(index, extra) for index in range(count + 1)]
        shares = [ids[start:stop] for start, stop in itertools.pairwise(edges)]
        if self.batch_size is not None:
            shares = [ids[index::count] for index in range(count)]
        own = shares.pop(0 if self.caller_is_first else -1) if self.caller_steps else None
        return shares, own
