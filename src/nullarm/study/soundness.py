"""Refuses an analysis that could not mean what it says."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nullarm.errors import nearest, some
from nullarm.study.source import Place

if TYPE_CHECKING:
    from nullarm.study.analysis import Analysis


def check_arms(analysis: Analysis) -> None:
    """Every arm that is named exists, and paired arms have the same seeds."""
    source, known = analysis.source, [*analysis.plan.arms, *analysis.groups]
    for name, members in analysis.groups.items():
        if name in analysis.plan.arms or name in analysis.study.steps:
            raise source.error(("best", name), f"`{name}` is also an arm or a step. Rename one.")
        _check_paired(analysis, members, ("best", name, "of"))
    for name, endpoint in analysis.study.endpoints.items():
        for arm, _ in endpoint.reads():
            if arm not in known:
                place = _naming(analysis, name, arm)
                raise source.error(place, f"unknown arm `{arm}`. {nearest(arm, known)}")
        _check_paired(analysis, endpoint.paired_arms(), ("endpoints", name))


def check_picks(analysis: Analysis) -> None:
    """The best of a group is not confirmed on the metric that it was picked by."""
    picked_by = {(name, best.by) for name, best in analysis.study.best.items()}
    for name, endpoint in analysis.study.endpoints.items():
        reads = set(endpoint.reads())
        if stated := analysis.thresholds.get(name):
            reads = {(head, ".".join(path)) for head, *path in stated.expression.references.values()}
        for arm, metric in reads & picked_by if endpoint.role == "confirmatory" else ():
            message = f"`{arm}` is picked on `{metric}`, which flatters it there. Test another metric."
            raise analysis.source.error(_naming(analysis, name, arm), message)


def check_nulls(analysis: Analysis) -> None:
    """Each stop rule has a null arm, and each null arm has something that tests it."""
    source, endpoints = analysis.source, analysis.study.endpoints
    if analysis.stops and not analysis.nulls:
        raise source.error(["stop"], "a stop rule needs an arm with `role: null`.")
    if analysis.stops or not analysis.nulls:
        return
    read = [series for name in endpoints for series in analysis.endpoint_reads(name)]
    for null in set(analysis.nulls) - {task.arm for series in read for task in series.tasks}:
        if all(endpoints[name].role != "confirmatory" for name in analysis.null_tests(null)):
            raise source.error(
                analysis.plan.arms[null].place,
                "nothing would test this null arm. Give it the seeds of a confirmatory `sign`, `t` or "
                "`permutation` endpoint, or register a rule such as `stop: {shown: null.loss < 2}`.",
            )


def _check_paired(analysis: Analysis, arms: list[str], place: Place) -> None:
    for arm in arms:
        if arm in analysis.plan.arms and analysis.plan.arms[arm].role == "context":
            raise analysis.source.error(place, f"`{arm}` is context only, outside the paired tests.")
        if odd := set(analysis.seeds(arm)) ^ set(analysis.seeds(arms[0])):
            message = f"`{arms[0]}` and `{arm}` are paired, but only one has seed {some(sorted(odd))}."
            raise analysis.source.error(place, message)


def _naming(analysis: Analysis, endpoint: str, arm: str) -> Place:
    """The endpoint's key that names an arm."""
    stated = analysis.source.data["endpoints"][endpoint]
    keys = [key for key, value in stated.items() if arm in (value if isinstance(value, list) else [value])]
    return ("endpoints", endpoint, *keys[:1])
