"""Rows laid end to end with no padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch

IGNORED = -100


@dataclass(frozen=True)
class Example:
    """One tokenised row. `labels` repeats each supervised token and has `IGNORED` elsewhere."""

    tokens: Sequence[int]
    labels: Sequence[int]

    @property
    def supervised(self) -> int:
        """How many tokens are predicted. Nothing predicts the first."""
        return len(self.labels[1:]) - self.labels[1:].count(IGNORED)


def pack(examples: Sequence[Example], device: torch.device) -> dict[str, Any]:
    """The arguments of one forward pass: tensors of shape (1, tokens), and the rows' lengths."""
    columns = {
        "input_ids": (example.tokens for example in examples),
        "position_ids": (range(len(example.tokens)) for example in examples),
        "labels": ([IGNORED, *example.labels[1:]] for example in examples),
    }
    table = np.stack([np.fromiter(chain(*rows), np.int64)[None] for rows in columns.values()])
    batch = dict(zip(columns, torch.from_numpy(table).to(device), strict=True))
    return {**batch, "lengths": [len(example.tokens) for example in examples]}


def split(examples: Sequence[Example], tokens: int) -> Iterator[list[Example]]:
    """Consecutive groups of at most `tokens` tokens. A longer row is a group of its own."""
    group: list[Example] = []
    size = 0
    for example in examples:
        if group and size + len(example.tokens) > tokens:
            yield group
            group, size = [], 0
        group.append(example)
        size += len(example.tokens)
    if group:
        yield group


def balance(examples: Sequence[Example], tokens: int) -> list[list[Example]]:
    """As few groups as could hold `tokens` tokens each, about equal in size. The largest sets the memory."""
    count = -(-sum(len(example.tokens) for example in examples) // tokens)
    if count == 1:
        return [list(examples)]
    groups: list[list[Example]] = [[] for _ in range(count)]
    sizes = [0] * count
    for example in sorted(examples, key=lambda example: -len(example.tokens)):
        smallest = sizes.index(min(sizes))
        groups[smallest].append(example)
        sizes[smallest] += len(example.tokens)
    return groups
