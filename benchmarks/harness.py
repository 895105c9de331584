"""What the benchmarks share. docs/reference/performance.md gives the method."""

import json
import platform
import re
import statistics
from importlib.metadata import version
from pathlib import Path

import fastwrap
from fastwrap._cli.timing import race, ratio
from fastwrap._engine.system import usable_cores

ROUNDS = 15
RESULTS = Path(__file__).parent.parent / "build" / "benchmarks"
PACKAGES = (
    "numpy gymnasium stable-baselines3 ale-py envpool opencv-python-headless scikit-image mujoco"
)


def timed(contenders, rounds=ROUNDS):
    """Calls per second, by contender and round."""
    return race(contenders, rounds)


def micros(rates):
    time = 1e6 / statistics.median(rates)
    return f"{time:,.0f}" if time >= 100 else f"{time:.1f}"


def per_second(rates, steps_per_call):
    return f"{steps_per_call * statistics.median(rates):,.0f}"


def times(ours, theirs):
    """The median of the per-round ratios, and their range."""
    median, low, high = ratio(ours, theirs)
    digits = 0 if median >= 20 else 1 if median >= 4 else 2
    return f"**{median:.{digits}f}x** ({low:.{digits}f}-{high:.{digits}f})"


def mean_ratios(pairs_by_row):
    """For a table's last row: in each column, the geometric mean of the median ratios."""
    medians = [[ratio(*pair).median for pair in pairs] for pairs in pairs_by_row]
    return [f"**{statistics.geometric_mean(each):.2f}x**" for each in zip(*medians, strict=True)]


def publish(name, header, rows, data=None):
    """Print a table, and keep it for report.py."""
    lines = [header, ["---"] * len(header), *rows]
    text = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    print(f"\n{text}\n", flush=True)
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps({"table": text, "data": data}))


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
    return (
        f"{model[1] if model else platform.machine()}, {usable_cores()} cores, backend "
        f"{fastwrap.kernels.backend()}. Python {platform.python_version()}, {versions}."
    )


def tree_memory(process):
    """The PSS of a process and its descendants, in bytes."""
    return sum(each.memory_full_info().pss for each in [process, *process.children(recursive=True)])
