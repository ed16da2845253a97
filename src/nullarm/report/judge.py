"""From a study's progress to its verdict."""

from itertools import pairwise

from nullarm.errors import some
from nullarm.record.progress import Progress
from nullarm.record.snapshot import Snapshot
from nullarm.report import summary
from nullarm.report.imported import missing_rows
from nullarm.report.reading import Reading
from nullarm.report.validity import breaches, null_arms, reproductions
from nullarm.report.verdict import EndpointResult, Original, Outcome, Verdict
from nullarm.rules.evidence import Problem

MOST_FAILURES = 5  # Shown with their logs.


def judge(progress: Progress, *, pilot: bool = False) -> Verdict:
    reading = Reading(progress, pilot=pilot)
    verdict = _decide(reading)
    summary.describe(verdict, reading)
    if (baseline := _baseline(progress)) is not None:
        original = _decide(Reading(baseline), strict=False)
        verdict.exploratory = True
        verdict.notes += [
            f"`{name}` was sealed under the original rule, and an amendment removed that seal."
            for name, value, _ in baseline.plan.inputs()
            if value.sealed and name not in verdict.seals
        ]
        verdict.original = Original(verdict=original.verdict, endpoints=original.endpoints)
    return verdict


def _decide(reading: Reading, *, strict: bool = True) -> Verdict:
    """With `strict`, a metric that was never logged is an error. Without, its endpoint is just not read."""
    study = reading.study
    broken = breaches(reading)
    if strict and not broken and study.results is None:
        reading.measures.check_logged()
    missing = missing_rows(reading, strict=strict) if study.results is not None else _missing_work(reading)
    readable = not broken and not (missing and any(gate.passed is None for gate in reading.gates.values()))
    endpoints = reading.endpoints(read=readable)
    nulls = null_arms(reading) if readable else {}
    void = [*broken, *reproductions(nulls)]
    outcome, reason = _outcome(void, missing, endpoints, bool(reading.withheld))
    failed = [problem for problem in missing if problem.rule == "failed"]
    return Verdict(
        verdict=outcome,
        reason=reason,
        pilot=reading.pilot,
        witnessed=study.results is None,
        name=study.name,
        question=study.question,
        conclusion=_conclusion(reading) if not (void or missing) else None,
        limits=study.limits,
        problems=[*void, *failed] if void else missing,
        endpoints=endpoints,
        gates=reading.gates,
        best=reading.measures.picks if readable else {},
        nulls=nulls,
        differences=reading.findings.differences,
        unobserved=reading.findings.unobserved,
        arms=summary.arms(reading, read=readable),
    )


def _outcome(
    void: list[Problem], missing: list[Problem], endpoints: dict[str, EndpointResult], withheld: bool
) -> tuple[Outcome, str]:
    if void:
        causes = {"gate": "a gate failed", "seal": "a seal was broken", "null": "a null arm shows the effect"}
        named = dict.fromkeys(causes.get(p.rule, f"the rule {p.rule.capitalize()} is broken") for p in void)
        return "void", f"The comparison is not what it claims: {', and '.join(named)}."
    if missing:
        return "incomplete", "Runs are missing, and none is imputed or dropped."
    confirmatory = {name: each.passed for name, each in endpoints.items() if each.role == "confirmatory"}
    if not confirmatory:
        return "not-supported", "The study is valid, but registers no confirmatory endpoint."
    if all(confirmatory.values()):
        return "supported", "The study is valid, and every confirmatory endpoint passes."
    words = {False: "did not pass", None: "could not be read" + " because work was withheld" * withheld}
    names = {
        outcome: [f"`{n}`" for n, passed in confirmatory.items() if passed is outcome] for outcome in words
    }
    clauses = [f"{some(names[outcome])} {words[outcome]}" for outcome in words if names[outcome]]
    return "not-supported", f"The study is valid, but {', and '.join(clauses)}."


def _missing_work(reading: Reading) -> list[Problem]:
    progress = reading.progress
    settled = progress.done.keys() | reading.withheld
    waiting = [task for task in progress.plan.tasks if task not in settled]
    failed = [task for task in waiting if progress.failure(task)]
    problems = [Problem("failed", progress.describe_failure(task)) for task in failed[:MOST_FAILURES]]
    if rest := failed[MOST_FAILURES:]:
        problems.append(Problem("failed", f"These failed too: {some(f'({task.title})' for task in rest)}."))
    if unrun := [task for task in waiting if not progress.failure(task)]:
        titles = some(f"({task.title})" for task in unrun)
        problems.append(Problem("missing", f"No result yet: {titles}. `nullarm run` goes on from here."))
    return problems


def _conclusion(reading: Reading) -> str | None:
    """The first row of the decision table that holds."""
    rows = reading.analysis.decisions
    return next((then for when, then in rows if when is None or reading.condition(when).passed), None)


def _baseline(progress: Progress) -> Progress | None:
    """The study as it stood before the first change on which the verdict rests, unless that was undone."""
    history = progress.history
    before = (earlier for earlier, later in pairwise(history.versions) if later.entry.get("exploratory"))
    if (version := next(before, None)) is None:
        return None
    then = Progress(Snapshot.stored(version.frozen, history.store), version, history)
    return None if _footing(then) == _footing(progress) else then


def _footing(progress: Progress) -> tuple[object, ...]:
    """All that a verdict stands on."""
    frozen, done = progress.version.frozen, progress.done
    work = {task.id: (progress.keys[task], result) for task, result in done.items()}
    return frozen.meaning, frozen.rows, progress.version.accept, work
