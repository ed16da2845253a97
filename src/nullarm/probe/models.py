"""What a model is made of, apart from its weights: layers, dropout, mode and adapters."""

import re
import weakref
from collections import Counter
from typing import Any

from . import lora
from .tensors import fingerprint, opaque, sample, torch
from .values import CHANGED, digest, one_or_all
from .weights import Weights, tidy

_CONTAINERS = {"OptimizedModule", "DistributedDataParallel", "DataParallel", "Identity"}
_OPAQUE = {
    "DeepSpeed": re.compile(r"DeepSpeedEngine$|^deepspeed\."),
    "FSDP": re.compile(r"FullyShardedDataParallel$"),
    "quantised weights": re.compile(r"^bitsandbytes\.|\.quantized\.|Linear(4bit|8bitLt)$|QuantLinear$"),
}


class Model:
    """A module that the script calls itself."""

    def __init__(self, module: Any) -> None:
        self.module = weakref.ref(module)
        self.weighted = next(module.parameters(), None) is not None
        self.adopted = False
        self.modal = False  # It behaves differently in evaluation mode.
        self.time_first = False
        self.pad = 0


class Models:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.layers: set[tuple[str, str]] = set()  # By name, so that a copy of the model adds none.
        self.met: weakref.WeakSet[Any] = weakref.WeakSet()
        self.dropout: set[float] = set()
        self.dropping: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()
        self.dropout_changed = False
        self.adapters = lora.Adapters()
        self.modes: list[str] = []
        self.references: list[str] = []

    def adopt(self, module: Any, model: Model) -> None:
        model.adopted = True
        self.weights.adopt(module)
        self.adapters.adopt(module, self.weights)
        nn = torch().nn
        for path, layer in module.named_modules():
            kind = type(layer).__name__
            dropping = isinstance(layer, nn.modules.dropout._DropoutNd)
            model.modal |= (dropping and layer.p > 0) or isinstance(layer, nn.modules.batchnorm._BatchNorm)
            model.time_first |= vars(layer).get("batch_first") is False
            pad = getattr(vars(layer).get("config"), "pad_token_id", vars(layer).get("padding_idx"))
            model.pad = model.pad or (pad if isinstance(pad, int) else 0)
            whole_name = f"{type(layer).__module__}.{kind}"
            self.weights.hidden.update(name for name, sign in _OPAQUE.items() if sign.search(whole_name))
            if layer in self.met:
                continue
            self.met.add(layer)
            if dropping:
                self.dropout.add(float(layer.p))
                self.dropping[layer] = layer.p
            elif (
                not layer._modules and kind not in _CONTAINERS and not kind.endswith(("Dict", "List", "Loss"))
            ):
                self.layers.add((tidy(path), kind))

    def reread(self) -> None:
        """Notice what the script changes in the middle of training."""
        self.adapters.reread()
        self.dropout_changed |= any(layer.p != first for layer, first in self.dropping.items())

    def ran(self, model: Model) -> None:
        """A model whose mode matters was trained on a batch."""
        mode = "train" if getattr(model.module(), "training", True) else "eval"
        if self.modes[-1:] != [mode] and len(self.modes) < 3:
            self.modes.append(mode)

    def consulted(self, module: Any) -> None:
        """A teacher or reference, seen before the first update."""
        own = [p for p in module.parameters() if id(p) not in self.weights.live and not opaque(p)]
        if own:
            self.references.append(digest([fingerprint(sample(parameter)) for parameter in own]))

    def report(self) -> dict[str, Any]:
        report = self.adapters.report()
        if self.layers:
            report["facts"]["model.layers"] = dict(Counter(sorted(kind for _, kind in self.layers)))
            dropout = one_or_all(sorted(self.dropout - {0.0}) or [0.0])
            report["facts"]["model.dropout"] = [dropout, CHANGED] if self.dropout_changed else dropout
            report["trace"]["dropouts"] = [] if self.dropout_changed else sorted(self.dropout)
        if self.modes:
            report["facts"]["model.mode"] = (
                ", then ".join(self.modes) if len(self.modes) < 3 else "alternating"
            )
        if self.references:
            report["facts"]["reference"] = one_or_all(sorted(self.references))
        return report
