"""Each endpoint: its rule, how it came out, and the numbers behind that."""

from collections.abc import Iterator, Mapping

from nullarm.report.render.content import conditions, figures
from nullarm.report.render.content.seeds import per_seed
from nullarm.report.render.outline import Block, Paragraph, Readout, Section, Table, aside, table
from nullarm.report.render.quantities import aligned, interval, interval_name, number, p_value
from nullarm.report.render.spans import Line, Tone, line, name, prose, status
from nullarm.report.verdict import EndpointResult, Outcome, Ranking, Verdict

OUTCOME_TONES: dict[Outcome, Tone] = {
    "supported": "good",
    "not-supported": "plain",
    "incomplete": "warn",
    "void": "bad",
}
_ESTIMATES = {"trend": "mean Spearman", "rank-agreement": "Kendall tau-b", "threshold": "estimate"}
_FEW = 3


def endpoints(verdict: Verdict) -> Iterator[Block]:
    results, counts = verdict.endpoints, verdict.verdict != "void"
    if not counts and any(map(_was_read, results.values())):
        yield aside("The study is void, so nothing below supports its claim.", detail=False)
    if len(results) > _FEW:
        yield overview({key: (_outcome(result, counts), result) for key, result in results.items()}, True)
    for key, result in results.items():
        title = line(name(key), ": ", _outcome(result, counts))
        yield Section(title, list(_endpoint(result, brief=len(results) > _FEW)))
    if any(result.p is not None for result in results.values()):
        yield aside("Each p is one-sided, and unadjusted unless it says otherwise. Intervals are two-sided.")


def original(verdict: Verdict) -> Iterator[Block]:
    if (before := verdict.original) is None:
        return
    outcome = status(before.verdict, OUTCOME_TONES[before.verdict])
    decisive = [each.passed for each in before.endpoints.values() if each.role == "confirmatory"]
    if before.verdict == "not-supported" and None in decisive and False not in decisive:
        yield Paragraph(line("Without the late change, the registered test cannot be read."))
    else:
        yield Paragraph(line("Without the late change, the verdict is ", outcome, "."))
    if before.endpoints:
        counts = before.verdict != "void"
        yield overview({key: (_outcome(result, counts), result) for key, result in before.endpoints.items()})
    for key, result in before.endpoints.items():
        yield aside(name(key), ": ", prose(result.rule))


def overview(results: Mapping[str, tuple[Line, EndpointResult]], detail: bool = False) -> Table:
    """A row for each endpoint, given the words for its outcome."""
    levels = {interval_name(result) for _, result in results.values() if interval(result.ci)}
    shared = levels.pop() if len(levels) == 1 else ""
    rows: list[list[str | Line]] = [
        [
            name(key),
            outcome,
            number(result.estimate),
            interval(result.ci),
            interval_name(result).removesuffix("interval").strip()
            if interval(result.ci) and not shared
            else "",
            p_value(result.p, result.alpha),
            _adjusted(result),
        ]
        for key, (outcome, result) in results.items()
    ]
    head = ["endpoint", "outcome", "estimate", shared or "interval", "level", "p", "adjusted p"]
    return table(head, rows, numeric=[2, 3, 5, 6], detail=detail)


def _adjusted(result: EndpointResult) -> str:
    shares_alpha = result.correction or result.p_adjusted != result.p
    return p_value(result.p_adjusted, result.alpha) if shares_alpha else ""


def _was_read(result: EndpointResult) -> bool:
    return result.passed is not None or result.estimate is not None or result.ranking is not None


def _outcome(result: EndpointResult, counts: bool) -> Line:
    if result.passed is None:
        return status("estimate only" if _was_read(result) else "not read", "muted")
    word = "passed" if result.passed else "not passed"
    if result.role == "descriptive":
        return status(f"{word} (descriptive)", "muted")
    return status(word, ("good" if result.passed else "bad") if counts else "muted")


def _endpoint(result: EndpointResult, brief: bool) -> Iterator[Block]:
    yield aside("Rule: ", prose(result.rule), detail=brief)
    yield Paragraph(prose(result.summary))
    if entries := _readout(result):
        yield Readout(entries)
    yield from figures.of_endpoint(result)
    if result.comparisons:
        yield conditions.comparisons(result.comparisons)
    if result.contrasts and result.test == "trend":
        yield _adjacent(result)
    if result.contrasts and result.test == "equivalence":
        yield _sequence(result)
    if result.ranking:
        yield _ranking(result.ranking)
    if any(result.values.values()):
        yield per_seed(result, detail=brief)


def _readout(result: EndpointResult) -> list[tuple[str, str]]:
    adjusted = f"{result.correction.capitalize()}-adjusted p" if result.correction else "adjusted p"
    entries = [
        (_ESTIMATES.get(result.test, "mean difference"), number(result.estimate)),
        (interval_name(result), interval(result.ci)),
        ("p", p_value(result.p, result.alpha)),
        (adjusted, _adjusted(result)),
        ("alpha", "" if result.p is None else number(result.alpha)),
        ("monotone", {True: "yes", False: "no", None: ""}[result.monotone]),
    ]
    return [(label, value) for label, value in entries if value]


def _adjacent(result: EndpointResult) -> Table:
    rows: list[list[str | Line]] = [
        [
            name(pair.against),
            name(pair.arm),
            number(pair.estimate, signed=True),
            interval(pair.ci),
            "" if pair.wins is None else f"{pair.wins} of {len(pair.differences)}",
            status(*figures.direction(pair, result.better)),
        ]
        for pair in result.contrasts
    ]
    head = ["from", "to", "mean change", interval_name(result), "seeds better", "direction"]
    return table(head, rows, numeric=[2, 3, 4], title="Adjacent arms")


def _sequence(result: EndpointResult) -> Table:
    rows: list[list[str | Line]] = [
        [
            name(pair.arm),
            number(pair.estimate, signed=True),
            interval(pair.ci),
            p_value(pair.p, result.alpha),
            status(*figures.equivalence(pair)),
        ]
        for pair in result.contrasts
    ]
    head = ["arm", "mean difference", interval_name(result), "p", "outcome"]
    title = line("Against ", name(result.contrasts[0].against), ", in testing order")
    return table(head, rows, numeric=[1, 2, 3], title=title)


def _ranking(ranking: Ranking) -> Table:
    shown = aligned(value for pair in ranking.means.values() for value in pair)
    theirs = {arm: str(rank) for rank, arm in enumerate(ranking.against, 1)}
    predicted = {arm: str(rank) for rank, arm in enumerate(ranking.predicted or [], 1)}
    rows: list[list[str | Line]] = []
    for rank, arm in enumerate(ranking.observed, 1):
        own, other = map(shown, ranking.means[arm]) if arm in ranking.means else ("", "")
        twin = ranking.counterparts[arm]
        beside = name(twin) if twin != arm else ""
        rows.append([name(arm), own, str(rank), predicted.get(arm, ""), beside, other, theirs.get(twin, "")])
    head = ["arm", "mean", "rank", "predicted rank", "counterpart", "counterpart's mean", "its rank"]
    return table(head, rows, numeric=[1, 2, 3, 5, 6], title="Ranks, best first")
