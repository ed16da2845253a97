"""What the journal holds: sealed inputs, amendments and the registration. And where the work ran."""

from collections.abc import Iterator

from nullarm.report.render.outline import Block, Bullets, Item, Paragraph, Section, aside, listing, table
from nullarm.report.render.quantities import counted, date
from nullarm.report.render.spans import Line, joined, line, name, names, prose, status
from nullarm.report.verdict import Amendment, Verdict


def seals(verdict: Verdict) -> Iterator[Block]:
    rows: list[list[str | Line]] = [
        [
            name(key),
            prose(seal.until),
            date(seal.unsealed_at) if seal.unsealed_at else "still sealed",
            f"{seal.openings:,}",
            status(f"{seal.early:,}", "bad") if seal.early else "0",
        ]
        for key, seal in verdict.seals.items()
    ]
    if rows:
        yield table(["input", "sealed until", "unsealed", "openings", "early"], rows, numeric=[3, 4])
        yield aside("Seals guard against mistakes, not against the machine's owner.", detail=False)


def amendments(verdict: Verdict) -> Iterator[Block]:
    for amendment in verdict.amendments:
        late = amendment.after_results
        when = status("after results existed", "warn") if late else status("before results existed", "muted")
        blocks: list[Block] = [Paragraph(line("Why: ", prose(amendment.why)))]
        if effects := _effects(amendment):
            blocks.append(Paragraph(effects))
        if amendment.diff.strip():
            blocks.append(listing(amendment.diff, diff=True, detail=True))
        yield Section(line(date(amendment.at), ": ", when), blocks)


def hardware(verdict: Verdict) -> Iterator[Block]:
    if verdict.hardware:
        yield Bullets([Item(line(device)) for device in verdict.hardware])
    if len(verdict.hardware) > 1:
        yield aside("Hardware is reported, not matched between arms.")


def registration(verdict: Verdict) -> Iterator[Block]:
    when = f"Registered {date(verdict.registered_at)}." if verdict.registered_at else ""
    digest = (
        line("The journal begins with hash ", name(verdict.registration), ".") if verdict.registration else ""
    )
    if when or digest:
        yield Paragraph(joined([when, digest], " "))


def _effects(amendment: Amendment) -> Line:
    redo, accept = amendment.redo, amendment.accept
    overrides = joined(
        [
            f"kept {counted(amendment.kept, 'result')} that it would have rerun" if amendment.kept else "",
            line("redo ", names(redo, len(redo))) if redo else "",
            line("accept a difference in ", names(accept, len(accept))) if accept else "",
        ],
        "; ",
    )
    rerun = f"It called for {counted(amendment.rerun, 'rerun')}." if amendment.rerun else ""
    return joined([rerun, line(status("Overrides:", "warn"), " ", overrides, ".") if overrides else ""], " ")
