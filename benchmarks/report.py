"""Put the latest results into docs/performance.md, and draw the chart."""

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
    page = DOCS / "performance.md"
    results = {path.stem: json.loads(path.read_text()) for path in RESULTS.glob("*.json")}
    blocks = {"machine": machine(), **{name: result["table"] for name, result in results.items()}}

    def fill(match):
        return (
            f"<!-- {match[1]} -->\n{blocks[match[1]]}\n<!-- end -->"
            if match[1] in blocks
            else match[0]
        )

    page.write_text(
        re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", fill, page.read_text(), flags=re.DOTALL)
    )
    if "atari" in results:
        draw(results["atari"]["data"])
