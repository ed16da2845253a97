"""The default learning rate, from the model's own weights."""

from typing import Any

import torch

from nullarm.protect.layout import blocks

SHARE = 0.017
LORA_FACTOR = 20  # An adapter's product starts at zero and moves more slowly than a weight does.


def default_rate(model: Any, lora: bool = False) -> float:
    """A share of the typical MLP weight, divided among the layers, whose changes add up.

    An Adam step moves every weight by about the rate, and pretrained weights differ tenfold in size from one
    family to the next, so no fixed rate suits them all.
    """
    mlps = blocks(model)
    squares = [layer.weight.detach().float().square().mean().cpu() for mlp in mlps for layer in mlp.layers]
    typical = float(torch.stack(squares).mean().sqrt())
    return float(f"{SHARE * (LORA_FACTOR if lora else 1) * typical / len(mlps):.2g}")
