"""Linear layers that read one input, with their gradients written out."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nullarm.lm.arithmetic import oriented, product

Gradients = list[Tensor | None]


def _add_product(total_MN: Tensor | None, left_MK: Tensor, right_NK: Tensor) -> Tensor:
    """In bf16, the sum is rounded once."""
    if total_MN is None:
        return product(left_MK, right_NK)
    if total_MN.is_cpu and total_MN.dtype == torch.float32:
        return total_MN.add_(product(left_MK, right_NK))
    return total_MN.addmm_(left_MK, right_NK.T)


class Projections:
    """One use of the layers, in one dtype. Weights may be trained, and biases may not."""

    def __init__(self, layers: Sequence[Any], dtype: torch.dtype) -> None:
        self.layers, self.dtype = layers, dtype
        self.trained: list[Tensor] = [layer.weight for layer in layers if layer.weight.requires_grad]

    def _weight(self, layer: Any) -> Tensor:
        """Cast anew each time, instead of holding a copy."""
        return oriented(layer, layer.weight).to(self.dtype)

    def _output(self, layer: Any, x_TI: Tensor, start_TO: Tensor | None = None) -> Tensor:
        y_TO = _add_product(start_TO, x_TI, self._weight(layer))
        return y_TO if layer.bias is None else y_TO.add_(layer.bias)

    def forward(self, x_TI: Tensor) -> list[Tensor]:
        return [self._output(layer, x_TI) for layer in self.layers]

    def by_input(self, grads: Sequence[Tensor], start_TI: Tensor | None = None) -> Tensor:
        for layer, grad_TO in zip(self.layers, grads, strict=True):
            start_TI = _add_product(start_TI, grad_TO, self._weight(layer).T)
        assert start_TI is not None
        return start_TI

    def backward(self, grads: Sequence[Tensor], x_TI: Any, wants_x: bool) -> tuple[Any, Gradients]:
        """The gradients by x and by each of `trained`. Without any of those, x is not needed."""
        slopes: Gradients = []
        for layer, grad_TO in zip(self.layers, grads, strict=True):
            if layer.weight.requires_grad:
                widened = grad_TO.is_cuda and self.dtype != torch.float32  # CUDA writes fp32 as it goes.
                slope_OI = torch.mm(grad_TO.T, x_TI, torch.float32) if widened else product(grad_TO.T, x_TI.T)
                slopes.append(oriented(layer, slope_OI))
        return self.by_input(grads) if wants_x else None, slopes
