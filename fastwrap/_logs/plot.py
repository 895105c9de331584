"""Learning curves."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastwrap._checks import require, whole_number
from fastwrap._logs.reader import load_results, ts2xy
from fastwrap._types import Array, StrPath

# More points than a figure has pixels only make it slow to draw.
_MAX_POINTS = 2000


def plot_results(
    dirs: StrPath | Sequence[StrPath],
    num_timesteps: int | None = None,
    x_axis: str = "timesteps",
    task_name: str = "",
    figsize: tuple[float, float] = (8, 4.5),
    *,
    window: int = 100,
) -> Any:
    """Draw one curve for each run, and return the matplotlib figure.

    A curve is the mean return of the last ``window`` episodes, and its band their 10th to 90th
    percentile. ``x_axis`` is as for ``ts2xy``. Episodes after ``num_timesteps`` are left out.
    """
    whole_number("window", window)
    pyplot = require("matplotlib.pyplot", "plot")
    runs = [dirs] if isinstance(dirs, str | os.PathLike) else list(dirs)
    curves = []
    for run in runs:
        frame = load_results(run)
        if num_timesteps is not None:
            frame = frame[frame["l"].cumsum() <= num_timesteps]
        curves.append(ts2xy(frame, x_axis))
    if not any(len(returns) for _, returns in curves):
        raise ValueError(f"there is no finished episode to plot in {', '.join(map(str, runs))}")

    figure, axes = pyplot.subplots(figsize=figsize, layout="constrained")
    lines = []
    for x, returns in curves:
        shown = np.linspace(0, len(x) - 1, min(len(x), _MAX_POINTS)).round().astype(int)
        mean, low, high = _smooth(returns, shown, window)
        lines += axes.plot(x[shown], mean, marker="o" if len(x) == 1 else None)
        axes.fill_between(x[shown], low, high, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
    labels = _labels(runs)
    for line, label, (x, _) in zip(lines, labels, curves, strict=True):
        line.set_label(label if len(x) else f"{label} (no episodes)")
    axes.legend(lines, [line.get_label() for line in lines])
    axes.set_xlabel("wall time (hours)" if x_axis.startswith("walltime") else x_axis)
    axes.set_ylabel(f"episode return (mean of last {window})")
    axes.set_title(task_name)
    axes.grid(alpha=0.3)
    return figure


def _smooth(returns: Array, shown: Array, window: int) -> Array:
    """The mean, low and high of the window that ends at each shown episode, as three rows."""
    rows = np.full((3, len(shown)), np.nan)
    for column, end in enumerate(shown):
        recent = returns[max(0, end + 1 - window) : end + 1]
        recent = recent[np.isfinite(recent)]
        if len(recent):
            rows[:, column] = recent.mean(), *np.percentile(recent, [10, 90])
    return rows


def _labels(runs: list[StrPath]) -> list[str]:
    """The shortest endings of the paths that tell the runs apart."""
    parts = [os.path.abspath(run).split(os.sep) for run in runs]
    for length in range(1, max(map(len, parts)) + 1):
        labels = ["/".join(path[-length:]) for path in parts]
        if len(set(labels)) == len(set(map(tuple, parts))):
            break
    return [label.replace("$", r"\$") for label in labels]
