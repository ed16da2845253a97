"""What a model is made of, apart from its weights: layers, dropout, mode and adapters."""

import weakref
from collections import Counter
from typing import Any

from . import lora
from .tensors import fingerprint, opaque, sample, torch
from .values import digest, one_or_all
from .weights import Weights

_CONTAINERS = {"OptimizedModule", "DistributedDataParallel", "DataParallel", "Identity"}


class Model:
    """A module that the script calls itself."""

    def __init__(self, module: Any) -> None:
        self.weighted = next(module.parameters(), None) is not None
        self.adopted = False
        self.modal = False  # It behaves differently in evaluation mode.
        self.time_first = False
        self.pad = 0


class Models:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.layers: Counter[str] = Counter()
        self.dropout: set[float] = set()
        self.adapters = lora.Adapters()
        self.modes: list[str] = []
        self.references: list[str] = []
        self.counted: weakref.WeakSet[Any] = weakref.WeakSet()

    def adopt(self, module: Any, model: Model) -> None:
        model.adopted = True
        self.weights.adopt(module)
        self.adapters.adopt(module, self.weights)
        nn = torch().nn
        for layer in module.modules():
            kind = type(layer).__name__
            dropping = isinstance(layer, nn.modules.dropout._DropoutNd)
            model.modal |= (dropping and layer.p > 0) or isinstance(layer, nn.modules.batchnorm._BatchNorm)
            model.time_first |= vars(layer).get("batch_first") is False
            pad = getattr(vars(layer).get("config"), "pad_token_id", vars(layer).get("padding_idx"))
            model.pad = model.pad or (pad if isinstance(pad, int) else 0)
            if kind in ("DeepSpeedEngine", "FullyShardedDataParallel"):
                self.weights.hidden.add("DeepSpeed" if kind == "DeepSpeedEngine" else "FSDP")
            if layer in self.counted:
                continue
            self.counted.add(layer)
            if dropping:
                self.dropout.add(float(layer.p))
            elif (
                not layer._modules and kind not in _CONTAINERS and not kind.endswith(("Dict", "List", "Loss"))
            ):
                self.layers[kind] += 1

    def ran(self, module: Any) -> None:
        """A model whose mode matters was trained on a batch."""
        mode = "train" if module.training else "eval"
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
            report["facts"]["model.layers"] = dict(sorted(self.layers.items()))
            report["facts"]["model.dropout"] = one_or_all(sorted(self.dropout - {0.0}) or [0.0])
            report["trace"]["dropouts"] = sorted(self.dropout)
        if self.modes:
            report["facts"]["model.mode"] = (
                ", then ".join(self.modes) if len(self.modes) < 3 else "alternating"
            )
        if self.references:
            report["facts"]["reference"] = one_or_all(sorted(self.references))
        return report
