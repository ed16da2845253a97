"""Marks for each row. Labels are read only here, after inference; they reach no executor's forward pass."""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from nullarm.errors import InputError
from nullarm.executor.cells import Execution
from nullarm.executor.labels import gilded, labels, marks
from nullarm.executor.model import Model, handed_over
from nullarm.executor.packet import MOVE_FIELDS, Packet
from nullarm.executor.rows import Row

Shuffle = Literal["operations", "query"]
Marked = dict[str, list[bool]]  # For each metric, whether each row got it right.
_MOVES_AT_ONCE = 32_768


@torch.no_grad()
def mark(
    model: Model, rows: Sequence[Row], shuffles: Sequence[Shuffle] = (), *, gold: bool = False
) -> dict[str, Marked]:
    """The marks as it is, under `none`, and under each shuffle. Texts are compiled once for all of them."""
    found: dict[str, Marked] = {
        name: defaultdict(lambda: [False] * len(rows)) for name in ("none", *shuffles)
    }
    for indices in _groups(rows):
        group = [rows[index] for index in indices]
        given = _compiled(model, group, gold or model.receipt.options.gold)
        results = {"none": _marks(model.executor(given), group)}
        for shuffle in shuffles:
            if not isinstance(given, Packet):
                raise InputError("The source-retained arm has no packet to shuffle.")
            values = [_value(row, shuffle) for row in group]
            chosen = donors(values)
            packet = given.borrowing(
                MOVE_FIELDS if shuffle == "operations" else ["query"], torch.tensor(chosen)
            )
            covered = [values[donor] != value for donor, value in zip(chosen, values, strict=True)]
            results[shuffle] = {**_marks(model.executor(packet), group), "coverage": covered}
        for name, marked in results.items():
            for metric, rights in marked.items():
                for index, right in zip(indices, rights, strict=True):
                    found[name][metric][index] = right
    return found


def donors(values: Sequence[Hashable]) -> list[int]:
    """For each row, one drawn evenly from those with another value. Itself only if there is none."""
    chance, holders = random.Random(0), defaultdict(list)
    for index, value in enumerate(values):
        holders[value].append(index)
    by_value = [index for indices in holders.values() for index in indices]
    chosen, start = list(range(len(values))), 0
    for indices in holders.values():
        if others := len(values) - len(indices):
            for index in indices:
                chosen[index] = by_value[(start + len(indices) + chance.randrange(others)) % len(values)]
        start += len(indices)
    return chosen


def _value(row: Row, shuffle: Shuffle) -> Hashable:
    moves = tuple((move.direction, row.names.index(move.name), move.amount) for move in row.moves)
    return moves if shuffle == "operations" else row.query


def _groups(rows: Sequence[Row]) -> Iterator[list[int]]:
    """Rows of one depth, in even parts. This only orders the work: a row's batch alters no prediction."""
    depths = defaultdict(list)
    for index, row in enumerate(rows):
        depths[len(row.moves)].append(index)
    for depth, indices in depths.items():
        parts = -(-len(indices) * max(depth, 8) // _MOVES_AT_ONCE)
        yield from (
            indices[len(indices) * part // parts : len(indices) * (part + 1) // parts]
            for part in range(parts)
        )


def _compiled(model: Model, rows: Sequence[Row], gold: bool) -> Any:
    parts: list[Any] = []
    for stretch, source in model.front.reader.batches([row.text for row in rows]):
        parse = model.front.compiler.parse(source)
        parse = gilded(parse, marks(rows[stretch], source)) if gold else parse
        parts.append(handed_over(model.receipt.options, source, parse))
    return parts[0].joined(parts)


def _marks(execution: Execution, rows: Sequence[Row]) -> Marked:
    truth = labels(rows, alone=False).rows(slice(None), execution.query_B3.device)
    moves = truth.amount_BK.shape[1]
    counted_B = (execution.present_BK > 0.5).sum(1) == moves

    def every_move(scores: Tensor, wanted: Tensor) -> list[bool]:
        if scores.shape[1] < moves:
            return [False] * len(rows)
        return (counted_B & (scores[:, :moves].argmax(-1) == wanted).flatten(1).all(1)).tolist()

    answers = execution.answers_BK3[:, -1].argmax(-1).tolist()
    states = execution.states_BK33[:, -1].argmax(-1).tolist()
    return {
        "answer": [row.names[answer] == row.answer for row, answer in zip(rows, answers, strict=True)],
        "final_state": [
            tuple(row.names[identity] for identity in state) == row.final_state
            for row, state in zip(rows, states, strict=True)
        ],
        "transitions": every_move(execution.transitions_BK33, truth.sources_BK3),
        "query": (execution.query_B3.argmax(-1) == truth.query_B).tolist(),
        "entity": every_move(execution.location_BK3, truth.location_BK),
        "amount": every_move(execution.amount_BK2, truth.amount_BK),
    }
