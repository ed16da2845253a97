"""Attention over a prefix tree: each token sees its ancestors. It goes a block of queries at a time."""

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


def attend(query_THD: Tensor, key_TGD: Tensor, value_TGD: Tensor, masks: Masks, scale: float) -> Tensor:
    if query_THD.is_cpu and query_THD.dtype == torch.bfloat16:
        result: Tensor = _ByProducts.apply(query_THD, key_TGD, value_TGD, masks, scale)
        return result
    group = query_THD.shape[1] // key_TGD.shape[1]
    parts = []
    for block in masks.blocks:
        # CUDA's kernel for masked attention does not take grouped heads.
        shared = (x[block.keys_K].repeat_interleave(group, 1) for x in (key_TGD, value_TGD))
        query, key, value = (x.transpose(0, 1)[None] for x in (query_THD[block.queries], *shared))
        mixed_1HQD = nn.functional.scaled_dot_product_attention(
            query, key, value, block.visible_QK, scale=scale
        )
        parts.append(mixed_1HQD[0].transpose(0, 1))
    return torch.cat(parts)


def _by_group(x_THD: Tensor, groups: int) -> Tensor:
    """As (groups, tokens, heads of the group and their width)."""
    return x_THD.reshape(len(x_THD), groups, -1).transpose(0, 1).contiguous()


def _rows(x_GTE: Tensor, block: Block, width: int) -> Tensor:
    """A block's queries, with a row for each head of the group."""
    return x_GTE[:, block.queries].view(len(x_GTE), -1, width)


class _ByProducts(torch.autograd.Function):
    """On a CPU, bf16 attention is several times faster as plain products than through the fused kernel."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, masks: Masks, scale: float) -> Tensor:
        tokens, heads, width = query.shape
        groups = key.shape[1]
        query_GTE, key_GTD, value_GTD = (_by_group(x, groups) for x in (query, key, value))
        mixed_TGE = query.new_empty(tokens, groups, heads // groups * value.shape[2])
        weights = []
        for block, mask_RK in zip(masks.blocks, masks.additive(heads // groups), strict=True):
            key_GKD, value_GKD = (
                key_GTD.index_select(1, block.keys_K),
                value_GTD.index_select(1, block.keys_K),
            )
            scores_GRK = torch.bmm(_rows(query_GTE, block, width), key_GKD.mT)
            weights_GRK = torch.softmax(torch.add(mask_RK, scores_GRK, alpha=scale), -1)
            mixed_GRD = torch.bmm(weights_GRK, value_GKD)
            mixed_TGE[block.queries] = mixed_GRD.view(groups, -1, mixed_TGE.shape[2]).transpose(0, 1)
            weights.append(weights_GRK)
        ctx.save_for_backward(query_GTE, key_GTD, value_GTD, *weights)
        ctx.blocks, ctx.scale = masks.blocks, scale
        return mixed_TGE.view(tokens, heads, -1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_THD: Tensor) -> tuple[Tensor | None, ...]:
        query_GTE, key_GTD, value_GTD, *weights = ctx.saved_tensors
        groups, tokens, width = key_GTD.shape
        grad_GTE = _by_group(grad_THD, groups)
        dquery_TGE = query_GTE.new_empty(tokens, groups, query_GTE.shape[2])
        dkey_TGD, dvalue_TGD = (torch.zeros(tokens, groups, x.shape[2]) for x in (key_GTD, value_GTD))
        for block, weights_GRK in zip(ctx.blocks, weights, strict=True):
            keys_K, grad_GRD = block.keys_K, _rows(grad_GTE, block, value_GTD.shape[2])
            dweights_GRK = torch.bmm(grad_GRD, value_GTD.index_select(1, keys_K).mT)
            dscores_GRK = torch._softmax_backward_data(dweights_GRK, weights_GRK, -1, weights_GRK.dtype)
            dquery_GRD = torch.bmm(dscores_GRK, key_GTD.index_select(1, keys_K))
            dquery_TGE[block.queries] = dquery_GRD.view(groups, -1, dquery_TGE.shape[2]).transpose(0, 1)
            dkey_GKD = torch.bmm(dscores_GRK.mT, _rows(query_GTE, block, width))
            dvalue_GKD = torch.bmm(weights_GRK.mT, grad_GRD)
            for total_TGD, part_GKD in ((dkey_TGD, dkey_GKD), (dvalue_TGD, dvalue_GKD)):
                part_KGD = part_GKD.transpose(0, 1).to(torch.float32, memory_format=torch.contiguous_format)
                total_TGD.index_add_(0, keys_K, part_KGD)
        dquery_THD = dquery_TGE.mul_(ctx.scale).view(tokens, -1, width)
        return dquery_THD, dkey_TGD.mul_(ctx.scale), dvalue_TGD, None, None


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
    query, key, value = (
        x.to(value_1GTD.dtype)[0].transpose(0, 1) for x in (query_1HTD, key_1GTD, value_1GTD)
    )
    return attend(query, key, value, masks, scaling or query.shape[-1] ** -0.5)[None], None


AttentionInterface.register(TREE_ATTENTION, _attend)
