"""The arms: which were picked, how they differed, and what they cost."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from nullarm.report.render.outline import Block, Paragraph, Table, table
from nullarm.report.render.quantities import aligned, counted, deviation, duration, mean, number
from nullarm.report.render.spans import Line, joined, line, name, names, prose, status
from nullarm.report.verdict import ArmSummary, Runs, Verdict

_MOST_ARM_COLUMNS = 3
_MOST_VALUES = 8
_MOST_METRICS = 8


def picks(verdict: Verdict) -> Iterator[Block]:
    for group, pick in verdict.best.items():
        among = f" among {counted(len(pick.scores), 'arm')}."
        best = {"lower": "lowest", "higher": "highest"}[pick.better]
        yield Paragraph(
            line(name(group), " is ", name(pick.arm), f", with the {best} ", name(pick.by), among)
        )
        sign = 1 if pick.better == "lower" else -1
        ranked = sorted(pick.scores.items(), key=lambda each: (math.isnan(each[1]), sign * each[1]))
        shown = aligned(pick.scores.values())
        rows: list[list[str | Line]] = [
            [name(arm), shown(score), status("picked", "good") if arm == pick.arm else ""]
            for arm, score in ranked
        ]
        if rows:
            yield table(["arm", name(pick.by), ""], rows, numeric=[1], detail=True)


def differences(verdict: Verdict) -> Iterator[Block]:
    found = sorted(verdict.differences, key=lambda difference: difference.declared)
    arms = list(dict.fromkeys(arm for difference in found for arm in difference.values))
    side_by_side = len(arms) <= _MOST_ARM_COLUMNS
    rows: list[list[str | Line]] = []
    for each in found:
        values = [each.values.get(arm, "") for arm in arms] if side_by_side else [_grouped(each.values)]
        why = prose(each.because)
        if not each.declared:
            why = joined([status("not declared", "bad"), why if each.because != "not declared" else ""], ": ")
        rows.append([name(each.fact), *values, why])
    if rows:
        yield table(["fact", *(map(name, arms) if side_by_side else [line("values")]), "why"], rows)


def arms(verdict: Verdict) -> Iterator[Block]:
    rows: list[list[str | Line]] = [
        [
            name(key),
            arm.role,
            joined(name(f"{setting}={_value(value)}") for setting, value in arm.settings.items()),
            f"{arm.finished:,} of {len(arm.seeds):,}",
            duration(arm.seconds),
            _reuse(arm),
        ]
        for key, arm in verdict.arms.items()
    ]
    if rows:
        yield table(["arm", "role", "settings", "runs", "compute", "reuse"], rows, numeric=[3, 4])
    if counts := joined([_counts("Runs", verdict.runs), _counts("Steps", verdict.steps)], " "):
        yield Paragraph(counts)
    if any(arm.metrics for arm in verdict.arms.values()):
        yield _metrics(verdict)
    if verdict.step_seconds:
        rows = [[name(step), duration(seconds)] for step, seconds in verdict.step_seconds.items()]
        yield table(["step", "compute"], rows, numeric=[1], detail=True)


def _grouped(values: Mapping[str, str]) -> Line:
    by_value: dict[str, list[str]] = {}
    for arm, value in values.items():
        by_value.setdefault(value, []).append(arm)
    groups = [line(value, " in ", names(arms, 4)) for value, arms in list(by_value.items())[:_MOST_VALUES]]
    rest = len(by_value) - len(groups)
    return joined([*groups, counted(rest, "other value") if rest else ""], "; ")


def _value(setting: Any) -> str:
    return setting if isinstance(setting, str) else json.dumps(setting, ensure_ascii=False, default=str)


def _reuse(arm: ArmSummary) -> Line:
    rescores = line("rescores ", name(arm.rescores)) if arm.rescores else ""
    return joined([rescores, line("shares work with ", names(arm.shared, 4)) if arm.shared else ""], "; ")


def _counts(kind: str, runs: Runs) -> str:
    counts = ", ".join(f"{count:,} {state}" for state, count in runs.model_dump().items() if count)
    return f"{kind}: {counts}." if counts else ""


def _metrics(verdict: Verdict) -> Table:
    """Every arm on the metrics that the endpoints read, and then on the others."""
    logged = dict.fromkeys(metric for arm in verdict.arms.values() for metric in arm.metrics)
    tested = {result.metric for result in verdict.endpoints.values()}
    metrics = sorted(logged, key=lambda metric: metric not in tested)[:_MOST_METRICS]
    rows: list[list[str | Line]] = [[name(arm)] for arm in verdict.arms]
    for metric in metrics:
        column = [arm.metrics.get(metric, {}).values() for arm in verdict.arms.values()]
        shown = aligned(map(mean, column))
        for row, values in zip(rows, column, strict=True):
            spread = number(deviation(values), 2)
            row.append((shown(mean(values)) if values else "") + (spread and f" ± {spread}"))
    cut = f" ({len(metrics)} of {len(logged):,} metrics)" * (len(logged) > len(metrics))
    untested = any(
        arm.role in ("context", "noise-floor") for arm in verdict.arms.values()
    )  # Shown only here.
    title = f"Mean ± standard deviation over seeds{cut}"
    return table(["arm", *map(name, metrics)], rows, range(1, len(metrics) + 1), title, detail=not untested)
