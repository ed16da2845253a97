"""`nullarm nulls`: null copies of JSON Lines data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nullarm.cli.method import Json

if TYPE_CHECKING:
    from nullarm.api.nulls import Manifest

app = typer.Typer(help="Write null copies of JSON Lines data, for null arms.", no_args_is_help=True)

Source = Annotated[Path, typer.Argument(help="A JSON Lines file, or a folder of them.")]
Out = Annotated[Path, typer.Option(help="The file or folder to write. It must not exist.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same copy.")]


@app.command()
def shuffle(
    source: Source,
    out: Out,
    swap: Annotated[
        tuple[str, str] | None, typer.Option(metavar="FIELD FIELD", help="Swap these on half of the rows.")
    ] = None,
    field: Annotated[str | None, typer.Option(help="Permute this field among the rows.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Make the labels uninformative, and leave all else as it is."""
    from nullarm.api import nulls

    _show(nulls.shuffle_labels(source, out, seed=seed, swap=swap, field=field), out, as_json)


@app.command()
def derange(
    source: Source,
    out: Out,
    field: Annotated[
        str | None, typer.Option(help="The field to move. Without it, whole files move.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Give each row another row's field, or each name in a folder another's file."""
    from nullarm.api import nulls

    _show(nulls.derange(source, out, seed=seed, field=field), out, as_json)


def _show(manifest: "Manifest", out: Path, as_json: bool) -> None:
    from nullarm.api.nulls import manifest_path

    if as_json:
        typer.echo(manifest.model_dump_json())
        return
    files = manifest.files.values()
    changed, rows = sum(moves.changed for moves in files), sum(moves.rows for moves in files)
    typer.echo(f"Wrote {out}: {changed:,} of {rows:,} rows changed ({manifest.coverage:.1%}).")
    if changed == 0:
        typer.echo("This draw changed nothing, so the copy is no null. Use another --seed.")
    elif manifest.method.startswith("derange") and changed < rows:
        typer.echo("The rest keep an equal value, because one value fills more than half of the places.")
    typer.echo(f"What moved is listed in {manifest_path(out).name}, beside it.")
