"""A low-rank adapter on every linear layer but the head, in the layout that PEFT loads."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from nullarm.errors import InputError
from nullarm.lm import LanguageModel
from nullarm.lm.arithmetic import is_attention, is_linear, oriented, product
from nullarm.zoo.options import Options


class Factor(nn.Module):
    def __init__(self, rows: int, columns: int, device: torch.device) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(rows, columns, device=device))


def _add_product(total_MN: Tensor | None, left_MK: Tensor, right_NK: Tensor) -> Tensor:
    if total_MN is None:
        return product(left_MK, right_NK)
    if total_MN.dtype == torch.float32:
        return total_MN.add_(product(left_MK, right_NK))
    return total_MN.addmm_(left_MK, right_NK.T)


def _weight(layer: Any, dtype: torch.dtype) -> Tensor:
    return oriented(layer, layer.weight).to(dtype)


def _biased(layer: Any, y_TO: Tensor) -> Tensor:
    return y_TO if layer.bias is None else y_TO.add_(layer.bias)


def frozen(layer: Any, x_TI: Tensor) -> Tensor:
    """The layer without its adapter, in the dtype of x."""
    return _biased(layer, product(x_TI, _weight(layer, x_TI.dtype)))


class Projection:
    """One use of x Wᵀ + s (x Aᵀ) Bᵀ. Nothing as wide as its output is scaled, cast or added apart."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        self.layer = layer
        self.a_RI, self.b_OR = layer.lora_A.weight.to(dtype), layer.lora_B.weight.to(dtype)

    def forward(self, x_TI: Tensor) -> Tensor:
        self.low_TR = product(x_TI, self.a_RI).mul_(self.layer.scaling)
        # The small term goes first. Added to a product already rounded to bf16, much of it would be lost.
        y_TO = _add_product(product(self.low_TR, self.b_OR), x_TI, _weight(self.layer, x_TI.dtype))
        return _biased(self.layer, y_TO)

    def backward(
        self, grad_TO: Tensor, x_TI: Tensor, dx_TI: Tensor | None, wants_x: bool
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        """The gradients by x, by A and by B. The first is added to `dx_TI`, if there is one."""
        dlow_TR = product(grad_TO, self.b_OR.T).mul_(self.layer.scaling)
        if wants_x:
            weight_OI = _weight(self.layer, grad_TO.dtype)
            dx_TI = _add_product(_add_product(dx_TI, dlow_TR, self.a_RI.T), grad_TO, weight_OI.T)
        return dx_TI, product(dlow_TR.T, x_TI.T), product(grad_TO.T, self.low_TR.T)


class _Adapted(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x_TI: Tensor, a_RI: Tensor, b_OR: Tensor, layer: Any) -> Tensor:
        ctx.save_for_backward(x_TI)
        ctx.projection = Projection(layer, x_TI.dtype)
        y_TO: Tensor = ctx.projection.forward(x_TI)
        return y_TO

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_TO: Tensor) -> tuple[Tensor | None, ...]:
        projection = vars(ctx).pop("projection")
        return *projection.backward(grad_TO, *ctx.saved_tensors, None, ctx.needs_input_grad[0]), None


class Adapter:
    """Attached once, and reset for each trait. It computes at the model's precision, and is kept in fp32."""

    def __init__(self, lm: LanguageModel, options: Options) -> None:
        self.options = options
        self.scale = options.lora_alpha / (math.sqrt(options.rank) if options.rslora else options.rank)
        self.enabled = True
        head = lm.model.get_output_embeddings()
        modules = dict(lm.model.named_modules())
        self.layers: dict[str, Any] = {n: m for n, m in modules.items() if is_linear(m) and m is not head}
        if not self.layers:
            raise InputError("The model has no plain linear layer to adapt. Give an unquantised transformer.")
        leaves = {name.rpartition(".")[2] for name in self.layers}
        exact = all(name in self.layers for name in modules if name.rpartition(".")[2] in leaves)
        self.targets = sorted(leaves if exact else self.layers)
        for name, layer in self.layers.items():
            narrow = lm.precision == "bf16" or (lm.precision == "mixed" and not is_attention(name))
            if narrow:
                layer.weight.data = layer.weight.data.bfloat16()
            outputs, inputs = oriented(layer, layer.weight).shape
            layer.lora_A = Factor(options.rank, inputs, lm.device)
            layer.lora_B = Factor(outputs, options.rank, lm.device)
            layer.scaling, layer.lora_alpha = self.scale, options.lora_alpha
            layer.forward = partial(self._forward, layer, torch.bfloat16 if narrow else torch.float32)

    def _forward(self, layer: Any, dtype: torch.dtype, x: Tensor) -> Tensor:
        x_TI = x.reshape(-1, x.shape[-1]).to(dtype)
        if self.enabled:
            y_TO: Tensor = _Adapted.apply(x_TI, layer.lora_A.weight, layer.lora_B.weight, layer)
        else:
            y_TO = frozen(layer, x_TI)
        return y_TO.view(*x.shape[:-1], -1)

    @contextmanager
    def disabled(self) -> Iterator[None]:
        """The base model, without gradients."""
        self.enabled = False
        try:
            with torch.no_grad():
                yield
        finally:
            self.enabled = True

    def parameters(self) -> dict[str, nn.Parameter]:
        """Under PEFT's names."""
        return {
            f"base_model.model.{name}.{factor}.weight": getattr(layer, factor).weight
            for name, layer in self.layers.items()
            for factor in ("lora_A", "lora_B")
        }

    def reset(self) -> None:
        """B = 0, and A from PEFT's distribution. It is drawn on the CPU, to be the same on any device."""
        generator = torch.Generator().manual_seed(self.options.seed)
        for layer in self.layers.values():
            a_RI = layer.lora_A.weight
            bound = a_RI.shape[1] ** -0.5
            a_RI.data.copy_(torch.empty(a_RI.shape).uniform_(-bound, bound, generator=generator))
            layer.lora_B.weight.data.zero_()

    def config(self, base: str) -> dict[str, Any]:
        alpha = self.options.lora_alpha
        return {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base,
            "r": self.options.rank,
            "lora_alpha": int(alpha) if alpha.is_integer() else alpha,
            "use_rslora": self.options.rslora,
            "use_dora": False,
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": self.targets,
            "fan_in_fan_out": any(isinstance(layer, Conv1D) for layer in self.layers.values()),
            "inference_mode": True,
        }
