"""Null arms: whether an arm that should show nothing shows the effect."""

from collections.abc import Iterator
from dataclasses import replace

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
            " A null arm whose mean lies in the shaded stop zone meets that part of its stop rule."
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
    return ("significant", "bad") if result.passed else ("not significant", "good")


def _stop_charts(verdict: Verdict) -> Iterator[Forest]:
    for arm, null in sorted(verdict.nulls.items(), key=lambda each: each[1].status != "reproduces"):
        for key, rule in null.stop.items():
            for each in rule.comparisons:
                tone: Tone = "bad" if each.holds else "good"
                own = Row(arm, each.observed, each.values, tone=tone, note="null arm")
                metric = _metric(verdict, arm, each)
                rows = [*_treatments(verdict, metric), own]
                chart = conditions.gauge(f"{key}: {each.text}", each, rows, "stop zone", "bad")
                yield replace(chart, axis=metric or "observed value")


def _metric(verdict: Verdict, null: str, comparison: Comparison) -> str:
    """The one metric of the null arm whose mean the comparison reads, if there is one."""
    metrics = verdict.arms[null].metrics if null in verdict.arms else {}
    observed = sorted(comparison.values)
    for metric, values in metrics.items():
        if observed and metric in comparison.text and sorted(values.values()) == observed:
            return metric
    return ""


def _treatments(verdict: Verdict, metric: str) -> list[Row]:
    rows = [
        Row(arm, mean(values.values()), list(values.values()), note=summary.role)
        for arm, summary in verdict.arms.items()
        if summary.role in ("treatment", "noise-floor") and (values := summary.metrics.get(metric))
    ]
    return rows[:_MOST_TREATMENTS]


def _effect_charts(verdict: Verdict) -> Iterator[Forest]:
    for key, real in verdict.endpoints.items():
        rows = [
            figures.row(arm, result.contrasts[0], f"null, {_effect(result)[0]}", _effect(result)[1])
            for arm, null in verdict.nulls.items()
            if (result := null.endpoints.get(key)) and result.contrasts
        ]
        if rows and real.contrasts:
            pair = real.contrasts[0]
            yield Forest(
                alt=f"Endpoint {key}: the real effect beside the same test on each null arm.",
                rows=[figures.row(pair.arm, pair, "real effect", "plain"), *rows],
                axis=f"difference in {real.metric or 'value'} from {pair.against}",
                better=real.better,
                title=f"endpoint {key}",
                interval=interval_name(real),
            )
