"""An adapter's weights file, read a tensor at a time and without torch.

`safetensors` validates the file. Its reader is not used: it gives NumPy no bf16, and it maps the files into
memory, where a whole zoo would stay resident.
"""

import json
import math
import pickle
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from nullarm.errors import InputError
from nullarm.zoo.receipt import WEIGHTS

PICKLED = "adapter_model.bin"
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Tensors(Protocol):
    shapes: dict[str, tuple[int, ...]]

    def read(self, name: str) -> NDArray[np.floating[Any]]:
        """The tensor's values, flattened."""


class _Safe:
    def __init__(self, path: Path) -> None:
        try:
            safe_open(path, "np")
        except (SafetensorError, OSError) as error:
            raise InputError(f"{path} cannot be read ({error}). Save or download it again.") from None
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(size))
        header.pop("__metadata__", None)
        self.path = path
        self.shapes = {name: tuple(entry["shape"]) for name, entry in header.items()}
        self._places = {name: (e["dtype"], 8 + size + e["data_offsets"][0]) for name, e in header.items()}

    def read(self, name: str) -> NDArray[np.floating[Any]]:
        dtype, offset = self._places[name]
        if dtype not in _DTYPES:
            raise InputError(f"{self.path} holds `{name}` as {dtype}. Save the adapter in 16 or 32 bits.")
        values = np.fromfile(self.path, _DTYPES[dtype], math.prod(self.shapes[name]), offset=offset)
        return (values.astype(np.uint32) << 16).view(np.float32) if dtype == "BF16" else values


class _Pickled:
    """What older versions of PEFT wrote. Nothing in the file is executed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.shapes = {name: tuple(tensor.shape) for name, tensor in self._load().items()}
        self._small = self._load() if path.stat().st_size < 2**24 else None

    def _load(self) -> dict[str, Any]:
        try:
            import torch

            return dict(torch.load(self.path, "cpu", weights_only=True, mmap=True))
        except ImportError:
            raise InputError(f"Reading {self.path} needs torch: pip install '.[train]' in a clone") from None
        except (pickle.UnpicklingError, RuntimeError, OSError, TypeError, ValueError):
            raise InputError(f"{self.path} is no file of plain tensors. Save the adapter again.") from None

    def read(self, name: str) -> NDArray[np.floating[Any]]:
        return np.array((self._small or self._load())[name].detach().double().flatten().numpy())


def open_tensors(folder: Path) -> Tensors:
    if (folder / WEIGHTS).is_file():
        return _Safe(folder / WEIGHTS)
    if (folder / PICKLED).is_file():
        return _Pickled(folder / PICKLED)
    raise InputError(f"{folder} has no {WEIGHTS}. Give a folder that PEFT's `save_pretrained` wrote.")
