"""Running statistics: their update, their guard against NaN, and their form as plain data."""

import copy
import math
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastwrap import _core
from fastwrap._sb3 import Twin
from fastwrap._types import Array, Mask

#: The version of ``state_dict()`` results and of saved statistics.
STATE_FORMAT = 1


def update_mean_var_count_from_moments(
    mean: ArrayLike,
    var: ArrayLike,
    count: float,
    batch_mean: ArrayLike,
    batch_var: ArrayLike,
    batch_count: float,
) -> tuple[Any, Any, float]:
    """The mean, population variance and count of two samples together, in float64."""
    return _finite(_core.merge_moments(mean, var, count, batch_mean, batch_var, batch_count))


class RunningMeanStd(Twin):
    """The float64 ``mean``, population ``var`` and ``count`` of a stream of samples.

    An update binds new arrays and never writes to the old ones. One that meets NaN or infinity
    raises ValueError and changes nothing.
    """

    _sb3_class = ("common.running_mean_std", "RunningMeanStd")

    def __init__(self, epsilon: float = 1e-4, shape: tuple[int, ...] = ()) -> None:
        self.mean: Any = np.zeros(shape)
        self.var: Any = np.ones(shape)
        self.count = epsilon

    def update(self, arr: ArrayLike) -> None:
        """Add a batch of samples, of shape (N, *shape)."""
        self.mean, self.var, self.count = _finite(_core.absorb(*moments_of(self), arr))

    def update_from_moments(
        self, batch_mean: ArrayLike, batch_var: ArrayLike, batch_count: float
    ) -> None:
        self.mean, self.var, self.count = update_mean_var_count_from_moments(
            *moments_of(self), batch_mean, batch_var, batch_count
        )

    def combine(self, other: "RunningMeanStd") -> None:
        """Add the samples that ``other`` has seen."""
        self.update_from_moments(*moments_of(other))

    def copy(self) -> "RunningMeanStd":
        return copy.deepcopy(self)

    def _refuse(self, error: ValueError) -> NoReturn:
        """Give up an update. Statistics that are shared between ranks tell the others first."""
        raise error


def moments_of(rms: RunningMeanStd) -> tuple[Any, Any, float]:
    return rms.mean, rms.var, rms.count


def observe(
    rms: RunningMeanStd,
    batch: Array,
    counted: Mask | None,
    on_nonfinite: str,
    what: str,
    envs: Array | None = None,
) -> None:
    """Add the ``counted`` rows of ``batch`` (default: all) to ``rms``, in one update.

    A row with NaN or infinity is left out or refused, as ``on_nonfinite`` says. ``what`` and
    ``envs``, the env of each row if that is not its index, are for the error.
    """
    if type(rms) is RunningMeanStd:
        merged = _core.absorb(rms.mean, rms.var, rms.count, batch, counted)
        if merged is not None:
            rms.mean, rms.var, rms.count = merged
            return
    # Here for a bad value, or for statistics with an update of their own: SB3's, or a subclass.
    batch = np.asarray(batch)
    keep = np.ones(len(batch), bool) if counted is None else counted
    bad = keep & ~np.isfinite(batch).all(axis=tuple(range(1, batch.ndim)))
    if bad.any() and on_nonfinite == "raise":
        row = int(bad.argmax())
        error = ValueError(
            f"the {what} of env {row if envs is None else envs[row]} holds NaN or infinity. The "
            "statistics are unchanged; on_nonfinite='skip' would leave such rows out"
        )
        if isinstance(rms, RunningMeanStd):
            rms._refuse(error)
        raise error
    rows = batch[keep & ~bad]
    if len(rows) or isinstance(rms, RunningMeanStd):
        rms.update(rows)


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
    rms = RunningMeanStd(count)
    rms.mean, rms.var = mean, var
    return rms


def restored(current: Any, loaded: RunningMeanStd) -> RunningMeanStd:
    """``loaded``'s values, in ``current`` if there is one, so that whoever shares it sees them."""
    if not isinstance(current, RunningMeanStd):
        return loaded
    current.mean, current.var, current.count = moments_of(loaded)
    return current


def check_format(state: Any) -> None:
    version = state.get("format") if isinstance(state, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("this is not the result of a normaliser's state_dict(): it has no format")
    if version > STATE_FORMAT:
        raise ValueError(
            f"the statistics are in format {version}, which is newer than this fastwrap reads "
            f"({STATE_FORMAT}); upgrade fastwrap"
        )


def _finite(merged: tuple[Any, Any, float] | None) -> tuple[Any, Any, float]:
    if merged is None:
        raise ValueError("the update holds NaN or infinity, or overflows; nothing was changed")
    return merged
