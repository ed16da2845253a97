"""The ledger the slow way, sharing none of its arithmetic, for checking the fast way on a real model."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from nullarm.lm import Example, LanguageModel
from nullarm.protect.activations import observe
from nullarm.protect.layout import Block, matrix
from nullarm.protect.ledger import Form

STEP = 1e-5


@torch.no_grad()
def slow_ledger(
    lm: LanguageModel, block: Block, examples: Sequence[Example], form: Form, neurons: Iterable[int]
) -> list[float]:
    """One neuron at a time in float64, with the derivatives taken by central differences."""
    inputs: list[Tensor] = []
    with lm.at_least("fp32"):
        observe(lm, examples, {block.ins[0]: lambda x_TD, _: inputs.append(x_TD.double())})
    x_TD = torch.cat(inputs)
    before_TN: list[Tensor] = []  # The gate's pre-activations and then the up's, or the up's alone.
    for layer in block.ins:
        bias = 0 if layer.bias is None else layer.bias.double()
        before_TN += (x_TD @ matrix(layer).double().T + bias).split(block.size, 1)
    children = lm.model.get_submodule(block.name).named_children()
    function = next(child for name, child in children if "act" in name or "gelu" in name)

    def activations(moved: int, step: float) -> Tensor:
        first_TN, *others = (part + step * (number == moved) for number, part in enumerate(before_TN))
        activated_TN: Tensor = function(first_TN) * (others[0] if others else 1)
        return activated_TN

    slopes = [(activations(at, STEP) - activations(at, -STEP)) / (2 * STEP) for at in range(len(before_TN))]
    down_DN, squares_T1 = matrix(block.down).double(), x_TD.square().sum(1, keepdim=True)
    if form == "activations":
        slopes, squares_T1 = [activations(0, 0)], torch.ones_like(squares_T1)
    scores = []
    for i in neurons:
        shared_N = sum((squares_T1 * slope_TN[:, i, None] * slope_TN).mean(0) for slope_TN in slopes)
        terms_N = (down_DN[:, i] @ down_DN * shared_N).square()
        terms_N[i] = 0
        scores.append(float(terms_N.sum().sqrt()))
    return scores
