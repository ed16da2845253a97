"""The one training loop: AdamW, a schedule, clipping, and checkpoints that resume exactly."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from nullarm.errors import WorkError
from nullarm.lm.checkpoint import Checkpoint, parameters
from nullarm.lm.config import Config
from nullarm.lm.model import LanguageModel
from nullarm.lm.packing import Example, balance

log = logging.getLogger(__name__)
T = TypeVar("T")


class Training(Config):
    """The optimizer and its schedule."""

    steps: int | None = Field(None, ge=1)  # None: one pass over the data.
    batch_size: int = Field(8, ge=1)
    lr: float | None = Field(None, gt=0)  # None: the method's own default.
    seed: int = Field(0, ge=0, lt=2**63)
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    warmup: float = Field(0.05, ge=0, le=1)  # A share of the steps.
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = Field(0.0, ge=0)
    clip: float = Field(1.0, gt=0)

    def factor(self, step: int, steps: int) -> float:
        """The rate at a step, counted from 0, over the peak rate. No step has a rate of zero."""
        rising = math.ceil(self.warmup * steps)
        if step < rising:
            return (step + 1) / rising
        done = (step - rising) / (steps - rising)
        return {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1.0}[
            self.schedule
        ]

    def length(self, rows: int) -> int:
        return self.steps or math.ceil(rows / self.batch_size)

    def batch(self, rows: Sequence[T], step: int) -> list[T]:
        """The rows of one step."""
        return draw(rows, step * self.batch_size, (step + 1) * self.batch_size, self.seed)

    def optimizer(self, weights: Sequence[nn.Parameter], default_lr: float) -> torch.optim.Optimizer:
        lr = self.lr or default_lr
        return torch.optim.AdamW(weights, lr, self.betas, weight_decay=self.weight_decay, fused=True)


@lru_cache(maxsize=4)
def _shuffled(rows: int, seed: int, epoch: int) -> list[int]:
    return np.random.default_rng([seed, epoch]).permutation(rows).tolist()  # type: ignore[no-any-return]


def draw(rows: Sequence[T], start: int, stop: int, seed: int) -> list[T]:
    """A stretch of an endless stream of the rows, shuffled anew each epoch. It has no state to save."""
    places = (divmod(place, len(rows)) for place in range(start, stop))
    return [rows[_shuffled(len(rows), seed, epoch)[offset]] for epoch, offset in places]


def backward_nll(lm: LanguageModel, examples: Sequence[Example]) -> Tensor:
    """Add the gradient of the mean loss over all supervised tokens, however the rows fall into passes."""
    count = sum(example.supervised for example in examples)
    total = torch.zeros((), device=lm.device)
    for group in balance(examples, lm.pass_tokens):
        for batch in lm.batches(group):
            loss = -lm(**batch).sum() / count
            loss.backward()
            total += loss.detach()
    return total


@dataclass(frozen=True)
class Progress:
    losses: list[float]  # One for each step, including those before a resume.
    resumed_at: int
    seconds: float  # For the steps taken in this call.


def _update(optimizer: torch.optim.Optimizer, loss: float, clip: float, step: int, peak: float) -> float:
    norm = float(nn.utils.clip_grad_norm_(parameters(optimizer), clip))
    if not math.isfinite(loss + norm):
        raise WorkError(
            f"Training diverged at step {step + 1}: the loss is {loss:g} and the gradient norm "
            f"{norm:g}. Lower the rate (now {peak:g}), or use fp32 precision."
        )
    optimizer.step()
    optimizer.zero_grad()
    return loss


def fit(
    optimizer: torch.optim.Optimizer,
    backward: Callable[[int], Tensor],
    steps: int,
    training: Training,
    checkpoint: Checkpoint | None = None,
    until: int | None = None,
) -> Progress:
    """Take `steps` steps, or only the first `until` of them.

    `backward(step)` leaves that step's gradients in place and returns its loss.
    """
    peaks = [group["lr"] for group in optimizer.param_groups]
    losses = checkpoint.restore(optimizer) if checkpoint else []
    resumed_at = len(losses)
    started = reported = time.perf_counter()
    for step in range(resumed_at, min(steps, until or steps)):
        for group, peak in zip(optimizer.param_groups, peaks, strict=True):
            group["lr"] = peak * training.factor(step, steps)
        try:
            losses.append(_update(optimizer, float(backward(step)), training.clip, step, peaks[0]))
        except torch.OutOfMemoryError:
            raise WorkError(
                f"The GPU ran out of memory at step {step + 1}. Lower `--pass-tokens`, which leaves the step "
                "as it is, or `--max-length`; or train a LoRA."
            ) from None
        if checkpoint and step + 1 < steps and checkpoint.is_due(step + 1):
            checkpoint.save(optimizer, losses)
        if time.perf_counter() - reported > 10 or step + 1 == steps:
            reported = time.perf_counter()
            log.info("step %d of %d: loss %.4f", step + 1, steps, losses[-1])
    return Progress(losses, resumed_at, time.perf_counter() - started)
