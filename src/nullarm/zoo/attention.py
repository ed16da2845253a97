"""Attention over a prefix tree: each token sees its ancestors. It goes a block of queries at a time.

On a CPU, bf16 attention is several times faster as plain products than through the fused kernel. There the H
query heads are held by their G key heads, as rows R of a block or as one width E.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from nullarm.zoo.tree import Block

TREE_ATTENTION = "nullarm_tree"


class Masks:
    """A tree's blocks, with their masks in the form that products need. All layers share them."""

    def __init__(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self._additive: dict[int, list[Tensor]] = {}

    def additive(self, group: int) -> list[Tensor]:
        if group not in self._additive:
            masks = (torch.where(block.visible_QK, 0.0, -torch.inf).bfloat16() for block in self.blocks)
            self._additive[group] = [mask_QK.repeat_interleave(group, 0) for mask_QK in masks]
        return self._additive[group]


def _by_group(x_THD: Tensor, groups: int, dtype: torch.dtype) -> Tensor:
    x_GTE = x_THD.reshape(len(x_THD), groups, -1).transpose(0, 1)
    return torch.empty(x_GTE.shape, dtype=dtype).copy_(x_GTE)


def _rows(x_GTE: Tensor, block: Block, width: int) -> Tensor:
    return x_GTE[:, block.queries].view(len(x_GTE), -1, width)


def _put(total_TGE: Tensor, block: Block, part_GRD: Tensor) -> None:
    total_TGE[block.queries] = part_GRD.view(len(part_GRD), -1, total_TGE.shape[2]).transpose(0, 1)


@dataclass(frozen=True)
class Attended:
    """Attention by products, with what its gradient needs. The queries are already scaled."""

    query_GTE: Tensor
    key_GTD: Tensor
    value_GTD: Tensor
    blocks: list[Block]
    weights: list[Tensor]

    @classmethod
    def of(
        cls, query_THD: Tensor, key_TGD: Tensor, value_TGD: Tensor, masks: Masks
    ) -> tuple[Tensor, "Attended"]:
        (tokens, heads, width), groups = query_THD.shape, key_TGD.shape[1]
        # Softmax ignores what all keys share, and in bf16 that offset would take the scores' digits.
        key_TGD = key_TGD.float() - key_TGD.mean(0, dtype=torch.float32)
        query_GTE, key_GTD, value_GTD = (
            _by_group(x, groups, value_TGD.dtype) for x in (query_THD, key_TGD, value_TGD)
        )
        mixed_TGE, weights = value_TGD.new_empty(tokens, groups, heads // groups * value_TGD.shape[2]), []
        for block, mask_RK in zip(masks.blocks, masks.additive(heads // groups), strict=True):
            key_GKD = key_GTD.index_select(1, block.keys_K)
            scores_GRK = torch.bmm(_rows(query_GTE, block, width), key_GKD.mT).add_(mask_RK)
            weights.append(torch.softmax(scores_GRK, -1, out=scores_GRK))
            _put(mixed_TGE, block, torch.bmm(scores_GRK, value_GTD.index_select(1, block.keys_K)))
        return mixed_TGE.view(tokens, heads, -1), cls(query_GTE, key_GTD, value_GTD, masks.blocks, weights)

    def gradients(self, grad_THD: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """By the queries, keys and values, in fp32."""
        groups, tokens, width = self.key_GTD.shape
        grad_GTE = _by_group(grad_THD, groups, self.value_GTD.dtype)
        dquery_TGE = torch.empty(tokens, groups, self.query_GTE.shape[2])
        dkey_TGD, dvalue_TGD = (
            torch.zeros(tokens, groups, x.shape[2]) for x in (self.key_GTD, self.value_GTD)
        )
        for block, weights_GRK in zip(self.blocks, self.weights, strict=True):
            keys_K, grad_GRD = block.keys_K, _rows(grad_GTE, block, self.value_GTD.shape[2])
            dweights_GRK = torch.bmm(grad_GRD, self.value_GTD.index_select(1, keys_K).mT)
            dscores_GRK = torch._softmax_backward_data(dweights_GRK, weights_GRK, -1, weights_GRK.dtype)
            _put(dquery_TGE, block, torch.bmm(dscores_GRK, self.key_GTD.index_select(1, keys_K)))
            dkey_GKD = torch.bmm(dscores_GRK.mT, _rows(self.query_GTE, block, width))
            for total_TGD, part_GKD in (
                (dkey_TGD, dkey_GKD),
                (dvalue_TGD, torch.bmm(weights_GRK.mT, grad_GRD)),
            ):
                part_KGD = part_GKD.transpose(0, 1).to(torch.float32, memory_format=torch.contiguous_format)
                total_TGD.index_add_(0, keys_K, part_KGD)
        return dquery_TGE.view(tokens, -1, width), dkey_TGD, dvalue_TGD


class _ByProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query_THD: Tensor, key_TGD: Tensor, value_TGD: Tensor, masks: Masks) -> Tensor:
        mixed_THD, ctx.attended = Attended.of(query_THD, key_TGD, value_TGD, masks)
        return mixed_THD

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_THD: Tensor) -> tuple[Tensor | None, ...]:
        return *vars(ctx).pop("attended").gradients(grad_THD), None


def _by_kernel(query_THD: Tensor, key_TGD: Tensor, value_TGD: Tensor, masks: Masks, scale: float) -> Tensor:
    group, parts = query_THD.shape[1] // key_TGD.shape[1], []
    for block in masks.blocks:
        # CUDA's kernel for masked attention does not take grouped heads.
        shared = (x[block.keys_K].repeat_interleave(group, 1) for x in (key_TGD, value_TGD))
        query, key, value = (
            x.to(value_TGD.dtype).transpose(0, 1)[None] for x in (query_THD[block.queries], *shared)
        )
        mixed_1HQD = nn.functional.scaled_dot_product_attention(
            query, key, value, block.visible_QK, scale=scale
        )
        parts.append(mixed_1HQD[0].transpose(0, 1))
    return torch.cat(parts)


def _attend(
    module: nn.Module,
    query_1HTD: Tensor,
    key_1GTD: Tensor,
    value_1GTD: Tensor,
    attention_mask: Tensor | None,
    *,
    masks: Masks,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    query, key, value = (x.squeeze(0).transpose(0, 1) for x in (query_1HTD, key_1GTD, value_1GTD))
    scale = scaling or query.shape[-1] ** -0.5
    if value.is_cpu and value.dtype == torch.bfloat16:
        return _ByProducts.apply(query * scale, key, value, masks)[None], None
    return _by_kernel(query, key, value, masks, scale)[None], None


AttentionInterface.register(TREE_ATTENTION, _attend)
