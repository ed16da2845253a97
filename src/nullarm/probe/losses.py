"""The loss, read from the top of the autograd graph: its terms, their weights and its targets.

Reading the graph needs no patch to any loss function, and sees hand-written losses too.
"""

import math
from collections.abc import Iterator
from typing import Any

from .batches import IGNORED
from .tensors import Tensor, torch

_WITH_TARGET = {
    "NllLossBackward0": "cross_entropy",
    "NllLoss2DBackward0": "cross_entropy",
    "MseLossBackward0": "mse",
    "BinaryCrossEntropyBackward0": "bce",
    "BinaryCrossEntropyWithLogitsBackward0": "bce",
    "SmoothL1LossBackward0": "smooth_l1",
    "HuberLossBackward0": "huber",
    "SoftMarginLossBackward0": "soft_margin",
    "MultiMarginLossBackward0": "multi_margin",
}
_WITHOUT = {
    "PowBackward0": "mse",
    "AbsBackward0": "l1",
    "LogSigmoidBackward0": "logsigmoid",
    "LogSoftmaxBackward0": "log_prob",
    "ReluBackward0": "hinge",
    "ClampMinBackward0": "hinge",
}
_PENALTIES = {"mse": "l2_penalty", "l1": "l1_penalty"}
_LINEAR = frozenset(
    f"{name}Backward{variant}"
    for name in (
        "Add", "Sub", "Rsub", "Mul", "Div", "Neg", "Mean", "Sum", "Stack", "Cat", "ToCopy", "View",
        "UnsafeView", "Squeeze", "Unsqueeze", "Clone", "Alias", "Gather", "Index", "Slice", "Select", "Split",
        "MaskedFill",
    )
    for variant in "01"
)  # fmt: skip
_MOST_NODES = 48
_REDUCTIONS = ("none", "mean", "sum")


def _factor(node: Any, kind: str) -> float:
    """The constant by which a node multiplies its one input."""
    if kind == "MulBackward1":
        return abs(float(node._saved_other))
    if kind == "MulBackward0" and node.next_functions[1][0] is None:
        other = None if node._raw_saved_other.unpack_hook else node._saved_other
        if other is not None and other.is_cpu and other.dim() == 0:
            return abs(float(other))
    return 1.0


def _options(node: Any) -> Iterator[str]:
    """What makes one cross-entropy unlike another."""
    if node._raw_saved_weight.unpack_hook is None and node._saved_weight is not None:
        yield "class weights"
    below = node.next_functions[0][0]
    if type(below).__name__ == "LogSoftmaxBackward0":
        below = below.next_functions[0][0]
        if type(below).__name__ == "SoftmaxBackward0":
            yield "softmax twice"


class Losses:
    def __init__(self) -> None:
        self.terms: dict[str, float] = {}
        self.steady = True
        self.compiled = False
        self.reduction: str | None = None
        self.options: set[str] = set()
        self.count = 0
        self.waiting: list[Tensor] = []
        self.first_bad: int | None = None

    def read(self, loss: Tensor) -> list[tuple[Tensor, int]]:
        """Take in one backward pass. Returns each target found, with the label that it ignores."""
        self._check(loss)
        node = loss.grad_fn
        name = _WITH_TARGET.get(type(node).__name__)
        if name is not None and name in self.terms:
            return self._target(node, name)
        targets: list[tuple[Tensor, int]] = []
        terms: dict[str, float] = {}
        queue = [(node, 1.0)] if node is not None else []
        for visited, (node, weight) in enumerate(queue):
            kind = type(node).__name__
            if kind in _LINEAR:
                if visited < _MOST_NODES:
                    weight *= _factor(node, kind)
                    queue += [(child, weight) for child, _ in node.next_functions if child is not None]
                continue
            name = _WITH_TARGET.get(kind) or _WITHOUT.get(kind, "other")
            self.compiled = self.compiled or kind == "CompiledFunctionBackward"
            if kind in _WITH_TARGET:
                self.reduction = self.reduction or _REDUCTIONS[node._saved_reduction]
                targets += self._target(node, name)
                self.options.update(_options(node) if name == "cross_entropy" else ())
            elif name in _PENALTIES and type(node.next_functions[0][0]).__name__ == "AccumulateGrad":
                name = _PENALTIES[name]
            terms.setdefault(name, weight)
        # Relative to the first term, so that accumulation and loss scaling cancel.
        unit = next((terms[name] for name in self.terms if terms.get(name)), None)
        unit = unit or next(iter(terms.values()), 1.0) or 1.0
        for name, weight in terms.items():
            if not math.isclose(self.terms.setdefault(name, weight / unit), weight / unit, rel_tol=1e-5):
                self.steady = False
        return targets

    @staticmethod
    def _target(node: Any, name: str) -> list[tuple[Tensor, int]]:
        # Reading a tensor that was saved through a hook would run the hook, and recompute a checkpoint.
        target = None if node._raw_saved_target.unpack_hook else node._saved_target
        if target is None or target.requires_grad:
            return []
        ignored = node._saved_ignore_index if name == "cross_entropy" else IGNORED
        return [(target, ignored - (1 << 64) if ignored >= 1 << 63 else ignored)]

    def _check(self, loss: Tensor) -> None:
        self.count += 1
        if loss.is_cpu and not loss.ndim and not self.waiting:
            if not math.isfinite(loss.item()) and self.first_bad is None:
                self.first_bad = self.count
            return
        self.waiting.append(loss.detach().sum(dtype=torch().float32))
        if len(self.waiting) >= 256:
            self._flush()

    def _flush(self) -> None:
        waiting, self.waiting = self.waiting, []
        for number, loss in enumerate(waiting, self.count - len(waiting) + 1):
            if self.first_bad is None and not math.isfinite(loss.item()):
                self.first_bad = number

    def report(self) -> dict[str, Any]:
        self._flush()
        report: dict[str, Any] = {"facts": {}, "unobserved": {}, "health": {"nonfinite_loss": self.first_bad}}
        if self.compiled or set(self.terms) <= {"other"}:
            why = "torch.compile hides it" if self.compiled else "it is built from nothing that nullarm knows"
            report["unobserved"]["loss"] = why
            return report
        names = list(self.terms)
        report["facts"]["loss.type"] = names[0] if len(names) == 1 else names
        weights = [float(f"{weight:.6g}") for weight in self.terms.values()]
        if self.steady and all(map(math.isfinite, weights)):
            report["facts"]["loss.weights"] = weights
        else:
            report["unobserved"]["loss.weights"] = "they changed from step to step"
        if "cross_entropy" in names:
            report["facts"]["loss.options"] = sorted(self.options)
        if self.reduction in ("mean", "sum"):
            report["facts"]["loss.reduction"] = self.reduction
        return report


def reached(loss: Tensor, spans: list[tuple[int, int]]) -> set[int]:
    """Which of these spans of autograd's node counter the loss depends on. Spans are not entered."""
    found: set[int] = set()
    seen = set()
    stack = [loss.grad_fn]
    while stack and len(found) < len(spans):
        node = stack.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        number = node._sequence_nr()
        index = next((i for i, (first, last) in enumerate(spans) if first <= number < last), None)
        if index is None:
            stack += [child for child, _ in node.next_functions]
        else:
            found.add(index)
    return found
