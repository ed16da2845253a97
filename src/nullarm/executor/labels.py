"""A board's labels as tensors, for losses and scores. Rows that are given together have one depth."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nullarm.executor.compilers import Marks
from nullarm.executor.gather import Parse, normalised
from nullarm.executor.moves import apply
from nullarm.executor.reader import Source
from nullarm.executor.rows import DIRECTIONS, ROLES, Row


class Labels(NamedTuple):
    """Places and identities count from 0. An identity is a name's initial place."""

    sources_BK3: Tensor  # For each destination, the place that its name comes from.
    states_BK3: Tensor  # The identity at each place, after each move.
    location_BK: Tensor  # Where the moved name stood.
    amount_BK: Tensor
    query_B: Tensor

    def rows(self, index: Tensor | slice, device: torch.device) -> "Labels":
        return Labels(*(tensor[index].to(device) for tensor in self))


def labels(rows: Sequence[Row], *, alone: bool) -> Labels:
    """With `alone`, each move is made from the initial order, and nothing tells of two moves together."""
    sources, states, locations = [], [], []
    for row in rows:
        before: tuple[str, ...] = row.names
        for move in row.moves:
            after = apply(before, move)
            sources.append([before.index(name) for name in after])
            states.append([row.names.index(name) for name in after])
            locations.append(before.index(move.name))
            before = before if alone else after
    return Labels(
        torch.tensor(sources).view(len(rows), -1, 3),
        torch.tensor(states).view(len(rows), -1, 3),
        torch.tensor(locations).view(len(rows), -1),
        torch.tensor([[move.amount - 1 for move in row.moves] for row in rows]),
        torch.tensor([row.query - 1 for row in rows]),
    )


def marks(rows: Sequence[Row], source: Source) -> Marks:
    starts_B1T, device = source.starts_BT[:, None], source.starts_BT.device
    spans_BP2 = torch.tensor(
        [[span for role in ROLES for span in row.spans[role]] for row in rows], device=device
    )
    members_BPT = (starts_B1T >= spans_BP2[..., :1]) & (starts_B1T < spans_BP2[..., 1:])
    directions = [[DIRECTIONS.index(move.direction) for move in row.moves] for row in rows]
    return Marks(members_BPT.float(), torch.tensor(directions, device=device))


def gilded(parse: Parse, gold: Marks) -> Parse:
    """The compiler's states, under the true spans and directions."""
    return replace(
        parse,
        pointers_BPT=normalised(gold.members_BPT),
        members_BPT=gold.members_BPT,
        direction_BK2=nn.functional.one_hot(gold.direction_BK, 2).float(),
    )
