"""An outline without its details, for a terminal or a pipe.

On a terminal, lines break between words. In a pipe they never break, so that `grep` finds them whole.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from nullarm.report.render.outline import Block, Bullets, Listing, Outline, Paragraph, Readout, Section, Table
from nullarm.report.render.quantities import counted
from nullarm.report.render.spans import Line, Span, Tone, visible

_MOST_ROWS = 12
_GAP = "  "
_COLOURS: dict[Tone, str] = {"plain": "", "good": "green", "bad": "red", "warn": "yellow", "muted": "dim"}
_ASCII = str.maketrans({"−": "-", "±": "+/-", "→": "->", "≤": "<=", "≥": ">=", "…": "..."})


@dataclass(frozen=True)
class Screen:
    outline: Outline
    path: str | None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for text in self._lines(options.max_width if console.is_terminal else None):
            text.rstrip()
            if options.ascii_only and not text.plain.isascii():
                text = Text(text.plain.translate(_ASCII).encode("ascii", "backslashreplace").decode())
            yield from Text.assemble(text).render(console, end="\n")

    def _lines(self, width: int | None) -> Iterator[Text]:
        outline = self.outline
        yield _styled(outline.title, "bold")
        if outline.question:
            yield from _wrapped(_styled(outline.question, "italic"), width)
        yield from _blocks(outline.lead, width, "")
        for section in [*outline.caveats, *outline.sections]:
            if not section.detail:
                yield Text()
                yield from _blocks([section], width, "")
        if self.path:
            yield Text()
            yield Text(f"Report: {visible(self.path)}")


def _blocks(blocks: Iterable[Block], width: int | None, indent: str) -> Iterator[Text]:
    for block in blocks:
        if block.detail:
            continue
        match block:
            case Section():
                yield from _wrapped(_styled(block.title, "bold"), width, indent)
                yield from _blocks(block.blocks, width, indent + _GAP)
            case Paragraph():
                yield from _wrapped(_styled(block.text, "dim" if block.aside else ""), width, indent)
            case Bullets():
                for item in block.items:
                    yield from _wrapped(_styled(item.text), width, indent + "- ")
                    yield from _blocks([item.listing] if item.listing else [], width, indent + _GAP)
            case Listing():
                yield from (Text(indent + text) for text in block.lines)
            case Readout():
                entries = (Text.assemble(f"{label} ", (value, "bold")) for label, value in block.entries)
                yield from _wrapped(Text(", ").join(entries), width, indent)
            case Table():
                yield from _table(block, width, indent)


def _style(span: Span) -> str:
    return {"words": "", "name": "cyan", "status": f"bold {_COLOURS[span.tone]}"}[span.kind]


def _styled(text: Line, style: str = "") -> Text:
    parts = ((f"`{span.text}`" if span.quoted else span.text, _style(span)) for span in text)
    return Text.assemble(*parts, style=style)


def _wrapped(text: Text, width: int | None, prefix: str | Text = "") -> Iterator[Text]:
    """`text` after `prefix`, with later lines hanging under it. A long word, such as a path, stays whole."""
    hang = cell_len(str(prefix))
    breaks, used = [], 0
    for word in re.finditer(r"\S+\s*", text.plain):
        if width and used and hang + used + cell_len(word[0].rstrip()) > width:
            breaks.append(word.start())
            used = 0
        used += cell_len(word[0])
    for index, part in enumerate(text.divide(breaks)):
        yield Text.assemble(" " * hang if index else prefix, part)


def _table(table: Table, width: int | None, indent: str) -> Iterator[Text]:
    head = [_styled(cell, "dim") for cell in table.head]
    rows = [[_styled(cell) for cell in row] for row in table.rows[:_MOST_ROWS]]
    widths = [max(cell.cell_len for cell in column) for column in zip(head, *rows, strict=True)]
    before_last = len(indent) + sum(widths[:-1]) + len(_GAP) * (len(widths) - 1)
    if width is None or before_last + min(widths[-1], 24) <= width:
        for row in [head, *rows]:
            *first, last = map(_padded, row, widths, table.numeric)
            last.rstrip()
            prefix = Text.assemble(indent, *(Text.assemble(cell, _GAP) for cell in first))
            yield from _wrapped(last, width, prefix)
    else:
        # Too wide for columns: each row becomes a sentence that names its cells.
        for row in rows:
            named = (Text.assemble(label, ": ", cell) for label, cell in zip(head, row, strict=True) if cell)
            yield from _wrapped(Text("; ").join(named), width, indent + "- ")
    if omitted := table.omitted + len(table.rows) - len(rows):
        yield Text(f"{indent}and {counted(omitted, 'more row')} in the full report", "dim")


def _padded(cell: Text, width: int, numeric: bool) -> Text:
    space = " " * (width - cell.cell_len)
    return Text.assemble(space, cell) if numeric else Text.assemble(cell, space)
