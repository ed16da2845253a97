"""Boards of any depth, in quartets: a program, its paraphrase, and two twins with the same bag of words."""

import random
from collections.abc import Iterator, Sequence
from itertools import count, islice

from nullarm.errors import InputError, WorkError, nearest
from nullarm.executor import audit
from nullarm.executor.moves import play
from nullarm.executor.rows import DIRECTIONS, MAX_DEPTH, Move, Row
from nullarm.executor.splits import SPLITS, draw_names, draw_wording
from nullarm.executor.wording import Scene, Wording, render

SURFACES = ("canonical", "paraphrase", "order_twin", "binding_twin")
DOUBLES = 0.125
MAX_MOVES = 4_000_000  # In one board.


def make_board(
    depth: int, rows: int, seed: int = 0, split: str = "development", doubles: float = DOUBLES
) -> list[Row]:
    """`rows` rows of `depth` moves each. A share `doubles` of the quartets has double names.

    Twins can differ in their answer for only some programs. So every other quartet is drawn until both
    do, and the rest are drawn evenly from all programs. A longer board begins with the shorter one.
    """
    if not 1 <= depth <= MAX_DEPTH:
        raise InputError(f"`depth` cannot be {depth}. Give 1 to {MAX_DEPTH:,} moves a row.")
    most = MAX_MOVES // max(depth, 8)
    if not 1 <= rows <= most:
        raise InputError(f"`rows` cannot be {rows}. At depth {depth}, give 1 to {most:,}.")
    if split not in SPLITS:
        raise InputError(f"There is no split `{split}`. {nearest(split, SPLITS)}")
    if not 0 <= doubles <= 1:
        raise InputError(f"`doubles` cannot be {doubles}. Give a share from 0 to 1.")
    chance = random.Random(f"{split} {depth} {seed}")
    endless = (row for number in count() for row in _quartet(chance, number, depth, split, doubles))
    return list(islice(endless, rows))


def draw_scene(chance: random.Random, names: tuple[str, str, str], first: int = 0) -> Scene:
    return Scene(names, chance.randint(1, 3), chance.choice(names), chance.randint(1, 3), first)


def draw_moves(chance: random.Random, names: Sequence[str], depth: int) -> list[Move]:
    return [
        Move(direction=chance.choice(DIRECTIONS), name=chance.choice(names), amount=chance.randint(1, 2))
        for _ in range(depth)
    ]


def make_row(scene: Scene, moves: list[Move], wording: Wording, aside_at: int, **more: object) -> Row:
    text, spans = render(scene, moves, wording, aside_at)
    end = play(scene.names, moves)
    program = {"names": scene.names, "moves": moves, "query": scene.query, "wording": wording, "spans": spans}
    row = Row.model_validate(
        {"text": text, "answer": end[scene.query - 1], "final_state": end, **program, **more}
    )
    if not (audit.follows(row) and audit.says(row)):
        raise WorkError(f"The two simulators disagree on the labels of: {text}")
    return row


def twins(moves: list[Move]) -> tuple[list[Move], list[Move]]:
    """The moves rotated, and only their names. Of two moves, the amounts go with the names."""
    rotated = moves[1:] + moves[:1]
    return rotated, [
        Move(direction=move.direction, name=other.name, amount=(other if len(moves) == 2 else move).amount)
        for move, other in zip(moves, rotated, strict=True)
    ]


def _quartet(chance: random.Random, number: int, depth: int, split: str, doubles: float) -> Iterator[Row]:
    names = draw_names(chance, split, doubles)
    while True:
        scene, moves = draw_scene(chance, names), draw_moves(chance, names, depth)
        programs = [moves, moves, *twins(moves)]
        answers = [play(names, program)[scene.query - 1] for program in programs[1:]]
        contrast = answers[0] not in answers[1:]
        if contrast or number % 2 or depth == 1:
            break
    wording = other = draw_wording(chance, split)
    while other.combination == wording.combination:
        other = draw_wording(chance, split)
    places = chance.sample(range(depth + 2), 3)
    for index, (surface, program) in enumerate(zip(SURFACES, programs, strict=True)):
        # A twin that repeats a program has its inert sentence elsewhere, so that no text comes twice.
        aside_at = places[index - 1] if index > 1 and program in programs[:index] else places[0]
        words = other if surface == "paraphrase" else wording
        yield make_row(scene, program, words, aside_at, quartet=number, surface=surface, contrast=contrast)
