"""What each plot shows, as plain data. `plots` draws it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from nullarm.report.render.spans import Tone
from nullarm.report.verdict import Interval

Better = Literal["lower", "higher"]


@dataclass(frozen=True)
class Slopes:
    """Arms from left to right, with a line for each seed."""

    alt: str
    values: Mapping[str, Mapping[int, float]]
    metric: str
    better: Better | None
    paired: bool = True  # Otherwise seeds mean nothing across arms, and get no lines.


@dataclass(frozen=True)
class Row:
    label: str
    estimate: float
    points: Sequence[float] = ()
    ci: Interval | None = None
    tone: Tone = "plain"
    note: str = ""  # Says in words what the tone says in colour.


@dataclass(frozen=True)
class Zone:
    """A shaded stretch of the axis. An end that is None runs to the edge of the plot."""

    low: float | None
    high: float | None
    label: str
    tone: Tone = "good"


@dataclass(frozen=True)
class Forest:
    """Estimates, their intervals and their per-seed values, a row each, against a reference line."""

    alt: str
    rows: Sequence[Row]
    axis: str
    reference: float = 0.0
    reference_label: str = "no difference"
    better: Better | None = None
    zone: Zone | None = None
    title: str = ""
    interval: str = "interval"
    unit: str = "one seed"  # What a dot stands for.


@dataclass(frozen=True)
class Order:
    title: str
    labels: Mapping[str, str]  # Each arm, best first, to what it is called in this order.


@dataclass(frozen=True)
class Ranks:
    """The same arms in several orders, best first. Lines cross where the orders disagree."""

    alt: str
    orders: Sequence[Order]


Chart = Slopes | Forest | Ranks
