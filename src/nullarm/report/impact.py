"""What an amendment touches: the work that it reruns, and whether it was made with results in sight."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nullarm.record.frozen import rows_altered
from nullarm.record.progress import Progress
from nullarm.report.reading import Reading
from nullarm.study.analysis import Series
from nullarm.study.task import Task


@dataclass(frozen=True)
class Impact:
    rerun: list[Task]  # Finished work that no longer counts, and is to be done again.
    added: list[Task]
    after_results: bool  # Results that it affects already existed.
    exploratory: bool  # And the verdict rests on them.


@dataclass(frozen=True)
class _Clause:
    """One registered statement, and the metrics that it bears on."""

    says: Any
    reads: list[Series]
    binding: bool = True


def impact(old: Progress, new: Progress, *, overruled: bool) -> Impact:
    finished, planned = {task.id: task for task in old.done}, {task.id for task in old.plan.tasks}
    now = {task.id: new.done.get(task) for task in new.plan.tasks}
    lost = [task for name, task in finished.items() if now.get(name) is not old.done[task]]
    seen = [Reading(old), Reading(new)]
    clauses = [dict(_clauses(reading)) for reading in seen]
    touched = [
        clause
        for name in clauses[0].keys() | clauses[1].keys()
        if len({repr(each[name].says) if name in each else None for each in clauses}) > 1
        for reading, each in zip(seen, clauses, strict=True)
        if (clause := each.get(name)) and _existed(reading, clause)
    ]
    read = {task for _, series in old.snapshot.analysis.wanted for task in series.tasks}
    rows_changed = rows_altered(old.snapshot.rows, new.snapshot.rows)
    binding = any(task.arm or task in read for task in lost) or any(clause.binding for clause in touched)
    return Impact(
        rerun=[task for task in new.plan.tasks if task.id in finished and task not in new.done],
        added=[task for task in new.plan.tasks if task.id not in planned and task not in new.done],
        after_results=bool(lost or touched or rows_changed or (overruled and finished)),
        exploratory=bool(binding or rows_changed or (overruled and finished)),
    )


def _existed(reading: Reading, clause: _Clause) -> bool:
    """For a clause on validity, which names no metric: whether any work that it bears on had finished."""
    return any(
        (metrics := reading.measures.of(task)) is not None and (not series.metric or series.metric in metrics)
        for series in clause.reads
        for task in series.tasks
    )


def _clauses(reading: Reading) -> Iterator[tuple[tuple[str, ...], _Clause]]:
    analysis, study, plan = reading.analysis, reading.study, reading.progress.plan
    everything = [analysis.series(name, "") for name in plan.arms]
    for name, arm in plan.arms.items():
        own = [analysis.series(name, "")]
        read = [series for _, series in analysis.wanted if series.tasks[-1].arm == name]
        yield ("seeds", name), _Clause(sorted(arm.seeds), read)
        yield ("validity", name), _Clause((sorted(arm.expect.items()), sorted(arm.varies), arm.role), own)
    for name, endpoint in study.endpoints.items():
        groups = [study.best[arm] for arm, _ in endpoint.reads() if arm in study.best]
        says = (endpoint, groups, endpoint.alpha or (study.alpha, study.correction))
        binding = endpoint.role == "confirmatory" or name in reading.holds.early_endpoints
        yield ("endpoint", name), _Clause(says, analysis.endpoint_reads(name), binding)
    conditions = {"gate": analysis.gates, "when": analysis.whens, "until": analysis.untils}
    for kind, named in conditions.items():
        for name, stated in named.items():
            yield (kind, name), _Clause(stated.expression.text.replace(" ", ""), analysis.reads(stated))
    for name, stated in analysis.stops.items():
        reads = [series for null in analysis.nulls for series in analysis.reads(stated, null)]
        yield ("stop", name), _Clause(stated.expression.text.replace(" ", ""), reads)
    for name, step in study.steps.items():
        if step.expect:
            yield ("step", name), _Clause(step.expect, [Series.over("", plan.families[name].tasks.values())])
    for name, best in study.best.items():
        members = analysis.groups[name]
        yield ("best", name), _Clause((best, members), [analysis.series(arm, best.by) for arm in members])
    decided = [series for when, _ in analysis.decisions if when for series in analysis.reads(when)]
    yield ("decisions",), _Clause(study.decisions, decided)
    yield ("divergence",), _Clause(study.divergence, everything)
    sealed = sorted(value.address for _, value, _ in plan.inputs() if value.sealed)
    yield ("seals",), _Clause(sealed, everything)
