"""Null arms: whether an arm that should show nothing shows the effect."""

from collections.abc import Iterator

from nullarm.report.render.charts import Forest, Row
from nullarm.report.render.content import conditions, figures
from nullarm.report.render.content.endpoints import overview
from nullarm.report.render.outline import Block, Figure, Paragraph, Section, aside, bullets, message
from nullarm.report.render.quantities import counted, interval_name, mean
from nullarm.report.render.spans import Tone, line, name, status
from nullarm.report.verdict import Comparison, EndpointResult, NullArm, Verdict

_MOST_TREATMENTS = 6
_STATUS: dict[str, tuple[str, Tone]] = {
    "clear": ("clear", "good"),
    "reproduces": ("reproduces the effect", "bad"),
    "untested": ("untested", "warn"),
}
_STOP = {
    True: status("triggered", "bad"),
    False: status("not triggered", "good"),
    None: status("not evaluated", "muted"),
}


def nulls(verdict: Verdict) -> Iterator[Block]:
    if not verdict.nulls:
        return
    yield aside("A null arm should show no effect. If it triggers a registered stop rule, the study is void.")
    charts = [*_stop_charts(verdict), *_effect_charts(verdict)]
    if charts:
        most = conditions.MOST_CHARTS
        caption = line(
            "Null arms beside the real effect.",
            " A null arm whose mean lies in a shaded zone meets that part of its stop rule."
            * any(chart.zone for chart in charts),
            f" The first {most} of {len(charts):,} plots are drawn." * (len(charts) > most),
        )
        yield Figure(charts[:most], caption)
    for arm, null in verdict.nulls.items():
        yield Section(line(name(arm), ": ", status(*_STATUS[null.status])), list(_null(null)))


def _null(null: NullArm) -> Iterator[Block]:
    if null.status == "untested":
        yield Paragraph(line("Untested is not passed: this arm rules nothing out."))
    if null.stop:
        yield conditions.conditions("stop rule", null.stop, _STOP)
    if null.endpoints:
        yield overview({key: (status(*_effect(each)), each) for key, each in null.endpoints.items()}, True)
    if null.unexplained or null.p_values:
        found = counted(len(null.unexplained), "unexplained result")
        yield Paragraph(line(f"{found} among {counted(null.p_values, 'p-value')} computed on this arm."))
    if unexplained := bullets(map(message, null.unexplained)):
        yield unexplained


def _effect(result: EndpointResult) -> tuple[str, Tone]:
    if result.passed is None:
        return "not tested", "muted"
    return ("significant", "bad") if result.passed else ("not significant", "plain")


def _stop_charts(verdict: Verdict) -> Iterator[Forest]:
    for arm, null in sorted(verdict.nulls.items(), key=lambda each: each[1].status != "reproduces"):
        for key, rule in null.stop.items():
            for each in rule.comparisons:
                note = "null arm, in the zone" if each.holds else "null arm"
                own = Row(arm, each.observed, each.values, tone="bad" if each.holds else "plain", note=note)
                rows = [*_treatments(verdict, arm, each), own]
                yield conditions.gauge(f"stop rule {key}", each, rows, "stop rule holds here", "bad")


def _treatments(verdict: Verdict, null: str, comparison: Comparison) -> list[Row]:
    """The real arms on the same axis, when the comparison reads one metric of the null arm."""
    metrics = verdict.arms[null].metrics if null in verdict.arms else {}
    observed = sorted(comparison.values)
    for metric, values in metrics.items():
        if observed and metric in comparison.text and sorted(values.values()) == observed:
            real = {
                arm: list(summary.metrics[metric].values())
                for arm, summary in verdict.arms.items()
                if summary.role in ("treatment", "noise-floor") and summary.metrics.get(metric)
            }
            return [
                Row(arm, mean(points), points, tone="good", note=verdict.arms[arm].role)
                for arm, points in list(real.items())[:_MOST_TREATMENTS]
            ]
    return []


def _effect_charts(verdict: Verdict) -> Iterator[Forest]:
    for key, real in verdict.endpoints.items():
        rows = [
            figures.row(arm, result.contrasts[0], f"null arm, {_effect(result)[0]}", _effect(result)[1])
            for arm, null in verdict.nulls.items()
            if (result := null.endpoints.get(key)) and result.contrasts
        ]
        if rows and real.contrasts:
            pair = real.contrasts[0]
            yield Forest(
                alt=f"Endpoint {key}: the real effect beside the same test on each null arm.",
                rows=[figures.row(pair.arm, pair, "real effect", "good"), *rows],
                axis=f"difference in {real.metric or 'value'} from {pair.against}",
                better=real.better,
                title=f"endpoint {key}",
                interval=interval_name(real),
            )
