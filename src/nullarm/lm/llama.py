"""The Llama layer, differentiated by hand. Mistral and Qwen2 have the same one.

Autograd would cast and copy around every product, and keep about twice the activations. Here the residual
stream is fp32, each value is rounded once on its way into a product, and little but products is left.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nullarm.lm.arithmetic import Precision, dtype_of, is_linear
from nullarm.lm.attention import attend
from nullarm.lm.forest import Forest
from nullarm.lm.projections import Projections

MODELS = ("llama", "mistral", "qwen2")
Project = Callable[[Sequence[Any], torch.dtype], Projections]


class _Rotation:
    """The rotary embedding. F is half the width of a head."""

    def __init__(self, cos_1TD: Tensor, sin_1TD: Tensor) -> None:
        self.cos_T1D, self.sin_T1F = cos_1TD.transpose(0, 1), sin_1TD.transpose(0, 1).chunk(2, 2)[0]

    def turn(self, x: Tensor, dtype: torch.dtype, sign: int = 1) -> Tensor:
        """By head. With a sign of −1, the transpose."""
        x_THD = x.reshape(len(x), -1, self.cos_T1D.shape[2]).float()
        turned_THD = x_THD * self.cos_T1D
        (first, second), turned = x_THD.chunk(2, 2), turned_THD.chunk(2, 2)
        turned[0].addcmul_(second, self.sin_T1F, value=-sign)
        turned[1].addcmul_(first, self.sin_T1F, value=sign)
        return turned_THD.to(dtype)


def _normed(norm: Any, h_TD: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """An RMS norm's output, and the factor that it gave each token."""
    if h_TD.is_cuda:
        x_TD, inverse_T1 = torch._fused_rms_norm(h_TD, h_TD.shape[1:], norm.weight, norm.variance_epsilon)
        return x_TD.to(dtype), inverse_T1
    squares_T1 = torch.linalg.vector_norm(h_TD, dim=1, keepdim=True).square_()
    inverse_T1 = squares_T1.div_(h_TD.shape[1]).add_(norm.variance_epsilon).rsqrt_()
    return (h_TD * inverse_T1).mul_(norm.weight).to(dtype), inverse_T1


def _through_norm(norm: Any, h_TD: Tensor, inverse_T1: Tensor, dx_TD: Tensor, dresidual_TD: Tensor) -> Tensor:
    """The gradient by a norm's input, plus the one that went around it."""
    if h_TD.is_cuda:
        fused = torch.ops.aten._fused_rms_norm_backward.default
        dh_TD: Tensor = fused(dx_TD.float(), h_TD, h_TD.shape[1:], inverse_T1, norm.weight, [True, False])[0]
        return dh_TD.add_(dresidual_TD)
    grad_TD = dx_TD.float().mul_(norm.weight)
    along_T1 = (grad_TD * h_TD).mean(1, keepdim=True).mul_(inverse_T1.square())
    return torch.addcmul(dresidual_TD, grad_TD.addcmul_(h_TD, along_T1, value=-1), inverse_T1, out=grad_TD)


class _BeforeAttention(torch.autograd.Function):
    """Gives the residual stream, the queries, the keys and the values."""

    @staticmethod
    def forward(
        ctx: Any, h_TD: Tensor, norm: Any, qkv: Projections, rotation: _Rotation, *trained: Tensor
    ) -> tuple[Tensor, ...]:
        x_TD, inverse_T1 = _normed(norm, h_TD, qkv.dtype)
        query_TE, key_TE, value_TE = qkv.forward(x_TD)
        key_TGD = rotation.turn(key_TE, torch.float32)
        ctx.parts = norm, qkv, rotation
        ctx.save_for_backward(h_TD, inverse_T1, x_TD if trained else None)
        return h_TD, rotation.turn(query_TE, qkv.dtype), key_TGD, value_TE.view(key_TGD.shape)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dresidual_TD: Tensor, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (norm, qkv, rotation), (h_TD, inverse_T1, x_TD) = vars(ctx).pop("parts"), ctx.saved_tensors
        turned = [rotation.turn(grad, qkv.dtype, -1) for grad in grads[:2]]
        wanted = ctx.needs_input_grad[0]
        dx_TD, slopes = qkv.backward([grad.flatten(1) for grad in (*turned, grads[2])], x_TD, wanted)
        dh_TD = _through_norm(norm, h_TD, inverse_T1, dx_TD, dresidual_TD) if wanted else None
        return dh_TD, None, None, None, *slopes


def _plus(h_TD: Tensor, y_TD: Tensor) -> Tensor:
    return h_TD + y_TD if h_TD.is_cuda else y_TD.float().add_(h_TD)


class _AfterAttention(torch.autograd.Function):
    """The output projection and the MLP, each added to the residual stream."""

    @staticmethod
    def forward(
        ctx: Any, h_TD: Tensor, mixed_TE: Tensor, norm: Any, maps: list[Projections], *trained: Tensor
    ) -> Tensor:
        out, gate_up, down = maps
        middle_TD = _plus(h_TD, *out.forward(mixed_TE))
        x_TD, inverse_T1 = _normed(norm, middle_TD, gate_up.dtype)
        gate_TI, up_TI = gate_up.forward(x_TD)
        ctx.parts = norm, maps
        ctx.save_for_backward(mixed_TE if out.trained else None, middle_TD, inverse_T1, x_TD, gate_TI, up_TI)
        return _plus(middle_TD, *down.forward(nn.functional.silu(gate_TI).mul_(up_TI)))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_TD: Tensor) -> tuple[Tensor | None, ...]:
        norm, (out, gate_up, down) = vars(ctx).pop("parts")
        mixed_TE, middle_TD, inverse_T1, x_TD, gate_TI, up_TI = ctx.saved_tensors
        open_TI = nn.functional.silu(gate_TI)
        dproduct_TI, by_down = down.backward([grad_TD.to(down.dtype)], open_TI * up_TI, True)
        dup_TI = open_TI.mul_(dproduct_TI)
        dgate_TI = torch.ops.aten.silu_backward.grad_input(
            dproduct_TI.mul_(up_TI), gate_TI, grad_input=dproduct_TI
        )
        deeper = any(ctx.needs_input_grad[:2]) or bool(out.trained)
        dx_TD, by_gate_up = gate_up.backward([dgate_TI, dup_TI], x_TD, deeper)
        if not deeper:
            return None, None, None, None, *by_gate_up, *by_down
        dmiddle_TD = _through_norm(norm, middle_TD, inverse_T1, dx_TD, grad_TD)
        dmixed_TE, by_out = out.backward([dmiddle_TD.to(out.dtype)], mixed_TE, ctx.needs_input_grad[1])
        return dmiddle_TD, dmixed_TE, None, None, *by_out, *by_gate_up, *by_down


def _linears(layer: Any) -> list[list[Any]]:
    """Grouped by the input that they read."""
    attention, mlp = layer.self_attn, layer.mlp
    qkv = [attention.q_proj, attention.k_proj, attention.v_proj]
    return [qkv, [attention.o_proj], [mlp.gate_proj, mlp.up_proj], [mlp.down_proj]]


class Stack:
    """A model's layers, run without their own forward passes."""

    def __init__(self, body: Any) -> None:
        self.body = body
        self.linears = [_linears(layer) for layer in body.layers]
        self._modules = list(body.layers.modules())
        self._children = [dict(module._modules) for module in self._modules]
        weights = {linear.weight for groups in self.linears for group in groups for linear in group}
        self._fixed = [parameter for parameter in body.layers.parameters() if parameter not in weights]

    @classmethod
    def of(cls, model: Any) -> "Stack | None":
        known = model.config.model_type in MODELS and model.config.hidden_act == "silu"
        stack = cls(model.base_model) if known else None
        return stack if stack and all(is_linear(x) for xs in stack.linears[0] for x in xs) else None

    def is_current(self) -> bool:
        """False while a layer is hooked or wrapped, or trains a norm or a bias."""
        return not any(parameter.requires_grad for parameter in self._fixed) and not any(
            module._forward_hooks
            or module._forward_pre_hooks
            or not children.items() <= module._modules.items()
            for module, children in zip(self._modules, self._children, strict=True)
        )

    def hidden(
        self, tokens_T: Tensor, positions_T: Tensor, forest: Forest, precision: Precision, project: Project
    ) -> Tensor:
        h_TD = self.body.embed_tokens(tokens_T[None])[0].float()
        rotation = _Rotation(*self.body.rotary_emb(h_TD, positions_T[None]))
        dtypes = [dtype_of(name, precision) for name in ("attention", "attention", "mlp", "mlp")]
        for layer, linears in zip(self.body.layers, self.linears, strict=True):
            qkv, *maps = map(project, linears, dtypes)
            h_TD, query, key, value = _BeforeAttention.apply(
                h_TD, layer.input_layernorm, qkv, rotation, *qkv.trained
            )
            mixed_TE = attend(query, key, value, forest, layer.self_attn.scaling).flatten(1)
            trained = [parameter for each in maps for parameter in each.trained]
            h_TD = _AfterAttention.apply(h_TD, mixed_TE, layer.post_attention_layernorm, maps, *trained)
        normed_TD: Tensor = self.body.norm(h_TD)
        return normed_TD
