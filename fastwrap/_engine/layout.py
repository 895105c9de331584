"""How envs are spread over processes, and what happens when one of those fails."""

import itertools
from dataclasses import dataclass
from typing import Literal, TypeAlias

from fastwrap._checks import positive, whole_number
from fastwrap._engine.system import usable_cores

WorkerCount: TypeAlias = int | Literal["auto"] | None

# Long enough to outlast the spread between two Atari shares, as waking a core is slow and erratic.
_SPIN_SECONDS = 1e-3


@dataclass(frozen=True)
class Layout:
    """``n_workers`` is a count, "auto" for one per core, or None for one per env."""

    n_workers: WorkerCount = 0
    caller_steps: bool = False
    start_method: str | None = None
    timeout: float | None = None
    restart: int = 0

    def __post_init__(self) -> None:
        if self.n_workers not in (None, "auto"):
            whole_number("n_workers, unless it is 'auto' or None,", self.n_workers, 0)
        whole_number("restart", self.restart, 0)
        if self.timeout is not None:
            positive("timeout", self.timeout)
        if (self.timeout or self.restart) and (self.caller_steps or self.n_workers == 0):
            raise ValueError(
                "timeout and restart need every env in a worker, so they rule out n_workers=0 "
                "and caller_steps"
            )

    def shares(self, num_envs: int) -> tuple[list[slice], slice | None]:
        """The rows of each worker, and those of the caller if it has any."""
        if self.n_workers == 0:
            return [], slice(0, num_envs)
        if self.n_workers is None:
            count = num_envs
        elif self.n_workers == "auto":
            count = usable_cores()
        else:
            count = self.n_workers + self.caller_steps
        count = min(count, num_envs)
        # Early shares take the remainder. The caller's is last, as it has other work too.
        size, extra = divmod(num_envs, count)
        edges = [index * size + min(index, extra) for index in range(count + 1)]
        shares = [slice(*pair) for pair in itertools.pairwise(edges)]
        return (shares[:-1], shares[-1]) if self.caller_steps else (shares, None)


def spin_seconds(n_workers: int) -> float:
    """How long a process may spin before it sleeps: not at all if another needs its core."""
    return _SPIN_SECONDS if n_workers + 1 <= usable_cores() else 0.0
