"""The command line. Each command is a thin call of a public function, imported only when it is used."""

import gc
import io
import json
import sys
from itertools import takewhile

import typer

from nullarm.cli import about, executor, nulls, protect, study, watch, zoo
from nullarm.errors import NullarmError

_RARELY = 200_000  # New objects between collections. Most are modules and records, which live to the end.

app = typer.Typer(
    callback=about.options,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (*study.COMMANDS, watch.watch, watch.diff, about.schema):
    app.command()(command)
app.add_typer(nulls.app, name="nulls")
app.add_typer(protect.app, name="protect")
app.add_typer(zoo.app, name="zoo")
app.add_typer(executor.app, name="executor")


def main() -> None:
    gc.set_threshold(_RARELY)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="nullarm")
    except NullarmError as error:
        _fail(error.kind, str(error), error.exit_code)
    except (IsADirectoryError, NotADirectoryError, FileNotFoundError, PermissionError) as error:
        _fail("input", str(error), 2)
    except OSError as error:
        _fail("work", str(error), 1)
    finally:
        gc.freeze()  # The process is ending, and a last collection would only hold that up.


def _fail(kind: str, message: str, status: int) -> None:
    from nullarm.cli.output import say

    say({3: "Refused: ", 130: ""}.get(status, "Error: ") + message, error=True)
    if "--json" in takewhile(lambda word: word != "--", sys.argv):
        problems = [{"rule": kind, "message": message}]
        print(json.dumps({"error": message, "verdict": None, "problems": problems}))
    sys.exit(status)
