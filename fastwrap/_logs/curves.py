"""Learning curves as numbers: of one run, and across seeds."""

import os
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastwrap._logs.archive import is_archive
from fastwrap._logs.format import LENGTH_PER_STEP, env_named_in
from fastwrap._logs.reader import get_monitor_files, load_until, ts2xy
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
    window: int
    num_timesteps: float | None
    x_max: float | None
    frame_skip: int | None


@dataclass
class Curve:
    x: Array
    mean: Array
    low: Array
    high: Array
    #: How many seeds the mean is of. None for a single run, whose band is percentiles of episodes.
    seeds: int | None = None
    #: What an agent step adds to ``l`` in each run. None for an Atari log that does not say.
    lengths_per_step: set[int | None] = field(default_factory=set)
    #: How the longer seeds go on after the mean has ended.
    tails: list["Curve"] = field(default_factory=list)


class _Run(NamedTuple):
    path: StrPath
    x: Array
    returns: Array
    length_per_step: int | None
    #: The envs that its logs name, as text.
    envs: str


def load_curve(path: StrPath, options: Options) -> Curve:
    """The curve of a run, or the mean curve of the runs in the subfolders of ``path``."""
    runs = [_load_run(folder, options) for folder in find_runs(path)]
    if runs:
        curve = _across_seeds(path, runs, options)
    else:
        runs = [_load_run(path, options)]
        curve = _of_one_run(runs[0], options)
    curve.lengths_per_step = {run.length_per_step for run in runs if len(run.x)}
    return curve


def find_runs(path: StrPath) -> list[Path]:
    """The folders of the seeds under ``path``. Empty if ``path`` is one run, or holds none.

    It warns of what looks like a seed but is left out. A folder such as "checkpoints" does not.
    """
    folders = _subfolders(Path(path))
    runs = [folder for folder in folders if get_monitor_files(folder)]
    if get_monitor_files(path):
        if len(runs) > 1 or any(map(_is_numbered, runs)):
            warnings.warn(
                f"{path} has logs of its own, so it is drawn as one run, and its subfolders "
                f"{', '.join(run.name for run in runs)} are left out. If those are seeds, move "
                "its own logs elsewhere",
                stacklevel=4,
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
            warnings.warn(f"{folder} is left out, as {why}", stacklevel=4)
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


def _load_run(path: StrPath, options: Options) -> _Run:
    frame = load_until(path, options.num_timesteps)
    headers = frame.attrs["headers"]
    per_step = _length_per_step(headers, options.frame_skip)
    envs = ", ".join(sorted(set(filter(None, map(env_named_in, headers)))))
    if options.x_axis != "agent_steps":
        return _Run(path, *ts2xy(frame, options.x_axis), per_step, envs)
    if per_step is None:
        raise ValueError(
            f"the logs in {path} do not say whether they count emulator frames or agent steps. "
            "Give frame_skip (--frame-skip): usually 4 for SB3's Monitor, and 1 for a VecMonitor"
        )
    lengths, returns = ts2xy(frame, "timesteps")
    return _Run(path, lengths / per_step, returns, per_step, envs)


def _length_per_step(headers: list[dict[str, Any]], given: int | None) -> int | None:
    stated: set[int] = {header[LENGTH_PER_STEP] for header in headers if LENGTH_PER_STEP in header}
    if stated:
        return stated.pop() if len(stated) == 1 else None
    is_atari = any(_ATARI_ID.search(str(header.get("env_id"))) for header in headers)
    return given or (None if is_atari else 1)


def _of_one_run(run: _Run, options: Options, start: float = -np.inf) -> Curve:
    stop = np.inf if options.x_max is None else options.x_max
    episodes = np.flatnonzero((start <= run.x) & (run.x <= stop))
    spread = np.linspace(0, len(episodes) - 1, min(len(episodes), _MAX_POINTS))
    shown = episodes[spread.round().astype(int)]
    return Curve(run.x[shown], *_smooth(run.returns, shown, options.window))


def _across_seeds(path: StrPath, runs: list[_Run], options: Options) -> Curve:
    """The mean of all seeds, over the stretch that all cover. No seed is extrapolated."""
    for run in runs:
        if not len(run.x):
            warnings.warn(f"{run.path} is left out, as it has no finished episode", stacklevel=4)
    runs = [run for run in runs if len(run.x)]
    if not runs:
        return Curve(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0), seeds=0)
    examples = {run.envs: run.path for run in reversed(runs) if run.envs}
    if len(examples) > 1:
        which = "; ".join(sorted(f"{folder} has {envs}" for envs, folder in examples.items()))
        warnings.warn(f"the mean of {path} is over different envs: {which}", stacklevel=4)
    ends = np.minimum([run.x[-1] for run in runs], options.x_max or np.inf)
    start, stop = max(run.x[0] for run in runs), ends.min()
    grid = np.unique(np.linspace(start, stop, _GRID_POINTS if start <= stop else 0))
    # At each point a seed counts with the episodes that it had finished by then.
    latest = [np.searchsorted(run.x, grid, side="right") - 1 for run in runs]
    means = [
        _smooth(run.returns, at, options.window)[0] for run, at in zip(runs, latest, strict=True)
    ]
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
