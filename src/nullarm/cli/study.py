"""The commands that act on a study."""

import signal
from contextlib import contextmanager
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nullarm
from nullarm.cli.method import Json
from nullarm.errors import StoppedError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from pydantic import BaseModel

    from nullarm.run.events import Listener

Study = Annotated[Path, typer.Argument(help="The study file, or a folder that holds study.yaml.")]
Store = Annotated[
    Path | None, typer.Option(help="Keep the study here, not beside its file. It is remembered.")
]
Jobs = Annotated[int | None, typer.Option(help="Runs at once. Default: one, or one for each GPU.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")]


class Format(StrEnum):
    text = "text"
    markdown = "markdown"
    html = "html"


def init(
    folder: Annotated[Path, typer.Argument(help="Where to write the study.")],
    template: Annotated[str, typer.Option("--from", help="The template to start from.")] = "quickstart",
    as_json: Json = False,
) -> None:
    """Write a study to edit."""
    import json
    import shlex

    path = nullarm.init_study(folder, template)
    text = f"Wrote {path}. Next: nullarm check {shlex.quote(str(path))}"
    if not find_spec("torch"):
        text += (
            "\nIt trains with torch, so install the `train` extra first: in a clone, pip install '.[train]'"
        )
    typer.echo(json.dumps({"study": str(path)}) if as_json else text)


def check(study: Study, jobs: Jobs = None, store: Store = None, as_json: Json = False) -> None:
    """Try each arm's first updates, and show what really differs."""
    from nullarm.cli import summaries

    with _progress() as listener:
        found = nullarm.check_study(study, jobs=jobs, store=store, listener=listener)
    _finish(found, summaries.checked, as_json)


def register(study: Study, store: Store = None, as_json: Json = False) -> None:
    """Freeze a study, its code and its inputs."""
    from nullarm.cli import summaries

    _finish(nullarm.register_study(study, store=store), summaries.registered, as_json)


def run(
    study: Study,
    jobs: Jobs = None,
    backend: Annotated[str, typer.Option(help="Where work runs: local, ray or slurm.")] = "local",
    address: Annotated[
        str | None,
        typer.Option(help="A Ray cluster: HOST:PORT or auto. Default: RAY_ADDRESS, or a new one here."),
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Submit to Slurm, and do not wait.")] = False,
    store: Store = None,
    pilot: Annotated[bool, typer.Option("--pilot", help="Run a few other seeds, which never count.")] = False,
    as_json: Json = False,
) -> None:
    """Run what is missing, analyse, and write the report."""
    from nullarm.cli import summaries

    for number in (signal.SIGHUP, signal.SIGTERM) if backend == "slurm" else ():
        if (
            signal.getsignal(number) == signal.SIG_DFL
        ):  # A logout then leaves a follow-up job, as Ctrl-C does.
            signal.signal(number, signal.default_int_handler)
    try:
        with _progress() as listener:
            verdict = nullarm.run_study(
                study,
                jobs=jobs,
                backend=backend,
                address=address,
                detach=detach,
                store=store,
                pilot=pilot,
                listener=listener,
            )
    except KeyboardInterrupt:
        raise StoppedError(
            "Interrupted. Finished work is kept, and the same command goes on from here."
        ) from None
    _finish(verdict, summaries.judged, as_json)


def amend(
    study: Study,
    why: Annotated[str, typer.Option(help="The reason, which the report shows.")] = "",
    keep_results: Annotated[
        bool, typer.Option("--keep-results", help="Let finished work stand although the change touches it.")
    ] = False,
    redo: Annotated[list[str] | None, typer.Option(metavar="ARM", help="Run this arm or step again.")] = None,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="FACT", help="Let this fact break a rule.")
    ] = None,
    dry_run: DryRun = False,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Accept a change after registration, on the record."""
    from nullarm.cli import summaries

    amended = nullarm.amend_study(
        study,
        why,
        keep_results=keep_results,
        redo=redo or (),
        accept=accept or (),
        dry_run=dry_run,
        store=store,
    )
    _finish(amended, summaries.amended, as_json)


def status(study: Study, store: Store = None, as_json: Json = False) -> None:
    """Show how far a study is, without showing a result."""
    from nullarm.cli import summaries

    _finish(nullarm.study_status(study, store=store), summaries.status, as_json)


def report(
    study: Study,
    form: Annotated[Format, typer.Option("--format", help="What to print.")] = Format.text,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Print the verdict, and write it as Markdown and HTML."""
    from nullarm.cli import summaries
    from nullarm.report import render

    write = render.html if form is Format.html else render.markdown
    show = summaries.judged if form is Format.text else lambda verdict: typer.echo(write(verdict), nl=False)
    _finish(nullarm.report_study(study, store=store), show, as_json)


def verify(study: Study, store: Store = None, as_json: Json = False) -> None:
    """Check every hash and the journal's chain again."""
    from nullarm.cli import summaries

    _finish(nullarm.verify_study(study, store=store), summaries.verified, as_json)


def prune(
    study: Study,
    megabytes: Annotated[float, typer.Option(min=0, help="Delete outputs larger than this.")] = 1.0,
    dry_run: DryRun = False,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Delete bulky outputs, and keep their hashes."""
    pruned = nullarm.prune_study(study, megabytes=megabytes, dry_run=dry_run, store=store)
    text = f"{'Would delete' if dry_run else 'Deleted'} {pruned.files} files, {pruned.bytes / 1e6:,.1f} MB."
    _finish(pruned, lambda _: typer.echo(text), as_json)


@contextmanager
def _progress() -> "Iterator[Listener]":
    from nullarm.cli import output

    with output.progress() as display:
        yield lambda event: output.say(event.detail, error=True) if event.kind == "note" else display(event)


def _finish(result: "BaseModel", show: "Callable[[Any], None]", as_json: bool) -> None:
    if as_json:
        typer.echo(result.model_dump_json(ensure_ascii=True))
    else:
        show(result)
    raise typer.Exit(getattr(result, "exit_code", 0))


COMMANDS = (init, check, register, run, amend, status, report, verify, prune)
