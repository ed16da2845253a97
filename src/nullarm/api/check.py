"""`nullarm check`."""

import tempfile
from pathlib import Path

from pydantic import BaseModel

from nullarm.api.pilot import answering_for_seals, pilot_progress
from nullarm.api.workspace import PathLike, Workspace
from nullarm.errors import some
from nullarm.record.history import History, Version
from nullarm.record.progress import Progress
from nullarm.record.snapshot import Snapshot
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
    """Goes on past a broken rule, to show them all, and starts nothing that is sealed or conditional.

    Of a step that fans out, one item goes first. The others follow only if it turns out not to train.
    """

    def __init__(self, progress: Progress) -> None:
        super().__init__(progress)
        self._firsts: dict[tuple[str, str | None, int], Task] = {}

    def stops(self) -> bool:
        return False

    def permits(self, task: Task, *, stalled: bool) -> bool:
        if task in self.holds.sealed or task in self.holds.conditional:
            return False
        if (first := self._firsts.setdefault((task.step, task.arm, task.seed), task)) is task:
            return True
        if (result := self.progress.done.get(first)) is None:
            return False
        seen = result.receipt.observation  # A short training ends before it can be stopped.
        return not (seen.stopped or seen.facts.get("optimizer.steps"))


def check_study(
    study: PathLike, *, jobs: int | None = None, store: PathLike | None = None, listener: Listener = ignore
) -> Check:
    """Validate a study, try its endpoints, and take each arm to its first updates. Records no result."""
    workspace = Workspace(study, store)
    history = History(workspace.store)
    snapshot = workspace.snapshot(history)
    check_programs(snapshot.plan, workspace.root)
    tasks = _first_runs(snapshot) if workspace.study.results is None else set()
    with tempfile.TemporaryDirectory(suffix=".nullarm") as folder:
        progress = _scratch(Store(Path(folder).resolve()), history, snapshot)
        backend = LocalBackend(jobs, workspace.study.resources)
        with answering_for_seals(workspace, progress.history, "a check"), backend:
            launcher = Launcher(progress, workspace.root, stop_after=UPDATES)
            Scheduler(launcher, backend, _Trial(progress), listener, tasks).run()
        reading = Reading(progress)
        problems = _problems(reading)
    notes = _one_sided_conditions(snapshot)
    if snapshot.absent:
        notes.append(f"There is no {snapshot.absent[0]} yet. The study can be registered without it.")
    if unreached := sorted({task.arm for task in tasks - progress.keys.keys() if task.step == RUN}, key=str):
        notes.append(
            f"Not started, since they need steps that have not run in full: {some(unreached)}. "
            "`nullarm run --pilot` runs those, and `check` then uses them."
        )
    return Check(
        name=workspace.study.name,
        problems=problems,
        differences=reading.findings.differences,
        lines=reading.findings.lines,
        unobserved=reading.findings.unobserved,
        endpoints=_assess(workspace, snapshot),
        notes=notes,
    )


def _problems(reading: Reading) -> list[Problem]:
    progress = reading.progress
    if reading.study.results is not None:
        return [] if progress.snapshot.absent else missing_rows(reading, strict=True)
    if not (problems := breaches(reading)):
        reading.measures.check_logged()
    failures = map(progress.describe_failure, progress.plan.tasks)
    return problems + [Problem("failed", failure) for failure in failures if failure]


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


def _assess(workspace: Workspace, snapshot: Snapshot) -> dict[str, Assessment]:
    study, analysis = workspace.study, snapshot.analysis
    piloted = History(workspace.store.pilot)
    pilot = None
    if piloted.results:
        pilot = Reading(pilot_progress(workspace, piloted, record=False), pilot=True).measures.values
    seeds = analysis.all_seeds()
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
