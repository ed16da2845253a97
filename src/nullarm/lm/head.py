"""Token log-probabilities from hidden states, without ever holding all the logits."""

from typing import Any

import torch
from torch import Tensor

from nullarm.lm.arithmetic import linear, product

TILE_LOGITS = {"cpu": 2**20, "cuda": 2**27}  # Logits held at once. A CPU's stay in its cache.
_SAFE = 1e30  # A sum of exponentials within this factor of 1 has neither overflowed nor underflowed.


class Head:
    """A frozen output layer, ready to multiply in one dtype."""

    def __init__(self, weight_VD: Tensor, bias_V: Tensor | None, dtype: torch.dtype) -> None:
        self.weight_VD, self.centred = weight_VD.detach(), dtype != weight_VD.dtype
        if self.centred:
            # Softmax ignores what all logits share, and in bf16 that offset would take most of their digits.
            centre_D, self.weight_VD = self.weight_VD.mean(0), torch.empty_like(weight_VD, dtype=dtype)
            for rows, centred in zip(weight_VD.detach().split(4096), self.weight_VD.split(4096), strict=True):
                centred.copy_(rows - centre_D)
        self.bias_V = None if bias_V is None else bias_V.detach().to(dtype)

    def logits(self, hidden_TD: Tensor) -> Tensor:
        """Every logit, up to a constant for each token."""
        return linear(hidden_TD.to(self.weight_VD.dtype), self.weight_VD, self.bias_V).float()

    def log_probs(self, hidden_TD: Tensor, targets_T: Tensor) -> Tensor:
        result: Tensor = _LogProbs.apply(hidden_TD, targets_T, self)
        return result

    def sweep(
        self, hidden_TD: Tensor, targets_T: Tensor, shift_T: Tensor | None, sloped: bool
    ) -> tuple[Tensor, Tensor]:
        """Over all words but the target: the sum of exp(logit − shift), and of that times the word's weights.

        No maximum is waited for, so each tile of the vocabulary is finished as soon as it is made.
        """
        tokens = len(targets_T)
        size = max(256, TILE_LOGITS[hidden_TD.device.type] // max(1, tokens) // 128 * 128)
        sum_T = hidden_TD.new_zeros(tokens, dtype=torch.float32)
        pull_TD = sum_T.new_zeros(tokens, hidden_TD.shape[1] if sloped else 0)
        tiles_T, places_T, rows_T = targets_T // size, targets_T % size, torch.arange(tokens).to(targets_T)
        for tile, weight_WD in enumerate(self.weight_VD.split(size)):
            bias_W = None if self.bias_V is None else self.bias_V[tile * size : (tile + 1) * size]
            logits_TW = product(hidden_TD, weight_WD, bias_W)
            odds_TW = (logits_TW if shift_T is None else logits_TW.sub_(shift_T[:, None])).exp_()
            at_T = places_T.clamp(max=len(weight_WD) - 1).add_(rows_T, alpha=len(weight_WD))
            odds_TW.put_(at_T, odds_TW.take(at_T).masked_fill_(tiles_T == tile, 0))
            sum_T += odds_TW.sum(1)
            if sloped:
                pull_TD += product(odds_TW, weight_WD.T)
        return sum_T, pull_TD


class _LogProbs(torch.autograd.Function):
    """With the head frozen, d log p / d hidden is one vector a token, so the forward pass can finish it."""

    @staticmethod
    def forward(ctx: Any, hidden_TD: Tensor, targets_T: Tensor, head: Head) -> Tensor:
        sloped = ctx.needs_input_grad[0]
        hidden_TD, target_TD = hidden_TD.to(head.weight_VD.dtype), head.weight_VD[targets_T].float()
        own_T = (hidden_TD * target_TD).sum(1) + (0 if head.bias_V is None else head.bias_V[targets_T])
        # Centred logits are nearly always small enough as they are, and others less the target's.
        shift_T = torch.zeros_like(own_T) if head.centred else own_T.clone()
        rest_T, pull_TD = head.sweep(hidden_TD, targets_T, None if head.centred else shift_T, sloped)
        total_T = (own_T - shift_T).exp() + rest_T
        (far_T,) = ((total_T > _SAFE) | (total_T < 1 / _SAFE)).nonzero(as_tuple=True)
        for far_F in far_T.split(128) if len(far_T) else ():  # The rest are shifted by their largest.
            shift_T[far_F] = product(hidden_TD[far_F], head.weight_VD, head.bias_V).amax(1).float()
            rest_T[far_F], pull_TD[far_F] = head.sweep(
                hidden_TD[far_F], targets_T[far_F], shift_T[far_F], sloped
            )
        own_T -= shift_T
        total_T = own_T.exp() + rest_T
        if sloped:
            ctx.save_for_backward(target_TD.mul_(rest_T[:, None]).sub_(pull_TD).div_(total_T[:, None]))
        return own_T - total_T.log()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_T: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * grad_T[:, None], None, None
