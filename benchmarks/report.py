"""Put the latest results into docs/reference/performance.md and the README, and draw the chart."""

import json
import re
import statistics
from pathlib import Path

from matplotlib.figure import Figure

from harness import RESULTS, machine

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "docs" / "reference"
LABELS = {
    "fastwrap": "fastwrap.make",
    "EnvPool": "EnvPool (C++)",
    "ALE": "ALE vector (C++)",
    "SB3": "SB3 SubprocVecEnv",
}
# For the README: the work, what it is measured against, and its table, start of row and column.
HEADLINES = [
    ("Atari, through `make`", "SB3's subprocess pipeline", "atari", "Geometric mean", 3),
    ("Atari, through `make`", "the faster of EnvPool and ALE", "atari", "Geometric mean", 2),
    ("HalfCheetah x16, through `make`", "SB3's subprocess pipeline", "engine", "`make`, Half", 3),
    ("PPO on Breakout, learning on the CPU", "SB3's subprocess pipeline", "training", "Break", 3),
]


def headlines(tables):
    lines = ["| Work | Speed | Against |", "| --- | --- | --- |"]
    for work, peer, name, start, column in HEADLINES:
        (line,) = (each for each in tables[name].splitlines() if each.startswith(f"| {start}"))
        lines.append(f"| {work} | {line[2:-2].split(' | ')[column].split()[0]} | {peer} |")
    return "\n".join(lines)


def fill(page, blocks):
    """Replace the page's marked blocks that ``blocks`` names. Returns them all, by name."""
    found = {}

    def replace(match):
        text = found[match[1]] = blocks.get(match[1], match[2].strip())
        return f"<!-- {match[1]} -->\n{text}\n<!-- end -->"

    page.write_text(re.sub(r"(?s)<!-- (\w+) -->\n(.*?)<!-- end -->", replace, page.read_text()))
    return found


def draw(speeds):
    figure = Figure(figsize=(7, 2.3), layout="constrained")
    axes = figure.subplots()
    means = {
        label: statistics.geometric_mean(s[name] for s in speeds.values())
        for name, label in LABELS.items()
    }
    order = sorted(means, key=means.get)
    colours = ["#1f6feb" if label == LABELS["fastwrap"] else "#9aa4af" for label in order]
    axes.bar_label(
        axes.barh(order, [means[label] for label in order], color=colours), fmt="{:,.0f}", padding=3
    )
    axes.set_title("Atari steps per second: geometric mean of four games, 8 and 32 envs", size=10)
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(REFERENCE / "atari.png", dpi=130)


if __name__ == "__main__":
    results = {path.stem: json.loads(path.read_text()) for path in RESULTS.glob("*.json")}
    blocks = {"machine": machine(), **{name: result["table"] for name, result in results.items()}}
    tables = fill(REFERENCE / "performance.md", blocks)
    fill(ROOT / "README.md", {"headlines": headlines(tables)})
    if "atari" in results:
        draw(results["atari"]["data"])
