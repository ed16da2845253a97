"""What all plots share: their look, their size, and the care that users' names and numbers need.

Margins are worked out from the labels' lengths, because a layout pass would cost more than the
drawing. Text stays text in the SVG, so the reader's browser finds the glyphs for any script.
"""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len, chop_cells

from nullarm.report.render.quantities import counted
from nullarm.report.render.spans import Tone, visible

T = TypeVar("T")
Keys = list[tuple[Artist, str]]  # The entries of a legend.

WIDTH = 330  # Lengths are in points.
CHARACTER = 5.0  # A generous mean width.
LINE = 11.0
MOST_SEEDS = 60
MOST_ROWS = 20
COLOURS: dict[Tone, str] = {
    "plain": "#1d2430",
    "good": "#0072b2",
    "bad": "#c85400",
    "warn": "#7d5c00",
    "muted": "#8b929d",
}
QUIET = "#5b6472"
HINTS = {"lower": "← lower is better", "higher": "higher is better →"}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "nullarm",
    "text.parse_math": False,
    "text.color": COLOURS["plain"],
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.edgecolor": "#aab0b9",
    "axes.labelcolor": COLOURS["plain"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": "#aab0b9",
    "ytick.color": "#aab0b9",
    "xtick.labelcolor": COLOURS["plain"],
    "ytick.labelcolor": COLOURS["plain"],
}


@dataclass(frozen=True)
class Plot:
    svg: bytes
    alt: str
    width: int
    height: int
    note: str  # What the plot leaves out.


@contextmanager
def house_style() -> Iterator[None]:
    """Our own look, whatever the user's matplotlibrc says."""
    with style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


class Canvas:
    """One set of axes, `height` tall, inside margins."""

    def __init__(self, height: float, left: float, bottom: float, top: float, right: float = 12) -> None:
        self.height = bottom + height + top
        self.width = WIDTH - left - right
        self.figure = Figure(figsize=(WIDTH / 72, self.height / 72))
        self.axes = self.figure.add_axes(
            (left / WIDTH, bottom / self.height, self.width / WIDTH, height / self.height)
        )

    def write(self, x: float, y: float, text: str, **look: Any) -> None:
        """Text at a place given in points from the bottom left corner."""
        self.figure.text(x / WIDTH, y / self.height, text, **look)

    def legend(self, entries: Keys) -> None:
        """A row of keys along the bottom edge."""
        if not entries:
            return
        self.figure.legend(
            [key for key, _ in entries],
            [label for _, label in entries],
            loc="lower center",
            ncols=len(entries),
            frameon=False,
            fontsize=8,
            labelcolor=QUIET,
            borderaxespad=0,
            handlelength=1.8,
            handletextpad=0.5,
            columnspacing=1.3,
        )

    def plot(self, alt: str, notes: Iterable[str]) -> Plot:
        out = io.BytesIO()
        self.figure.savefig(out, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
        return Plot(out.getvalue(), visible(alt), WIDTH, round(self.height), " ".join(filter(None, notes)))


def drawable(value: float) -> bool:
    """False for NaN, for infinities, and for values that would overflow an axis."""
    return abs(value) < 1e100


def undrawn(count: int) -> str:
    return f"Not drawn: {counted(count, 'value')} with no finite place on the axis." if count else ""


def thinned(items: Sequence[T], most: int) -> list[T]:
    """At most `most` items, evenly spaced, with the first and the last among them."""
    if len(items) <= most:
        return list(items)
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]


def limits(values: Sequence[float], pad: float) -> tuple[float, float]:
    low, high = min(values, default=0.0), max(values, default=0.0)
    size = max(abs(low), abs(high))
    if size < 1e-100:
        return -1.0, 1.0
    room = (high - low) * pad if high - low > size * 1e-12 else size / 10
    return low - room, high + room


def mark(axis: Axis, low: float, high: float, most: int) -> None:
    """Put round ticks on the axis, each with its whole value rather than an offset."""
    found = MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high)
    ticks = [0.0 if abs(tick) < (high - low) * 1e-9 else float(tick) for tick in found if low <= tick <= high]
    labels = [f"{tick:.13g}" for tick in ticks]
    if not any("e" in label for label in labels):
        decimals = max((len(label.partition(".")[2]) for label in labels), default=0)
        labels = [f"{tick:.{decimals}f}" if tick else "0" for tick in ticks]
    labels = [label.replace("-", "−") for label in labels]
    if most > 3 and sum(map(len, labels)) > 6 * most:
        mark(axis, low, high, 3)
    else:
        axis.set_ticks(ticks, labels)


def shortened(text: str, room: float) -> str:
    """A name on one line of `room` points. It loses its middle, since names often differ at their ends."""
    text, cells = visible(text), max(int(room / CHARACTER), 5)
    if cell_len(text) <= cells:
        return text
    head = chop_cells(text, (cells - 1) // 2)[0]
    return f"{head}…{chop_cells(text[::-1], cells // 2)[0][::-1]}"


def folded(text: str, room: float) -> str:
    """A name on at most two lines, broken at the separator nearest its middle."""
    text = visible(text)
    if extent(text) <= room:
        return text
    middle = len(text) // 2
    cuts = [index + 1 for index, character in enumerate(text[:-1]) if character in " ,/_-"]
    cut = min(cuts, key=lambda index: abs(index - middle), default=middle)
    return f"{shortened(text[:cut].rstrip(), room)}\n{shortened(text[cut:], room)}"


def extent(*labels: str) -> float:
    """The width of the widest line."""
    return CHARACTER * max((cell_len(part) for label in labels for part in label.split("\n")), default=0)
