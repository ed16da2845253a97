"""Whether a fact has the value that was expected. The form is forgiven; the value is not."""

import fnmatch
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from nullarm.probe.observation import Observation
from nullarm.probe.values import any_layer
from nullarm.rules.names import ALIASES

_SYNONYMS = {
    "bf16": "bfloat16", "fp16": "float16", "half": "float16", "fp32": "float32", "float": "float32",
    "fp64": "float64", "double": "float64", "nll": "crossentropy", "ce": "crossentropy", "mae": "l1",
    "adamwtorch": "adamw", "adamwtorchfused": "adamw", "none": "off", "no": "off", "false": "off",
}  # fmt: skip
_PER_LAYER = ("lora.rank", "lora.scale", "lora.alpha")
_UNORDERED = (*_PER_LAYER, "optimizer.lr", "optimizer.weight_decay", "model.dropout")
_NUMERIC = (
    *_UNORDERED, "optimizer.steps", "optimizer.betas", "batch_size", "accumulation", "loss.weights",
    "tokens.longest", "tokens.supervised", "schedule.warmup",
)  # fmt: skip
FIXED = "fixed"  # `order: fixed` says that every seed is meant to get the same batches.


def check_expectation(fact: str, value: Any) -> None:
    """Raise ValueError if no observation could meet this expectation."""
    fact = ALIASES.get(fact, fact)
    hashed = (fact, value) == ("order", FIXED) or re.fullmatch(r"[0-9a-f]{16}", str(value))
    if isinstance(value, Mapping) and {"min", "max"} & set(value):
        if not _is_bounds(value) or any(number(bound) is None for bound in value.values()):
            raise ValueError(
                f"The bounds of `{fact}` are `min` and `max`, each a number, such as {{min: 1}}."
            )
        if float(value.get("min", -math.inf)) > float(value.get("max", math.inf)):
            raise ValueError(f"`{fact}` cannot be at least {value['min']} and at most {value['max']}.")
    elif fact in _NUMERIC and value is not None:
        if not _each(value) or any(number(item) is None for item in _each(value)):
            raise ValueError(
                f"`{fact}` is a number, or bounds such as {{min: 1, max: 2}}, not {show(value)}."
            )
    elif fact in ("init", "order", "data") and not hashed:
        raise ValueError(f"`{fact}` is a hash. To say that an arm changes it, write `varies: [{fact}]`.")


def number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return None


def word(value: Any) -> str:
    text = re.sub(r"^torch\.(\w+\.)*|[-_ ]", "", str(value).lower())
    return _SYNONYMS.get(text, text)


def equal(wanted: Any, seen: Any, tolerance: float = 1e-6) -> bool:
    if isinstance(wanted, (list, tuple)) and isinstance(seen, (list, tuple)):
        return len(wanted) == len(seen) and all(
            equal(a, b, tolerance) for a, b in zip(wanted, seen, strict=True)
        )
    if isinstance(wanted, Mapping) and isinstance(seen, Mapping):
        return wanted.keys() == seen.keys() and all(equal(wanted[key], seen[key], tolerance) for key in seen)
    a, b = number(wanted), number(seen)
    if a is not None and b is not None and math.isfinite(a):
        return a == b if a.is_integer() and b.is_integer() else math.isclose(a, b, rel_tol=tolerance)
    return word(wanted) == word(seen)


def holds(fact: str, wanted: Any, observation: Observation) -> bool:
    """For a fact that was observed."""
    seen = observation.facts[fact]
    if fact in observation.facts.get("optimizer.changed", ()):
        return False
    if _is_bounds(wanted):
        low, high = float(wanted.get("min", -math.inf)), float(wanted.get("max", math.inf))
        return all((value := number(item)) is not None and low <= value <= high for item in _each(seen))
    if (fact, wanted) == ("order", FIXED):
        return True
    if fact == "autocast" and wanted is True:
        return bool(seen != "off")
    if fact == "tokens.supervised" and (share := number(wanted)) is not None:
        return bool(abs(share - seen) <= 0.01)
    if fact == "lora.targets":
        return _same_targets(_each(wanted), observation.trace.get("adapted", _each(seen)))
    if fact in ("trainable", "frozen"):
        return _same_tensors(_each(wanted), _each(seen))
    if fact in _PER_LAYER and isinstance(wanted, Mapping):
        return _same_by_layer(wanted, seen, observation.trace.get("adapted", ()))
    tolerance = 5e-3 if fact == "lora.scale" else 1e-6  # 8 / √32 is written 1.41.
    if equal(wanted, seen, tolerance):
        return True
    if not isinstance(seen, list) or observation.trace.get("optimizers", 1) > 1:
        readings = observation.trace.get("readings", {}).get(fact, ())
        if any(equal(wanted, reading) for reading in readings):
            return True
    left, right = _each(wanted), _each(seen)
    if fact in _UNORDERED or all(isinstance(item, str) for item in left) or len(left) == 1:
        return all(any(equal(a, b, tolerance) for b in right) for a in left) and all(
            any(equal(a, b, tolerance) for a in left) for b in right
        )
    return False


def _is_bounds(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value) and set(value) <= {"min", "max"}


def _each(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, (list, tuple)) else [value]


def names_layer(name: Any, layer: str) -> bool:
    return any_layer(f".{layer}").endswith(any_layer(f".{name}"))


def _same_targets(wanted: list[Any], layers: list[str]) -> bool:
    return all(any(names_layer(name, layer) for layer in layers) for name in wanted) and all(
        any(names_layer(name, layer) for name in wanted) for layer in layers
    )


def _same_tensors(patterns: list[Any], tensors: list[Any]) -> bool:
    def fits(pattern: Any, tensor: Any) -> bool:
        return pattern == tensor or fnmatch.fnmatchcase(f".{tensor}.", f"*.{pattern}.*")

    return all(any(fits(pattern, tensor) for tensor in tensors) for pattern in patterns) and all(
        any(fits(pattern, tensor) for pattern in patterns) for tensor in tensors
    )


def _same_by_layer(wanted: Mapping[str, Any], seen: Any, layers: list[str]) -> bool:
    for name, value in wanted.items():
        if isinstance(seen, Mapping):
            found = [
                each
                for key, each in seen.items()
                if f".{key}".endswith(f".{name}") or name.endswith(f".{key}")
            ]
        else:
            found = [seen for layer in layers if names_layer(name, layer)]
        if not found or not all(equal(value, each, 5e-3) for each in found):
            return False
    return True


def literal(value: Any) -> str:
    """The value as YAML, on one line."""
    if isinstance(value, float):
        return f"{value:.9g}"
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    bare = isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w./+-]*", value)
    return (
        value if bare and value.lower() not in ("true", "false", "null") else json.dumps(value, default=str)
    )


def show(value: Any, width: int = 72) -> str:
    """The value for a message or a table."""
    text = "none" if value is None else value if isinstance(value, str) else literal(value)
    return text if len(text) <= width else text[: width - 1] + "…"
