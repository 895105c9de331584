"""Drawing learning curves, and writing them to files."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastwrap._logs.curves import Curve, Options, load_curves
from fastwrap._logs.format import to_cell
from fastwrap._logs.reader import X_AXES
from fastwrap._utils.checks import one_of, positive, require, whole_number
from fastwrap._utils.types import StrPath


def plot_results(
    dirs: StrPath | Sequence[StrPath],
    num_timesteps: int | None = None,
    x_axis: str = "timesteps",
    task_name: str = "",
    figsize: tuple[float, float] = (8, 4.5),
    *,
    y_axis: str = "r",
    window: int = 100,
    labels: Sequence[str] | None = None,
    x_max: float | None = None,
    frame_skip: int | None = None,
    output: StrPath | None = None,
    csv_output: StrPath | None = None,
) -> Any:
    """Draw one learning curve for each folder.

    A folder with logs of its own is one run: its curve is the mean return of the last ``window``
    episodes, in a band from their 10th to their 90th percentile. Any other folder holds a subfolder
    for each seed: its curve is the mean of the seeds' curves, in a 95% confidence interval
    (Student's t), as far as the shortest seed goes.

    Parameters
    ----------
    dirs
        The folders, or single logs.
    num_timesteps
        Leave out the episodes after so many steps, in the unit of the x axis if that counts steps.
    x_axis
        "timesteps" (the sum of ``l``), "agent_steps", "episodes" or "walltime_hrs". Where some
        logs count emulator frames and others agent steps, "timesteps" means agent steps.
    task_name
        The title. If pyplot has a figure of this name, the curves go on that.
    figsize
        The width and height of a new figure, in inches.
    y_axis
        The column of the logs to draw, such as "l" or "is_success". A flag counts as 0 or 1.
    window
        How many episodes to average.
    labels
        The legend's entry for each folder. By default, its name and its number of seeds.
    x_max
        Where the x axis ends, in its own unit.
    frame_skip
        How much an agent step adds to ``l``, for logs whose header does not say.
    output
        Save the figure here, as PNG, PDF or SVG. A name with no ending gets ".png".
    csv_output
        Write the curves' points here.

    Returns
    -------
    matplotlib.figure.Figure
        It is pyplot's current figure too.
    """
    options = Options(
        one_of("x_axis", x_axis, *X_AXES, "agent_steps"),
        num_timesteps,
        whole_number("window", window),
        None if x_max is None else positive("x_max", x_max),
        None if frame_skip is None else whole_number("frame_skip", frame_skip),
        y_axis,
    )
    pyplot = require("matplotlib.pyplot", "plot")
    paths = [dirs] if isinstance(dirs, str | os.PathLike) else list(dirs)
    if not paths:
        raise ValueError("dirs is empty; give at least one folder of logs")
    given = [labels] if isinstance(labels, str) else labels
    if given is not None and len(given) != len(paths):
        raise ValueError(f"expected a label for each of {len(paths)} folder(s); got {list(given)}")
    picture = None if output is None else picture_path(output)
    curves, unit = load_curves(paths, options)
    if not any(len(curve.x) or curve.tails for curve in curves):
        where = ", ".join(map(str, paths)) + (f" up to x = {x_max:g}" if x_max else "")
        raise ValueError(f"there is no finished episode to plot in {where}")
    names = _short_names(paths) if given is None else list(map(str, given))
    x_label = "wall time (hours)" if x_axis.startswith("walltime") else unit
    y_label = {"r": "episode return", "l": "episode length"}.get(y_axis, y_axis)

    if task_name and task_name in pyplot.get_figlabels():
        figure = pyplot.figure(task_name)
    else:
        figure = pyplot.figure(figsize=figsize, layout="constrained")
    axes = figure.gca()
    legend = list(map(_default_label, names, curves)) if given is None else names
    lines = [_draw(axes, curve, label) for curve, label in zip(curves, legend, strict=True)]
    axes.legend(lines, legend, title=_bands(curves), title_fontsize="small")
    axes.set(title=task_name, xlabel=x_label, ylabel=f"{y_label} (mean of last {window})")
    if x_max is not None:
        axes.set_xlim(0, x_max)
    axes.grid(alpha=0.3)

    if picture is not None:
        picture.parent.mkdir(parents=True, exist_ok=True)
        with pyplot.rc_context({"pdf.fonttype": 42}):  # Many publishers refuse Type 3 fonts.
            figure.savefig(picture, dpi=150)
    if csv_output is not None:
        x_name = "agent_steps" if unit == "agent steps" else x_axis
        _write_csv(Path(csv_output), x_name, names, curves)
    return figure


def picture_path(output: StrPath) -> Path:
    """The file that ``output`` stands for. It may be a folder, or lack an ending."""
    path = Path(output)
    if os.fspath(output).endswith(("/", os.sep)) or path.is_dir():
        return path / "curves.png"
    if not path.suffix[1:].isalpha():  # Such as "lr-0.001".
        return path.with_name(f"{path.name}.png")
    canvas = require("matplotlib.backend_bases", "plot").FigureCanvasBase
    one_of(f"the ending of {path}", path.suffix[1:].lower(), *canvas.get_supported_filetypes())
    return path


def _draw(axes: Any, curve: Curve, label: str) -> Any:
    (line,) = axes.plot(curve.x, curve.mean, marker="o" if len(curve.x) == 1 else None, label=label)
    color = line.get_color()
    axes.fill_between(curve.x, curve.low, curve.high, color=color, alpha=0.15, linewidth=0)
    for tail in curve.tails:
        axes.plot(tail.x, tail.mean, color=color, linewidth=0.6, alpha=0.7)
    return line


def _bands(curves: list[Curve]) -> str | None:
    """What the shading means. Where there are only single runs, the legend has no title."""
    if not any((curve.seeds or 0) > 1 for curve in curves):
        return None
    single = "\nor a single run's 10th to 90th percentile"
    has_single = any(curve.seeds is None for curve in curves)
    return "shaded: 95% interval over seeds" + (single if has_single else "")


def _default_label(name: str, curve: Curve) -> str:
    name = name.replace("$", r"\$")
    if curve.seeds:
        return f"{name} ({curve.seeds} seed{'s' * (curve.seeds > 1)})"
    return name if len(curve.x) else f"{name} (no episodes)"


def _short_names(paths: list[StrPath]) -> list[str]:
    """The shortest endings of the paths that tell them apart."""
    parts = [os.path.abspath(path).split(os.sep) for path in paths]
    for length in range(1, max(map(len, parts)) + 1):
        names = ["/".join(path[-length:]) for path in parts]
        if len(set(names)) == len(set(map(tuple, parts))):
            break
    return names


def _write_csv(path: Path, x_axis: str, names: list[str], curves: list[Curve]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["label", x_axis, "mean", "low", "high", "seeds", "band"])
        for name, curve in zip(names, curves, strict=True):
            label = to_cell(name, escape=True)
            band = "percentiles" if curve.seeds is None else "confidence"
            for point in np.column_stack([curve.x, curve.mean, curve.low, curve.high]).tolist():
                numbers = ["" if np.isnan(value) else value for value in point]
                writer.writerow([label, *numbers, curve.seeds or 1, band])
