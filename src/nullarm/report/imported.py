"""Checks a results file's rows against the arms, seeds and metrics that the study registers."""

import math

from nullarm.errors import nearest, some
from nullarm.report.reading import Reading
from nullarm.rules.evidence import Problem


def missing_rows(reading: Reading, *, strict: bool) -> list[Problem]:
    """With `strict`, a column that no row has, or a value that is not finite, is an error."""
    study, rows = reading.study, reading.progress.snapshot.rows or {}
    source, arms = reading.analysis.source, reading.progress.plan.arms
    columns = {name for seeds in rows.values() for metrics in seeds.values() for name in metrics}
    gaps: dict[tuple[str, str], dict[int, None]] = {}
    for arm in arms.values():
        if absent := [seed for seed in arm.seeds if seed not in rows.get(arm.name, {})]:
            gaps[arm.name, "row"] = dict.fromkeys(absent)
    for place, series in reading.analysis.wanted:
        if strict and rows and series.metric not in columns:
            hint = nearest(series.metric, sorted(columns))
            raise source.error(place, f"{study.results} has no column of numbers `{series.metric}`. {hint}")
        for task in series.tasks:
            if (metrics := reading.measures.of(task)) is None:
                continue
            if series.metric not in metrics:
                gaps.setdefault((task.arm or "", f"`{series.metric}`"), {})[task.seed] = None
            elif strict and not math.isfinite(value := metrics[series.metric]) and study.divergence is None:
                raise source.error(
                    place,
                    f"{study.results} gives `{series.metric}` as {value} for {task.title}. "
                    "Mend the row or, if the "
                    "run diverged, register `divergence: worst`.",
                )
    problems = []
    for (name, what), seeds in gaps.items():
        strangers = rows.keys() - arms.keys() if name not in rows else set()
        listed = some((f"seed {seed}" for seed in seeds), 12)
        remedy = nearest(name, strangers, "Add what is missing; that needs no amendment.")
        problems.append(Problem("missing", f"{study.results} has no {what} for `{name}`, {listed}. {remedy}"))
    return problems


def unregistered_rows(reading: Reading) -> list[str]:
    arms, rows = reading.progress.plan.arms, reading.progress.snapshot.rows or {}
    registered = {(arm.name, seed) for arm in arms.values() for seed in arm.seeds}
    return [f"({arm}, seed {seed})" for arm in rows for seed in rows[arm] if (arm, seed) not in registered]
