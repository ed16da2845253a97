"""Gates, stop rules and thresholds: what was observed, against its bound."""

from collections.abc import Iterator, Mapping, Sequence

from nullarm.report.render.charts import Forest, Row, Zone
from nullarm.report.render.outline import Block, Figure, Table, table
from nullarm.report.render.quantities import apart, number
from nullarm.report.render.spans import Line, Tone, joined, line, name, status
from nullarm.report.verdict import Comparison, Condition, Verdict

MOST_CHARTS = 8
_GATE = {
    True: status("passed", "good"),
    False: status("failed", "bad"),
    None: status("not evaluated", "muted"),
}


def gates(verdict: Verdict) -> Iterator[Block]:
    if verdict.gates:
        # Failures come first, so that no cut of a long list hides one.
        ordered = dict(sorted(verdict.gates.items(), key=lambda gate: gate[1].passed is not False))
        yield conditions("gate", ordered, _GATE)
        yield from figure([(key, each) for key, gate in ordered.items() for each in gate.comparisons])


def conditions(kind: str, found: Mapping[str, Condition], outcomes: Mapping[bool | None, Line]) -> Table:
    rows: list[list[str | Line]] = [
        [
            name(key),
            outcomes[condition.passed],
            name(condition.that),
            joined(map(_observed, condition.comparisons), "; "),
            number(condition.margin, signed=True),
        ]
        for key, condition in found.items()
    ]
    return table([kind, "outcome", "condition", "observed", "margin"], rows, numeric=[4])


def comparisons(found: Sequence[Comparison]) -> Table:
    rows: list[list[str | Line]] = [
        [name(each.text), status(*_holds(each)), _observed(each), number(each.margin, signed=True)]
        for each in found
    ]
    return table(["comparison", "outcome", "observed", "margin"], rows, numeric=[3])


def figure(found: Sequence[tuple[str, Comparison]]) -> Iterator[Figure]:
    """A chart for each comparison, given the name of the condition that holds it."""
    charts = []
    for key, each in found[:MOST_CHARTS]:
        word, tone = _holds(each)
        row = Row(
            "", each.observed, each.values, tone=tone, note=f"{apart(each.observed, each.bound)[0]}: {word}"
        )
        charts.append(gauge(key, each, [row], "holds here", "good"))
    caption = line(
        "The observed value against its bound. The margin is the distance between them, and is negative "
        "on the wrong side.",
        f" The first {MOST_CHARTS} of {len(found):,} comparisons are drawn." * (len(found) > MOST_CHARTS),
    )
    if charts:
        yield Figure(charts, caption)


def gauge(key: str, comparison: Comparison, rows: Sequence[Row], zone: str, tone: Tone) -> Forest:
    """`rows` against the comparison's bound, with the side on which it holds shaded and named."""
    bound, side = comparison.bound, comparison.operator[:1]
    sides = {"<": Zone(None, bound, zone, tone), ">": Zone(bound, None, zone, tone)}
    return Forest(
        alt=f"{comparison.text}: observed {_observed(comparison)}.",
        rows=rows,
        axis=comparison.text,
        reference=bound,
        reference_label=f"bound {apart(comparison.observed, bound)[1]}",
        zone=sides.get(side),
        title=key,
        unit="one seed or item",
    )


def _holds(comparison: Comparison) -> tuple[str, Tone]:
    return ("holds", "good") if comparison.holds else ("does not hold", "bad")


def _observed(comparison: Comparison) -> str:
    observed, bound = apart(comparison.observed, comparison.bound)
    return (
        f"{observed} {comparison.operator} {bound}"
        if comparison.holds
        else f"{observed}, not {comparison.operator} {bound}"
    )
