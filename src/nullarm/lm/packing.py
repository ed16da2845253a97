"""Rows laid end to end with no padding, and the attention that keeps them apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

IGNORED = -100
PACKED_ATTENTION = "nullarm_packed"


@dataclass(frozen=True)
class Example:
    """One tokenised row. `labels` repeats each supervised token and has `IGNORED` elsewhere."""

    tokens: Sequence[int]
    labels: Sequence[int]

    @property
    def supervised(self) -> int:
        """How many tokens are predicted. Nothing predicts the first."""
        return sum(label != IGNORED for label in self.labels[1:])


def pack(examples: Sequence[Example], device: torch.device) -> dict[str, Any]:
    """The arguments of one forward pass: tensors of shape (1, tokens), and the rows' lengths."""
    columns = {
        "input_ids": (example.tokens for example in examples),
        "position_ids": (range(len(example.tokens)) for example in examples),
        "labels": ([IGNORED, *example.labels[1:]] for example in examples),
    }
    batch = {name: torch.tensor([list(chain(*rows))], device=device) for name, rows in columns.items()}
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


@lru_cache(maxsize=64)
def _causal_mask(queries: int, keys: int, group: int) -> Tensor:
    mask_QK = torch.full((queries, keys), -torch.inf, dtype=torch.bfloat16).triu(keys - queries + 1)
    return mask_QK.repeat_interleave(group, 0)


def _by_products(query_THD: Tensor, key_TGD: Tensor, value_TGD: Tensor, scale: float) -> Tensor:
    """On a CPU, short bf16 rows go about three times faster this way than through the fused kernel."""
    _, heads, width = query_THD.shape
    groups = key_TGD.shape[1]
    key_GDT, value_GTD = key_TGD.permute(1, 2, 0), value_TGD.transpose(0, 1)
    blocks, seen = [], 0
    for block_QHD in query_THD.split(256):  # A block of queries needs only the keys up to its end.
        count = len(block_QHD)
        seen += count
        query_GQD = block_QHD.reshape(count, groups, -1, width).transpose(0, 1).reshape(groups, -1, width)
        mask_QK = _causal_mask(count, seen, heads // groups)
        weights_GQK = torch.baddbmm(mask_QK, query_GQD, key_GDT[..., :seen], alpha=scale).softmax(-1)
        mixed_GQD = weights_GQK @ value_GTD[:, :seen]
        blocks.append(mixed_GQD.view(groups, count, -1).transpose(0, 1).reshape(count, heads, -1))
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks)


def _one_row(query_THD: Tensor, key_TGD: Tensor, value_TGD: Tensor, scale: float) -> Tensor:
    if query_THD.is_cpu and query_THD.dtype == torch.bfloat16 and len(query_THD) <= 1024:
        return _by_products(query_THD, key_TGD, value_TGD, scale)
    query, key, value = (x.transpose(0, 1)[None] for x in (query_THD, key_TGD, value_TGD))
    grouped = query.shape[1] != key.shape[1]
    attended_1HTD = nn.functional.scaled_dot_product_attention(
        query, key, value, is_causal=True, scale=scale, enable_gqa=grouped
    )
    return attended_1HTD[0].transpose(0, 1)


def _attend(
    module: nn.Module,
    query_1HTD: Tensor,
    key_1GTD: Tensor,
    value_1GTD: Tensor,
    attention_mask: Tensor | None,
    *,
    lengths: list[int],
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Causal attention row by row, so that the cost is the sum of the squares, not the square of the sum."""
    scale = scaling or query_1HTD.shape[-1] ** -0.5
    parts = (
        x.to(value_1GTD.dtype).squeeze(0).transpose(0, 1).split(lengths)
        for x in (query_1HTD, key_1GTD, value_1GTD)
    )
    return torch.cat([_one_row(q, k, v, scale) for q, k, v in zip(*parts, strict=True)])[None], None


AttentionInterface.register(PACKED_ATTENTION, _attend)
