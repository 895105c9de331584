"""Running statistics: their update, their guard against NaN, and their form as plain data."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastwrap import _core
from fastwrap._utils.sb3 import Twin
from fastwrap._utils.types import Array, Mask

_T = TypeVar("_T")

#: An update that has been checked but not yet made. Calling it makes it.
Commit: TypeAlias = Callable[[], None]


def update_mean_var_count_from_moments(
    mean: ArrayLike,
    var: ArrayLike,
    count: float,
    batch_mean: ArrayLike,
    batch_var: ArrayLike,
    batch_count: float,
) -> tuple[Any, Any, float]:
    """Merge the moments of two samples.

    Parameters
    ----------
    mean, var, count
        The mean, the population variance and the size of the first.
    batch_mean, batch_var, batch_count
        Those of the second.

    Returns
    -------
    mean, var, count
        Those of both together, in float64.

    Raises
    ------
    ValueError
        If a result would be NaN or infinite.
    """
    if np.shape(mean) != np.shape(batch_mean):
        mean = np.broadcast_to(mean, np.broadcast_shapes(np.shape(mean), np.shape(batch_mean)))
    return _finite(_core.merge_moments(mean, var, count, batch_mean, batch_var, batch_count))


class RunningMeanStd(Twin):
    """The float64 ``mean``, population ``var`` and ``count`` of a stream of samples.

    An update binds new arrays and never writes to the old ones. One that meets NaN or infinity
    raises ValueError and changes nothing.

    Parameters
    ----------
    epsilon : float
        The count to start from, which is the weight of the first mean of 0 and variance of 1.
    shape : tuple of int
        The shape of one sample.

    Examples
    --------
    >>> rms = RunningMeanStd(0)
    >>> rms.update([1.0, 3.0])
    >>> float(rms.mean), float(rms.var), rms.count
    (2.0, 1.0, 2.0)
    """

    _sb3_class = ("common.running_mean_std", "RunningMeanStd")

    def __init__(self, epsilon: float = 1e-4, shape: tuple[int, ...] = ()) -> None:
        self.mean: Any = np.zeros(shape)
        self.var: Any = np.ones(shape)
        self.count = epsilon

    def update(self, arr: ArrayLike) -> None:
        """Add a batch of samples.

        Parameters
        ----------
        arr : array_like
            Of shape ``(N, *shape)``, or one that broadcasts with it.
        """
        batch, shape = np.asarray(arr), np.shape(self.mean)
        if type(self) is RunningMeanStd and batch.shape[1:] == shape:
            _finite(_core.propose_moments(self, batch))()
            return
        sides = zip(reversed(shape), reversed(batch.shape[1:]), strict=False)
        if batch.ndim == 0 or any(
            ours != theirs and 1 not in (ours, theirs) for ours, theirs in sides
        ):
            raise ValueError(f"expected a batch of samples of shape {shape}; got {batch.shape}")
        if len(batch):
            self.update_from_moments(*_finite(_core.absorb(np.zeros(batch.shape[1:]), 1, 0, batch)))

    def update_from_moments(
        self, batch_mean: ArrayLike, batch_var: ArrayLike, batch_count: float
    ) -> None:
        """Add a batch of which only the moments are known.

        Parameters
        ----------
        batch_mean, batch_var, batch_count
            Its mean, its population variance and its size.
        """
        self.mean, self.var, self.count = update_mean_var_count_from_moments(
            *moments_of(self), batch_mean, batch_var, batch_count
        )

    def combine(self, other: "RunningMeanStd") -> None:
        """Add the samples that other statistics have seen.

        Parameters
        ----------
        other : RunningMeanStd
            They are not changed.
        """
        self.update_from_moments(*moments_of(other))

    def copy(self) -> "RunningMeanStd":
        """Return equal statistics that are updated apart from these."""
        return copy.deepcopy(self)

    def _propose(self, samples: Array) -> Commit:
        """The update by finite ``samples``. Statistics that ranks share exchange them here."""
        return partial(self.update, samples)

    def _refuse(self, reason: str) -> None:
        """Hear that an update is given up. Statistics that ranks share tell the others."""


def moments_of(rms: RunningMeanStd) -> tuple[Any, Any, float]:
    return rms.mean, rms.var, rms.count


def from_moments(mean: Any, var: Any, count: float) -> RunningMeanStd:
    """The inverse of ``moments_of``."""
    rms = RunningMeanStd(count)
    rms.mean, rms.var = mean, var
    return rms


def propose(
    rms: RunningMeanStd,
    batch: Array,
    counted: Mask | None,
    on_nonfinite: str,
    what: str,
    rows: Array | None = None,
) -> Commit:
    """The update that adds the ``counted`` samples of ``batch`` (default: all) to ``rms``.

    Nothing changes until the result is called. A sample with NaN or infinity is left out or
    refused, as ``on_nonfinite`` says. ``what`` and ``rows``, each sample's env, are for the error.
    """
    if type(rms) is RunningMeanStd:
        update = _core.propose_moments(rms, batch, counted)
        if update is not None:
            return update
    # Here for a bad value, or for statistics with an update of their own: a peer's, or a subclass.
    batch, is_ours = np.asarray(batch), RunningMeanStd in type(rms).__mro__
    keep = np.ones(len(batch), bool) if counted is None else counted
    bad = keep & ~np.isfinite(batch).all(axis=tuple(range(1, batch.ndim)))
    if bad.any() and on_nonfinite == "raise":
        first = int(bad.argmax())
        reason = (
            f"the {what} of env {first if rows is None else rows[first]} holds NaN or infinity. "
            "The statistics are unchanged; on_nonfinite='skip' would leave such rows out"
        )
        if is_ours:
            rms._refuse(reason)
        raise ValueError(reason)
    samples = batch[keep & ~bad]
    if type(rms) is RunningMeanStd:
        return _finite(_core.propose_moments(rms, samples))
    if is_ours:
        return rms._propose(samples)
    return partial(rms.update, samples) if len(samples) else lambda: None


def to_plain(rms: RunningMeanStd) -> dict[str, Any]:
    """Statistics as built-in numbers and lists."""
    mean = np.asarray(rms.mean, np.float64)
    var = np.broadcast_to(np.asarray(rms.var, np.float64), mean.shape)
    return {
        "shape": list(mean.shape),
        "mean": mean.ravel().tolist(),
        "var": var.ravel().tolist(),
        "count": float(rms.count),
    }


def from_plain(state: Any, expected: tuple[int, ...] | None = None) -> RunningMeanStd:
    """The inverse of ``to_plain``, for data from anywhere. Raises ValueError."""
    try:
        shape, count = tuple(state["shape"]), float(state["count"])
        # fromiter refuses nested lists, which could stand for far more numbers than they hold.
        mean, var = (np.fromiter(state[key], np.float64).reshape(shape) for key in ("mean", "var"))
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"the statistics are damaged: {type(error).__name__}: {error}") from None
    if expected is not None and mean.shape != expected:
        raise ValueError(f"the statistics have shape {mean.shape}, but the env needs {expected}")
    sound = np.isfinite(mean).all() and np.isfinite(var).all() and (var >= 0).all()
    if not (sound and 0 <= count < math.inf):
        raise ValueError("the statistics hold NaN, infinity, or a negative variance or count")
    return from_moments(mean, var, count)


def restored(current: Any, loaded: Any) -> Any:
    """``loaded``'s values, in ``current`` if there is one, so that whoever shares it sees them.

    Each is a RunningMeanStd, or a dict of them.
    """
    if isinstance(loaded, dict):
        current = current if isinstance(current, dict) else {}
        return {key: restored(current.get(key), rms) for key, rms in loaded.items()}
    if not isinstance(current, RunningMeanStd):
        return loaded
    current.mean, current.var, current.count = moments_of(loaded)
    return current


def _finite(merged: _T | None) -> _T:
    if merged is None:
        raise ValueError("the update holds NaN or infinity, or overflows; nothing was changed")
    return merged
