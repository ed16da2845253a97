"""Fingerprints of tensors. Nothing here draws a random number or writes to what it is given."""

import ctypes
import functools
import hashlib
import sys
from typing import Any

Tensor = Any
_SAMPLE = 16_384


def torch() -> Any:
    """The user's torch. The probe never imports it."""
    return sys.modules["torch"]


def feed(hasher: Any, tensor: Tensor) -> None:
    """Add a tensor's bytes to a hash, without a copy if it is on the host."""
    host = tensor.detach().cpu().contiguous()
    if size := host.nbytes:
        if not host.data_ptr():
            raise TypeError("The tensor is a wrapper with no memory of its own.")
        hasher((ctypes.c_char * size).from_address(host.data_ptr()))


def fingerprint(tensor: Tensor) -> str:
    hasher = hashlib.sha256(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
    feed(hasher.update, tensor)
    return hasher.hexdigest()[:16]


def sample(tensor: Tensor) -> Tensor:
    """A view of a small tensor, or of a few columns of every row of a large one."""
    tensor = tensor.detach()
    if tensor.numel() <= _SAMPLE or tensor.dim() < 2:
        return tensor
    return tensor.flatten(1)[:, :: (tensor.numel() // _SAMPLE) | 1]


def opaque(parameter: Tensor) -> str | None:
    """Why a parameter's values cannot be read here, by the name of the feature."""
    kind = type(parameter)
    if hasattr(parameter, "ds_id"):
        return "DeepSpeed"
    if kind.__name__ in ("DTensor", "FlatParameter") or hasattr(parameter, "_fsdp_flattened"):
        return "FSDP"
    packed = not (parameter.is_floating_point() or parameter.is_complex()) and parameter.dim() > 1
    if packed or kind.__module__.startswith(("bitsandbytes", "torchao", "optimum.quanto")):
        return "quantised weights"
    return "offloaded weights" if parameter.is_meta else None


def mix(values: Tensor) -> Tensor:
    """Scatter 64-bit integers, so that sums of them stop being linear. Zero stays zero."""
    values = (values ^ (values >> 30)) * -4658895280553007687
    values = (values ^ (values >> 27)) * -7723592293110705685
    return values ^ (values >> 31)


def multipliers(width: int) -> Tensor:
    """One odd 64-bit constant for each position in a row."""
    return _multipliers(1 << width.bit_length())[:width]


@functools.cache
def _multipliers(count: int) -> Tensor:
    return mix(torch().arange(1, count + 1, device="cpu") * -7046029254386353131) | 1


def row_hashes(rows: Tensor) -> Tensor:
    """One integer a row. Trailing zeros count for nothing, so padding does not show."""
    lib = torch()
    rows = rows.reshape(len(rows), -1)
    if rows.is_floating_point():
        # Rounding hides the last-bit noise of other batch shapes; a short row needs all its bits.
        coarse = rows.shape[1] >= 8
        rows = rows.to(lib.bfloat16).view(lib.int16) if coarse else rows.float().view(lib.int32)
    return mix((rows.long() * multipliers(rows.shape[1])).sum(1))
