"""The default learning rate, from the size of the model's own weights."""

from typing import Any

import torch

from nullarm.protect.layout import blocks

SHARE = 0.022
WIDTH = 512


def default_rate(model: Any, lora: bool = False) -> float:
    """An Adam step moves every weight by about the rate, and a layer's output by that times its width.

    Pretrained weights differ tenfold in size from one family to the next, so no fixed rate suits them all.
    """
    found = blocks(model)
    squares = [
        layer.weight.detach().float().square().mean().cpu() for block in found for layer in block.layers
    ]
    typical = float(torch.stack(squares).mean().sqrt())
    return float(f"{SHARE * (8 if lora else 1) * typical / len(found):.2g}")
