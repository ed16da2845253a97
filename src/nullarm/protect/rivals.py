"""What a practitioner would try instead of a mask or the shield: replay, EWC and LoRA."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from nullarm.lm import Example, LanguageModel, draw
from nullarm.protect.selectors import squared_gradients


def replayed(keep: Sequence[Example], rows_a_step: float | Fraction, step: int, seed: int) -> list[Example]:
    """The kept rows that join a step. A fraction of a row is carried over to later steps."""
    return draw(keep, math.ceil(step * rows_a_step), math.ceil((step + 1) * rows_a_step), seed + 1)


class Elastic:
    """Elastic weight consolidation (Kirkpatrick and others, 2017): a penalty of weight/2 · Σ F (w − w₀)².

    F is the diagonal empirical Fisher for one token, so `weight` does not depend on the rows' length.
    """

    def __init__(self, lm: LanguageModel, weights: Sequence[Tensor], keep: Sequence[Example], weight: float):
        length = sum(example.supervised for example in keep) / len(keep)
        self._weights = weights
        self._start = [tensor.detach().clone() for tensor in weights]
        self._stiffness = [square.mul_(weight * length) for square in squared_gradients(lm, weights, keep)]

    @torch.no_grad()
    def add_gradient(self) -> None:
        for tensor, start, stiffness in zip(self._weights, self._start, self._stiffness, strict=True):
            assert tensor.grad is not None
            tensor.grad.addcmul_(stiffness, tensor - start)


@contextmanager
def low_rank(lm: LanguageModel, layers: Mapping[str, Any], rank: int, seed: int) -> Iterator[None]:
    """Train a LoRA of scale 2 on these layers instead of their weights, and merge it in at the end."""
    import peft

    transposed = isinstance(next(iter(layers.values())), Conv1D)
    config = peft.LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules=list(layers), fan_in_fan_out=transposed
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        adapted = peft.get_peft_model(lm.model, config)
    lm.train_only([parameter for name, parameter in lm.named_parameters() if "lora_" in name])
    if lm.precision:
        lm.set_precision(lm.precision)
    yield
    for layer in layers.values():
        layer.weight.data = layer.weight.data.float()
    adapted.merge_and_unload()
