"""Matrix products at a chosen precision, whatever the precision that the weights are stored in.

Autocast has one setting for the whole model and copies every frozen weight at every step. Here each linear
layer has its own dtype, a frozen weight stays as it was stored, and trained weights stay in fp32.
"""

from functools import cache, partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# `mixed` keeps attention in fp32, which models with very large attention logits (pythia) need.
Precision = Literal["bf16", "mixed", "fp32"]

# The default fp32 product goes to MKL, which leaves AVX-512 unused on AMD processors. oneDNN uses it.
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bf16 itself. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def product(left_MK: Tensor, right_NK: Tensor, bias_N: Tensor | None = None) -> Tensor:
    """left @ right.T + bias by the fastest kernel. Not differentiable: `linear` is."""
    if _ONEDNN and left_MK.is_cpu and left_MK.dtype == torch.float32 and min(left_MK.shape) >= 16:
        if not right_NK.T.is_contiguous():  # Given a strided slice, it falls back on a very slow loop.
            right_NK = right_NK.contiguous()
        result: Tensor = torch.ops.mkldnn._linear_pointwise(left_MK, right_NK, bias_N, "none", [], "")
        return result
    return nn.functional.linear(left_MK, right_NK, bias_N)


class _Linear(torch.autograd.Function):
    """Casts the weight again in the backward pass instead of holding a copy. Twice differentiable."""

    @staticmethod
    def forward(ctx: Any, x_TI: Tensor, weight_OI: Tensor, bias_O: Tensor | None) -> Tensor:
        ctx.save_for_backward(x_TI if ctx.needs_input_grad[1] else None, weight_OI)
        return product(x_TI, weight_OI.to(x_TI.dtype), bias_O)

    @staticmethod
    def backward(ctx: Any, grad_TO: Tensor) -> tuple[Tensor | None, ...]:
        x_TI, weight_OI = ctx.saved_tensors
        wants_x, wants_weight, wants_bias = ctx.needs_input_grad
        grad_OI = None
        if wants_weight:  # In the weight's own memory order, so that accumulating it needs no transpose.
            flipped = not weight_OI.is_contiguous()
            grad_OI = linear(x_TI.T, grad_TO.T).T if flipped else linear(grad_TO.T, x_TI.T)
        return (
            linear(grad_TO, weight_OI.T) if wants_x else None,
            grad_OI,
            grad_TO.sum(0) if wants_bias else None,
        )


def linear(x: Tensor, weight_OI: Tensor, bias_O: Tensor | None = None) -> Tensor:
    """A linear map computed in the dtype of `x`."""
    bias_O = None if bias_O is None else bias_O.to(x.dtype)
    y_TO: Tensor = _Linear.apply(x.reshape(-1, x.shape[-1]), weight_OI, bias_O)
    return y_TO.view(*x.shape[:-1], -1)


def is_linear(module: nn.Module) -> bool:
    """A plain linear layer. Subclasses, such as quantised layers, compute something else."""
    return type(module) in (nn.Linear, Conv1D)


def oriented(layer: nn.Module, weight: Tensor) -> Tensor:
    """A view of a layer's weight, or of its gradient, as (outputs, inputs). GPT-2 stores the transpose."""
    return weight.T if isinstance(layer, Conv1D) else weight


def dtype_of(name: str, precision: Precision) -> torch.dtype:
    """The dtype in which the layer of this name multiplies."""
    exact = precision == "fp32" or (precision == "mixed" and ("attn" in name or "attention" in name))
    return torch.float32 if exact else torch.bfloat16


def _forward(layer: Any, dtype: torch.dtype, x: Tensor) -> Tensor:
    return linear(x.to(dtype), oriented(layer, layer.weight), layer.bias)


def set_precision(module: nn.Module, precision: Precision) -> None:
    """Make every linear layer under `module` compute at this precision from now on."""
    for name, layer in module.named_modules():
        if is_linear(layer):
            layer.forward = partial(_forward, layer, dtype_of(name, precision))
