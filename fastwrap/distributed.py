"""One set of normaliser statistics for all the ranks of a job."""

import copy
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastwrap._checks import require
from fastwrap._layers import layers
from fastwrap._transforms.moments import RunningMeanStd, moments_of

__all__ = ["SharedStatistics", "share_statistics"]

_AllGather = Callable[[Any], list[Any]]


def share_statistics(env: Any, comm: Any = None, *, every_step: bool = True) -> "SharedStatistics":
    """Merge the statistics of every normaliser in ``env`` with those of the other ranks.

    Every rank calls this, before its first reset or with the same statistics loaded. ``comm`` is
    an mpi4py communicator or a torch process group. By default it is torch's if that is
    initialised, and otherwise MPI's ``COMM_WORLD``.

    With ``every_step``, each update is a collective call, so all ranks must step and reset
    together. Without it, each rank goes on alone until all call ``sync()`` on the result.
    """
    return SharedStatistics(env, _all_gather_for(comm), every_step)


class SharedStatistics:
    """What ``share_statistics`` returns."""

    def __init__(self, env: Any, all_gather: _AllGather, every_step: bool) -> None:
        slots = list(_slots(env))
        if not slots:
            raise ValueError(f"there is no normaliser to share in {type(env).__name__}")
        everyone = all_gather([moments_of(holder[key]) for holder, key in slots])
        if not all(_are_equal(theirs, everyone[0]) for theirs in everyone):
            raise ValueError(
                "the ranks' statistics differ already, so there is no telling what they have in "
                "common; share them before the first reset"
            )
        self._shared = []
        for holder, key in slots:
            holder[key] = _SharedMoments(holder[key], all_gather, every_step)
            self._shared.append(holder[key])

    def sync(self) -> None:
        """Add what each rank has seen since the last merge. All ranks must call this together."""
        for moments in self._shared:
            moments.merge()


class _SharedMoments(RunningMeanStd):
    """Keeps what all ranks agree on apart from what only this one saw, so none counts twice."""

    _agreed: RunningMeanStd
    _unshared: RunningMeanStd

    def __init__(self, start: RunningMeanStd, all_gather: _AllGather, every_step: bool) -> None:
        self._all_gather, self._every_step = all_gather, every_step
        self._agree_on(start)
        self._before_update = self.mean, self._agreed, self._unshared

    def update(self, arr: ArrayLike) -> None:
        self._notice_changes()
        self._before_update = self.mean, self._agreed, self._unshared
        self._unshared = self._unshared.copy()
        self._unshared.update(arr)
        if self._every_step:
            self.merge()
        else:
            super().update(arr)
            self._published = self.mean

    def merge(self, failure: str | None = None) -> None:
        self._notice_changes()
        reports = self._all_gather((failure, moments_of(self._unshared)))
        for rank, (their_failure, _) in enumerate(reports):
            if their_failure is not None:
                self._agree_on(self._agreed)
                raise ValueError(f"on rank {rank}, {their_failure}")
        merged = self._agreed.copy()
        for _, moments in reports:
            merged.update_from_moments(*moments)
        self._agree_on(merged)

    def _refuse(self, error: ValueError) -> NoReturn:
        if self._every_step:  # The others are waiting for this update.
            self.merge(str(error))
        raise error

    def _notice_changes(self) -> None:
        """Allow for ``mean``, ``var`` and ``count`` having been assigned since the last update."""
        if self.mean is self._published:
            return
        if self.mean is self._before_update[0]:  # That update was taken back, as its step failed.
            self._published, self._agreed, self._unshared = self._before_update
        else:  # A checkpoint was loaded.
            self._agree_on(self)

    def _agree_on(self, rms: RunningMeanStd) -> None:
        self.mean, self.var, self.count = moments_of(rms)
        self._published, self._agreed = self.mean, _plain(*moments_of(rms))
        self._unshared = RunningMeanStd(0, np.shape(self.mean))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """A copy, such as an evaluation env gets, is an ordinary RunningMeanStd."""
        return _plain(*copy.deepcopy(moments_of(self))).__reduce_ex__(protocol)


def _plain(mean: Any, var: Any, count: float) -> RunningMeanStd:
    rms = RunningMeanStd(count)
    rms.mean, rms.var = mean, var
    return rms


def _slots(env: Any) -> Iterator[tuple[dict[Any, Any], Any]]:
    """The dict and the key of every RunningMeanStd in a stack of wrappers of any API."""
    for layer in layers(env):
        attributes = vars(layer) if hasattr(layer, "__dict__") else {}
        for name in ("obs_rms", "ret_rms", "return_rms"):
            if isinstance(attributes.get(name), dict):
                yield from ((attributes[name], key) for key in list(attributes[name]))
            elif attributes.get(name) is not None:
                yield attributes, name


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
