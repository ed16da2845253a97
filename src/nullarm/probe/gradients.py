"""A close look at the gradients of a few steps: what the script zeroed, and whether it cleared them."""

import functools
import weakref
from typing import Any

from .tensors import Tensor, fingerprint, sample
from .values import digest
from .weights import Weights, parameters

_MOST_BACKWARDS = 128  # An optimizer that has not stepped by then has finished its work.


class Inspection:
    """The backward passes that lead to one step of one optimizer."""

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = weakref.ref(optimizer)
        self.backwards = 0
        self.cleared = False
        self.raw: dict[int, Tensor] = {}  # Where autograd gave a gradient, before the script touched it.
        self.values: dict[int, Tensor] = {}
        self.handles: dict[int, Any] = {}

    def _parameters(self) -> list[Tensor]:
        optimizer = self.optimizer()
        return (
            [] if optimizer is None else [p for p in parameters(optimizer) if type(p).__name__ != "DTensor"]
        )

    def before_backward(self) -> bool:
        """False once this is no longer worth following."""
        self.backwards += 1
        found = self._parameters()
        self.cleared = self.cleared or not any(
            p.requires_grad and _dense(p.grad) and sample(p.grad).any() for p in found
        )
        if not found or self.backwards > _MOST_BACKWARDS:
            return False
        for parameter in found:
            if parameter.requires_grad and (
                parameter._backward_hooks or parameter._post_accumulate_grad_hooks
            ):
                handle = parameter.register_hook(functools.partial(self._see, id(parameter)))
                self.handles[id(parameter)] = handle
                hooks = parameter._backward_hooks  # Autograd reads it as a plain dict, in insertion order.
                for key in [key for key in hooks if key != handle.id]:
                    hooks[key] = hooks.pop(key)
        return True

    def _see(self, key: int, gradient: Tensor) -> None:
        if _dense(gradient):
            self.raw[key] = sample(gradient) != 0

    def after_backward(self) -> None:
        handles, self.handles = self.handles, {}
        for handle in handles.values():
            handle.remove()
        for parameter in self._parameters():
            if _dense(parameter.grad):
                self.values[id(parameter)] = sample(parameter).clone()
                if id(parameter) not in handles:
                    self._see(id(parameter), parameter.grad)


def _dense(gradient: Tensor | None) -> bool:
    return gradient is not None and not gradient.is_sparse


class Gradients:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.held: dict[str, tuple[Tensor, Tensor]] = {}  # The entries zeroed so far, and the last values.
        self.restless: set[str] = set()  # Their mask changes, as in gradient dropout: nothing is held still.
        self.leaked: set[str] = set()
        self.thawed: set[str] = set()
        self.cleared = self.carried = 0
        self.latest: str | None = None

    def conclude(self, inspection: Inspection, optimizer: Any) -> None:
        """Just after the step. Values are compared between steps, as a script may restore rows after one."""
        if not inspection.values:
            return
        self.cleared += inspection.cleared
        self.carried += not inspection.cleared
        self.latest = digest(
            [fingerprint(values.flatten()[:64]) for values in inspection.values.values()][:8]
        )
        for parameter in parameters(optimizer):
            weight, values = self.weights.live.get(id(parameter)), inspection.values.get(id(parameter))
            if weight is None or values is None or not _dense(parameter.grad):
                continue
            if (
                not parameter.requires_grad
            ):  # Frozen with a gradient left on it, which optimizers still apply.
                if (sample(parameter) != values).any():
                    self.thawed.add(weight.name)
            elif id(parameter) in inspection.raw:
                self._compare(weight.name, values, inspection.raw[id(parameter)], sample(parameter.grad) != 0)

    def _compare(self, name: str, values: Tensor, raw: Tensor, applied: Tensor) -> None:
        zeroed = raw & ~applied
        if name in self.held and self.held[name][1].shape == values.shape:
            earlier, before = self.held[name]
            if (earlier & applied).any():
                self.restless.add(name)
            elif (earlier & (values != before) & (values != 0) & values.isfinite()).any():  # Zero is pruning.
                self.leaked.add(name)
            zeroed |= earlier
        if zeroed.any():
            self.held[name] = zeroed, values

    def report(self) -> dict[str, Any]:
        health = {
            "zeroed_moved": sorted(self.leaked - self.restless),
            "stale_gradient": sorted(self.thawed),
            "never_cleared": self.carried >= 2 and not self.cleared,
        }
        return {"health": health, "replica": self.latest}
