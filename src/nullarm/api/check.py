"""`nullarm check`."""

import tempfile
from pathlib import Path

from pydantic import BaseModel

from nullarm.api.pilot import pilot_progress
from nullarm.api.workspace import PathLike, Workspace
from nullarm.errors import some
from nullarm.record.freeze import Snapshot
from nullarm.record.history import History, Version
from nullarm.record.progress import Progress
from nullarm.record.store import Store
from nullarm.report import planted
from nullarm.report.imported import missing_rows
from nullarm.report.power import Assessment, assess
from nullarm.report.reading import Reading
from nullarm.report.referee import Referee
from nullarm.report.validity import breaches
from nullarm.rules.evidence import Difference, Problem
from nullarm.run.events import Listener, ignore
from nullarm.run.launch import Launcher, check_programs
from nullarm.run.local import LocalBackend
from nullarm.run.scheduler import Scheduler
from nullarm.study.holds import with_upstream
from nullarm.study.task import RUN, Task

UPDATES = 3


class Check(BaseModel):
    name: str
    problems: list[Problem]
    differences: list[Difference]
    lines: dict[str, list[str]]  # Arm to the lines that it could add to the study.
    unobserved: dict[str, str]
    endpoints: dict[str, Assessment]
    notes: list[str]

    @property
    def exit_code(self) -> int:
        rules = {problem.rule for problem in self.problems}
        return 3 if rules - {"failed", "missing"} else 1 if rules else 0


class _Trial(Referee):
    """Goes on past a broken rule, to show them all, and starts nothing that is sealed or conditional."""

    def stops(self) -> bool:
        return False

    def permits(self, task: Task, *, stalled: bool) -> bool:
        stopped = (
            other for other, result in self.progress.done.items() if result.receipt.observation.stopped
        )
        sampled = any(
            (other.step, other.arm, other.seed) == (task.step, task.arm, task.seed) for other in stopped
        )
        return not (sampled or task in self.holds.sealed or task in self.holds.conditional)


def check_study(
    study: PathLike, *, jobs: int | None = None, store: PathLike | None = None, listener: Listener = ignore
) -> Check:
    """Validate a study, try its endpoints, and take each arm to its first updates. Records no result."""
    workspace = Workspace(study, store)
    history = History(workspace.store)
    snapshot = workspace.snapshot(history)
    if snapshot.absent:
        raise workspace.source.error(["results"], f"there is no file {workspace.root / snapshot.absent[0]}.")
    check_programs(snapshot.plan, workspace.root)
    with tempfile.TemporaryDirectory(suffix=".nullarm") as folder:
        progress = _scratch(Store(Path(folder).resolve()), history, snapshot)
        tasks = _first_runs(snapshot) if workspace.study.results is None else set()
        with LocalBackend(jobs, workspace.study.resources) as workers:
            launcher = Launcher(progress, workspace.root, stop_after=UPDATES)
            Scheduler(launcher, workers, _Trial(progress), listener, tasks).run()
        _pass_on_openings(progress.history, workspace.store)
        reading = Reading(progress)
        if workspace.study.results is not None:
            problems = missing_rows(reading, strict=True)
        elif not (problems := breaches(reading)):
            reading.check_logged()
        problems += [
            Problem("failed", text)
            for task in progress.plan.tasks
            if (text := progress.describe_failure(task))
        ]
    unreached = [
        task
        for task in progress.plan.tasks
        if task in tasks and task.step == RUN and task not in progress.keys
    ]
    notes = [
        "Not started, since they need steps that have not run in full: "
        f"{some(dict.fromkeys(t.arm for t in unreached))}. "
        "`nullarm run --pilot` runs those, and `check` then uses them."
    ] * bool(unreached)
    return Check(
        name=workspace.study.name,
        problems=problems,
        differences=reading.findings.differences,
        lines=reading.findings.lines,
        unobserved=reading.findings.unobserved,
        endpoints=_assess(workspace, snapshot),
        notes=notes + _one_sided_conditions(snapshot),
    )


def _scratch(store: Store, real: History, snapshot: Snapshot) -> Progress:
    """An empty history, but for the shared steps that the study or its pilot has already run."""
    history = History(store)
    shared = {task.id for task in snapshot.plan.tasks if task.arm is None}
    for earlier in (real, History(real.store.pilot)):
        for key, results in earlier.by_key.items():
            history.by_key.setdefault(key, []).extend(
                r for r in results if r.receipt.task in shared and not r.pruned
            )
    version = real.current or Version(snapshot.frozen)
    return Progress(snapshot, Version(snapshot.frozen, redone=version.redone, accept=version.accept), history)


def _first_runs(snapshot: Snapshot) -> set[Task]:
    """Each arm at one seed, the same where it can be, and one arm at a second, to see what seeds change."""
    plan = snapshot.plan
    arms = list(plan.arms.values())
    chosen = [(arm.name, arms[0].seeds[0] if arms[0].seeds[0] in arm.seeds else arm.seeds[0]) for arm in arms]
    chosen += [(arms[0].name, seed) for seed in arms[0].seeds[1:2]]
    return with_upstream(task for arm, seed in chosen if (task := plan.task(RUN, arm, seed)))


def _pass_on_openings(scratch: History, store: Store) -> None:
    """The one thing that a check records: sealed data that was read has been seen."""
    if openings := scratch.entries("open"):
        with store.pilot.writing():
            history = History(store.pilot)
            for entry in openings:
                history.append(
                    "open",
                    input=entry["input"],
                    digest=entry["digest"],
                    task=f"check of {entry['task']}",
                    early=True,
                )


def _assess(workspace: Workspace, snapshot: Snapshot) -> dict[str, Assessment]:
    study, analysis = workspace.study, snapshot.analysis
    piloted = History(workspace.store.pilot)
    pilot = (
        Reading(pilot_progress(workspace, piloted, record=False), pilot=True).values
        if piloted.results
        else None
    )
    seeds = {name: analysis.seeds(name) for name in [*snapshot.plan.arms, *analysis.groups]}
    found = assess(study.endpoints, seeds, alpha=study.alpha, correction=study.correction, pilot=pilot)
    for name, stated in analysis.thresholds.items():
        outcomes = planted.outcomes(stated, analysis)
        message = (
            "It passes on some planted values and fails on others."
            if len(outcomes) == 2
            else _never(outcomes)
        )
        found[name] = Assessment(can_pass=True in outcomes, can_fail=False in outcomes, message=message)
    return {name: found[name] for name in study.endpoints}


def _one_sided_conditions(snapshot: Snapshot) -> list[str]:
    analysis = snapshot.analysis
    tried = {
        stated: planted.outcomes(stated, analysis)
        for stated in [*analysis.gates.values(), *analysis.stops.values()]
    }
    return [
        analysis.source.describe(s.place, _never(outcomes))
        for s, outcomes in tried.items()
        if len(outcomes) < 2
    ]


def _never(outcomes: set[bool]) -> str:
    return (
        f"It cannot {'fail' if True in outcomes else 'pass'} on any planted values that were tried. "
        "Check its bounds."
    )
