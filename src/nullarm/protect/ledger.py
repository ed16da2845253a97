"""The zero-lookahead ledger: how strongly a neuron is coupled to the rest of its layer on the kept text.

This is a reconstruction. The lookahead ladder's own code is not public.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nullarm.lm import Example, LanguageModel
from nullarm.lm.arithmetic import product
from nullarm.protect.layout import Block, matrix
from nullarm.protect.masks import Scores


@dataclass
class _Reservoir:
    """For one MLP, ‖x‖ times the activation's derivative by each pre-activation, on the sampled tokens."""

    slopes_TN: list[Tensor] = field(default_factory=list)
    pre_activations: list[Tensor] = field(default_factory=list)
    norms_T1: Tensor = field(default_factory=torch.Tensor)


def _sample(
    lm: LanguageModel, blocks: list[Block], keep: Sequence[Example], chosen_T: Tensor
) -> list[Tensor]:
    reservoirs = [_Reservoir() for _ in blocks]

    def cut(reservoir: _Reservoir, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        reservoir.norms_T1 = inputs[0].flatten(0, -2).float().norm(dim=1, keepdim=True)
        reservoir.pre_activations.append(output.detach().requires_grad_())
        return reservoir.pre_activations[-1]

    def differentiate(reservoir: _Reservoir, layer: nn.Module, inputs: tuple[Tensor, ...]) -> Any:
        # A neuron depends only on its own pre-activations, so one gradient of the sum gives every derivative.
        for slope in torch.autograd.grad(inputs[0].sum(), reservoir.pre_activations):
            scaled = (slope.flatten(0, -2) * reservoir.norms_T1).cpu()[here_T]
            reservoir.slopes_TN += scaled.split(inputs[0].shape[-1], 1)
        reservoir.pre_activations.clear()
        return (inputs[0].detach(),)

    with ExitStack() as hooks, torch.enable_grad(), lm.at_least("fp32"):
        for block, reservoir in zip(blocks, reservoirs, strict=True):
            for layer in block.ins:
                hooks.enter_context(layer.register_forward_hook(partial(cut, reservoir)))
            hooks.enter_context(block.down.register_forward_pre_hook(partial(differentiate, reservoir)))
        for batch in lm.batches(keep):
            here_T, chosen_T = chosen_T.tensor_split([sum(batch["lengths"])])
            lm.hidden(**batch)
    return [torch.cat(reservoir.slopes_TN) for reservoir in reservoirs]


def ledger(
    lm: LanguageModel, blocks: list[Block], keep: Sequence[Example], reservoir: int, seed: int
) -> Scores:
    """sqrt(Σ_{j≠i} (w_i·w_j)² C_ij²), where C_ij is the mean of ‖x‖²(α_i α_j + β_i β_j)."""
    lm.train_only([])
    tokens = sum(len(example.tokens) for example in keep)
    chosen_T = torch.randperm(tokens, generator=torch.Generator().manual_seed(seed)) < reservoir
    values = []
    for block, slopes_TN in zip(blocks, _sample(lm, blocks, keep, chosen_T), strict=True):
        down_ND = matrix(block.down).detach().T.float()
        slopes_NT = slopes_TN.to(down_ND.device).T
        coupling_NN = product(slopes_NT, slopes_NT).mul_(product(down_ND, down_ND)).fill_diagonal_(0)
        values.append(coupling_NN.norm(dim=1) / min(tokens, reservoir))
    return Scores.of(blocks, values, reservoir=min(tokens, reservoir))
