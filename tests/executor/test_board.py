"""Boards: their labels, quartets, splits and files."""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import combinations, permutations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nullarm.errors import InputError, WorkError
from nullarm.executor import audit, board, make_board, read_board, write_board
from nullarm.executor.moves import apply, play, shortcuts
from nullarm.executor.rows import Move
from nullarm.executor.splits import SPLITS
from nullarm.executor.wording import Scene, Wording


def program(row):
    return tuple((move.direction, row.names.index(move.name), move.amount) for move in row.moves)


def bag(row):
    return Counter(row.text.replace(".", " . ").replace(",", " , ").replace(";", " ; ").split())


def test_a_known_row_has_its_text_and_its_answer():
    moves = [Move(direction="left", name="tevo", amount=1), Move(direction="right", name="rumi", amount=2)]
    row = board.make_row(Scene(("bako", "rumi", "tevo"), 2, "bako", 3), moves, Wording(*[0] * 11), 1)
    assert row.text == (
        "Queue: bako, rumi, tevo. Aside: bako owns ticket 3. Move A: push tevo left by 1. "
        "Move B: push rumi right by 2. Who stands at place 2?"
    )
    assert (row.answer, row.final_state) == ("tevo", ("bako", "tevo", "rumi"))


def test_a_move_is_clamped_and_keeps_the_others_in_order():
    for order, name, direction, amount in product(permutations("abc"), "abc", ("left", "right"), (1, 2)):
        after = apply(order, Move(direction=direction, name=name, amount=amount))
        wanted = order.index(name) + (amount if direction == "right" else -amount)
        assert after.index(name) == sorted((0, wanted, 2))[1]
        assert [each for each in after if each != name] == [each for each in order if each != name]


def test_the_second_simulator_stops_a_board_whose_first_is_wrong(monkeypatch):
    monkeypatch.setattr(board, "play", lambda order, moves: play(order, moves[::-1]))
    with pytest.raises(WorkError, match="disagree"):
        make_board(3, 8)


def test_the_audit_sees_a_text_that_states_another_program():
    [row] = make_board(1, 1)
    flipped = {"left": "right", "right": "left"}[row.moves[0].direction]
    assert audit.says(row)
    assert not audit.says(row.model_copy(update={"moves": [replace(row.moves[0], direction=flipped)]}))


@given(st.sampled_from([1, 2, 3, 8, 64]), st.integers())
def test_a_quartet_shares_its_scene_and_its_twins_share_their_words(depth, seed):
    rows = make_board(depth, 8, seed)
    assert len({row.text for row in rows}) == 8
    assert rows[0].contrast == (depth > 1)
    for canonical, paraphrase, order, binding in (rows[:4], rows[4:]):
        assert (
            len({(row.names, row.query, len(row.moves)) for row in (canonical, paraphrase, order, binding)})
            == 1
        )
        assert paraphrase.moves == canonical.moves
        assert paraphrase.wording != canonical.wording
        assert order.moves == canonical.moves[1:] + canonical.moves[:1]
        assert [move.direction for move in binding.moves] == [move.direction for move in canonical.moves]
        assert [move.name for move in binding.moves] == [move.name for move in order.moves]
        assert bag(canonical) == bag(order) == bag(binding)
        assert canonical.contrast == (canonical.answer not in (order.answer, binding.answer))


def test_a_board_covers_every_program_and_query():
    assert len({(program(row), row.query) for row in make_board(2, 12_000)}) == 12 * 12 * 3


def test_splits_share_no_name_wording_or_text():
    def parts(split, seed):
        rows = make_board(2, 2000, seed, split, doubles=0.5)
        names = {part for row in rows for name in row.names for part in name.split("-")}
        return names | {tuple(row.wording[:-2]) for row in rows} | {row.text for row in rows}

    found = {split: parts(split, seed) for seed, split in enumerate(SPLITS)}
    assert not any(one & other for one, other in combinations(found.values(), 2))
    assert found["train"] & parts("train", 9)


def test_a_seed_fixes_the_board_and_any_number_of_rows_can_be_had():
    assert make_board(3, 7, 1) == make_board(3, 12, 1)[:7] != make_board(3, 7, 2)


def test_shortcuts_are_scored_on_the_rows():
    rows = make_board(4, 400)
    found = shortcuts(rows)
    assert list(found) == ["majority", "no_move", "last_1", "last_2"]
    assert found["no_move"]["answer"] == sum(row.names[row.query - 1] == row.answer for row in rows) / 400
    assert 1 / 3 <= found["majority"]["answer"] < found["last_1"]["answer"] < found["last_2"]["answer"] < 0.9


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((0, 4), "depth"),
        ((1025, 4), "1,024"),
        ((2, 0), "rows"),
        ((64, 10**9), "62,500"),
        ((2, 4, 0, "trian"), "`train`"),
    ],
)
def test_a_board_that_cannot_be_made_is_refused(arguments, words):
    with pytest.raises(InputError, match=words):
        make_board(*arguments)


def test_a_board_replaces_only_a_board(tmp_path):
    rows, path = make_board(2, 8, 0), tmp_path / "board.jsonl"
    write_board(rows, path)
    write_board(rows[:4], path)
    assert read_board(path) == rows[:4]
    path.write_text('{"text": "mine"}\n')
    with pytest.raises(InputError, match="this command did not write it"):
        write_board(rows, path)
    assert path.read_text() == '{"text": "mine"}\n'


def test_a_board_is_read_back_however_it_was_saved(tmp_path):
    rows, path = make_board(2, 5), tmp_path / "new" / "board.jsonl"
    write_board(rows, path)
    lines = path.read_text().splitlines()
    for text in (
        "\ufeff" + "\r\n\r\n".join(lines),
        json.dumps([json.loads(line) for line in lines], indent=2),
    ):
        assert read_board(path) == rows
        path.write_text(text, "utf-8")
    assert read_board(path) == rows


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"text": " "}, "line 2: `text`"),
        ({"query": 0}, "line 2: `query` cannot be 0"),
        ({"names": ["a", "b", "c"]}, "not in `names`"),
        ({"moves": []}, "`moves`"),
        ({"moves": [{"direction": "left", "name": "a", "amount": 3}]}, "`moves.0.amount` cannot be 3"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, change, words):
    first, second = (row.model_dump() for row in make_board(2, 2))
    (path := tmp_path / "board.jsonl").write_text(f"{json.dumps(first)}\n{json.dumps(second | change)}\n")
    with pytest.raises(InputError, match=words):
        read_board(path)


def test_the_command_writes_a_board_without_torch(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from nullarm.cli import main; main()"

    def run(*words):
        return subprocess.run(
            [sys.executable, "-c", code, "executor", *words], capture_output=True, text=True, cwd=tmp_path
        )

    made = run("board", "--depth", "3", "--rows", "6", "--seed", "4", "--out", "b.jsonl", "--json")
    assert json.loads(made.stdout)["rows"] == 6
    assert read_board(tmp_path / "b.jsonl") == make_board(3, 6, 4)
    refused = run("train", "--out", "model")
    assert refused.returncode == 2
    assert "`train` extra" in refused.stderr
