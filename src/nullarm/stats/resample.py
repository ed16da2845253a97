"""Random streams and bootstrap draws."""

import hashlib
from collections.abc import Iterator

import numpy as np

from nullarm.stats.compare import Array

DRAWS = 10_000
_CELLS = 1_000_000  # The most that one block of draws holds in memory.


def stream(*names: str) -> np.random.Generator:
    """A stream that depends on these names alone, so that no endpoint's draws move another's."""
    digest = hashlib.sha256("\0".join(names).encode(errors="backslashreplace")).digest()
    return np.random.default_rng(int.from_bytes(digest))


def blocks(draws: int, width: int) -> Iterator[int]:
    """Block sizes that add up to `draws`, each small enough to hold with `width` cells a draw."""
    size = max(1, _CELLS // width)
    for start in range(0, draws, size):
        yield min(size, draws - start)


def resampled_means(values: Array, rng: np.random.Generator) -> Array:
    """Bootstrap means over the first axis, which is seeds. All columns share each draw of seeds."""
    n = len(values)
    return np.concatenate(
        [values[rng.integers(n, size=(n, size))].mean(axis=0) for size in blocks(DRAWS, values.size)]
    )
