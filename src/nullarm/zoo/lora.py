"""A low-rank adapter on every linear layer but the head, in the layout that PEFT loads."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from nullarm.errors import InputError
from nullarm.lm import LanguageModel
from nullarm.lm.arithmetic import dtype_of, is_linear, oriented, product
from nullarm.lm.projections import Gradients, Projections
from nullarm.zoo.options import Options


class Factor(nn.Module):
    def __init__(self, rows: int, columns: int, device: torch.device) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(rows, columns, device=device))


class Adapted(Projections):
    """One use of x Wᵀ + s (x Aᵀ) Bᵀ for each layer. Their A are stacked, to be multiplied as one."""

    def __init__(self, layers: Sequence[Any], dtype: torch.dtype) -> None:
        self.layers, self.dtype, self.scale = layers, dtype, layers[0].scaling
        self.trained = [layer.lora_A.weight for layer in layers] + [layer.lora_B.weight for layer in layers]

    def forward(self, x_TI: Tensor) -> list[Tensor]:
        count = len(self.layers)
        self.a_RI = (torch.cat(self.trained[:count]) if count > 1 else self.trained[0]).to(self.dtype)
        self.bs = [b_OR.to(self.dtype) for b_OR in self.trained[count:]]
        self.lows = product(x_TI, self.a_RI).mul_(self.scale).chunk(count, 1)
        # The small term goes first. Added to a product already rounded to bf16, much of it would be lost.
        parts = zip(self.layers, self.lows, self.bs, strict=True)
        return [self._output(layer, x_TI, product(low_TR, b_OR)) for layer, low_TR, b_OR in parts]

    def backward(self, grads: Sequence[Tensor], x_TI: Any, wants_x: bool) -> tuple[Any, Gradients]:
        dlows, by_b = [], []
        for grad_TO, low_TR, b_OR in zip(grads, self.lows, self.bs, strict=True):
            dlows.append(product(grad_TO, b_OR.T))
            by_b.append(product(grad_TO.T, low_TR.T))
        dlow_TR = (torch.cat(dlows, 1) if len(dlows) > 1 else dlows[0]).mul_(self.scale)
        dx_TI = self.by_input(grads, product(dlow_TR, self.a_RI.T)) if wants_x else None
        return dx_TI, [*product(dlow_TR.T, x_TI.T).float().chunk(len(grads)), *by_b]


class _Alone(torch.autograd.Function):
    """One layer, called by the model's own forward pass."""

    @staticmethod
    def forward(ctx: Any, x_TI: Tensor, projection: Projections, *trained: Tensor) -> Tensor:
        ctx.save_for_backward(x_TI)
        ctx.projection = projection
        return projection.forward(x_TI)[0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_TO: Tensor) -> tuple[Tensor | None, ...]:
        projection = vars(ctx).pop("projection")
        dx_TI, slopes = projection.backward([grad_TO], *ctx.saved_tensors, ctx.needs_input_grad[0])
        return dx_TI, None, *slopes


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
            dtype = dtype_of(name, lm.precision or "fp32")
            if dtype == torch.bfloat16:
                layer.weight.data = layer.weight.data.bfloat16()
            outputs, inputs = oriented(layer, layer.weight).shape
            layer.lora_A = Factor(options.rank, inputs, lm.device)
            layer.lora_B = Factor(outputs, options.rank, lm.device)
            layer.scaling, layer.lora_alpha = self.scale, options.lora_alpha
            layer.forward = partial(self._forward, layer, dtype)

    def project(self, layers: Sequence[Any], dtype: torch.dtype) -> Projections:
        return (Adapted if self.enabled else Projections)(layers, dtype)

    def _forward(self, layer: Any, dtype: torch.dtype, x: Tensor) -> Tensor:
        projection = self.project([layer], dtype)
        y_TO: Tensor = _Alone.apply(x.reshape(-1, x.shape[-1]).to(dtype), projection, *projection.trained)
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
