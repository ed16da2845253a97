"""The shield: damp each weight's update along the input directions that the kept text uses.

With C = V diag(e) Vᵀ the second moment of a layer's inputs on the kept text, P = V diag(f) Vᵀ and
f = (1 + e / (softness · median e))^−½, the layer trains as W = W₀ + U·P: the gradient is multiplied by P, the
optimizer steps, and the step is multiplied by P. It is kin to K-FAC (Martens and Grosse) and to null-space
editing (AlphaEdit, CrispEdit).
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from nullarm.errors import InputError
from nullarm.lm import Config, Example, LanguageModel
from nullarm.lm.arithmetic import has_fast_bf16, is_linear, oriented, product
from nullarm.protect.activations import input_moments
from nullarm.protect.guard import Guard
from nullarm.protect.layout import matrix

log = logging.getLogger(__name__)


class Shielding(Config):
    softness: float = Field(3.0, gt=0)  # Lower keeps more and learns more slowly.
    boost: float = Field(1.5, gt=0)  # Lengthens the damped step, so that a rate means what it did without it.
    directions: int | None = Field(None, ge=1)  # Eigenvectors kept. None: an eighth of them, at least 256.
    moments_gb: float = Field(2.0, gt=0)  # Second moments held at once.


@dataclass
class Damping:
    """P, whole or as rest · I + V diag(weights) Vᵀ."""

    basis_IK: Tensor
    weights_K: Tensor | None = None
    rest: float = 0.0

    @classmethod
    def of(cls, moment_II: Tensor, tokens: int, shielding: Shielding, dtype: torch.dtype) -> "Damping":
        energies_I, vectors_II = torch.linalg.eigh(moment_II)  # In rising order.
        width = len(energies_I)
        kept = shielding.directions or max(256, width // 8)
        # With few tokens the lower eigenvalues, and so the median, are zero for want of data.
        typical = energies_I[-1 - min(width // 2, tokens // 4)].clamp(min=energies_I[-1] * 1e-7 + 1e-30)
        factors_I = (1 + energies_I.clamp(min=0) / (shielding.softness * typical)).rsqrt()
        if width <= 2 * kept:  # The whole matrix is then cheaper to apply.
            return cls(product(vectors_II * factors_I, vectors_II).to(dtype))
        rest = float(factors_I[:-kept].square().mean().sqrt())
        return cls(vectors_II[:, -kept:].to(dtype).contiguous(), (factors_I[-kept:] - rest).to(dtype), rest)

    def apply(self, rows_OI: Tensor) -> Tensor:
        """Multiply the rows by P, in place."""
        basis_IK = self.basis_IK = self.basis_IK.to(rows_OI.device)
        if self.weights_K is None:
            along_OK = rows_OI.to(basis_IK.dtype)
        else:
            along_OK = product(rows_OI.to(basis_IK.dtype), basis_IK.T).mul_(self.weights_K.to(rows_OI.device))
        # In the memory order of the rows, which in GPT-2 is the transpose.
        added_OI = product(along_OK, basis_IK) if rows_OI.is_contiguous() else product(basis_IK, along_OK).T
        return rows_OI.copy_(added_OI) if self.weights_K is None else rows_OI.mul_(self.rest).add_(added_OI)


def shieldable(model: Any) -> dict[str, Any]:
    """The trained linear layers outside the head. Of a LoRA, only A reads the layer's input."""
    head = set(model.get_output_embeddings().modules())
    return {
        name: layer
        for name, layer in model.named_modules()
        if is_linear(layer) and layer.weight.requires_grad and layer not in head and "lora_B" not in name
    }


class Shield(Guard):
    """Shields every shieldable layer of the model as it is now."""

    def __init__(self, lm: LanguageModel, keep: Sequence[Example], shielding: Shielding) -> None:
        super().__init__()
        layers = shieldable(lm.model)
        for name, layer in layers.items():
            if layer.weight.dtype != torch.float32:
                raise InputError(
                    f"`{name}` is trained in {layer.weight.dtype}, which would round the shield's correction "
                    "away. Load the model with `dtype=torch.float32` and use mixed precision, or use LoRA."
                )
        tokens = sum(len(example.tokens) for example in keep)
        widest = max(matrix(layer).shape[1] for layer in layers.values())
        if tokens < 2 * widest:
            log.warning(
                "The keep set has %d tokens for layers %d wide, so protection is partial. Give %d or more.",
                *(tokens, widest, 4 * widest),
            )
        dtype = torch.bfloat16 if lm.precision != "fp32" and has_fast_bf16(lm.device) else torch.float32
        self.boost = shielding.boost
        self.dampings: dict[Any, Damping] = {}
        for group, moment_II in input_moments(lm, keep, layers, shielding.moments_gb * 2**30):
            if not moment_II.isfinite().all():
                raise InputError("The model's activations on the keep set are not finite. Load it in fp32.")
            self.dampings |= dict.fromkeys(group, Damping.of(moment_II, tokens, shielding, dtype))
        self._before_step: dict[Any, Tensor] = {}
        for name, layer in layers.items():
            if "lora_A" in name:  # B learns through A's random start, so that must be damped as well.
                self.dampings[layer].apply(layer.weight.data).mul_(self.boost)

    def adjust_gradients(self) -> None:
        for layer, damping in self.dampings.items():
            if layer.weight.grad is not None:
                damping.apply(oriented(layer, layer.weight.grad))

    def remember(self) -> None:
        self._before_step = {layer: matrix(layer).clone() for layer in self.dampings}

    def correct(self) -> None:
        for layer, damping in self.dampings.items():
            weight_OI, before_OI = matrix(layer), self._before_step.pop(layer)
            damping.apply(weight_OI.sub_(before_OI))
            torch.add(before_OI, weight_OI, alpha=self.boost, out=weight_OI)
