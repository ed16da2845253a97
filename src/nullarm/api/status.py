"""`nullarm status`."""

from itertools import islice

from pydantic import BaseModel

from nullarm.api.workspace import PathLike, Workspace
from nullarm.errors import InputError
from nullarm.record.history import Version
from nullarm.record.progress import Progress
from nullarm.record.snapshot import Snapshot
from nullarm.report.judge import MOST_FAILURES
from nullarm.report.reading import Reading
from nullarm.report.summary import count
from nullarm.report.validity import breaches
from nullarm.rules.evidence import Problem
from nullarm.run.slurm.spool import submitted_keys
from nullarm.study.task import RUN, Task


class Tally(BaseModel):
    finished: int
    failed: int
    missing: int
    queued: int = 0  # Of the missing and the failed, those that are with Slurm.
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
    failures: list[str] = []  # The first few, each with its cause.


def study_status(study: PathLike, *, store: PathLike | None = None) -> Status:
    """Count the finished, failed and missing work of the registered study, collecting it from Slurm."""
    workspace = Workspace(study, store)
    history = workspace.collected()
    if store is not None and not workspace.store.folder.exists():
        raise InputError(f"There is no store at {workspace.store.folder}. Check `--store`.")
    snapshot = workspace.snapshot(history, lenient=True)
    if changed := workspace.changes(history, snapshot) if history.current else []:
        snapshot = Snapshot.stored(workspace.registered(history).frozen, history.store)
    progress = Progress(snapshot, history.current or Version(snapshot.frozen), history)
    reading = Reading(progress)
    arms: dict[str, list[Task]] = {}
    steps: dict[str, list[Task]] = {}
    for task in progress.plan.tasks:
        (arms.setdefault(task.arm or "", []) if task.step == RUN else steps.setdefault(task.step, [])).append(
            task
        )

    submitted = submitted_keys(workspace.store)

    def tally(tasks: list[Task]) -> Tally:
        counts = count(reading, tasks)
        seconds = sum(progress.done[task].receipt.seconds for task in tasks if task in progress.done)
        queued = sum(progress.keys.get(task) in submitted for task in tasks)
        return Tally(
            finished=counts.reused,
            failed=counts.failed,
            missing=counts.missing,
            queued=queued,
            seconds=seconds,
        )

    failed = ((task, failure) for task in progress.plan.tasks if (failure := progress.failure(task)))
    return Status(
        name=workspace.study.name,
        registered_at=history.versions[0].entry["at"] if history.current else None,
        amendments=len(history.entries("amend")),
        changed=changed,
        arms={name: tally(tasks) for name, tasks in arms.items()},
        steps={name: tally(tasks) for name, tasks in steps.items()},
        problems=breaches(reading),
        failures=[f"{task.title}: {failure['cause']}." for task, failure in islice(failed, MOST_FAILURES)],
    )
