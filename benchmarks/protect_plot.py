"""Forgetting against learning, one panel for each finished study.

python benchmarks/protect_plot.py OUT.svg STUDY.nullarm/verdict.json...
"""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

COLOURS = {
    "none": "#555555",
    "default": "#0072b2",
    "shield": "#56b4e9",
    "replay": "#d55e00",
    "ewc": "#009e73",
    "lora": "#cc79a7",
}


def panel(axes, study):
    """Each run is a small dot and each arm's mean a large one."""
    verdict = json.loads(Path(study).read_text("utf-8"))
    means = defaultdict(list)
    for name, arm in verdict["arms"].items():
        method = next(method for method in COLOURS if name.startswith(method))
        gains, losses = (list(arm["metrics"].get(metric, {}).values()) for metric in ("gain", "forgetting"))
        if gains:
            axes.plot(gains, losses, ".", color=COLOURS[method], alpha=0.4, markersize=4)
            means[method].append((statistics.mean(losses), statistics.mean(gains)))
    for method, points in means.items():
        losses, gains = zip(*sorted(points), strict=True)
        axes.plot(gains, losses, "o", color=COLOURS[method], label=method, markersize=5)
    axes.set(title=verdict["name"], xlabel="Loss on B fell by", ylabel="Loss on A rose by")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


if __name__ == "__main__":
    out, *studies = sys.argv[1:]
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "protect", "font.size": 9})
    figure = Figure(figsize=(8.8, 3.2 * (rows := (len(studies) + 1) // 2)), layout="constrained")
    for place, study in enumerate(studies, 1):
        panel(figure.add_subplot(rows, 2, place), study)
    figure.savefig(out, metadata={"Date": None})
