"""Token log-probabilities from hidden states, without ever holding all the logits."""

from typing import Any

import torch
from torch import Tensor

from nullarm.lm.arithmetic import linear, product

CHUNK_LOGITS = {"cpu": 2**23, "cuda": 2**28}  # Logits held at once.


class Head:
    """A frozen output layer, ready to multiply in one dtype."""

    def __init__(self, weight_VD: Tensor, bias_V: Tensor | None, dtype: torch.dtype) -> None:
        self.weight_VD = weight_VD.detach()
        if dtype != weight_VD.dtype:
            # Softmax ignores what all logits share, and in bf16 that offset would take most of their digits.
            centre_D = self.weight_VD.mean(0)
            self.weight_VD = torch.cat([(rows - centre_D).to(dtype) for rows in self.weight_VD.split(4096)])
        self.bias_V = None if bias_V is None else bias_V.detach().to(dtype)

    def logits(self, hidden_TD: Tensor) -> Tensor:
        """Every logit, up to a constant for each token."""
        return linear(hidden_TD.to(self.weight_VD.dtype), self.weight_VD, self.bias_V).float()

    def log_probs(self, hidden_TD: Tensor, targets_T: Tensor) -> Tensor:
        result: Tensor = _LogProbs.apply(hidden_TD, targets_T, self)
        return result


class _LogProbs(torch.autograd.Function):
    """With the head frozen, d log p / d hidden is one vector a token, so the forward pass can finish it."""

    @staticmethod
    def forward(ctx: Any, hidden_TD: Tensor, targets_T: Tensor, head: Head) -> Tensor:
        weight_VD = head.weight_VD
        log_probs_T = hidden_TD.new_empty(len(targets_T), dtype=torch.float32)
        slope_TD = torch.empty_like(hidden_TD) if ctx.needs_input_grad[0] else None
        most = max(128, CHUNK_LOGITS.get(hidden_TD.device.type, 2**26) // len(weight_VD))
        chunks = max(1, -(-len(targets_T) // most))
        size = max(1, -(-len(targets_T) // chunks))
        for start in range(0, len(targets_T), size):
            rows = slice(start, start + size)
            targets_C1 = targets_T[rows, None]
            logits_CV = product(hidden_TD[rows].to(weight_VD.dtype), weight_VD, head.bias_V)
            below_top_C = logits_CV.gather(1, targets_C1)[:, 0].float() - logits_CV.amax(1).float()
            probs_CV = torch.softmax(logits_CV, 1, out=logits_CV)
            # By way of the likeliest token, whose probability cannot underflow as the target's can.
            log_probs_T[rows] = below_top_C + probs_CV.amax(1).float().log()
            if slope_TD is not None:
                probs_CV.scatter_(1, targets_C1, log_probs_T[rows, None].expm1().to(probs_CV.dtype))
                slope_TD[rows] = product(probs_CV, weight_VD.T)
        ctx.save_for_backward(slope_TD)
        return log_probs_T

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_T: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * -grad_T[:, None], None, None
