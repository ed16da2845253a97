"""Differences that do not mistake rounding error for an effect, and the place of a diverged run."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]

NOISE = 1e-12  # Measured values this close, relative to their size, are equal: 0.1 + 0.2 ties with 0.3.
DERIVED_NOISE = 1e-9  # The same for sums of differences, whose leading digits have already cancelled.


def floats(values: ArrayLike) -> Array:
    return np.asarray(values, dtype=np.float64)


def merit(values: ArrayLike, *, higher: bool) -> Array:
    """Values turned so that larger is better. A diverged run, which is not finite, is worst of all."""
    array = floats(values)
    return np.where(np.isfinite(array), array if higher else -array, -np.inf)


def difference(a: ArrayLike, b: ArrayLike, *, noise: float = NOISE) -> Array:
    """`a - b`, with exactly zero where they differ by rounding error alone or are the same infinity."""
    a, b = floats(a), floats(b)
    with np.errstate(invalid="ignore", over="ignore"):
        gap = a - b
        close = np.isfinite(gap) & (np.abs(gap) <= noise * np.maximum(np.abs(a), np.abs(b)))
    return np.where(close | (a == b), 0.0, gap)
