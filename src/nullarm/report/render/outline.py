"""What a report is made of, whatever it is written as. The terminal leaves out each `detail`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nullarm.report.render.charts import Chart
from nullarm.report.render.spans import Line, Tone, line, prose, split_lines, visible

if TYPE_CHECKING:
    from nullarm.report.render.plots.canvas import Plot

MOST_ROWS = 250


@dataclass(frozen=True)
class Paragraph:
    text: Line
    aside: bool = False  # It explains, and is set more quietly than what was found.
    detail: bool = False


@dataclass(frozen=True)
class Listing:
    """Lines to be shown as they are: a diff, or the end of a log."""

    lines: Sequence[str]
    diff: bool = False
    detail: bool = False

    def tone(self, text: str) -> Tone:
        if not self.diff:
            return "plain"
        if text.startswith(("+++", "---", "@@")):
            return "muted"
        return "good" if text.startswith("+") else "bad" if text.startswith("-") else "plain"


@dataclass(frozen=True)
class Item:
    text: Line
    listing: Listing | None = None


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Item]
    detail: bool = False


@dataclass(frozen=True)
class Readout:
    """A few labelled numbers."""

    entries: Sequence[tuple[str, str]]
    detail: bool = False


@dataclass(frozen=True)
class Table:
    head: Sequence[Line]
    rows: Sequence[Sequence[Line]]
    numeric: Sequence[bool]
    title: Line = ()
    omitted: int = 0  # Rows that did not fit.
    detail: bool = False


@dataclass(frozen=True)
class Figure:
    """Charts that share a caption. Only the HTML page draws them."""

    charts: Sequence["Chart | Plot"]
    caption: Line
    detail: bool = True


@dataclass(frozen=True)
class Section:
    title: Line
    blocks: Sequence["Block"]
    detail: bool = False


Block = Paragraph | Listing | Bullets | Readout | Table | Figure | Section


@dataclass(frozen=True)
class Outline:
    """`lead` and `caveats` stand with the verdict, ahead of the evidence in `sections`."""

    title: Line
    tone: Tone
    question: Line
    lead: Sequence[Block]
    caveats: Sequence[Section]
    sections: Sequence[Section]


def aside(*parts: str | Line, detail: bool = True) -> Paragraph:
    return Paragraph(line(*parts), aside=True, detail=detail)


def listing(text: str, diff: bool = False, detail: bool = False) -> Listing:
    return Listing([visible(part) for part in split_lines(text)], diff, detail)


def message(text: str, label: Line = ()) -> Item:
    """A message's first line is prose. What follows keeps its shape: a log, or lines to add."""
    first, *rest = split_lines(text.rstrip())
    return Item(line(label, prose(first)), listing("\n".join(rest)) if rest else None)


def section(title: str, blocks: Iterable[Block | None], detail: bool = False) -> list[Section]:
    """The section, or nothing when it would be empty."""
    kept = [block for block in blocks if block is not None]
    return [Section(line(title), kept, detail)] if kept else []


def bullets(items: Iterable[Item]) -> Bullets | None:
    kept = list(items)
    return Bullets(kept) if kept else None


def table(
    head: Sequence[str | Line],
    rows: Sequence[Sequence[str | Line]],
    numeric: Iterable[int] = (),
    title: str | Line = "",
    omitted: int = 0,
    detail: bool = False,
) -> Table:
    """A table without its empty columns. `numeric` gives the positions of the columns of numbers."""
    shown, numbers = rows[:MOST_ROWS], set(numeric)
    columns = [index for index in range(len(head)) if index == 0 or any(row[index] for row in shown)]
    return Table(
        head=[line(head[index]) for index in columns],
        rows=[[line(row[index]) for index in columns] for row in shown],
        numeric=[index in numbers for index in columns],
        title=line(title),
        omitted=omitted + len(rows) - len(shown),
        detail=detail,
    )
