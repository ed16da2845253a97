"""A model's scores on a board, with what the shortcuts score beside them."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from nullarm.errors import InputError
from nullarm.executor import audit
from nullarm.executor.model import Model
from nullarm.executor.moves import shortcuts
from nullarm.executor.rows import ROLES, Row, read_board
from nullarm.executor.scoring import Marked, Shuffle, mark

log = logging.getLogger(__name__)
SHUFFLES: tuple[Shuffle, ...] = ("operations", "query")


def evaluate(
    folder: str | Path, board: str | Path, *, device: str = "auto", model: str | Path | None = None
) -> dict[str, Any]:
    """The scores of the model in `folder`, as shares from 0 to 1. `model` is its base, if that has moved."""
    rows = read_board(board)
    return scores(Model.load(folder, device, model), rows)


def scores(model: Model, rows: Sequence[Row]) -> dict[str, Any]:
    if model.front.receipt.options.kind == "slots" and any(len(row.moves) != 2 for row in rows):
        raise InputError("The preregistered compiler has pointers for two moves. Give a board of depth 2.")
    if model.receipt.options.gold and not all(
        row.spans.keys() == set(ROLES) and audit.says(row) for row in rows
    ):
        raise InputError("The gold arm needs each row's `spans`, as `nullarm executor board` writes them.")
    if mislabelled := [number for number, row in enumerate(rows, 1) if not audit.follows(row)]:
        log.warning(
            "In %d of %d rows, from row %d on, `answer` or `final_state` does not follow from `moves`. "
            "They are scored as they are labelled.",
            *(len(mislabelled), len(rows), mislabelled[0]),
        )
    shuffles = () if model.receipt.options.design == "retained" else SHUFFLES
    found = mark(model, rows, shuffles)
    return {
        **summary(rows, found["none"]),
        "shuffled": {name: _shares(found[name], range(len(rows))) for name in shuffles},
        "shortcuts": shortcuts(rows),
        "mislabelled": len(mislabelled),
        "parameters": model.parameters,
    }


def summary(rows: Sequence[Row], marked: Marked) -> dict[str, Any]:
    """Each metric over all rows, by surface and by depth; and by quartet, where all four must be right."""
    quartets = _by([row.quartet is not None and (row.quartet, row.names, len(row.moves)) for row in rows])
    whole = [indices for indices in quartets.values() if len(indices) == 4]
    by_quartet = {
        metric: [all(rights[index] for index in each) for each in whole] for metric, rights in marked.items()
    }
    contrasts = [number for number, indices in enumerate(whole) if rows[indices[0]].contrast]
    return {
        **_shares(marked, range(len(rows))),
        "surfaces": {key: _shares(marked, each) for key, each in _by([row.surface for row in rows]).items()},
        "depths": {
            str(key): _shares(marked, each) for key, each in _by([len(row.moves) for row in rows]).items()
        },
        "quartets": _shares(by_quartet, range(len(whole))),
        "contrast_quartets": _shares(by_quartet, contrasts),
    }


def _by(keys: Sequence[Hashable]) -> dict[Hashable, list[int]]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        if key:
            groups[key].append(index)
    return groups


def _shares(marked: Marked, indices: Sequence[int]) -> dict[str, float]:
    shares = {
        metric: fmean(rights[index] for index in indices) for metric, rights in marked.items() if indices
    }
    return {**shares, "count": len(indices)}
