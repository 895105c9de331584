"""Put the latest results into docs/performance.md and the README, and draw the chart."""

import json
import re
import statistics
from pathlib import Path

from matplotlib.figure import Figure

from harness import RESULTS, machine

DOCS = Path(__file__).parent.parent / "docs"
LABELS = {
    "fastwrap": "fastwrap.make",
    "EnvPool": "EnvPool (C++)",
    "ALE": "ALE vector (C++)",
    "SB3": "SB3 SubprocVecEnv",
}
# For the README: the table that a figure is taken from, the start of its row, its column, and
# what it is measured against.
HEADLINES = [
    ("atari", "Geometric mean", 2, "the faster of EnvPool and ALE's vector env"),
    ("atari", "Geometric mean", 3, "SB3's subprocess pipeline"),
    ("engine", "`make`, HalfCheetah", 3, "SB3's subprocess pipeline"),
    ("engine", "`make`, HalfCheetah", 4, "SB3's in-process pipeline"),
    ("wrappers", "`WarpFrame.observation`, 210x160x3, avx", 5, "SB3 with OpenCV"),
    ("wrappers", "`Vec", 5, "SB3"),
    ("training", "Breakout", 3, "the same on SB3's subprocess pipeline"),
]
WORK = {"atari": "`make`, Atari, as in the chart", "training": "PPO on Breakout, on the CPU"}


def headlines(tables):
    lines = ["| Work | Speed | Against |", "| --- | --- | --- |"]
    for name, start, column, peer in HEADLINES:
        for line in tables[name].splitlines():
            cells = line[2:-2].split(" | ")
            if cells[0].startswith(start):
                lines.append(
                    f"| {WORK.get(name, cells[0])} | {cells[column].split()[0]} | {peer} |"
                )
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
    figure.savefig(DOCS / "atari.png", dpi=130)


if __name__ == "__main__":
    results = {path.stem: json.loads(path.read_text()) for path in RESULTS.glob("*.json")}
    blocks = {"machine": machine(), **{name: result["table"] for name, result in results.items()}}
    tables = fill(DOCS / "performance.md", blocks)
    fill(DOCS.parent / "README.md", {"headlines": headlines(tables)})
    if "atari" in results:
        draw(results["atari"]["data"])
