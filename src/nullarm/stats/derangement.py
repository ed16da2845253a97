"""Random derangements of items that may hold equal values."""

from collections.abc import Hashable, Sequence
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

_TRIES = 200
_SWEEPS = 100
_ORDERS = np.array(list(permutations(range(3))))


def donors(values: Sequence[Hashable], rng: np.random.Generator) -> list[int]:
    """For each item, another whose value it takes. `values` must not all be equal.

    Each item gives once, and as many as possible get a value unlike their own: all of them, unless one
    value fills more than half of the items. Among such arrangements the draw is uniform: exactly so when
    plain shuffles find one, and otherwise by a Markov chain that has that limit.
    """
    numbering: dict[Hashable, int] = {}
    kinds = np.array([numbering.setdefault(value, len(numbering)) for value in values])
    n, commonest = len(kinds), int(np.bincount(kinds).max())
    unavoidable, items = max(0, 2 * commonest - n), np.arange(n)
    for _ in range(_TRIES):
        given = rng.permutation(n)
        if np.count_nonzero(kinds[given] == kinds) == unavoidable and not (given == items).any():
            return [int(donor) for donor in given]

    # With equal values side by side, a shift by the longest run is one such arrangement.
    grouped = np.lexsort((rng.random(n), rng.permutation(len(numbering))[kinds]))
    given[grouped] = np.roll(grouped, commonest)
    for _ in range(_SWEEPS):
        _trade(given, kinds, rng)
    return [int(donor) for donor in given]


def _trade(given: Indices, kinds: Indices, rng: np.random.Generator) -> None:
    """Random threes shuffle their donors, and keep the outcome if it is no worse."""
    n = len(given)
    threes = rng.permutation(n)[: n - n % 3].reshape(-1, 3)
    own, old = kinds[threes], given[threes]
    new = np.take_along_axis(old, _ORDERS[rng.integers(len(_ORDERS), size=len(threes))], axis=1)
    keep = ((kinds[new] == own).sum(axis=1) <= (kinds[old] == own).sum(axis=1)) & (new != threes).all(axis=1)
    given[threes[keep]] = new[keep]
