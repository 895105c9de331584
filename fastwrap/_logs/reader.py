"""Loading a run's monitor logs into one table."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from fastwrap._logs.format import SUFFIX
from fastwrap._logs.parse import Log, NotALogError, parse
from fastwrap._utils.checks import UNSET, either, one_of, require
from fastwrap._utils.errors import LoadMonitorResultsError
from fastwrap._utils.types import Array, StrPath

X_AXES = ("timesteps", "episodes", "walltime_hrs", "walltime")

_PATTERNS = (f"*{SUFFIX}", "*monitor.json")
_LINES_NAMED = 5


def get_monitor_files(path: StrPath) -> list[str]:
    """List the monitor logs in a folder. Subfolders are not searched.

    Parameters
    ----------
    path : str or path
        The folder.

    Returns
    -------
    list of str
        Their paths, sorted by name.
    """
    found = (file for pattern in _PATTERNS for file in Path(path).glob(pattern))
    return sorted(str(file) for file in found if not file.is_dir())


def load_results(path: StrPath = UNSET, *, strict: bool = False, dir: StrPath = UNSET) -> Any:
    """Read the episodes of a run, also while it is being written.

    Parameters
    ----------
    path : str or path
        A folder of monitor logs, or one log.
    strict : bool
        Whether a damaged row or file is an error. Otherwise it is left out with a warning.
    dir : str or path
        baselines' name for ``path``.

    Returns
    -------
    pandas.DataFrame
        One row for each episode, in order of time. The columns are ``index`` (the row within its
        file), ``r``, ``l``, ``t`` (seconds since the earliest log with episodes began) and any
        keywords. Its attribute ``headers`` lists the files' headers. The rows of one file keep
        their order: where its ``t`` goes back, it is made to go on instead, with a warning.

    Raises
    ------
    LoadMonitorResultsError
        If there is no log, or with ``strict`` if one is damaged.
    """
    pandas = require("pandas", "logs")
    logs = _read_logs(Path(either(UNSET, path=path, dir=dir)), strict)
    filled = [log for log in logs if log.table is not None and len(log.table)]
    if filled:
        origin = min(log.header["t_start"] for log in filled)
        for log in filled:
            log.table["t"] += float(log.header["t_start"] - origin)
        frame = pandas.concat([log.table for log in filled]).sort_values("t", kind="stable")
    else:
        frame = pandas.DataFrame({"r": np.zeros(0), "l": np.zeros(0, np.int64), "t": np.zeros(0)})
    frame = frame.reset_index()
    frame.attrs["headers"] = [log.header for log in logs]
    object.__setattr__(frame, "headers", frame.attrs["headers"])  # Not a column, as pandas fears.
    return frame


def ts2xy(data_frame: Any, x_axis: str) -> tuple[Array, Array]:
    """Place each episode on an axis, for plotting.

    Parameters
    ----------
    data_frame : pandas.DataFrame
        What ``load_results`` gave.
    x_axis : str
        "timesteps", "episodes", or "walltime_hrs", for which "walltime" also does.

    Returns
    -------
    x, returns : ndarray
        Each has one value for each episode.
    """
    one_of("x_axis", x_axis, *X_AXES)
    returns = data_frame["r"].to_numpy()
    if x_axis == "timesteps":
        return np.cumsum(data_frame["l"].to_numpy()), returns
    if x_axis == "episodes":
        return np.arange(len(returns)), returns
    return data_frame["t"].to_numpy() / 3600, returns


def _read_logs(path: Path, strict: bool) -> list[Log]:
    if not path.exists():
        raise LoadMonitorResultsError(f"there is no folder or file {path}")
    files = get_monitor_files(path) if path.is_dir() else [str(path)]
    if not files:
        raise LoadMonitorResultsError(f"there is no {' or '.join(_PATTERNS)} in {path}")
    logs, skipped, damaged, mended = [], [], [], []
    for file in files:
        try:
            log = parse(Path(file).read_bytes())
        except (NotALogError, OSError) as error:
            skipped.append(f"{file} was not read: {error}")
            continue
        if log is not None:
            logs.append(log)
            damaged += [_describe(file, log.problems)] if log.problems else []
            mended += _keep_time_going(file, log.table)
    if len(skipped) == len(files) or (strict and skipped + damaged):
        raise LoadMonitorResultsError("; ".join(skipped + damaged))
    for message in skipped + damaged + mended:
        warnings.warn(message, stacklevel=3)
    return logs


def _keep_time_going(file: str, table: Any) -> list[str]:
    """Change ``t`` so that sorting by it keeps the file's order. Returns what to warn of.

    How long a step back really took is not known, so it counts as no time.
    """
    if table is None or not len(table) or table["t"].is_monotonic_increasing:
        return []
    times = table["t"].to_numpy(float)
    falls = np.maximum(-np.diff(times, prepend=times[0]), 0)
    rows = np.flatnonzero(falls)
    before, after = times[rows[0] - 1], times[rows[0]]
    table["t"] = np.maximum.accumulate(times + falls.cumsum())  # Rounding must not leave a fall.
    return [
        f"{file}: t goes back {len(rows)} time(s), first from {before:.12g} to {after:.12g}, as "
        "when a later run is appended. The rows keep the file's order, and t is made to go on. "
        "If the rows were only sorted by another column, sort the file by t again"
    ]


def _describe(file: str, problems: list[tuple[int, str]]) -> str:
    named = "; ".join(f"line {number}: {why}" for number, why in problems[:_LINES_NAMED])
    more = "; ..." if len(problems) > _LINES_NAMED else ""
    return f"{file}: {len(problems)} damaged row(s) dropped. {named}{more}"
