"""From a compiler's pointers to a packet, by weighted sums. Nothing here has a parameter."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from nullarm.executor.packet import Packet

Gather = Literal["contextual", "lexical", "ordered"]


@dataclass(frozen=True)
class Parse:
    """A compiler's reading of B texts. Its 4 + 3K pointers are in the order that `by_role` undoes."""

    memory_BTW: Tensor  # The compiler's own token states.
    pointers_BPT: Tensor  # A distribution over tokens for each mention.
    members_BPT: Tensor  # From 0 to 1: how far each token is part of that mention.
    direction_BK2: Tensor


def by_role(mentions_BP: Tensor) -> tuple[Tensor, ...]:
    """Three names; K directions, K entities and K amounts; one query."""
    moves = (mentions_BP.shape[1] - 4) // 3
    return tuple(mentions_BP.split([3, moves, moves, moves, 1], 1))


def normalised(members_BPT: Tensor) -> Tensor:
    return members_BPT / members_BPT.sum(-1, keepdim=True).clamp(min=1e-6)


def counted(inside_BT: Tensor, starts_BT: Tensor, mentions: int) -> Tensor:
    """A token is part of the k-th mention if it is inside one, and the running sum of starts is near k."""
    wanted_K1 = torch.arange(1, mentions + 1, device=inside_BT.device)[:, None]
    gap_BKT = (starts_BT.cumsum(-1)[:, None] - wanted_K1).abs()
    return inside_BT[:, None] * (2.5 - 4 * gap_BKT).clamp(0, 1)


def in_order(members_BPT: Tensor, embeddings_BTD: Tensor) -> Tensor:
    """The sum of each mention's unit embeddings, each rotated by its place in the mention.

    An average would give `ba-ko` and `ko-ba` one vector.
    """
    places_BT = (members_BPT * members_BPT.cumsum(-1)).sum(1) - 1
    rates_H = torch.linspace(0.3, math.pi, embeddings_BTD.shape[-1] // 2, device=places_BT.device)
    angles_BTH = places_BT[..., None] * rates_H
    cos, sin = angles_BTH.cos(), angles_BTH.sin()
    x, y = nn.functional.normalize(embeddings_BTD, dim=-1).chunk(2, -1)
    return members_BPT @ torch.cat([x * cos - y * sin, x * sin + y * cos], -1)


def gather(kind: Gather, parse: Parse, embeddings_BTD: Tensor) -> Packet:
    """The packet, in one of three ways.

    `contextual`, as preregistered, sums the compiler's states under its pointers. `lexical` takes names and
    amounts as averages of input embeddings instead. `ordered`, ours, takes every mention `in_order`.
    """
    if kind == "ordered":
        names, operation, entity, amount, query = by_role(in_order(parse.members_BPT, embeddings_BTD))
    else:
        names, operation, entity, amount, query = by_role(parse.pointers_BPT @ parse.memory_BTW)
    if kind == "lexical":
        names, _, entity, amount, _ = by_role(normalised(parse.members_BPT) @ embeddings_BTD)
    return Packet(names, operation, entity, amount, parse.direction_BK2, query[:, 0])
