"""An outline as GitHub-flavoured Markdown, escaped only where the text would otherwise be markup."""

import re
from collections.abc import Iterable, Iterator
from textwrap import indent

from nullarm.report.render.outline import (
    Block,
    Bullets,
    Item,
    Listing,
    Outline,
    Paragraph,
    Readout,
    Section,
    Table,
)
from nullarm.report.render.quantities import counted
from nullarm.report.render.spans import Line, Span, line

_MARKUP = re.compile(
    r"""[\\`*\[~$|\#]
    | (?<![^\W_])_ | _(?![^\W_])  # An underscore inside a word is no emphasis.
    | <(?!=?\ )
    | &(?=\#?\w+;)
    | :(?=//) | (?<=www)\. | (?<=\S)@  # Addresses that would become links.
    """,
    re.VERBOSE | re.IGNORECASE,
)
_OPENS_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+>]))")


def write(outline: Outline) -> str:
    question = [Paragraph(outline.question)] if outline.question else []
    blocks = [*question, *outline.lead, *outline.caveats, *outline.sections]
    return "\n\n".join([f"# {_inline(outline.title)}", *filter(None, _blocks(blocks, 2))]) + "\n"


def _blocks(blocks: Iterable[Block], level: int) -> Iterator[str]:
    for block in blocks:
        match block:
            case Section():
                yield f"{'#' * level} {_inline(block.title)}"
                yield from _blocks(block.blocks, level + 1)
            case Paragraph():
                yield _paragraph(block.text)
            case Bullets():
                yield "\n".join(map(_item, block.items))
            case Listing():
                yield _listing(block)
            case Readout():
                labels, values = zip(*block.entries, strict=True)
                yield _table(Table([*map(line, labels)], [[*map(line, values)]], [True] * len(labels)))
            case Table():
                yield _paragraph(block.title) + ":" if block.title else ""
                yield _table(block)
                yield f"And {counted(block.omitted, 'more row')}." if block.omitted else ""


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _span(span: Span, in_table: bool) -> str:
    if span.kind == "name":
        fence = _fence(span.text, 1)
        pad = " " if span.text.strip(" ") and {span.text[0], span.text[-1]} & {"`", " "} else ""
        return fence + pad + (span.text.replace("|", r"\|") if in_table else span.text) + pad + fence
    text = _MARKUP.sub(r"\\\g<0>", span.text)
    return f"**{text}**" if span.kind == "status" and span.tone != "muted" else text


def _inline(text: Line, in_table: bool = False) -> str:
    return "".join(_span(span, in_table) for span in text).strip()


def _paragraph(text: Line) -> str:
    return _OPENS_BLOCK.sub(r"\1\\", _inline(text))


def _item(item: Item) -> str:
    below = "\n" + indent(_listing(item.listing), "  ", lambda _: True) if item.listing else ""
    return f"- {_paragraph(item.text)}{below}"


def _listing(listing: Listing) -> str:
    body = "\n".join(listing.lines)
    fence = _fence(body, 3)
    return f"{fence}{'diff' if listing.diff else 'text'}\n{body}\n{fence}"


def _table(table: Table) -> str:
    head, *rows = ([_inline(cell, in_table=True) for cell in row] for row in [table.head, *table.rows])
    rule = ["--:" if numeric else "---" for numeric in table.numeric]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *rows])
