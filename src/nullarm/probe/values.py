"""Turning live values into short, strict JSON that is safe to share."""

import dataclasses
import enum
import hashlib
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from .secrets import is_secret, scrub

_LONGEST_TEXT = 120  # Anything longer may be a template or training text, and is kept as a hash.
_INDEX = re.compile(r"(?<=\.)\d+(?=\.)")
CHANGED = "changed during training"  # Follows the first value of a fact that did.


def digest(value: Any) -> str:
    """Sixteen hex digits for bytes or for anything that JSON can hold."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def plain(value: Any) -> Any:
    """The value as strict JSON, without secrets. An object is known by its class, never by its address."""
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return value if abs(value) < 2**53 else str(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, (str, os.PathLike)) or type(value).__name__ in ("dtype", "device"):
        text = scrub(str(value))
        return text if len(text) <= _LONGEST_TEXT else digest(text)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain(vars(value))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items() if not is_secret(str(key))}
    if isinstance(value, (set, frozenset)):
        return sorted(map(plain, value), key=str)
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return getattr(value, "__name__", type(value).__name__)


def one_or_all(values: Iterable[Any]) -> Any:
    """The value that all share, or else each distinct one in the order met."""
    distinct = list({json.dumps(value, sort_keys=True): value for value in values}.values())
    return distinct[0] if len(distinct) == 1 else distinct


def any_layer(name: str) -> str:
    """`layers.3.q_proj` as `layers.*.q_proj`."""
    return _INDEX.sub("*", name)


def fold(names: Iterable[str], among: Iterable[str]) -> list[str]:
    """Sorted names, with a `*` for the layer's number wherever every layer of `among` is included."""
    chosen = set(names)
    layers: dict[str, list[str]] = {}
    for name in set(among) | chosen:
        layers.setdefault(any_layer(name), []).append(name)
    folded: list[str] = []
    for pattern, members in layers.items():
        whole = len(members) > 1 and chosen.issuperset(members)
        folded += [pattern] if whole else chosen.intersection(members)
    return sorted(folded)
