"""`nullarm status`."""

from pydantic import BaseModel

from nullarm.api.workspace import PathLike, Workspace
from nullarm.record.history import History, Version
from nullarm.record.progress import Progress
from nullarm.report.reading import Reading
from nullarm.report.summary import count
from nullarm.report.validity import breaches
from nullarm.rules.evidence import Problem
from nullarm.study.task import RUN, Task


class Tally(BaseModel):
    finished: int
    failed: int
    missing: int
    seconds: float


class Status(BaseModel):
    """How far a study is. It shows no metric, so looking at it is no look at the results."""

    name: str
    registered_at: str | None
    amendments: int
    changed: list[str]
    arms: dict[str, Tally]
    steps: dict[str, Tally]
    problems: list[Problem]


def study_status(study: PathLike, *, store: PathLike | None = None) -> Status:
    """Count the finished, failed and missing work of the study as it now stands."""
    workspace = Workspace(study, store)
    history = History(workspace.store)
    snapshot = workspace.snapshot(history, lenient=True)
    progress = Progress(snapshot, history.current or Version(snapshot.frozen), history)
    reading = Reading(progress)
    arms: dict[str, list[Task]] = {}
    steps: dict[str, list[Task]] = {}
    for task in progress.plan.tasks:
        (arms.setdefault(task.arm or "", []) if task.step == RUN else steps.setdefault(task.step, [])).append(
            task
        )

    def tally(tasks: list[Task]) -> Tally:
        counts = count(reading, tasks)
        seconds = sum(progress.done[task].receipt.seconds for task in tasks if task in progress.done)
        return Tally(finished=counts.reused, failed=counts.failed, missing=counts.missing, seconds=seconds)

    return Status(
        name=workspace.study.name,
        registered_at=history.versions[0].entry["at"] if history.current else None,
        amendments=len(history.entries("amend")),
        changed=workspace.changes(history, snapshot) if history.current else [],
        arms={name: tally(tasks) for name, tasks in arms.items()},
        steps={name: tally(tasks) for name, tasks in steps.items()},
        problems=breaches(reading),
    )
