"""The numbers that work reports."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

METRICS = "metrics.json"
LARGEST = 64 << 20


def flatten(values: Mapping[Any, Any], prefix: str = "", *, strict: bool = False) -> dict[str, float]:
    """Nested keys are joined with dots. What is not one number is no metric, and with `strict` an error."""
    flat: dict[str, float] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.", strict=strict)
            continue
        try:
            flat[f"{prefix}{key}"] = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            if strict:
                raise TypeError(
                    f"The metric `{prefix}{key}` must be one number, not {value!r:.80}."
                ) from None
    return flat


def read(out: Path) -> dict[str, float]:
    """Raises `ValueError`, with the cause, if the work left a file that cannot be read."""
    path = out / METRICS
    if not path.is_file():
        return {}
    if path.stat().st_size > LARGEST:
        raise ValueError(f"its {METRICS} is over the limit of {LARGEST >> 20} MiB")
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its {METRICS} is not one JSON object ({error})") from None
    if not isinstance(values, dict):
        raise ValueError(f'its {METRICS} holds a {type(values).__name__}, not an object like {{"loss": 0.3}}')
    return flatten(values)
