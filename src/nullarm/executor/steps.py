"""The work of the executor's study, as functions for `function:`.

Settings are the fields of `CompilerOptions` or `ExecutorOptions`, but for those that each function names.
"""

import json
from pathlib import Path
from typing import Any

from nullarm import Run, fact
from nullarm.errors import InputError, nearest
from nullarm.executor.binding import bindings
from nullarm.executor.board import DOUBLES, make_board
from nullarm.executor.compiling import train_compiler
from nullarm.executor.evaluation import SHUFFLES, scores, summary
from nullarm.executor.model import Model
from nullarm.executor.moves import shortcuts
from nullarm.executor.options import CompilerOptions, ExecutorOptions
from nullarm.executor.rows import read_board, write_board
from nullarm.executor.scoring import mark
from nullarm.executor.stored import Base
from nullarm.executor.training import train_executor
from nullarm.lm import Config
from nullarm.study.rows.files import read_text
from nullarm.study.rows.records import scan

INTERVENTIONS = ("none", *SHUFFLES, "gold")
_HEADLINES = ("answer", "final_state", "transitions")


class Boards(Config):
    depths: list[int]
    rows: int  # At each depth.
    split: str = "development"
    doubles: float = DOUBLES


def boards(run: Run) -> None:
    """A board for each depth. The settings are those of `Boards`, or `plan`: a JSON file that holds them."""
    settings = dict(run.settings)
    if "plan" in settings:
        path = Path(settings.pop("plan"))
        for record in scan(read_text(path, 1), path):
            settings |= record.fields
    plan = Boards(**settings)
    for depth in plan.depths:
        rows = make_board(depth, plan.rows, run.seed, plan.split, plan.doubles)
        write_board(rows, run.out / f"{depth}.jsonl")
        run.log({f"depth_{depth}": shortcuts(rows)})


def compiler(run: Run) -> None:
    """Train a compiler on the input `base`, and write its packets."""
    options = CompilerOptions(seed=run.seed, **run.settings)
    receipt = train_compiler(Base.named(run.inputs["base"]), run.out, options)
    run.log(exact=receipt.exact, parameters=receipt.parameters)


def _arm(run: Run) -> ExecutorOptions:
    return ExecutorOptions(
        seed=run.seed, **{name: run.settings[name] for name in run.settings if name != "compiler"}
    )


def fit(run: Run) -> None:
    """Train one arm's executor on the step that `compiler` names."""
    model = train_executor(Path(run.settings["compiler"]), run.out, _arm(run))
    fact("boundary", model.receipt.boundary)
    run.log(parameters=model.receipt.parameters)


def bind(run: Run) -> None:
    """Check a run's receipts against the things themselves, and against its arm's settings."""
    model = Model.load(run.inputs["run"])
    found = bindings(model, _arm(run))
    run.log(parameters=model.parameters["total"])
    run.log({name: int(holds) for name, holds in found.items()}, all=int(all(found.values())))


def score(run: Run) -> None:
    """Every development metric on the file `board`, under one `intervention`."""
    if (intervention := run.settings["intervention"]) not in INTERVENTIONS:
        raise InputError(f"There is no intervention `{intervention}`. {nearest(intervention, INTERVENTIONS)}")
    model, rows = Model.load(run.inputs["run"]), read_board(run.settings["board"])
    shuffles = [intervention] if intervention in SHUFFLES else []
    *_, marked = mark(model, rows, shuffles, gold=intervention == "gold").values()
    found = summary(rows, marked)
    del found["depths"]
    run.log(found, worst_surface=min(surface["answer"] for surface in found["surfaces"].values()))


def depths(run: Run) -> None:
    """Scores on each board in the folder `boards`, with the worst of those that have at most eight moves."""
    model = Model.load(run.inputs["run"])
    paths = sorted(Path(run.settings["boards"]).glob("*.jsonl"), key=lambda path: int(path.stem))
    found: dict[int, Any] = {int(path.stem): scores(model, read_board(path)) for path in paths}
    (run.out / "scores.json").write_text(json.dumps(found, indent=1), "utf-8")
    run.log({f"depth_{depth}": {name: each[name] for name in _HEADLINES} for depth, each in found.items()})
    run.log(worst_to_8=min(each["answer"] for depth, each in found.items() if depth <= 8))
    for name in SHUFFLES:
        shuffled = [each["shuffled"][name] for each in found.values()]
        run.log({f"shuffled_{name}": max(each["answer"] for each in shuffled)})
    run.log(coverage=min(each["shuffled"][name]["coverage"] for each in found.values() for name in SHUFFLES))
