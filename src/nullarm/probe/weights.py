"""The weights before, during and after training: which there are, and which moved."""

import re
import weakref
from collections import Counter
from collections.abc import Iterable
from typing import Any

from .tensors import Tensor, fingerprint, opaque, sample, torch
from .values import digest, fold, one_or_all

_WRAPPERS = re.compile(r"^(?:module\.)+|_orig_mod\.|_checkpoint_wrapped_module\.|_forward_module\.")
_FOLLOWERS = re.compile(
    r"(?i)(?:^|[._])(?:ema|teacher|target|momentum|shadow|avg|averaged|swa|ref)(?:[._]|$)"
)


def tidy(name: str) -> str:
    """A name without the wrappers of torch.compile, DDP and checkpointing."""
    return _WRAPPERS.sub("", name)


def _dtype(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


class Weight:
    """One parameter. It is held until its module is collected, and measured one last time then."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter: Tensor | None = parameter
        self.name = "parameter"  # Until it is found in a module.
        self.shape = tuple(parameter.shape)
        self.size: int = parameter.numel()
        self.dtype = _dtype(parameter)
        self.initial = self.final = fingerprint(parameter)
        self.frozen = not parameter.requires_grad
        self.baseline = sample(parameter).clone() if self.frozen else None
        self.in_model = self.optimised = self.trained = self.drifted = self.neglected = self.halted = False
        self.original = True  # False for a copy of something that was already trained.
        self.adapter = self.output = self.zero = False  # `output` is LoRA's B.
        self.finite = True

    def release(self) -> None:
        parameter, self.parameter, self.baseline = self.parameter, None, None
        if parameter is None or parameter.is_meta:
            return
        if self.trained or parameter.requires_grad:
            self.final = fingerprint(parameter)
            cast = _dtype(parameter) != self.dtype
            self.trained = self.trained or (self.final != self.initial and not cast)
            values = parameter.detach()
            self.finite = bool(values.sum().isfinite()) or bool(values.isfinite().all())
        self.zero = self.output and not parameter.any()


class Weights:
    def __init__(self) -> None:
        self.all: list[Weight] = []
        self.live: dict[int, Weight] = {}
        self.uses: Counter[str] = Counter()
        self.hidden: set[str] = set()
        self.devices: set[str] = set()
        self.finalizers: list[Any] = []
        self.recast: str | None = None  # The type that weights were given in the middle of training.
        self.gradient = False  # Some optimised tensor had a gradient other than zero.

    def adopt(self, model: Any) -> None:
        """Start following a model's parameters. Call it before they are first updated."""
        trained = {(weight.name.partition("#")[0], weight.shape) for weight in self.all if weight.trained}
        for path, module in model.named_modules():
            for leaf, parameter in module._parameters.items():
                weight = None if parameter is None else self._follow(parameter)
                if weight is not None and not weight.in_model:
                    name = tidy(f"{path}.{leaf}".lstrip("."))
                    self.uses[name] += 1
                    weight.name = name if self.uses[name] == 1 else f"{name}#{self.uses[name]}"
                    weight.in_model = True
                    weight.original = (name, weight.shape) not in trained
                    self.finalizers.append(weakref.finalize(module, self._release, id(parameter)))
                    self.finalizers[-1].atexit = False

    def adopt_optimizer(self, optimizer: Any) -> None:
        for parameter in parameters(optimizer):
            if weight := self._follow(parameter):
                weight.optimised = True
        for weight in self.live.values():  # Between phases, a script may merge or reload weights.
            if weight.baseline is not None:
                weight.baseline = sample(weight.parameter).clone()

    def _follow(self, parameter: Tensor) -> Weight | None:
        if id(parameter) in self.live:
            return self.live[id(parameter)]
        if torch().nn.parameter.is_lazy(parameter):
            return None
        if feature := opaque(parameter):
            self.hidden.add(feature)
            return None
        self.devices.add(str(parameter.device))
        weight = self.live[id(parameter)] = Weight(parameter)
        self.all.append(weight)
        return weight

    def _release(self, key: int) -> None:
        if weight := self.live.pop(key, None):
            try:
                weight.release()
            except Exception:  # The collector may call this at any moment; nothing may escape.
                self.hidden.add("freed weights")

    def updated(self, optimizer: Any) -> None:
        """Just after a step, while the gradients are still there."""
        rated = [(p, group.get("lr")) for group in optimizer.param_groups for p in group["params"]]
        for parameter, rate in rated:
            weight = self.live.get(id(parameter))
            if weight is None:
                continue
            weight.optimised = True
            if parameter.requires_grad and parameter.grad is not None and rate != 0:
                weight.trained, weight.baseline = True, None
                self.gradient = self.gradient or parameter.grad.is_sparse or bool(parameter.grad.any())
        for weight in list(self.live.values()):
            if not weight.optimised and weight.parameter is not None and weight.parameter.grad is not None:
                weight.neglected = True

    def check_frozen(self) -> None:
        """While training goes on. What happens to weights afterwards, such as a merge, is no fault."""
        for weight in list(self.live.values()):
            if weight.trained and weight.parameter is not None and _dtype(weight.parameter) != weight.dtype:
                self.recast = _dtype(weight.parameter)
            if weight.trained and weight.parameter is not None and not weight.parameter.requires_grad:
                weight.halted = True
            if weight.baseline is None or weight.parameter is None:
                continue
            now, before = sample(weight.parameter), weight.baseline
            if weight.parameter.requires_grad:
                weight.baseline = None
            elif (now.dtype, now.device, now.shape) != (before.dtype, before.device, before.shape):
                weight.baseline = now.clone()
            elif not torch().equal(now, before) and not before.isnan().any():
                weight.drifted = True

    def abandon(self) -> None:
        for finalizer in self.finalizers:
            finalizer.detach()

    def report(self) -> dict[str, Any]:
        for key in list(self.live):
            self._release(key)
        self.abandon()
        unobserved = dict.fromkeys(self.hidden, "these weights cannot be read, so no fact covers them")
        if not self.all or self.hidden - {"quantised weights", "offloaded weights"}:
            return {"unobserved": {**unobserved, "init": "no weights could be read"}}
        trained = [weight for weight in self.all if weight.trained]
        frozen = [weight for weight in self.all if weight.in_model and weight.original and not weight.trained]
        used = trained + frozen
        base = [weight for weight in used if not weight.adapter] or self.all
        sizes: Counter[str] = Counter()
        for weight in base:
            sizes[weight.dtype] += weight.size
        facts = {
            "init": digest(sorted(weight.initial for weight in used if weight.original)),
            "model.dtype": one_or_all(filter(None, [sizes.most_common(1)[0][0], self.recast])),
            "model.parameters": sum(weight.size for weight in base),
            "trainable": self._names(trained),
            "trainable.parameters": sum(weight.size for weight in trained),
            "frozen": self._names(frozen),
            "frozen.later": self._names(weight for weight in trained if weight.halted),
        }
        if any(".lora_A." in weight.name for weight in used) and frozen:
            # PEFT draws adapters after the base is built, so another rank cannot excuse another base.
            facts["init.frozen"] = digest(sorted(w.initial for w in frozen if not w.adapter))
        elif any(weight.adapter for weight in used) and self.all[0] in frozen and not self.all[0].adapter:
            # A hand-written layer may draw its adapter among the base's weights, but not before the first.
            facts["init.frozen"] = self.all[0].initial
        return {
            "facts": facts,
            "unobserved": unobserved,
            "weights": digest([weight.final for weight in trained or self.all]),
            "health": self._health(trained),
            "trace": {"layout": digest(sorted(weight.name for weight in used))},
            "devices": sorted(self.devices),
        }

    def _names(self, weights: Iterable[Weight]) -> list[str]:
        return fold((weight.name for weight in weights), (weight.name for weight in self.all))

    def _health(self, trained: list[Weight]) -> dict[str, Any]:
        sources = {weight.initial for weight in trained}

        def follows(weight: Weight) -> bool:
            """An average of the trained weights, kept inside the model, moves without being trained."""
            return weight.initial in sources or bool(_FOLLOWERS.search(weight.name))

        names = self._names
        outputs = [weight for weight in self.all if weight.output]
        strays = any(w.optimised and not w.in_model and not w.trained and not w.frozen for w in self.all)
        left_out = [w for w in self.all if w.neglected and not w.optimised and not w.trained]
        lost = {w.shape[1:] for w in self.all if w.optimised and not w.in_model and not w.trained}
        return {
            "moved": sum(weight.final != weight.initial for weight in trained),
            "gradient": self.gradient,
            "nonfinite_weights": names(weight for weight in trained if not weight.finite),
            "frozen_moved": names(w for w in self.all if w.drifted and not w.trained and not follows(w)),
            "adapter_zero": bool(outputs) and all(weight.zero for weight in outputs),
            "adapter_trained": any(weight.trained for weight in outputs),
            "left_out": names(w for w in left_out if w.shape[1:] in lost) if strays else [],
        }


def parameters(optimizer: Any) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
