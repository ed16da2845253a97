"""`nullarm report`."""

from contextlib import suppress

from nullarm.api.workspace import PathLike, Workspace
from nullarm.record.files import write_atomic
from nullarm.record.store import Store
from nullarm.report import render
from nullarm.report.judge import judge
from nullarm.report.verdict import Verdict


def report_study(study: PathLike, *, store: PathLike | None = None) -> Verdict:
    """Judge what is stored, and write the report. It runs nothing, and the inputs need not be at hand."""
    workspace = Workspace(study, store)
    history = workspace.collected()
    workspace.registered(history)
    progress = workspace.progress(history, workspace.snapshot(history, lenient=True))
    progress.audit()
    verdict = judge(progress)
    with suppress(PermissionError):  # Someone else's store can still be read.
        publish(verdict, workspace.store, again=True)
    return verdict


def publish(verdict: Verdict, store: Store, *, again: bool = False) -> Verdict:
    """Write the verdict as JSON, Markdown and HTML, unless those already say the same."""
    stored = verdict.model_copy(deep=True)
    for counts in (stored.runs, stored.steps):  # Which call did the work is no part of the record.
        counts.executed, counts.reused = counts.executed + counts.reused, 0
    data = stored.model_dump_json(indent=1).encode() + b"\n"
    source, markdown, page = (store.folder / name for name in ("verdict.json", "report.md", "report.html"))
    if again or not all(path.exists() for path in (source, markdown, page)) or source.read_bytes() != data:
        write_atomic(markdown, render.markdown(stored).encode(), durable=False)
        write_atomic(page, render.html(stored).encode(), durable=False)
        write_atomic(source, data, durable=False)
    verdict.report = str(page)
    return verdict
