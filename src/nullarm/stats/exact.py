"""Tests that count outcomes and assume no distribution: sign and permutation."""

import math
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from nullarm.stats.compare import DERIVED_NOISE, NOISE, floats
from nullarm.stats.resample import blocks

EXACT_UP_TO = 2**20  # Arrangements. Beyond it they are sampled.
SAMPLED = 99_999


def count_wins(gains: ArrayLike) -> int:
    return int(np.count_nonzero(floats(gains) > 0))


def sign_test(wins: int, seeds: int) -> float:
    """The chance of `wins` or more by coin tosses. A tie is among the seeds and is no win.

    Counted in integers, so that a p-value equal to alpha is not lost to rounding.
    """
    ways, total = 1, 0
    for losses in range(seeds - wins + 1):
        total += ways
        ways = ways * (seeds - losses) // (losses + 1)
    return total / (1 << seeds)


def arrangements(n: int, other: int | None = None) -> int:
    """The sign flips of `n` pairs, or the ways to deal `n` and `other` unpaired runs to two arms."""
    return 1 << n if other is None else math.comb(n + other, n)


def sign_flip_test(gains: ArrayLike, rng: np.random.Generator) -> float:
    """The share of sign flips whose mean is at least the observed one."""
    array = np.sort(floats(gains))
    # A flip does as well when the gains it flips sum to zero or less. The shift settles near ties that way.
    array = array - DERIVED_NOISE * np.abs(array)
    n = len(array)
    if arrangements(n) <= EXACT_UP_TO:
        sums = np.zeros(1)
        for gain in array:
            sums = np.concatenate([sums, sums + gain])
        return int(np.count_nonzero(sums <= 0)) / len(sums)
    flips = (rng.integers(2, size=(size, n), dtype=np.int8) for size in blocks(SAMPLED, n))
    return (1 + sum(int(np.count_nonzero(block @ array <= 0)) for block in flips)) / (1 + SAMPLED)


def relabelling_test(a: ArrayLike, b: ArrayLike, rng: np.random.Generator) -> float:
    """The share of ways to deal all runs to two arms in which `a` leads by at least as much as observed."""
    a, b = np.sort(floats(a)), np.sort(floats(b))
    if len(a) > len(b):
        a, b = -b, -a  # The same test, with the smaller arm as the one to deal.
    n, pool = len(a), np.concatenate([a, b])
    least = a.sum() - NOISE * np.abs(a).sum()
    total = arrangements(n, len(b))
    if total <= EXACT_UP_TO:
        sums = np.fromiter(map(sum, combinations(pool.tolist(), n)), np.float64, total)
        return int(np.count_nonzero(sums >= least)) / total
    deals = (rng.permuted(np.tile(pool, (size, 1)), axis=1) for size in blocks(SAMPLED, len(pool)))
    return (1 + sum(int(np.count_nonzero(d[:, :n].sum(axis=1) >= least)) for d in deals)) / (1 + SAMPLED)
