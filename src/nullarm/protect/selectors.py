"""Selectors that need no training run. Crowding, footprint, join and Fisher follow Shubham Srivastava's
"Why Crowding Protects" experiments (2026)."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor, nn

from nullarm.lm import Example, LanguageModel
from nullarm.lm.arithmetic import product
from nullarm.protect.activations import observe
from nullarm.protect.layout import Block, matrix
from nullarm.protect.masks import Scores

SKIPPED = 5  # A row's first tokens have outsized activations, whatever the text.
FISHER_ROWS = 150


def random(blocks: list[Block], seed: int) -> Scores:
    generator = np.random.default_rng(seed)
    return Scores({block.name: generator.random(block.size) for block in blocks})


def crowding(blocks: list[Block]) -> Scores:
    """How nearly a neuron's down column lies along another's."""
    values = []
    for block in blocks:
        unit_ND = nn.functional.normalize(matrix(block.down).detach().T.float(), dim=1)
        values.append(product(unit_ND, unit_ND).abs_().fill_diagonal_(0).amax(1))
    return Scores.of(blocks, values)


def footprint(
    lm: LanguageModel, blocks: list[Block], keep: Sequence[Example], mixed: Sequence[Example]
) -> Scores:
    """The share of kept tokens on which a neuron passes its layer's 99th percentile on mixed text."""
    mixed_tokens, kept_tokens = (sum(max(0, len(e.tokens) - SKIPPED) for e in rows) for rows in (mixed, keep))
    largest = {block: torch.zeros(1, device=block.down.weight.device) for block in blocks}
    counts = {block: torch.zeros(block.size, device=block.down.weight.device) for block in blocks}

    def keep_largest(block: Block, a_TN: Tensor, positions_T: Tensor) -> None:
        values = torch.cat([largest[block], a_TN[positions_T >= SKIPPED].abs().flatten()])
        wanted = math.floor(0.01 * mixed_tokens * block.size) + 1
        largest[block] = values.topk(min(wanted, len(values)), sorted=False).values

    def count(block: Block, a_TN: Tensor, positions_T: Tensor) -> None:
        counts[block] += (a_TN[positions_T >= SKIPPED].abs().float() > largest[block].min()).sum(0)

    observe(lm, mixed, {block.down: partial(keep_largest, block) for block in blocks})
    observe(lm, keep, {block.down: partial(count, block) for block in blocks})
    return Scores.of(blocks, [counts[block] / max(1, kept_tokens) for block in blocks])


def join(first: Scores, second: Scores) -> Scores:
    """The product of a neuron's two ranks within its layer."""
    return Scores(
        {name: rankdata(first.values[name]) * rankdata(second.values[name]) for name in first.values}
    )


def squared_gradients(
    lm: LanguageModel, weights: Sequence[Tensor], examples: Sequence[Example]
) -> list[Tensor]:
    """The diagonal empirical Fisher: the square of the gradient of each row's mean loss, averaged."""
    totals = [torch.zeros_like(weight) for weight in weights]
    for example in examples:
        (batch,) = lm.batches([example])
        for total, gradient in zip(totals, torch.autograd.grad(lm(**batch).mean(), weights), strict=True):
            total.addcmul_(gradient, gradient, value=1 / len(examples))
    return totals


def fisher(lm: LanguageModel, blocks: list[Block], keep: Sequence[Example]) -> Scores:
    layers = [layer for block in blocks for layer in block.layers]
    weights = [layer.weight for layer in layers]
    lm.train_only(weights)
    squares = dict(zip(layers, squared_gradients(lm, weights, keep[:FISHER_ROWS]), strict=True))
    return Scores.of(blocks, [block.totals(squares) for block in blocks])


def movement(blocks: list[Block], change: dict[nn.Module, Tensor]) -> Scores:
    """The length of each neuron's change."""
    squares = (block.totals({layer: change[layer].square() for layer in block.layers}) for block in blocks)
    return Scores.of(blocks, [square_N.sqrt() for square_N in squares])
