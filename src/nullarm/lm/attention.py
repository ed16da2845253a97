"""Attention over a forest of tokens, at a cost that grows with the paths and not with the whole pass.

There are H query heads and G key heads, each of width D.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from nullarm.lm.arithmetic import has_fast_bf16
from nullarm.lm.forest import Block, Forest

FOREST_ATTENTION = "nullarm_forest"
_DEEPEST = 1024  # Products keep every attention weight for the backward pass, which suits short paths only.
_BOTTOM_RIGHT = 2  # The causal mask under which the last query sees the last key.


def _rows(x_TGE: Tensor, block: Block, width: int) -> Tensor:
    """A block's query heads, as rows R under their key heads."""
    return x_TGE[block.queries].transpose(0, 1).contiguous().view(x_TGE.shape[1], -1, width)


def _put(total_TGE: Tensor, block: Block, part_GRD: Tensor) -> None:
    total_TGE[block.queries] = part_GRD.view(len(part_GRD), -1, total_TGE.shape[2]).transpose(0, 1)


class _ByProducts(torch.autograd.Function):
    """On a CPU this is several times faster than the fused kernel. The keys are already scaled."""

    @staticmethod
    def forward(ctx: Any, query_THD: Tensor, key_TGD: Tensor, value_TGD: Tensor, forest: Forest) -> Tensor:
        (tokens, groups, width), dtype = key_TGD.shape, value_TGD.dtype
        query_TGE = query_THD.reshape(tokens, groups, -1)
        both_2GTD = value_TGD.new_empty(2, groups, tokens, width)
        both_2GTD[0], both_2GTD[1] = key_TGD.transpose(0, 1), value_TGD.transpose(0, 1)
        mixed_TGE, kept = value_TGD.new_empty(query_TGE.shape), []
        masks = forest.masks(query_THD.shape[1] // groups, dtype)
        for block, mask_RK in zip(forest.blocks, masks, strict=True):
            query_GRD = _rows(query_TGE, block, width)
            key_GKD, value_GKD = both_2GTD.index_select(2, block.keys_K).unbind()
            scores_GRK = torch.bmm(query_GRD, key_GKD.mT).add_(mask_RK)
            weights_GRK = torch.softmax(scores_GRK, -1, out=scores_GRK)
            _put(mixed_TGE, block, torch.bmm(weights_GRK, value_GKD))
            kept += [query_GRD, weights_GRK]
        ctx.blocks = forest.blocks
        ctx.save_for_backward(both_2GTD, *kept)
        return mixed_TGE.view(query_THD.shape)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_THD: Tensor) -> tuple[Tensor | None, ...]:
        both_2GTD, *kept = ctx.saved_tensors
        _, groups, tokens, width = both_2GTD.shape
        grad_TGE = grad_THD.reshape(tokens, groups, -1)
        dquery_TGE, dboth_T2GD = grad_TGE.new_empty(grad_TGE.shape), torch.zeros(tokens, 2, groups, width)
        for block, query_GRD, weights_GRK in zip(ctx.blocks, kept[::2], kept[1::2], strict=True):
            grad_GRD = _rows(grad_TGE, block, width)
            key_GKD, value_GKD = both_2GTD.index_select(2, block.keys_K).unbind()
            dweights_GRK = torch.bmm(grad_GRD, value_GKD.mT)
            dscores_GRK = torch._softmax_backward_data(dweights_GRK, weights_GRK, -1, weights_GRK.dtype)
            _put(dquery_TGE, block, torch.bmm(dscores_GRK, key_GKD))
            part_K2GD = torch.empty(len(block.keys_K), 2, groups, width)
            part_K2GD[:, 0] = torch.bmm(dscores_GRK.mT, query_GRD).transpose(0, 1)
            part_K2GD[:, 1] = torch.bmm(weights_GRK.mT, grad_GRD).transpose(0, 1)
            dboth_T2GD.index_add_(0, block.keys_K, part_K2GD)
        return dquery_TGE.view(grad_THD.shape), *dboth_T2GD.unbind(1), None


def _in_one_kernel(
    query_THD: Tensor, key_PGD: Tensor, value_PGD: Tensor, forest: Forest, scale: float
) -> Any:
    """CUDA's kernels for sequences of varied length. Flash has no fp32, and the other has no groups."""
    if query_THD.dtype == torch.bfloat16:
        flash = torch.ops.aten._flash_attention_forward.default
        return flash(query_THD, key_PGD, value_PGD, *forest.bounds, 0.0, True, False, scale=scale)[0]
    group = query_THD.shape[1] // key_PGD.shape[1]
    shared = (x[:, :, None].expand(-1, -1, group, -1).flatten(1, 2) for x in (key_PGD, value_PGD))
    inputs = [x.contiguous()[None] for x in (query_THD, *shared)]
    efficient = torch.ops.aten._efficient_attention_forward.default
    return efficient(*inputs, None, *forest.bounds, 0.0, _BOTTOM_RIGHT, True, scale=scale)[0].squeeze(0)


def _by_paths(query_THD: Tensor, key_PGD: Tensor, value_PGD: Tensor, forest: Forest, scale: float) -> Tensor:
    splits = (query_THD.split(forest.branches), key_PGD.split(forest.depths), value_PGD.split(forest.depths))
    parts = []
    for path in zip(*splits, strict=True):
        query, key, value = (x.transpose(0, 1)[None] for x in path)
        branch, depth, visible_QK = query.shape[2], key.shape[2], None
        if branch < depth:
            visible_QK = query.new_ones(branch, depth, dtype=torch.bool).tril(depth - branch)
        grouped = query.shape[1] != key.shape[1]
        mixed_1HQD = nn.functional.scaled_dot_product_attention(
            query, key, value, visible_QK, is_causal=branch == depth, scale=scale, enable_gqa=grouped
        )
        parts.append(mixed_1HQD.squeeze(0).transpose(0, 1))
    return torch.cat(parts)


def attend(query_THD: Tensor, key_TGD: Tensor, value_TGD: Tensor, forest: Forest, scale: float) -> Tensor:
    """In the dtype of the values. Under `sdpa_kernel(SDPBackend.MATH)` it is twice differentiable."""
    width, dtype = query_THD.shape[2], value_TGD.dtype
    query_THD, key_TGD = query_THD.to(dtype), key_TGD.float()
    # Softmax ignores what all keys share, and that offset would take the scores' digits.
    key_TGD = key_TGD - key_TGD.detach().mean(0)
    fast = torch.backends.cuda.flash_sdp_enabled() and width == value_TGD.shape[2]
    if fast and query_THD.is_cpu and max(forest.depths) <= _DEEPEST:
        mixed_THD: Tensor = _ByProducts.apply(query_THD, key_TGD.mul_(scale), value_TGD, forest)
        return mixed_THD
    if forest.depths != forest.branches:  # The gradients of a shared prefix are summed in fp32.
        value_TGD = value_TGD.float()
    fused = fast and query_THD.is_cuda and width % 8 == 0 and width <= 128 and has_fast_bf16(forest.device)
    key_PGD, value_PGD = (forest.along_paths(x).to(dtype) for x in (key_TGD, value_TGD))
    return (_in_one_kernel if fused else _by_paths)(query_THD, key_PGD, value_PGD, forest, scale)


def _for_transformers(
    module: nn.Module,
    query_1HTD: Tensor,
    key_1GTD: Tensor,
    value_1GTD: Tensor,
    attention_mask: Tensor | None,
    *,
    forest: Forest,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    query, key, value = (x.squeeze(0).transpose(0, 1) for x in (query_1HTD, key_1GTD, value_1GTD))
    return attend(query, key, value, forest, scaling or query.shape[-1] ** -0.5)[None], None


AttentionInterface.register(FOREST_ATTENTION, _for_transformers)
