"""Low-rank adapters, read from the live layers: PEFT's, and hand-written ones with the usual names."""

import re
import weakref
from typing import Any

from .values import CHANGED, any_layer, plain
from .weights import Weights, tidy

_PAIRS = [("lora_A", "lora_B"), ("lora_a", "lora_b"), ("lora_down", "lora_up")]
_SHORT_PAIRS = [("A", "B"), ("a", "b"), ("down", "up")]  # Only in a class that calls itself an adapter.


def _matrix(part: Any) -> Any:
    matrix = getattr(part, "weight", part)
    return matrix if len(getattr(matrix, "shape", ())) >= 2 else None


def _number(layer: Any, *names: str) -> float | None:
    return next((vars(layer)[n] for n in names if isinstance(vars(layer).get(n), (int, float))), None)


def _read(layer: Any) -> list[tuple[Any, Any, dict[str, Any]]]:
    """A, B and the numbers of each adapter that is active in this layer."""
    if isinstance(vars(layer).get("scaling"), dict) and "lora_A" in layer._modules:
        found = []
        for name in layer.active_adapters:
            for a, b in ((layer.lora_A, layer.lora_B), (layer.lora_embedding_A, layer.lora_embedding_B)):
                if name in a:
                    numbers = {"rank": layer.r, "scale": layer.scaling, "alpha": layer.lora_alpha}
                    found.append(
                        (_matrix(a[name]), _matrix(b[name]), {k: v[name] for k, v in numbers.items()})
                    )
        return found
    parts = {**layer._modules, **layer._parameters}
    named = re.search(r"(?i)lora|adapter|lowrank", type(layer).__name__)
    for first, second in _PAIRS + (_SHORT_PAIRS if named else []):
        a, b = _matrix(parts.get(first)), _matrix(parts.get(second))
        if a is not None and b is not None and (ranks := set(a.shape[:2]) & set(b.shape[:2])):
            rank = a.shape[0] if a.shape[0] == b.shape[1] != max(ranks) or len(ranks) == 1 else min(ranks)
            scale, alpha = _number(layer, "scaling", "scale"), _number(layer, "lora_alpha", "alpha")
            return [(a, b, {"rank": rank if rank in ranks else min(ranks), "scale": scale, "alpha": alpha})]
    return []


class Adapters:
    def __init__(self) -> None:
        self.layers: dict[str, dict[str, Any]] = {}
        self.unmatched: dict[str, list[str]] = {}
        self.live: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self.met: weakref.WeakSet[Any] = weakref.WeakSet()
        self.rescaled = False

    def adopt(self, model: Any, weights: Weights) -> None:
        configs: dict[str, Any] = {}
        for path, layer in model.named_modules():
            configs.update(vars(layer).get("peft_config") or {})
            for a, b, numbers in _read(layer):
                name = tidy(path).removeprefix("base_model.model.") or type(layer).__name__
                if layer not in self.met:  # One model may be reached through several wrappers.
                    self.met.add(layer)
                    self.layers.setdefault(name, plain(numbers))
                    self.live.setdefault(name, layer)
                for matrix in (a, b):
                    if weight := weights.live.get(id(matrix)):
                        weight.adapter, weight.output = True, matrix is b
        if len(configs) == 1 and self.layers:
            self._find_unmatched(*configs.values())

    def reread(self) -> None:
        for name, layer in self.live.items():
            self.rescaled |= any(n["scale"] != self.layers[name]["scale"] for _, _, n in _read(layer)[:1])

    def _find_unmatched(self, config: Any) -> None:
        """PEFT skips a name that matches nothing, so long as another one matches."""
        targets = getattr(config, "target_modules", None)
        asked = {
            "lora.targets": [] if isinstance(targets, str) else [re.escape(name) for name in targets or ()],
            "lora.rank": getattr(config, "rank_pattern", None) or (),
            "lora.scale": getattr(config, "alpha_pattern", None) or (),
        }
        for fact, patterns in asked.items():
            idle = [
                pattern.replace("\\", "") if fact == "lora.targets" else pattern
                for pattern in patterns
                if not any(re.match(rf"(.*\.)?({pattern})$", name) for name in self.layers)
            ]
            if fact == "lora.targets":
                kept = [*(getattr(config, "exclude_modules", None) or ()), *(config.modules_to_save or ())]
                idle = [name for name in idle if name not in kept and not config.layers_to_transform]
            if idle:
                self.unmatched[fact] = sorted(idle)

    def _by_layer(self, key: str) -> Any:
        """One number if all layers agree, or else each under the shortest name that tells it apart."""
        values = {name: numbers[key] for name, numbers in self.layers.items()}
        if len(set(values.values())) == 1:
            return next(iter(values.values()))
        leaves = {name.rpartition(".")[2]: value for name, value in values.items()}
        agree = all(leaves[name.rpartition(".")[2]] == value for name, value in values.items())
        return leaves if agree else values

    def report(self) -> dict[str, Any]:
        if not self.layers:
            return {"facts": {}, "trace": {}}
        facts = {f"lora.{key}": self._by_layer(key) for key in ("rank", "scale", "alpha")}
        facts["lora.targets"] = sorted({name.rpartition(".")[2] for name in self.layers})
        facts["lora.layers"] = len(self.layers)
        if self.rescaled:
            facts["lora.scale"] = [facts["lora.scale"], CHANGED]
        unknown = {} if facts["lora.scale"] is not None else {"lora.scale": "the layers hold no `scale`"}
        return {
            "facts": {name: value for name, value in facts.items() if value is not None},
            "unobserved": unknown,
            "trace": {"adapted": sorted(set(map(any_layer, self.layers))), "unmatched": self.unmatched},
        }
