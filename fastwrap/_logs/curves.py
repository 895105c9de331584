"""Learning curves as numbers: of one run, and across seeds."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastwrap._logs.archive import is_archive
from fastwrap._logs.format import LENGTH_PER_STEP, env_named_in, from_cell
from fastwrap._logs.reader import get_monitor_files, load_results, ts2xy
from fastwrap._utils.errors import LoadMonitorResultsError
from fastwrap._utils.types import Array, StrPath

# More points than a figure has pixels only make it slow to draw.
_MAX_POINTS = 2000
_GRID_POINTS = 500
# Seeds never end on the same step. One that ends before this share of the longest was cut short.
_ABOUT_AS_LONG = 0.9
_ATARI_ID = re.compile(r"^ALE/|NoFrameskip-v|Deterministic-v")


class Options(NamedTuple):
    """The arguments of ``plot_results`` that decide the numbers."""

    x_axis: str
    num_timesteps: float | None
    window: int = 1
    x_max: float | None = None
    frame_skip: int | None = None
    y_axis: str = "r"


@dataclass
class Curve:
    x: Array
    mean: Array
    low: Array
    high: Array
    #: How many seeds the mean is of. None for a single run, whose band is percentiles of episodes.
    seeds: int | None = None
    #: How the longer seeds go on after the mean has ended.
    tails: list["Curve"] = field(default_factory=list)


class Run(NamedTuple):
    path: StrPath
    x: Array
    y: Array
    #: The envs that its logs name, as text.
    envs: str


def load_curves(paths: Sequence[StrPath], options: Options) -> tuple[list[Curve], str]:
    """For each path its run's curve, or the mean curve of the runs in its subfolders.

    Also returns the unit of the x axis.
    """
    seeds: list[Sequence[StrPath]] = [find_runs(path) for path in paths]
    every = [run for path, runs in zip(paths, seeds, strict=True) for run in runs or [path]]
    runs, unit = load_runs(every, options)
    left = iter(runs)
    return [
        _across_seeds(path, [next(left) for _ in folders], options)
        if folders
        else _of_one_run(next(left), options)
        for path, folders in zip(paths, seeds, strict=True)
    ], unit


def load_runs(paths: Sequence[StrPath], options: Options) -> tuple[list[Run], str]:
    """The episodes of each run on one x axis, and the unit of that axis."""
    frames = [load_results(path) for path in paths]
    divisors, unit = [1] * len(paths), options.x_axis.replace("_", " ")
    if options.x_axis in ("timesteps", "agent_steps"):
        divisors, unit = _common_unit(paths, frames, options)
    runs = []
    for path, frame, divisor in zip(paths, frames, divisors, strict=True):
        envs = ", ".join(sorted(set(filter(None, map(env_named_in, frame.attrs["headers"])))))
        if divisor != 1:
            frame["l"] /= divisor
        if options.num_timesteps is not None:
            frame = frame[frame["l"].cumsum() <= options.num_timesteps]
        x, _ = ts2xy(frame, options.x_axis.replace("agent_steps", "timesteps"))
        runs.append(Run(path, x, _column(path, frame, options.y_axis), envs))
    return runs, unit


def find_runs(path: StrPath) -> list[Path]:
    """The folders of the seeds under ``path``. Empty if ``path`` is one run, or holds none.

    It warns of what looks like a seed but is left out. A folder such as "checkpoints" does not.
    """
    folders = _subfolders(Path(path))
    runs = [folder for folder in folders if get_monitor_files(folder)]
    if get_monitor_files(path):
        if len(runs) > 1 or any(map(_is_numbered, runs)):
            _leave_out(
                f"each of the subfolders {', '.join(run.name for run in runs)}",
                f"{path} has logs of its own, and so is one run. If those are seeds, move its own "
                "logs elsewhere",
            )
        return []
    for folder in (each for each in folders if each not in runs):
        deeper = _first_with_logs(folder)
        if deeper and not runs:
            raise LoadMonitorResultsError(
                f"expected logs in {path} itself, or in {Path(path, '<seed>')} for each seed; "
                f"those in {deeper} are too deep"
            )
        if runs and (deeper or _is_numbered(folder)):
            why = f"its logs are too deep, in {deeper}" if deeper else "it has no logs"
            _leave_out(folder, why)
    return runs


def _subfolders(path: Path) -> list[Path]:
    return sorted(each for each in path.glob("*") if each.is_dir() and not is_archive(each.name))


def _is_numbered(folder: Path) -> bool:
    return re.search(r"\d", folder.name) is not None


def _first_with_logs(top: Path) -> str | None:
    for folder, names, _ in os.walk(top):
        names[:] = sorted(name for name in names if not is_archive(name))
        if get_monitor_files(folder):
            return folder
    return None


def _common_unit(
    paths: Sequence[StrPath], frames: list[Any], options: Options
) -> tuple[list[int], str]:
    """What to divide each run's ``l`` by, and the unit that they then have.

    Logs that all count in the same way stay as they are. Otherwise the unit is agent steps.
    """
    each = [
        _length_per_step(path, frame.attrs["headers"], options.frame_skip)
        for path, frame in zip(paths, frames, strict=True)
    ]
    kinds = {length for length, frame in zip(each, frames, strict=True) if len(frame)}
    if options.x_axis == "timesteps" and len(kinds) <= 1:
        names = {1: "timesteps", None: "timesteps as logged (emulator frames or agent steps)"}
        return [1] * len(paths), names.get(kinds.pop() if kinds else 1, "emulator frames")
    if None in kinds:
        raise ValueError(
            f"the logs in {paths[each.index(None)]} do not say whether they count emulator frames "
            "or agent steps. Give fastwrap.plot_results a frame_skip (--frame-skip): usually 4 for "
            "SB3's Monitor, and 1 for a VecMonitor"
        )
    return [length or 1 for length in each], "agent steps"


def _length_per_step(path: StrPath, headers: list[dict[str, Any]], given: int | None) -> int | None:
    """What an agent step adds to ``l``. None for Atari logs that do not say."""
    stated: set[int] = {header[LENGTH_PER_STEP] for header in headers if LENGTH_PER_STEP in header}
    if len(stated) > 1:
        raise ValueError(
            f"the logs in {path} are not of one run, as an agent step adds "
            f"{' or '.join(map(str, sorted(stated)))} to their lengths. Give each kind a folder"
        )
    is_atari = any(_ATARI_ID.search(str(header.get("env_id"))) for header in headers)
    return stated.pop() if stated else given or (None if is_atari else 1)


def _column(path: StrPath, frame: Any, name: str) -> Array:
    """The column as numbers, where a flag is 0 or 1 and a missing value is NaN."""
    if not len(frame):
        return np.zeros(0)
    if name not in frame:
        raise ValueError(
            f"the logs in {path} have no column {name!r}, only {', '.join(frame.columns[1:])}. "
            "Monitors log the entries of the info that info_keywords names"
        )
    column = frame[name]
    if column.dtype.kind not in "biuf":  # SB3 logs an array of one flag as "[ True]".
        column = column.map(lambda x: from_cell(x.strip("[] ")) if isinstance(x, str) else x)
    try:
        return np.asarray(column, float)
    except ValueError as error:
        raise ValueError(f"the column {name!r} in {path} is not numbers: {error}") from None


def _leave_out(what: object, why: str) -> None:
    """The legend says how many seeds a curve is of, so the plot is still true."""
    warnings.warn(f"{what} is left out, as {why}", stacklevel=6)


def _of_one_run(run: Run, options: Options, start: float = -np.inf) -> Curve:
    stop = np.inf if options.x_max is None else options.x_max
    episodes = np.flatnonzero((start <= run.x) & (run.x <= stop))
    spread = np.linspace(0, len(episodes) - 1, min(len(episodes), _MAX_POINTS))
    shown = episodes[spread.round().astype(int)]
    return Curve(run.x[shown], *_smooth(run.y, shown, options.window))


def _across_seeds(path: StrPath, runs: list[Run], options: Options) -> Curve:
    """The mean of all seeds, over the stretch that all cover. No seed is extrapolated."""
    for run in runs:
        if not len(run.x):
            _leave_out(run.path, "it has no finished episode")
    runs = [run for run in runs if len(run.x)]
    if not runs:
        return Curve(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0), seeds=0)
    examples = {run.envs: run.path for run in reversed(runs) if run.envs}
    if len(examples) > 1:
        which = "; ".join(sorted(f"{folder} has {envs}" for envs, folder in examples.items()))
        raise ValueError(
            f"the subfolders of {path} are not seeds of one env: {which}. "
            "Name each of them to draw a curve for each"
        )
    ends = np.minimum([run.x[-1] for run in runs], options.x_max or np.inf)
    start, stop = max(run.x[0] for run in runs), ends.min()
    grid = np.unique(np.linspace(start, stop, _GRID_POINTS if start <= stop else 0))
    # At each point a seed counts with the episodes that it had finished by then.
    latest = [np.searchsorted(run.x, grid, side="right") - 1 for run in runs]
    means = [_smooth(run.y, at, options.window)[0] for run, at in zip(runs, latest, strict=True)]
    curve = Curve(grid, *_mean_and_interval(np.array(means)), seeds=len(runs))
    if stop < _ABOUT_AS_LONG * ends.max():
        warnings.warn(
            f"{runs[ends.argmin()].path} ends at {stop:g}, and another seed at {ends.max():g}. The "
            f"mean of {path} stops with the shortest seed; thin lines show how the others go on",
            stacklevel=4,
        )
        longer = (run for run, end in zip(runs, ends, strict=True) if end > stop)
        curve.tails = [_of_one_run(run, options, stop) for run in longer]
    return curve


def _smooth(returns: Array, shown: Array, window: int) -> tuple[Array, Array, Array]:
    """The mean, 10th and 90th percentile of the window that ends at each shown episode."""
    rows = np.full((3, len(shown)), np.nan)
    for column, end in enumerate(shown):
        recent = returns[max(0, end + 1 - window) : end + 1]
        recent = recent[np.isfinite(recent)]
        if len(recent):
            rows[:, column] = recent.mean(), *np.percentile(recent, [10, 90])
    return rows[0], rows[1], rows[2]


def _mean_and_interval(samples: Array) -> tuple[Array, Array, Array]:
    """The mean of each column, and the ends of its 95% confidence interval: NaN for one row."""
    count, mean = len(samples), samples.mean(axis=0)
    margin = np.nan
    if count > 1:
        margin = student_t_95(count - 1) * samples.std(axis=0, ddof=1) / np.sqrt(count)
    return mean, mean - margin, mean + margin


def student_t_95(degrees: int) -> float:
    """The bound within which 95% of Student's t distribution lies. It spares us SciPy."""
    # With t = sqrt(degrees) * tan(angle), the density goes as cos(angle) ** (degrees - 1).
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return float(np.sqrt(degrees) * np.tan(np.interp(0.95 * mass[-1], mass, edges[1:])))
