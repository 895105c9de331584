"""The names of SB3's ``results_plotter``, with its look: a dot for each episode, and a mean."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastwrap._logs.curves import Options, load_runs
from fastwrap._logs.reader import X_AXES, load_results, ts2xy
from fastwrap._utils.checks import one_of, require, whole_number
from fastwrap._utils.types import Array, StrPath

__all__ = [
    "EPISODES_WINDOW",
    "POSSIBLE_X_AXES",
    "X_EPISODES",
    "X_TIMESTEPS",
    "X_WALLTIME",
    "load_results",
    "plot_curves",
    "plot_results",
    "rolling_window",
    "ts2xy",
    "window_func",
]

X_TIMESTEPS = "timesteps"
X_EPISODES = "episodes"
X_WALLTIME = "walltime_hrs"
POSSIBLE_X_AXES = [X_TIMESTEPS, X_EPISODES, X_WALLTIME]
#: How many episodes ``plot_curves`` averages. It is read at each call, so it can be assigned.
EPISODES_WINDOW = 100


def rolling_window(array: Array, window: int) -> Array:
    """Every stretch of consecutive values along the last axis, as a read-only view.

    Parameters
    ----------
    array
        The values.
    window
        The length of a stretch, which becomes a new last axis.
    """
    array = np.asarray(array)
    if whole_number("window", window) > array.shape[-1]:
        return np.empty((*array.shape[:-1], 0, window), array.dtype)
    return np.lib.stride_tricks.sliding_window_view(array, window, axis=-1)


def window_func(
    var_1: Array, var_2: Array, window: int, func: Callable[..., Any]
) -> tuple[Array, Array]:
    """Smooth a curve. Returns the x at the end of each full window, and ``func`` of its y.

    Parameters
    ----------
    var_1, var_2
        The curve's x and y.
    window
        How many points go into each result.
    func
        A reduction that takes ``axis``, such as ``np.mean``.
    """
    smoothed = func(rolling_window(var_2, window), axis=-1)
    return var_1[window - 1 :], smoothed


def plot_curves(
    xy_list: Sequence[tuple[Array, Array]],
    x_axis: str,
    title: str,
    figsize: tuple[float, float] = (8, 2),
) -> None:
    """Draw episodes and their mean on pyplot's figure named ``title``, and make that current.

    Parameters
    ----------
    xy_list
        For each run, what ``ts2xy`` gives.
    x_axis
        The label of the x axis.
    title
        The title, and the figure's name. A second call with the same one adds to the figure.
    figsize
        The width and height of a new figure, in inches.
    """
    ends = [x[-1] for x, _ in xy_list if len(x)]
    if not ends:
        raise ValueError("there is no finished episode to plot")
    pyplot = require("matplotlib.pyplot", "plot")
    figure = pyplot.figure(title, None if title in pyplot.get_figlabels() else figsize)
    axes = figure.gca()
    for x, returns in xy_list:
        axes.scatter(x, returns, s=2)
        if len(x) >= EPISODES_WINDOW:
            axes.plot(*window_func(x, returns, EPISODES_WINDOW, np.mean))
    axes.set(xlim=(0, max(ends)), title=title, xlabel=x_axis, ylabel="Episode Rewards")
    figure.tight_layout()


def plot_results(
    dirs: Sequence[StrPath],
    num_timesteps: int | None,
    x_axis: str,
    task_name: str,
    figsize: tuple[float, float] = (8, 2),
) -> None:
    """``plot_curves`` for folders of logs. ``fastwrap.plot_results`` also draws bands and seeds.

    Parameters
    ----------
    dirs
        A folder for each run.
    num_timesteps
        Leave out the episodes after this many steps, unless it is None.
    x_axis
        One of ``POSSIBLE_X_AXES``. The axis says so if the logs count emulator frames. If only
        some do, all are drawn in agent steps.
    task_name, figsize
        The title and size for ``plot_curves``.
    """
    runs, unit = load_runs(dirs, Options(one_of("x_axis", x_axis, *X_AXES), num_timesteps))
    label = unit if x_axis == X_TIMESTEPS else x_axis
    plot_curves([(run.x, run.y) for run in runs], label, task_name, figsize)
