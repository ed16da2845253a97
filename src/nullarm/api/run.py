"""`nullarm run`."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from importlib import import_module
from typing import Any

from pydantic import ValidationError

from nullarm.api.pilot import answering_for_seals, pilot_progress
from nullarm.api.workspace import PathLike, Workspace
from nullarm.errors import NullarmError
from nullarm.record import memo
from nullarm.record.history import History
from nullarm.record.progress import Progress
from nullarm.record.snapshot import Snapshot
from nullarm.report.verdict import Verdict
from nullarm.run.choice import Choice
from nullarm.run.events import Event, Listener, ignore
from nullarm.run.launch import Launcher, check_programs
from nullarm.run.recorder import recover
from nullarm.run.scheduler import Scheduler

# They take half a second to import, which can pass while the work runs.
_FOR_THE_REPORT = ("numpy", "scipy.special", "matplotlib.figure", "matplotlib.backends.backend_svg", "jinja2")
_AMPLE_SEEDS = 16  # With these a sign test reaches p = 0.00002.
_PATIENCE = 120  # Seconds for which a follow-up job waits for a `status` or the like to let go of the store.


def run_study(
    study: PathLike,
    *,
    jobs: int | None = None,
    backend: str = "local",
    address: str | None = None,
    detach: bool = False,
    store: PathLike | None = None,
    pilot: bool = False,
    listener: Listener = ignore,
) -> Verdict:
    """Run what is missing, analyse, and write the report. The first call registers the study.

    A void or incomplete study is a verdict, not an exception. A `pilot` is kept apart and never counts.
    `address` is a Ray cluster's. With `detach`, this returns once the work that is ready is in Slurm's queue.
    """
    return _run(Workspace(study, store), Choice(backend, jobs, address, detach), pilot, listener)


def follow_up(study: str, store: str, jobs: int | None, pilot: bool, since: int) -> None:
    """What a Slurm job does once a stage has ended: collect it, and submit the next or write the report.

    Work that has been tried since the journal had `since` entries is left for the user to try again.
    """
    choice = Choice("slurm", jobs, detach=True)
    try:
        _run(Workspace(study, store), choice, pilot, lambda event: print(event.detail), since)
    except NullarmError as error:  # Such as that a `run` has taken over, or that the study was edited.
        print(f"The study does not go on from this job. {error}")


def _run(
    workspace: Workspace, choice: Choice, pilot: bool, listener: Listener, since: int | None = None
) -> Verdict:
    kept = workspace.store.pilot if pilot else workspace.store
    choice.check(kept)
    with kept.writing(0 if since is None else _PATIENCE):
        history = History(kept)
        with answering_for_seals(workspace, history, "a pilot") if pilot else nullcontext():
            choice.check_queue(kept, len(recover(history)))
            progress = (
                pilot_progress(workspace, history, record=True) if pilot else _progress(workspace, history)
            )
            progress.audit()
            if workspace.study.results is None and len(progress.done) < len(progress.plan.tasks):
                since = len(history.journal.entries) if since is None else since
                _schedule(workspace, progress, choice, pilot, listener, since)
            elif data := memo.recall(progress):
                return _as_reused(data, progress)
        return _conclude(progress, pilot)


def _conclude(progress: Progress, pilot: bool) -> Verdict:
    # A `run` with nothing to do needs neither.
    from nullarm.api.report import publish
    from nullarm.report.judge import judge

    store, verdict = progress.history.store, judge(progress, pilot=pilot)
    _record(progress.history, verdict)
    publish(verdict, store)
    data, counts = (store.folder / memo.VERDICT).read_bytes(), {"runs", "steps"}
    with suppress(ValidationError):  # JSON does not give back a figure that is not finite.
        if _as_reused(data, progress).model_dump(exclude=counts) == verdict.model_dump(exclude=counts):
            memo.note(progress, data)
    return verdict


def _as_reused(stored: bytes, progress: Progress) -> Verdict:
    verdict = Verdict.model_validate_json(stored)
    for counts in (verdict.runs, verdict.steps):
        counts.executed, counts.reused = 0, counts.executed
    verdict.report = str(progress.history.store.folder / "report.html")
    return verdict


def _schedule(
    workspace: Workspace, progress: Progress, choice: Choice, pilot: bool, listener: Listener, since: int
) -> None:
    from nullarm.report.referee import Referee

    history = progress.history
    check_programs(progress.plan, workspace.root)
    if not (pilot or history.results):
        _warn_of_too_few_seeds(progress.snapshot, listener)
    tried = {entry["key"] for entry in history.journal.entries[since:] if "key" in entry}
    later = partial(follow_up, str(workspace.file), str(workspace.store.folder), choice.jobs, pilot, since)
    launcher, referee = Launcher(progress, workspace.root), Referee(progress, pilot=pilot)
    resources = workspace.study.resources
    with (
        ThreadPoolExecutor(1) as meanwhile,
        choice.open(resources, history.store, listener, later) as backend,
    ):
        meanwhile.map(import_module, _FOR_THE_REPORT)
        Scheduler(launcher, backend, referee, listener, set(progress.plan.tasks), tried).run()


def _warn_of_too_few_seeds(snapshot: Snapshot, listener: Listener) -> None:
    """Before the first result, while seeds can still be added without making the verdict exploratory."""
    study, seeds = snapshot.plan.study, snapshot.analysis.all_seeds()
    if all(len(each) >= _AMPLE_SEEDS for each in seeds.values()):
        return
    from nullarm.report.power import assess

    assessed = assess(study.endpoints, seeds, alpha=study.alpha, correction=study.correction)
    for name, found in assessed.items():
        if not found.can_pass and study.endpoints[name].role == "confirmatory":
            listener(Event("note", detail=f"Endpoint `{name}`: {found.message}"))


def _progress(workspace: Workspace, history: History) -> Progress:
    snapshot = workspace.snapshot(history)
    if snapshot.absent:
        raise workspace.source.error(["results"], f"there is no file {workspace.root / snapshot.absent[0]}.")
    if history.current is None:
        check_programs(snapshot.plan, workspace.root)
    return workspace.register(history, snapshot)


def _record(history: History, verdict: Verdict) -> None:
    """Each new outcome goes in the journal, with the gates' margins."""
    gates, endpoints = {"__all__": {"passed", "margin"}}, {"__all__": {"passed", "estimate", "p"}}
    fields: dict[str, Any] = {"verdict": True, "exploratory": True, "gates": gates, "endpoints": endpoints}
    outcome = json.loads(verdict.model_dump_json(include=fields))
    earlier = history.entries("verdict")
    if not earlier or _rounded({key: earlier[-1][key] for key in fields}) != _rounded(outcome):
        history.append("verdict", **outcome)


def _rounded(outcome: dict[str, Any]) -> Any:
    """Another SciPy or processor may move a figure's last digits, and that is no new outcome."""
    return json.loads(json.dumps(outcome), parse_float=lambda digits: float(f"{float(digits):.9g}"))
