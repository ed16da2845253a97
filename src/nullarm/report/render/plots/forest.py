"""Estimates with their intervals and per-seed values, against a reference line."""

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from nullarm.report.render.charts import Forest, Row, Zone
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

_ROW = 30
_LONE_ROW = 108  # One difference stands beside its paired plot, and matches its height.
_SHADE = 0.11


def forest(chart: Forest) -> Plot:
    rows = chart.rows[:MOST_ROWS]
    labels = [folded(row.label, 105) for row in rows]
    left = max(extent(*labels), 0.8 * extent(*(row.note for row in rows if row.label))) + 12
    lone = len(rows) == 1 and rows[0].ci is not None
    height = _LONE_ROW if lone else (_ROW + LINE * any("\n" in label for label in labels)) * len(rows) + 8
    bottom = 50 + LINE * bool(chart.better)
    canvas = Canvas(height, left, bottom, top=14 + 15 * bool(chart.title))
    axes = canvas.axes

    low, high = limits([value for value in _positions(chart) if drawable(value)], 0.1)
    mark(axes.xaxis, low, high, 6 if canvas.width > 190 else 4)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.set(xlim=(low, high), ylim=(len(rows) - 0.5, -0.5))

    def centred(value: float, y: float, text: str, colour: str) -> None:
        """Small text over a value, moved in from the edge if it must be."""
        half = 0.4 * extent(text) + 2
        x = min(max(left + canvas.width * (value - low) / (high - low), half), WIDTH - half)
        backing = None if chart.zone else {"facecolor": "white", "linewidth": 0, "pad": 0.5}
        canvas.write(x, y, text, ha="center", color=colour, fontsize=8, bbox=backing)

    for place, (row, label) in enumerate(zip(rows, labels, strict=True)):
        _row(axes, place, row, low, high)
        y = bottom + height * (1 - (place + 0.5) / len(rows))
        colour = QUIET if row.tone in ("muted", "plain") else COLOURS[row.tone]
        if label:
            y -= LINE / 2 * label.count("\n")
            ink = QUIET if row.tone == "muted" else COLOURS["plain"]
            canvas.write(left - 7, y - 1, label, ha="right", va="bottom", color=ink)
            canvas.write(left - 7, y - 9, row.note, ha="right", color=colour, fontsize=8)
        else:
            centred(row.estimate if drawable(row.estimate) else (low + high) / 2, y + 8, row.note, colour)
    if chart.zone:
        _zone(axes, chart.zone, low, high)
    if drawable(chart.reference):
        axes.axvline(chart.reference, color=QUIET, linewidth=0.8, linestyle=(0, (4, 2)), zorder=1)
        centred(chart.reference, bottom + height + 3, chart.reference_label, QUIET)

    axis = shortened(chart.axis, WIDTH - 20)
    middle = min(left + canvas.width / 2, WIDTH - extent(axis) / 2)
    canvas.write(middle, bottom - 27, axis, ha="center")
    if chart.better:
        canvas.write(middle, bottom - 27 - LINE, HINTS[chart.better], ha="center", color=QUIET, fontsize=8)
    if chart.title:
        canvas.write(2, canvas.height - 10, shortened(chart.title, WIDTH - 30), fontweight="bold")
    canvas.legend(_keys(chart))

    most = max(len(row.points) for row in rows)
    notes = [
        f"The first {len(rows)} of {len(chart.rows):,} rows are drawn." * (len(rows) < len(chart.rows)),
        f"Dots are {MOST_SEEDS} evenly spaced quantiles of {most:,} values." * (most > MOST_SEEDS),
        undrawn(sum(not drawable(value) for row in rows for value in row.points or [row.estimate])),
    ]
    return canvas.plot(chart.alt, notes)


def _positions(chart: Forest) -> list[float]:
    """Everything that the axis must reach."""
    found = [chart.reference, *((chart.zone.low, chart.zone.high) if chart.zone else ())]
    for row in chart.rows[:MOST_ROWS]:
        found += [row.estimate, *row.points, *(row.ci or ())]
    return [value for value in found if value is not None]


def _ends(low: float | None, high: float | None, first: float, last: float) -> tuple[float, float]:
    """An interval, with its unbounded ends at the edges of the axis."""
    start, end = first if low is None else low, last if high is None else high
    return min(max(start, first), last), min(max(end, first), last)


def _bounded(row: Row) -> bool:
    return any(end is not None and drawable(end) for end in row.ci or ())


def _row(axes: Axes, place: int, row: Row, low: float, high: float) -> None:
    colour = COLOURS[row.tone]
    points = thinned(sorted(filter(drawable, row.points)), MOST_SEEDS)
    # Multiples of the golden ratio scatter neighbours evenly, and the same way every time.
    heights = [place + 0.19 + 0.18 * (index * 0.618 % 1) for index in range(len(points))]
    axes.plot(points, heights, "o", color=colour, alpha=0.45, markersize=3.6, markeredgewidth=0)
    if row.ci and _bounded(row):
        axes.plot(_ends(*row.ci, low, high), [place] * 2, "|-", color=colour, linewidth=1.5, markersize=8)
    if drawable(row.estimate):
        face = "white" if row.tone == "muted" else colour
        axes.plot([row.estimate], [place], "D", color=colour, markerfacecolor=face, markersize=4)


def _zone(axes: Axes, zone: Zone, low: float, high: float) -> None:
    axes.axvspan(*_ends(zone.low, zone.high, low, high), color=COLOURS[zone.tone], alpha=_SHADE, linewidth=0)


def _keys(chart: Forest) -> Keys:
    keys: Keys = []
    points = any(row.points for row in chart.rows)
    if points:
        dot = Line2D(
            [], [], marker="o", linestyle="", color=QUIET, alpha=0.5, markersize=3.6, markeredgewidth=0
        )
        keys.append((dot, chart.unit))
    bounded = any(map(_bounded, chart.rows))
    estimate = Line2D([], [], marker="D", color=QUIET, markersize=4.5, linestyle="-" if bounded else "")
    if any(drawable(row.estimate) for row in chart.rows):
        keys.append((estimate, f"mean, {chart.interval}" if bounded else "mean" if points else "observed"))
    if chart.zone:
        keys.append(
            (Patch(color=COLOURS[chart.zone.tone], alpha=_SHADE * 1.5, linewidth=0), chart.zone.label)
        )
    return keys
