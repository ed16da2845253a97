"""The Llama layer, differentiated by hand for the CPU. Mistral and Qwen2 have the same one.

Autograd would cast and copy around every product, and keep about twice the activations. Here the residual
stream is fp32, each value is rounded once on its way into a product, and little but products is left.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nullarm.lm import LanguageModel
from nullarm.zoo.attention import Attended, Masks
from nullarm.zoo.lora import Adapter, Projection, frozen
from nullarm.zoo.tree import Tree

MODELS = ("llama", "mistral", "qwen2")
_LINEARS = (*(f"self_attn.{x}_proj" for x in "qkvo"), *(f"mlp.{x}_proj" for x in ("gate", "up", "down")))


def suits(lm: LanguageModel) -> bool:
    config = lm.model.config
    known = config.model_type in MODELS and config.hidden_act == "silu"
    return known and lm.packed and lm.device.type == "cpu" and lm.precision != "mixed"


@dataclass(frozen=True)
class _Pass:
    masks: Masks
    cos_T11F: Tensor  # F is half the width of a head.
    sin_T11F: Tensor
    dtype: torch.dtype

    def turn(self, x_TE: Tensor, scale: float = 1.0, back: bool = False) -> Tensor:
        """The rotary embedding, or its transpose, in fp32 and by head."""
        x_TH2F = x_TE.float().view(len(x_TE), -1, 2, self.cos_T11F.shape[-1])
        turned_TH2F, sin_T1F = x_TH2F * (self.cos_T11F * scale), self.sin_T11F[:, 0]
        scale = -scale if back else scale
        turned_TH2F[:, :, 0].addcmul_(x_TH2F[:, :, 1], sin_T1F, value=-scale)
        turned_TH2F[:, :, 1].addcmul_(x_TH2F[:, :, 0], sin_T1F, value=scale)
        return turned_TH2F.flatten(2)


class _Normed:
    """An RMS norm's output, in the dtype of products."""

    def __init__(self, norm: Any, h_TD: Tensor, dtype: torch.dtype) -> None:
        squares_T1 = torch.linalg.vector_norm(h_TD, dim=1, keepdim=True).square_()
        self.inverse_T1 = squares_T1.div_(h_TD.shape[1]).add_(norm.variance_epsilon).rsqrt_()
        self.h_TD, self.weight_D = h_TD, norm.weight
        self.x_TD = (h_TD * self.inverse_T1).mul_(self.weight_D).to(dtype)

    def backward(self, dx_TD: Tensor, dresidual_TD: Tensor) -> Tensor:
        grad_TD = dx_TD.float().mul_(self.weight_D)
        along_T1 = (grad_TD * self.h_TD).mean(1, keepdim=True).mul_(self.inverse_T1.square())
        return torch.addcmul(dresidual_TD, grad_TD.addcmul_(self.h_TD, along_T1, value=-1), self.inverse_T1)


class _Layer(torch.autograd.Function):
    """`factors` are each linear layer's A and B, or nothing for the base model."""

    @staticmethod
    def forward(
        ctx: Any, h_TD: Tensor, layer: Any, linears: list[Any], run: _Pass, *factors: Tensor
    ) -> Tensor:
        maps = [Projection(linear, run.dtype) for linear in linears] if factors else []

        def project(index: int, x_TI: Tensor) -> Tensor:
            return maps[index].forward(x_TI) if maps else frozen(linears[index], x_TI)

        first = _Normed(layer.input_layernorm, h_TD, run.dtype)
        query_TE, key_TE, value_TE = (project(index, first.x_TD) for index in range(3))
        key_TGD, scale = run.turn(key_TE), layer.self_attn.scaling
        mixed_THD, attended = Attended.of(
            run.turn(query_TE, scale), key_TGD, value_TE.view(key_TGD.shape), run.masks
        )
        middle_TD = project(3, mixed_THD.flatten(1)).float().add_(h_TD)
        second = _Normed(layer.post_attention_layernorm, middle_TD, run.dtype)
        gate_TI, up_TI = project(4, second.x_TD), project(5, second.x_TD)
        ctx.state = (maps, run, scale, first, attended, mixed_THD, second, gate_TI, up_TI) if maps else None
        return project(6, nn.functional.silu(gate_TI).mul_(up_TI)).float().add_(middle_TD)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_TD: Tensor) -> tuple[Tensor | None, ...]:
        maps, run, scale, first, attended, mixed_THD, second, gate_TI, up_TI = vars(ctx).pop("state")
        slopes: list[Tensor] = [grad_TD] * (2 * len(maps))

        def back(
            index: int, dy: Tensor, x_TI: Tensor, dx_TI: Tensor | None = None, wanted: bool = True
        ) -> Any:
            dy_TO = dy.flatten(1).to(run.dtype)
            dx_TI, *slopes[2 * index : 2 * index + 2] = maps[index].backward(dy_TO, x_TI, dx_TI, wanted)
            return dx_TI

        open_TI = nn.functional.silu(gate_TI)
        dproduct_TI = back(6, grad_TD, open_TI * up_TI)
        dx_TD = back(5, open_TI.mul_(dproduct_TI), second.x_TD)
        dx_TD = back(4, torch.ops.aten.silu_backward(dproduct_TI.mul_(up_TI), gate_TI), second.x_TD, dx_TD)
        dmiddle_TD = second.backward(dx_TD, grad_TD)

        dquery, dkey, dvalue = attended.gradients(back(3, dmiddle_TD, mixed_THD.flatten(1)))
        wanted, dx_TD = ctx.needs_input_grad[0], None
        for index, dy in enumerate((run.turn(dquery, scale, back=True), run.turn(dkey, back=True), dvalue)):
            dx_TD = back(index, dy, first.x_TD, dx_TD, wanted)
        return first.backward(dx_TD, dmiddle_TD) if wanted else None, None, None, None, *slopes


class Stack:
    """A model's layers, run without its own forward pass."""

    def __init__(self, lm: LanguageModel, adapter: Adapter) -> None:
        self.body, self.adapter = lm.model.base_model, adapter
        self.dtype = torch.bfloat16 if lm.precision == "bf16" else torch.float32
        self.linears = [[layer.get_submodule(name) for name in _LINEARS] for layer in self.body.layers]

    def hidden(self, tree: Tree) -> Tensor:
        h_TD: Tensor = self.body.embed_tokens(tree.tokens_T).float()
        cos_T11F, sin_T11F = (
            x_1TD[0, :, None, None].chunk(2, -1)[0].contiguous()
            for x_1TD in self.body.rotary_emb(h_TD, tree.positions_T[None])
        )
        run = _Pass(Masks(tree.blocks), cos_T11F, sin_T11F, self.dtype)
        for layer, linears in zip(self.body.layers, self.linears, strict=True):
            adapted = linears if self.adapter.enabled else []
            factors = (factor.weight for linear in adapted for factor in (linear.lora_A, linear.lora_B))
            h_TD = _Layer.apply(h_TD, layer, linears, run, *factors)
        normed_TD: Tensor = self.body.norm(h_TD)
        return normed_TD
