"""All that can void a study: the four rules, its gates, its seals and its null arms."""

import re
from collections.abc import Iterator

from nullarm.errors import some
from nullarm.record.progress import Progress
from nullarm.report.reading import Reading, observed
from nullarm.report.verdict import NullArm
from nullarm.rules.evidence import Problem
from nullarm.study.task import Task

_P_VALUE = re.compile(r"(^|[._/])p(_?value)?$")


def breaches(reading: Reading) -> list[Problem]:
    """What keeps every endpoint from being read."""
    return [*reading.findings.problems, *_failed_gates(reading), *_broken_seals(reading.progress)]


def _failed_gates(reading: Reading) -> Iterator[Problem]:
    for name, gate in reading.gates.items():
        if gate.passed is False:
            yield Problem(
                "gate",
                f"The gate `{name}` failed: {observed(gate) or f'`{gate.that}` is false'}. "
                "Nothing that follows it is run or read. Mend the cause, then `nullarm amend`.",
            )


def _broken_seals(progress: Progress) -> Iterator[Problem]:
    sealed = {value.address: name for name, value, _ in progress.plan.inputs() if value.sealed}
    entries = progress.history.entries("open")
    for address, name in sealed.items():
        digest = progress.snapshot.frozen.files[address]
        early = [entry["task"] for entry in entries if entry["early"] and entry["digest"] == digest]
        if early and name not in progress.version.accept:
            yield Problem(
                "seal",
                f"The sealed input `{name}` ({address}) was opened early, by {some(dict.fromkeys(early))}. "
                "Stop the code from reading it, and seal fresh data in its place; or go on, on the record, "
                f"with `nullarm amend STUDY --accept {name} --why TEXT`.",
            )


def null_arms(reading: Reading) -> dict[str, NullArm]:
    return {name: _null_arm(reading, name) for name in reading.analysis.nulls}


def reproductions(nulls: dict[str, NullArm]) -> Iterator[Problem]:
    for name, null in nulls.items():
        if null.status == "reproduces":
            rules = [
                f"the stop rule `{rule}` holds: {observed(c)}" for rule, c in null.stop.items() if c.passed
            ]
            tests = [f"it passes `{n}` too (p = {e.p:.3g})" for n, e in null.endpoints.items() if e.passed]
            yield Problem(
                "null",
                f"The null arm `{name}` shows the effect: {'; '.join(rules or tests)}. "
                "So the effect does not "
                "need what that arm destroys, and the claim falls. Find what the arms share.",
            )


def _null_arm(reading: Reading, name: str) -> NullArm:
    """With no registered stop rule, a null arm shows the effect when it passes a confirmatory endpoint."""
    analysis, alpha = reading.analysis, reading.study.alpha
    stop = {rule: reading.condition(stated, null=name) for rule, stated in analysis.stops.items()}
    tests = {endpoint: reading.alone(endpoint, name) for endpoint in analysis.null_tests(name)}
    outcomes = [rule.passed for rule in stop.values()]
    outcomes = outcomes or [test.passed for test in tests.values() if test.role == "confirmatory"]
    p_values = {f"`{endpoint}`": test.p for endpoint, test in tests.items() if test.p is not None}
    for task in (task for task in reading.progress.plan.tasks if task.arm == name):
        p_values |= _logged_p_values(reading, task)
    null = NullArm(status="clear", stop=stop, endpoints=tests, p_values=len(p_values))
    if any(outcomes):
        null.status = "reproduces"
        return null
    if not outcomes or None in outcomes:
        null.status = "untested"
    null.unexplained = [f"{what}: p = {p:.3g}" for what, p in p_values.items() if p < alpha]
    return null


def _logged_p_values(reading: Reading, task: Task) -> dict[str, float]:
    metrics = reading.measures.of(task) or {}
    return {
        f"`{name}` of {task.title}": p for name, p in metrics.items() if _P_VALUE.search(name) and 0 <= p <= 1
    }
