"""The figure for each kind of test, with a caption that says how to read it."""

from collections.abc import Iterator

from nullarm.report.render.charts import Better, Chart, Forest, Order, Ranks, Row, Slopes, Zone
from nullarm.report.render.content import conditions
from nullarm.report.render.outline import Figure
from nullarm.report.render.quantities import counted, interval_name, number
from nullarm.report.render.spans import Tone, line, name
from nullarm.report.verdict import Contrast, EndpointResult, Ranking


def of_endpoint(result: EndpointResult) -> Iterator[Figure]:
    if result.ranking and result.ranking.observed:
        yield _ranks(result, result.ranking)
    elif result.comparisons:
        yield from conditions.figure([("", each) for each in result.comparisons])
    elif result.contrasts:
        yield {"trend": _ladder, "equivalence": _bands}.get(result.test, _paired)(result)


def direction(pair: Contrast, better: Better | None) -> tuple[str, Tone]:
    """Whether one arm of a trend improves on the arm before it."""
    gain = -pair.estimate if better == "lower" else pair.estimate
    if gain < 0:
        return "wrong way", "bad"
    if pair.wins == len(pair.differences):
        return "as predicted", "good"
    return ("mixed" if any(pair.differences) else "no change"), "plain"


def equivalence(pair: Contrast) -> tuple[str, Tone]:
    if pair.passed is None:
        return "not tested", "muted"
    return ("equivalent", "good") if pair.passed else ("not shown equivalent", "bad")


def row(label: str, pair: Contrast, note: str, tone: Tone) -> Row:
    return Row(label, pair.estimate, pair.differences, pair.ci, tone, note)


def _slopes(result: EndpointResult) -> list[Chart]:
    metric = result.metric or "value"
    alt = f"{metric} on each seed, in each arm."
    paired = bool(result.contrasts[0].differences)
    return [Slopes(alt, result.values, metric, result.better, paired)] if any(result.values.values()) else []


def _paired(result: EndpointResult) -> Figure:
    pair = result.contrasts[0]
    wins = "" if pair.wins is None else f"better on {pair.wins:,} of {counted(len(pair.differences), 'seed')}"
    axis = f"difference in {result.metric or 'value'}"
    differences = Forest(
        alt=f"The {axis}, {pair.arm} minus {pair.against}: the mean is {number(pair.estimate)}.",
        rows=[row("", pair, wins, "plain")],
        axis=axis,
        better=result.better,
        title=f"{pair.arm} minus {pair.against}",
        interval=interval_name(result),
    )
    ordered = {arm: result.values[arm] for arm in (pair.against, pair.arm) if arm in result.values}
    caption = line(
        "Each line joins the two runs of one seed."
        if pair.differences
        else "The arms are not paired by seed.",
        " The second plot shows ",
        name(pair.arm),
        " minus ",
        name(pair.against),
        " on each seed, and the mean of those differences."
        if pair.differences
        else ", as a difference of means.",
    )
    return Figure([*_slopes(result.model_copy(update={"values": ordered})), differences], caption)


def _ladder(result: EndpointResult) -> Figure:
    changes = Forest(
        alt="The change from each arm to the next, with its interval.",
        rows=[
            row(f"{pair.against} → {pair.arm}", pair, *direction(pair, result.better))
            for pair in result.contrasts
        ],
        axis=f"change in {result.metric or 'value'}",
        reference_label="no change",
        better=result.better,
        interval=interval_name(result),
    )
    caption = line(
        "Each arm was predicted to be better than the one on its left; a line follows one seed through "
        "them. The second plot shows the change between adjacent arms. A trend can pass although some "
        "of these go the wrong way."
    )
    return Figure([*_slopes(result), changes], caption)


def _bands(result: EndpointResult) -> Figure:
    against, margin = result.contrasts[0].against, result.margin
    bands = Forest(
        alt=f"Each arm's difference from {against}, with its interval and the band of equivalence.",
        rows=[row(pair.arm, pair, *equivalence(pair)) for pair in result.contrasts],
        axis=f"difference in {result.metric or 'value'} from {against}",
        better=result.better,
        zone=None if margin is None else Zone(-margin, margin, f"margin ±{number(margin)}"),
        interval=interval_name(result),
    )
    caption = line(
        "An arm is equivalent to ",
        name(against),
        " when its whole interval lies inside the shaded band. Arms are tested from the top down, until "
        "one fails.",
        " Grey arms were not reached: they are described, not tested."
        * any(pair.passed is None for pair in result.contrasts),
    )
    return Figure([bands], caption)


def _ranks(result: EndpointResult, ranking: Ranking) -> Figure:
    arm_of = {twin: arm for arm, twin in ranking.counterparts.items()}
    orders = [
        Order("observed", {arm: arm for arm in ranking.observed}),
        Order("counterparts", {arm_of.get(twin, twin): twin for twin in ranking.against}),
    ]
    caption = "Arms from best to worst. A line follows one arm, so lines cross where two orders disagree."
    if ranking.predicted:
        orders.insert(0, Order("predicted", {arm: arm for arm in ranking.predicted}))
        caption += " Tau-b measures agreement with the counterparts, not with the prediction."
    alt = "The order of the arms, beside the orders that it is compared with."
    return Figure([Ranks(alt, orders)], line(caption))
