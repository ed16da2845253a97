"""Plots that follow each seed across arms, or each arm across orders."""

from itertools import pairwise
from math import isfinite
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from nullarm.report.render.charts import Better, Ranks, Slopes
from nullarm.report.render.plots.canvas import (
    COLOURS,
    HINTS,
    LINE,
    MOST_ROWS,
    MOST_SEEDS,
    QUIET,
    WIDTH,
    Canvas,
    Keys,
    Plot,
    drawable,
    extent,
    folded,
    limits,
    mark,
    shortened,
    thinned,
    undrawn,
)
from nullarm.report.render.quantities import mean

Point = tuple[float, float]
Segments = list[tuple[Point, Point]]

_HEIGHT = 150
_MOST_LABELS = 12
_MOST_SEGMENTS = 600


def slopes(chart: Slopes) -> Plot:
    every_seed = list(dict.fromkeys(seed for values in chart.values.values() for seed in values))
    seeds = thinned(every_seed, max(min(MOST_SEEDS, _MOST_SEGMENTS // len(chart.values)), 2))
    columns = [{seed: values[seed] for seed in seeds if seed in values} for values in chart.values.values()]
    means = [(x, mean(values.values())) for x, values in enumerate(chart.values.values())]
    means = [(x, y) for x, y in means if drawable(y)]
    points = [(x, y) for x, column in enumerate(columns) for y in column.values() if drawable(y)]
    diverged = [
        x for x, column in enumerate(columns) if chart.better and not all(map(isfinite, column.values()))
    ]
    low, high = limits([y for _, y in points + means], 0.2 if diverged else 0.08)
    worst = low if chart.better == "higher" else high
    placed = [
        {
            seed: y if isfinite(y) else worst
            for seed, y in column.items()
            if drawable(y) or (x in diverged and not isfinite(y))
        }
        for x, column in enumerate(columns)
    ]

    canvas = _frame(chart, low, high)
    axes, dense = canvas.axes, len(columns) > _MOST_LABELS
    keys = _seed_lines(axes, placed, chart.better) if chart.paired else []
    if points and not dense:
        dots = axes.plot(*zip(*points, strict=True), "o", color=QUIET, ms=3, markeredgewidth=0, alpha=0.7)
        keys = keys or [(dots[0], "one seed")]
    if means:
        marks = axes.plot(*zip(*means, strict=True), "D", color=COLOURS["plain"], ms=1.5 if dense else 4)
        keys.append((marks[0], "mean"))
    if diverged:
        marks = axes.plot(diverged, [worst] * len(diverged), "x", color=COLOURS["bad"], ms=6, clip_on=False)
        keys.append((marks[0], "diverged"))
    canvas.legend(keys)
    notes = [
        f"{len(seeds)} of {len(every_seed):,} seeds are drawn; means are of all." * (seeds != every_seed),
        "A diverged run has no value, and is drawn at the worse edge." * bool(diverged),
        undrawn(sum(map(len, columns)) - sum(map(len, placed))),
    ]
    return canvas.plot(chart.alt, notes)


def _frame(chart: Slopes, low: float, high: float) -> Canvas:
    """Labelled axes, with the arms along the bottom."""
    arms = list(chart.values)
    labelled = thinned(range(len(arms)), _MOST_LABELS)
    room = (WIDTH - 80) / len(labelled)
    upright = extent(*arms) <= room or len(arms) <= 3
    labels = [folded(arms[x], room) if upright else shortened(arms[x], 90) for x in labelled]
    depth = LINE * (1 + any("\n" in label for label in labels)) if upright else extent(*labels) * 0.65 + 8
    canvas = Canvas(_HEIGHT, left=74, bottom=depth + 26, top=8)
    mark(canvas.axes.yaxis, low, high, 5)
    slant: dict[str, Any] = {} if upright else {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    canvas.axes.set_xticks(labelled, labels, **slant)
    canvas.axes.set(xlim=(-0.5, len(arms) - 0.5), ylim=(low, high))
    middle = depth + 26 + _HEIGHT / 2
    canvas.write(6, middle, shortened(chart.metric, _HEIGHT), rotation=90, ha="center", va="center")
    if chart.better:
        hint = HINTS[chart.better]
        canvas.write(17, middle, hint, rotation=90, ha="center", va="center", color=QUIET, fontsize=8)
    return canvas


def _seed_lines(axes: Axes, columns: list[dict[int, float]], better: Better | None) -> Keys:
    gains: Segments = []
    losses: Segments = []
    for x, (before, after) in enumerate(pairwise(columns)):
        for seed in (seed for seed in before if seed in after):
            change = after[seed] - before[seed]
            improves = {"lower": change < 0, "higher": change > 0, None: True}[better]
            (gains if improves else losses).append(((x, before[seed]), (x + 1, after[seed])))
    return _segments(axes, gains, losses, ("seed improves" if better else "one seed", "does not improve"))


def ranks(chart: Ranks) -> Plot:
    count = max(len(order.labels) for order in chart.orders)
    dense = count > MOST_ROWS
    edges = [[shortened(arm, 95) for arm in chart.orders[end].labels.values()] for end in (0, -1)]
    left, right = (max(extent(*labels) + 10, 30) for labels in edges)
    canvas = Canvas(17 * min(count, MOST_ROWS), left + 22, bottom=20, top=20, right=right)
    axes = canvas.axes
    axes.set_axis_off()
    last = len(chart.orders) - 1
    axes.set(xlim=(-0.08, last + 0.08), ylim=(count - 0.5, -0.5))

    places = [{arm: place for place, arm in enumerate(order.labels)} for order in chart.orders]
    same: Segments = []
    moved: Segments = []
    for x, (before, after) in enumerate(pairwise(places)):
        for arm in (arm for arm in before if arm in after):
            (same if before[arm] == after[arm] else moved).append(((x, before[arm]), (x + 1, after[arm])))
    keys = _segments(axes, same, moved, ("same rank", "another rank"))
    for x, order in enumerate(chart.orders):
        axes.text(
            x, 1.02, order.title, transform=axes.get_xaxis_transform(), ha="center", va="bottom", color=QUIET
        )
        if not dense:
            axes.plot(
                [x] * len(order.labels), range(len(order.labels)), "o", color=COLOURS["plain"], markersize=4
            )
    for place in thinned(range(count), MOST_ROWS):
        rank = -(left + 20) / canvas.width
        axes.text(rank, place, str(place + 1), transform=axes.get_yaxis_transform(), va="center", color=QUIET)
        for edge, side, labels in ((-0.1, "right", edges[0]), (last + 0.1, "left", edges[1])):
            if place < len(labels):
                axes.text(edge, place, labels[place], ha=side, va="center")
    canvas.write(2, canvas.height - 15, "rank", color=QUIET)
    canvas.legend(keys)
    return canvas.plot(chart.alt, [f"{MOST_ROWS} of {count:,} ranks are named." * dense])


def _segments(axes: Axes, solid: Segments, dashed: Segments, labels: tuple[str, str]) -> Keys:
    """Draw what went as predicted and what did not, and give the keys to those that occur."""
    keys: Keys = []
    opacity = 0.8 if len(solid) + len(dashed) <= 40 else 0.45
    for segments, colour, dashes, label in (
        (solid, COLOURS["good"], (0, ()), labels[0]),
        (dashed, COLOURS["bad"], (0, (3.5, 1.6)), labels[1]),
    ):
        if segments:
            axes.add_collection(
                LineCollection(segments, colors=colour, linestyles=dashes, linewidths=1.1, alpha=opacity)
            )
            keys.append((Line2D([], [], color=colour, linestyle=dashes, linewidth=1.1), label))
    return keys
