"""The worker options: how envs are spread over processes, and what happens when one fails."""

import itertools
import multiprocessing
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

from fastwrap._checks import one_of, positive, whole_number
from fastwrap._engine.system import usable_cores

WorkerCount: TypeAlias = int | Literal["auto"] | None

#: How long an idle worker's envs may take to close, unless the user says otherwise.
CLOSE_TIMEOUT = 30.0
# Beyond this many processes, a mistake is far likelier than a machine that can hold them.
_MOST_WORKERS = 4096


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
        if (self.timeout or self.restart) and (self.caller_steps or self.n_workers == 0):
            raise ValueError(
                "timeout and restart need every env in a worker, so they rule out n_workers=0 "
                "and caller_steps"
            )
        if whole_number("spares", self.spares, 0) and self.batch_size is not None:
            raise ValueError("spares are for lock step; with a batch_size, add envs instead")
        if self.ordered and self.batch_size is None:
            raise ValueError("ordered=True needs a batch_size")

    @property
    def overlaps(self) -> bool:
        """Whether some envs are at work while others are waited for, and so rows are not envs."""
        return bool(self.spares) or self.batch_size is not None

    def requiring_workers(self, alternative: str) -> "Layout":
        """This layout, for a class that exists to use workers. ``alternative`` uses none."""
        if self.n_workers == 0:
            raise ValueError(
                "n_workers must be at least 1, 'auto' or None; got 0. To keep the envs in this "
                f"process, use {alternative}"
            )
        return self

    def shares(self, num_envs: int, *, interleaved: bool) -> tuple[list[range], range | None]:
        """The env ids of each worker, and those of the caller if it has any.

        ``interleaved`` deals the ids out in turn, so that any run of them keeps every process busy.
        """
        if self.n_workers == 0:
            return [], range(num_envs)
        if self.n_workers is None:
            count = num_envs
        elif self.n_workers == "auto":
            count = usable_cores()
        else:
            count = self.n_workers + bool(self.caller_steps)
        count = min(count, num_envs)
        if count > _MOST_WORKERS:
            raise ValueError(
                f"{count} workers are over the limit of {_MOST_WORKERS}; pass a lower n_workers"
            )
        # Early shares take the remainder. The caller's is last, as it has other work too.
        size, extra = divmod(num_envs, count)
        edges = [index * size + min(index, extra) for index in range(count + 1)]
        shares = [range(*pair) for pair in itertools.pairwise(edges)]
        if interleaved:
            shares = [range(index, num_envs, count) for index in range(count)]
        return (shares[:-1], shares[-1]) if self.caller_steps else (shares, None)
