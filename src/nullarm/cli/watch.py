"""`nullarm watch` and `nullarm diff`."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nullarm.cli.method import Json

if TYPE_CHECKING:
    from nullarm.rules import Problem

_STDERR = 2


def watch(
    command: Annotated[list[str], typer.Argument(help="The command, after `--`.")],
    out: Annotated[Path, typer.Option(help="The folder in which to store the facts.")],
    as_json: Json = False,
) -> None:
    """Run a training script, and record what really happened."""
    from nullarm.api.watch import watch_run
    from nullarm.rules.wording import value_of

    watched = watch_run(command, out, stdout=_STDERR if as_json else None)
    if as_json:
        print(json.dumps(dataclasses.asdict(watched)))
        return
    seen = watched.observation
    shown = [fact for fact in seen.facts if not fact.startswith(("trainer.", "versions."))]
    _print(
        ["fact", "value"], [[fact, value_of(fact, seen)] for fact in shown], seen.unobserved, watched.problems
    )
    print(f"Stored {len(seen.facts)} facts. Compare them with `nullarm diff {out} OTHER`.")


def diff(
    a: Annotated[Path, typer.Argument(help="A folder that `nullarm watch` wrote.")],
    b: Annotated[Path, typer.Argument(help="Another.")],
    as_json: Json = False,
) -> None:
    """Show what really differed between two watched runs."""
    from nullarm.api.watch import diff_runs

    found = diff_runs(a, b)
    if as_json:
        print(json.dumps(dataclasses.asdict(found)))
        return
    rows = [[row.fact, *row.values.values(), row.because.replace("`", "")] for row in found.differences]
    _print(["fact", *found.runs, ""], rows, found.unobserved, found.problems)
    weights = {True: " The trained weights are identical.", False: " The trained weights differ.", None: ""}
    print(
        f"Facts that differ: {len(rows)}. Facts that agree: {len(found.same)}.{weights[found.same_weights]}"
    )


def _print(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    unobserved: Mapping[str, str],
    problems: Iterable["Problem"],
) -> None:
    from nullarm.cli.output import say, table

    if rows:
        table(header, rows)
    for name, why in unobserved.items():
        say(f"Not observed: {name} ({why}).")
    for problem in problems:
        say(f"Unhealthy: {problem.message}", "red")
