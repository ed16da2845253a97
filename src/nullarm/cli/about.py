"""`nullarm --version` and `nullarm schema`."""

import json
from typing import Annotated

import typer

import nullarm
from nullarm.cli.method import Json


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"nullarm {version('nullarm')}")
        raise typer.Exit


def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Fine-tuning experiments that check themselves."""


def schema(as_json: Json = False) -> None:
    """Print the study file's JSON Schema, for editors."""
    typer.echo(json.dumps(nullarm.study_schema(), indent=None if as_json else 1))
