"""The zero-lookahead ledger: how strongly a neuron is coupled to the rest of its layer on the kept text.

A neuron's score is sqrt(Σ_{j≠i} (w_i·w_j)² C_ij²), with w the down columns. C_ij is a mean over a reservoir
of tokens: of a_i a_j in the form `activations`, and of ‖x‖²(α_i α_j + β_i β_j) in the form `slopes`, where α
and β are the activation's derivatives by the gate and up pre-activations.

Both are reconstructions. The lookahead ladder's own code is not public.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from nullarm.lm import Example, LanguageModel
from nullarm.lm.arithmetic import product
from nullarm.protect.layout import Block, matrix
from nullarm.protect.masks import Scores

Form = Literal["activations", "slopes"]


def _sample(
    lm: LanguageModel, blocks: list[Block], keep: Sequence[Example], chosen_T: Tensor, form: Form
) -> list[Tensor]:
    """For each MLP, rows whose Gram matrix is the sum behind C."""
    reservoirs: list[list[Tensor]] = [[] for _ in blocks]
    entering: list[tuple[Tensor, Tensor]] = []  # The current MLP's input and pre-activations.

    def cut(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        entering.append((inputs[0], output.detach().requires_grad_()))
        return entering[-1][1]

    def collect(reservoir: list[Tensor], layer: nn.Module, inputs: tuple[Tensor, ...]) -> Any:
        a = inputs[0]
        found = [a.detach().float()]
        if form == "slopes":
            # A neuron depends only on its own pre-activations, so one gradient of the sum gives them all.
            slopes = torch.autograd.grad(a.sum(), [before for _, before in entering])
            found = [slope * entering[0][0].float().norm(dim=-1, keepdim=True) for slope in slopes]
        for rows in found:
            reservoir += rows.flatten(0, -2).cpu()[here_T].split(a.shape[-1], 1)
        entering.clear()
        return (a.detach(),)

    with ExitStack() as hooks, torch.enable_grad(), lm.at_least("fp32"):
        for block, reservoir in zip(blocks, reservoirs, strict=True):
            for layer in block.ins:
                hooks.enter_context(layer.register_forward_hook(cut))
            hooks.enter_context(block.down.register_forward_pre_hook(partial(collect, reservoir)))
        for batch in lm.batches(keep):
            here_T, chosen_T = chosen_T.tensor_split([sum(batch["lengths"])])
            lm.hidden(**batch)
    return [torch.cat(reservoir) for reservoir in reservoirs]


def ledger(
    lm: LanguageModel, blocks: list[Block], keep: Sequence[Example], form: Form, reservoir: int, seed: int
) -> Scores:
    lm.train_only([])
    tokens = sum(len(example.tokens) for example in keep)
    chosen_T = torch.randperm(tokens, generator=torch.Generator().manual_seed(seed)) < reservoir
    values = []
    for block, rows_TN in zip(blocks, _sample(lm, blocks, keep, chosen_T, form), strict=True):
        down_ND = matrix(block.down).detach().T.float()
        rows_NT = rows_TN.to(down_ND.device).T
        coupling_NN = product(rows_NT, rows_NT).mul_(product(down_ND, down_ND)).fill_diagonal_(0)
        values.append(coupling_NN.norm(dim=1) / min(tokens, reservoir))
    return Scores.of(blocks, values, form=form, reservoir=min(tokens, reservoir))
