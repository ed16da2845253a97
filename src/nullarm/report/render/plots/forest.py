"""Estimates with their intervals and per-seed values, against a reference line."""

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from nullarm.report.render.charts import Forest, Row, Zone
from nullarm.report.render.plots.canvas import (
    COLOURS,
    LINE,
    MOST_ROWS,
    MOST_SEEDS,
    QUIET,
    WIDTH,
    Canvas,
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

_ROW = 34
_LONE_ROW = 108  # One difference stands beside its paired plot, and matches its height.
_SHADE = 0.11


def forest(chart: Forest) -> Plot:
    rows = chart.rows[:MOST_ROWS]
    labels = [folded(row.label, 100) for row in rows]
    left = extent(*labels) + 12
    lone = len(rows) == 1 and rows[0].ci is not None
    height = _LONE_ROW if lone else _ROW * len(rows) + 4
    bottom = 50 + LINE * bool(chart.better)
    canvas = Canvas(height, left, bottom, top=14 + 15 * bool(chart.title))
    axes = canvas.axes

    low, high = limits([value for value in _positions(chart) if drawable(value)], 0.1)
    mark(axes.xaxis, low, high, 5)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.set(xlim=(low, high), ylim=(len(rows) - 0.5, -0.6))
    for place, (row, label) in enumerate(zip(rows, labels, strict=True)):
        _row(axes, place, row, low, high)
        colour = COLOURS["muted" if row.tone == "muted" else "plain"]
        axes.text(
            -0.025, place, label, transform=axes.get_yaxis_transform(), ha="right", va="center", color=colour
        )
    if chart.zone:
        _zone(axes, chart.zone, low, high)
    if drawable(chart.reference):
        axes.axvline(chart.reference, color=QUIET, linewidth=0.8, linestyle=(0, (4, 2)), zorder=1)
        x = left + canvas.width * (chart.reference - low) / (high - low)
        half = extent(chart.reference_label) / 2
        x = min(max(x, half), WIDTH - half)
        canvas.write(x, bottom + height + 3, chart.reference_label, ha="center", color=QUIET, fontsize=8)

    middle = left + canvas.width / 2
    canvas.write(middle, bottom - 27, shortened(chart.axis, canvas.width + 20), ha="center")
    if chart.better:
        hint = {"lower": "← lower is better", "higher": "higher is better →"}[chart.better]
        canvas.write(middle, bottom - 27 - LINE, hint, ha="center", color=QUIET, fontsize=8)
    if chart.title:
        canvas.write(2, canvas.height - 10, shortened(chart.title, WIDTH - 30), fontweight="bold")
    canvas.legend(_keys(chart))

    most = max(len(row.points) for row in rows)
    notes = [
        f"The first {len(rows)} of {len(chart.rows):,} rows are drawn." * (len(rows) < len(chart.rows)),
        f"Dots are {MOST_SEEDS} evenly spaced quantiles of {most:,} values." * (most > MOST_SEEDS),
        undrawn(sum(not drawable(value) for row in rows for value in row.points or [row.estimate or 0.0])),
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
    return first if low is None else min(max(low, first), last), last if high is None else max(
        min(high, last), first
    )


def _bounded(row: Row) -> bool:
    return any(end is not None and drawable(end) for end in row.ci or ())


def _row(axes: Axes, place: int, row: Row, low: float, high: float) -> None:
    colour = COLOURS[row.tone]
    points = thinned(sorted(filter(drawable, row.points)), MOST_SEEDS)
    # Multiples of the golden ratio scatter neighbours evenly, and the same way every time.
    heights = [place + 0.16 + 0.18 * (index * 0.618 % 1) for index in range(len(points))]
    axes.plot(points, heights, "o", color=colour, alpha=0.45, markersize=3.6, markeredgewidth=0)
    if row.ci and _bounded(row):
        axes.plot(_ends(*row.ci, low, high), [place] * 2, color=colour, linewidth=1.8, solid_capstyle="butt")
    centre = (low + high) / 2
    if row.estimate is not None and drawable(row.estimate):
        centre = row.estimate
        face = "white" if row.tone == "muted" else colour
        axes.plot([centre], [place], "D", color=colour, markerfacecolor=face, markersize=4.5)
    share = (centre - low) / (high - low)
    side, nudge = ("left", -6) if share < 0.3 else ("right", 6) if share > 0.7 else ("center", 0)
    axes.annotate(
        row.note,
        (centre, place),
        (nudge, 6),
        textcoords="offset points",
        ha=side,
        fontsize=8,
        color=QUIET if row.tone in ("muted", "plain") else colour,
        annotation_clip=False,
    )


def _zone(axes: Axes, zone: Zone, low: float, high: float) -> None:
    axes.axvspan(*_ends(zone.low, zone.high, low, high), color=COLOURS[zone.tone], alpha=_SHADE, linewidth=0)


def _keys(chart: Forest) -> list[tuple[Artist, str]]:
    keys: list[tuple[Artist, str]] = []
    points = any(row.points for row in chart.rows)
    if points:
        dot = Line2D(
            [], [], marker="o", linestyle="", color=QUIET, alpha=0.5, markersize=3.6, markeredgewidth=0
        )
        keys.append((dot, chart.unit))
    bounded = any(map(_bounded, chart.rows))
    estimate = Line2D([], [], marker="D", color=QUIET, markersize=4.5, linestyle="-" if bounded else "")
    keys.append((estimate, f"mean, {chart.interval}" if bounded else "mean" if points else "observed"))
    if chart.zone:
        keys.append(
            (Patch(color=COLOURS[chart.zone.tone], alpha=_SHADE * 1.5, linewidth=0), chart.zone.label)
        )
    return keys
