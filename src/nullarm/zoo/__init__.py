"""Many adapters trained fast, and whether the structure among them is real.

Each name is imported on first use, and only `train` and `Options` need torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nullarm.zoo.controls import build_nulls as build_nulls
    from nullarm.zoo.controls import check_nulls as check_nulls
    from nullarm.zoo.decomposition import decompose as decompose
    from nullarm.zoo.geometry import gram as gram
    from nullarm.zoo.matrix import Gram as Gram
    from nullarm.zoo.options import Options as Options
    from nullarm.zoo.results import Decomposition as Decomposition
    from nullarm.zoo.training import train as train

_HOMES = {
    "build_nulls": "controls",
    "check_nulls": "controls",
    "Decomposition": "results",
    "decompose": "decomposition",
    "gram": "geometry",
    "Gram": "matrix",
    "Options": "options",
    "train": "training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nullarm.zoo' has no attribute '{name}'")
    return getattr(import_module(f"nullarm.zoo.{_HOMES[name]}"), name)
