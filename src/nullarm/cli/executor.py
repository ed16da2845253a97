"""`nullarm executor`: a model that learns single moves, and composes them with the source text gone."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from nullarm.cli.method import Device, Json, given, option, working

app = typer.Typer(help="Learn single moves, and compose them with the text gone.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `executor train` wrote.")]
Moved = Annotated[str | None, option("The base model, if it is no longer where it was in training.")]
_SHUFFLED = {"operations": "moves", "query": "query"}
_HEADLINES = ("answer", "final_state", "transitions")


@app.command()
def board(
    context: typer.Context,
    depth: Annotated[int, option("Moves in each row, from 1 to 1,024.")],
    rows: Annotated[int, option("Rows to write. They come in quartets, of which the last may be cut short.")],
    out: Annotated[Path, option("The JSON Lines file to write.")],
    seed: Annotated[int | None, option("The same seed gives the same board. Default: 0.")] = None,
    split: Annotated[
        str | None, option("Whose names and wordings: train, development (default) or confirmation.")
    ] = None,
    doubles: Annotated[
        float | None, option("The share of quartets with double names. Default: 0.125.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a board of programs, with their labels checked by a second simulator."""
    from nullarm import executor
    from nullarm.cli.output import say, table
    from nullarm.executor.moves import shortcuts

    made = executor.make_board(**{name: value for name, value in given(context).items() if name != "out"})
    executor.write_board(made, out)
    found = shortcuts(made)
    if as_json:
        typer.echo(json.dumps({"out": str(out), "rows": rows, "depth": depth, "shortcuts": found}))
        return
    say(f"Wrote {out}: {rows:,} row{'s' * (rows > 1)} at depth {depth:,}.")
    table(["Shortcut", "Answer", "Final state"], [_line(name, each)[:3] for name, each in found.items()])


@app.command()
def train(
    context: typer.Context,
    out: Annotated[Path, option("A new folder for the compiler, the executor and their receipts.")],
    model: Annotated[str | None, option("The frozen base. Default: EleutherAI/pythia-14m.")] = None,
    seed: Annotated[int | None, option("Draws both stages' weights and rows. Default: 0.")] = None,
    steps: Annotated[int | None, option("The compiler's updates. Default: 2,400.")] = None,
    qualify: Annotated[
        float | None, option("The share of exact programs that the compiler needs. Default: 0.999.")
    ] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Train our design: a compiler on short programs, then a cell on single moves."""
    from nullarm import executor
    from nullarm.cli.output import say

    with working("executor train"):
        trained = executor.train(**given(context))
    compiler, counts = trained.front.receipt, trained.parameters
    if as_json:
        typer.echo(json.dumps({"out": str(out), "exact_programs": compiler.exact, "parameters": counts}))
        return
    say(
        f"Wrote {out}. Its compiler reads {compiler.exact:.2%} of {compiler.trial.rows:,} fresh programs "
        "exactly."
    )
    say(f"Parameters: {', '.join(f'{part} {count:,}' for part, count in counts.items())}.")


@app.command("eval")
def evaluate(
    context: typer.Context,
    folder: Folder,
    board: Annotated[Path, typer.Argument(help="A file that `executor board` wrote.")],
    model: Moved = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Score a trained model on a board, beside its shuffled packets and the shortcuts."""
    from nullarm import executor
    from nullarm.cli.output import table

    with working("executor eval"):
        found = executor.evaluate(**given(context))
    if as_json:
        typer.echo(json.dumps(found))
        return
    depths = found["depths"] if len(found["depths"]) > 1 else {}
    parts = {
        "all rows": found,
        **{f"  depth {depth}": each for depth, each in depths.items()},
        **{f"  {surface}": each for surface, each in found["surfaces"].items()},
        "whole quartets": found["quartets"],
        **{f"{_SHUFFLED[name]} shuffled": each for name, each in found["shuffled"].items()},
        **{f"shortcut: {name}": each for name, each in found["shortcuts"].items()},
    }
    table(
        ["", "Answer", "Final state", "Every transition", "Count"], [_line(*part) for part in parts.items()]
    )


def _line(name: str, found: dict[str, Any]) -> list[str]:
    shares = [f"{found[metric]:.2%}" if metric in found else "" for metric in _HEADLINES]
    return [name.replace("_", " "), *shares, f"{found['count']:,}" if "count" in found else ""]


@app.command()
def trace(
    context: typer.Context,
    folder: Folder,
    text: Annotated[str, typer.Argument(help="Three names, moves and a query.")],
    model: Moved = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Show where the compiler points in a text, and the state after each move."""
    from nullarm import executor
    from nullarm.cli.output import say, table

    with working("executor trace"):
        found = executor.trace(**given(context))
    for warning in found.warnings:
        say(f"Warning: {warning}", error=True)
    if as_json:
        typer.echo(found.model_dump_json())
        return

    def at(pointer: Any) -> str:
        return f"{pointer.text} @{pointer.span[0]}"

    say(f"Names: {', '.join(map(at, found.names))}")
    table(
        ["Move", "Name", "Direction", "Amount", "Read as", "State after it", "Confidence"],
        [
            [
                number,
                *map(at, (step.entity, step.direction, step.amount)),
                step.read_as,
                ", ".join(step.order),
                f"{step.confidence:.3f}",
            ]
            for number, step in enumerate(found.moves, 1)
        ],
    )
    say(f"Query: {at(found.query)}, read as place {found.place}")
    say(f"Answer: {found.answer} ({found.confidence:.3f})")
