"""`nullarm run`."""

import json
from contextlib import nullcontext
from typing import Any

from nullarm.api.pilot import answering_for_seals, pilot_progress
from nullarm.api.report import publish
from nullarm.api.workspace import PathLike, Workspace
from nullarm.errors import InputError, nearest
from nullarm.record.history import History
from nullarm.record.progress import Progress
from nullarm.report.judge import judge
from nullarm.report.referee import Referee
from nullarm.report.verdict import Verdict
from nullarm.run.events import Listener, ignore
from nullarm.run.launch import Launcher, check_programs
from nullarm.run.local import LocalBackend
from nullarm.run.recorder import recover
from nullarm.run.scheduler import Scheduler

BACKENDS = {"local": LocalBackend}


def run_study(
    study: PathLike,
    *,
    jobs: int | None = None,
    backend: str = "local",
    store: PathLike | None = None,
    pilot: bool = False,
    listener: Listener = ignore,
) -> Verdict:
    """Run what is missing, analyse, and write the report. The first call registers the study.

    A void or incomplete study is a verdict, not an exception. A `pilot` is kept apart and never counts.
    """
    workspace = Workspace(study, store)
    if backend not in BACKENDS:
        raise InputError(f"There is no backend `{backend}`. {nearest(backend, BACKENDS)}")
    kept = workspace.store.pilot if pilot else workspace.store
    with kept.writing(), BACKENDS[backend](jobs, workspace.study.resources) as workers:
        history = History(kept)
        recover(history)
        progress = pilot_progress(workspace, history, record=True) if pilot else _progress(workspace, history)
        progress.audit()
        if workspace.study.results is None and len(progress.done) < len(progress.plan.tasks):
            check_programs(progress.plan, workspace.root)
            launcher, referee = Launcher(progress, workspace.root), Referee(progress, pilot=pilot)
            with answering_for_seals(workspace, progress, "a pilot") if pilot else nullcontext():
                Scheduler(launcher, workers, referee, listener, set(progress.plan.tasks)).run()
        verdict = judge(progress, pilot=pilot)
        _record(history, verdict)
        return publish(verdict, kept)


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
    if not earlier or {key: earlier[-1][key] for key in fields} != outcome:
        history.append("verdict", **outcome)
