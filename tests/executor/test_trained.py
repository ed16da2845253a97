"""Our design, trained for real on a tiny base, as a user meets it."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from executor import small
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from nullarm import executor
from nullarm.cli import app
from nullarm.errors import InputError, IntegrityError, RefusedError
from nullarm.executor import labels as labelling
from nullarm.executor import make_board, write_board
from nullarm.executor.binding import bindings
from nullarm.executor.compiling import LABELS, training_board
from nullarm.executor.evaluation import scores
from nullarm.executor.model import Model
from nullarm.executor.moves import apply, play
from nullarm.executor.scoring import mark
from nullarm.executor.stored import CompilerReceipt, Data
from nullarm.executor.tracing import follow
from nullarm.executor.training import train_executor

TEXT = (
    "Queue: mira, Tolu, sed. Move A: push sed left by 2. Move B: push TOLU left by 1. Who stands at place 2?"
)


@pytest.fixture(scope="module")
def model(trained):
    return Model.load(trained)


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


def rewrite(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_single_moves_compose_to_a_depth_that_was_never_seen(model):
    found = scores(model, make_board(32, 62, seed=3))
    assert found["transitions"] >= 0.85
    assert found["answer"] >= 0.95
    assert (found["count"], found["quartets"]["count"], found["mislabelled"]) == (62, 15, 0)
    assert found["shuffled"]["query"]["answer"] <= 0.05
    assert found["shuffled"]["operations"]["final_state"] <= 0.45
    assert {each["coverage"] for each in found["shuffled"].values()} == {1}


def test_the_cell_learns_whatever_rule_it_is_shown(compiled, tmp_path, monkeypatch):
    """With left and right exchanged in the labels alone, it follows the labels."""

    def mirrored(move):
        return replace(move, direction={"left": "right", "right": "left"}[move.direction])

    folder = shutil.copytree(compiled, tmp_path / "compiled")
    with monkeypatch.context() as patch:
        patch.setattr(labelling, "apply", lambda order, move: apply(order, mirrored(move)))
        board = training_board(CompilerReceipt.read(folder).options)
        save_file(labelling.labels(board, alone=True)._asdict(), folder / LABELS)
    other, rows = train_executor(folder, tmp_path, small.CELL), make_board(4, 64)
    assert scores(other, rows)["final_state"] < 0.3
    ends = [row.model_copy(update={"final_state": play(row.names, map(mirrored, row.moves))}) for row in rows]
    assert scores(other, ends)["final_state"] > 0.9


def test_predictions_come_from_the_text_alone(model, caplog):
    rows = make_board(6, 40)
    honest = mark(model, rows)["none"]
    assert sum(honest["transitions"]) >= 36
    cut = [
        row.model_copy(update={"moves": row.moves[: 1 + n % 3], "spans": {}, "query": 1})
        for n, row in enumerate(rows)
    ]
    found = mark(model, cut)["none"]
    assert (found["answer"], found["final_state"]) == (honest["answer"], honest["final_state"])
    assert not any(found["transitions"])
    wrong = scores(model, [row.model_copy(update={"answer": row.final_state[row.query - 2]}) for row in rows])
    assert (wrong["answer"] <= 0.1, wrong["mislabelled"]) == (True, 40)
    assert "does not follow" in caplog.text
    others = zip(rows, make_board(3, 40, seed=1), strict=True)
    assert (
        scores(model, [row.model_copy(update={"text": other.text}) for row, other in others])["final_state"]
        < 0.5
    )


def test_a_texts_packet_does_not_depend_on_its_batch(model):
    reader, texts = model.front.reader, [TEXT, make_board(20, 1)[0].text]
    alone, padded = (
        model.front.compiler.parse(reader.read([*map(reader.tokenize, each)])) for each in (texts[:1], texts)
    )
    assert torch.allclose(alone.memory_BTW[0], padded.memory_BTW[0, : alone.memory_BTW.shape[1]], atol=0.01)
    assert padded.direction_BK2[0].sum(-1).round().tolist() == [1, 1] + [0] * 18


def test_a_trace_shows_the_pointers_and_each_state(model):
    found = follow(model, TEXT)
    assert [name.text for name in found.names] == ["mira", "Tolu", "sed"]
    assert [(step.entity.text, step.read_as, step.order) for step in found.moves] == [
        ("sed", "left by 2", ["sed", "mira", "Tolu"]),
        ("TOLU", "left by 1", ["sed", "Tolu", "mira"]),
    ]
    assert (found.place, found.answer, found.warnings) == (2, "Tolu", [])
    assert TEXT[slice(*found.moves[1].amount.span)] == "1"


def test_a_trace_does_not_pass_off_a_guess(model):
    with pytest.raises(InputError, match="queried places: 0"):
        follow(model, TEXT.partition("Who")[0])
    with pytest.raises(InputError, match="does not read this as one program"):
        follow(model, "hello")
    assert "`bofa` is not one of the initial names" in follow(model, TEXT.replace("TOLU", "bofa")).warnings[0]


def test_the_commands_print_what_the_functions_return(trained, model, tmp_path):
    write_board(rows := make_board(1, 5) + make_board(9, 6), board := tmp_path / "board.jsonl")

    def run(*words):
        return CliRunner().invoke(app, ["executor", *map(str, words)], catch_exceptions=False).stdout

    found = json.loads(run("eval", trained, board, "--json"))
    assert found == scores(model, rows)
    assert {depth: each["count"] for depth, each in found["depths"].items()} == {"1": 5, "9": 6}
    assert "shortcut: last 8" in run("eval", trained, board)
    assert "Answer: Tolu" in run("trace", trained, TEXT)


def test_an_unqualified_compiler_trains_no_executor(base, tmp_path):
    quick = {"steps": 2, "rows": 8, "trial_rows": 16}
    with pytest.raises(RefusedError, match=r"needs 99\.90%"):
        executor.train(tmp_path / "new", base, **quick)
    assert not list((tmp_path / "new").iterdir())


def test_a_trained_folder_is_not_overwritten(base, trained):
    with pytest.raises(InputError, match="not an empty folder"):
        executor.train(trained, base)
    assert {path.suffix for path in trained.iterdir()} == {".json", ".safetensors"}


def test_changed_weights_another_base_and_a_newer_format_are_refused(copy, base, tmp_path):
    with pytest.raises(IntegrityError, match="is not the base"):
        Model.load(copy, model=small.base(tmp_path / "other", initializer_range=0.2))
    Model.load(copy, model=shutil.copytree(base, tmp_path / "moved"))
    weights = load_file(copy / "executor.safetensors")
    save_file({**weights, "metric": weights["metric"] + 1}, copy / "executor.safetensors")
    with pytest.raises(IntegrityError, match=r"executor\.safetensors"):
        Model.load(copy)
    rewrite(copy / "executor.json", format=2)
    with pytest.raises(InputError, match="format 2"):
        Model.load(copy)


@pytest.mark.parametrize(
    ("changes", "broken"),
    [
        ({}, []),
        ({"base": "0", "tokenizer": "0"}, ["base", "tokenizer"]),
        ({"report": "0", "initial": "0"}, ["report", "initial"]),
        ({"data": {"rows": 1}, "boundary": "Memory"}, ["data", "boundary"]),
        ({"options": {"steps": 301}}, ["arm"]),
    ],
)
def test_the_tenth_gate_names_what_a_receipt_does_not_bind(copy, changes, broken):
    rewrite(copy / "executor.json", **changes)
    assert [name for name, holds in bindings(Model.load(copy), small.CELL).items() if not holds] == broken


def test_rows_of_the_confirmation_split_are_counted():
    assert Data().add(make_board(2, 8, split="confirmation") + make_board(2, 8)).confirmation == 8
