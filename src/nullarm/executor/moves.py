"""What a move does. This makes labels and baselines, and no model's forward pass can reach it."""

from collections import Counter
from collections.abc import Sequence

from nullarm.executor.rows import Move, Row

Order = tuple[str, ...]


def apply(order: Order, move: Move) -> Order:
    """The name goes from index i to i ± amount, or as far as the end."""
    step = move.amount if move.direction == "right" else -move.amount
    others = [name for name in order if name != move.name]
    others.insert(min(max(order.index(move.name) + step, 0), 2), move.name)
    return tuple(others)


def play(order: Order, moves: Sequence[Move]) -> Order:
    for move in moves:
        order = apply(order, move)
    return order


def shortcuts(rows: Sequence[Row]) -> dict[str, dict[str, float]]:
    """What can be scored without running the whole program: the commonest label, or only its last moves."""
    answers = Counter(row.names.index(row.answer) for row in rows if row.answer in row.names)
    states = Counter(tuple(map(row.final_state.index, row.names)) for row in rows if _is_order(row))
    found = {
        "majority": {
            "answer": max(answers.values(), default=0) / len(rows),
            "final_state": max(states.values(), default=0) / len(rows),
        }
    }
    deepest = max(len(row.moves) for row in rows)
    for last in (last for last in (0, 1, 2, 4, 8, 16) if last < deepest):
        ends = [(row, play(row.names, row.moves[-last:] if last else [])) for row in rows]
        found[f"last_{last}" if last else "no_move"] = {
            "answer": sum(end[row.query - 1] == row.answer for row, end in ends) / len(rows),
            "final_state": sum(end == row.final_state for row, end in ends) / len(rows),
        }
    return found


def _is_order(row: Row) -> bool:
    return set(row.final_state) == set(row.names)
