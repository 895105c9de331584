"""Jobs of many ranks: envs on other machines, and one set of statistics for many learners."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastwrap._engine.mpi.cluster import Cluster
from fastwrap._transforms.chains.normalizers import normalizers
from fastwrap._transforms.moments import Commit, RunningMeanStd, from_moments, moments_of
from fastwrap._utils.checks import require
from fastwrap._utils.saving import Saving

__all__ = ["Cluster", "SharedStatistics", "share_statistics"]

_AllGather = Callable[[Any], list[Any]]


def share_statistics(env: Any, comm: Any = None, *, every_step: bool = True) -> "SharedStatistics":
    """Merge the statistics of every normaliser in an env with those of the other ranks.

    Every rank calls this, before its first reset or with the same statistics loaded.

    Parameters
    ----------
    env : VecEnv, VectorEnv or gymnasium.Env
        The outermost layer.
    comm : optional
        An mpi4py communicator or a torch process group. By default it is torch's if that is
        initialised, and otherwise MPI's ``COMM_WORLD``.
    every_step : bool
        Whether each update is a collective call, so that all ranks must step and reset together.
        With False, each goes on alone until all call ``sync()`` on the result.

    Returns
    -------
    SharedStatistics
        The object that has ``sync``.

    Raises
    ------
    ValueError
        If there is no normaliser, or if the ranks' statistics differ already.
    """
    return SharedStatistics(env, _all_gather_for(comm), every_step)


class SharedStatistics:
    """What ``share_statistics`` returns. Call that to make one.

    Parameters
    ----------
    env, every_step
        As for ``share_statistics``.
    all_gather : callable
        Takes this rank's value, and returns a list of every rank's.
    """

    def __init__(self, env: Any, all_gather: _AllGather, every_step: bool) -> None:
        slots = list(_slots(env))
        if not slots:
            raise ValueError(f"there is no normaliser to share in {type(env).__name__}")
        everyone = all_gather([moments_of(rms) for rms, _ in slots])
        if not all(_are_equal(theirs, everyone[0]) for theirs in everyone):
            raise ValueError(
                "the ranks' statistics differ already, so there is no telling what they have in "
                "common; share them before the first reset"
            )
        self._shared = []
        for rms, replace in slots:
            self._shared.append(_SharedMoments(rms, all_gather, every_step))
            replace(self._shared[-1])

    def sync(self) -> None:
        """Add what each rank has seen since the last merge. All ranks must call this together."""
        for moments in self._shared:
            moments.merge()


def _moment(name: str) -> Any:
    """``mean``, ``var`` or ``count``. Assigning one, as a load does, starts afresh from there."""

    def assign(self: "_SharedMoments", value: Any) -> None:
        start = from_moments(*moments_of(self))
        setattr(start, name, value)
        self._agree_on(start)

    return property(lambda self: getattr(self._known, name), assign)


class _SharedMoments(RunningMeanStd):
    """Keeps what all ranks agree on apart from what only this one saw, so none counts twice."""

    _agreed: RunningMeanStd
    _unshared: RunningMeanStd
    #: The two together.
    _known: RunningMeanStd

    mean, var, count = _moment("mean"), _moment("var"), _moment("count")
    _saving = Saving(
        keys={"agreed": "_agreed", "unshared": "_unshared", "known": "_known"},
        unsaved=("_all_gather", "_every_step"),
    )

    def __init__(self, start: RunningMeanStd, all_gather: _AllGather, every_step: bool) -> None:
        self._all_gather, self._every_step = all_gather, every_step
        self._agree_on(from_moments(*moments_of(start)))

    def update(self, arr: ArrayLike) -> None:
        self._propose(arr)()

    def merge(self) -> None:
        self._agree_on(self._exchange(self._unshared))

    def _propose(self, samples: ArrayLike) -> Commit:
        try:
            unshared = _updated(self._unshared, samples)
        except ValueError as error:
            self._refuse(str(error))
            raise
        if self._every_step:
            return partial(self._agree_on, self._exchange(unshared))
        return partial(self._keep, unshared, _updated(self._known, samples))

    def _refuse(self, reason: str) -> None:
        if self._every_step:  # The others are waiting for this update.
            self._exchange(self._unshared, reason)

    def _exchange(self, unshared: RunningMeanStd, failure: str | None = None) -> RunningMeanStd:
        """What is agreed, with every rank's ``unshared`` added. If one rank failed, all raise."""
        merged = self._agreed.copy()
        for rank, (reason, moments) in enumerate(self._all_gather((failure, moments_of(unshared)))):
            if reason is not None:
                raise ValueError(f"on rank {rank}, {reason}")
            merged.update_from_moments(*moments)
        return merged

    def _agree_on(self, rms: RunningMeanStd) -> None:
        self._agreed = rms
        self._keep(RunningMeanStd(0, np.shape(rms.mean)), rms)

    def _keep(self, unshared: RunningMeanStd, known: RunningMeanStd) -> None:
        self._unshared, self._known = unshared, known

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """A copy, such as an evaluation env gets, is an ordinary RunningMeanStd."""
        return self._known.copy().__reduce_ex__(protocol)


def _updated(rms: RunningMeanStd, samples: ArrayLike) -> RunningMeanStd:
    updated = from_moments(*moments_of(rms))
    updated.update(samples)
    return updated


def _slots(env: Any) -> Iterator[tuple[RunningMeanStd, Callable[[RunningMeanStd], None]]]:
    """Every RunningMeanStd in a stack of wrappers of any API, and a function that replaces it."""
    for each in normalizers(env):
        if isinstance(held := each.rms, dict):
            yield from ((rms, partial(held.__setitem__, key)) for key, rms in held.items())
        elif held is not None:
            yield held, partial(setattr, each, "rms")


def _are_equal(ours: list[Any], theirs: list[Any]) -> bool:
    flat = [[part for moments in each for part in moments] for each in (ours, theirs)]
    return len(ours) == len(theirs) and all(map(np.array_equal, *flat))


def _all_gather_for(comm: Any) -> _AllGather:
    torch = sys.modules.get("torch.distributed")
    if comm is None and not (torch and torch.is_available() and torch.is_initialized()):
        comm = require("mpi4py.MPI", "mpi").COMM_WORLD
    if comm is None or (torch and isinstance(comm, torch.ProcessGroup)):
        return partial(_torch_all_gather, torch, comm)
    all_gather: _AllGather = comm.allgather
    return all_gather


def _torch_all_gather(torch: Any, group: Any, value: Any) -> list[Any]:
    gathered = [None] * torch.get_world_size(group)
    torch.all_gather_object(gathered, value, group)
    return gathered
