"""Permutation tests of a labelling against matrices, with every shuffle scored for all matrices at once."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from nullarm.stats.compare import Array
from nullarm.zoo.results import Test

Classes = NDArray[np.int16]
_CELLS = 2**16  # Of one block of comparisons, which should stay in the cache.


def shuffled(classes_N: Classes, count: int, rng: np.random.Generator) -> Classes:
    """A column for each labelling: the observed one, then `count` shuffles of it."""
    drawn_PN = rng.permuted(np.tile(classes_N, (count, 1)), axis=1)
    return np.ascontiguousarray(np.vstack([classes_N, drawn_PN]).T)


def groupings(classes: Iterable[Hashable]) -> int:
    """The ways to split the items into groups of these sizes. No exact p is below one over this."""
    sizes = list(Counter(classes).values())
    alike = math.prod(map(math.factorial, [*sizes, *Counter(sizes).values()]))
    return math.factorial(sum(sizes)) // alike


def within_sums(matrices_MNN: Array, classes_NP: Classes) -> Array:
    """For each matrix and labelling, the sum over the pairs i < j that share a class.

    The cost does not grow with the number of classes, and no labelling ever indexes a matrix.
    """
    size, count = classes_NP.shape
    sums_MP, step = np.zeros((len(matrices_MNN), count)), max(64, _CELLS // size)
    for start in range(0, count, step):
        block_NB, sums_MB = classes_NP[:, start : start + step].copy(), sums_MP[:, start : start + step]
        for row in range(size - 1):
            same_JB = (block_NB[row + 1 :] == block_NB[row]).astype(float)
            sums_MB += matrices_MNN[:, row, row + 1 :] @ same_JB
    return sums_MP


def _tested(estimate: float, scores_P: Array) -> Test:
    """The first score is the observed one. A shuffle that ties with it counts against it."""
    reached = np.count_nonzero(scores_P >= scores_P[0] - 1e-10 * max(1.0, abs(scores_P[0])))
    return Test(estimate=estimate, p=reached / len(scores_P))


def _gaps(sums_MP: Array, totals_M: Array, inside: int, pairs: int) -> list[Test]:
    """The mean of `inside` pairs minus the mean of the other pairs."""
    if not 0 < inside < pairs:
        return [Test() for _ in sums_MP]
    gaps_MP = sums_MP / inside - (totals_M[:, None] - sums_MP) / (pairs - inside)
    return [_tested(float(gaps_P[0]), gaps_P) for gaps_P in gaps_MP]


def _pairs(classes_N: Classes) -> int:
    sizes = np.unique(classes_N, return_counts=True)[1]
    return int((sizes * (sizes - 1)).sum() // 2)


def _totals(matrices_MNN: Array) -> Array:
    totals_M: Array = np.triu(matrices_MNN, 1).sum((1, 2))
    return totals_M


def separations(matrices: Sequence[Array], factors_NP: Classes) -> list[Test]:
    """Same-factor mean minus different-factor mean, against shuffled factors."""
    stack_MNN, size = np.stack(matrices), len(factors_NP)
    sums_MP = within_sums(stack_MNN, factors_NP)
    return _gaps(sums_MP, _totals(stack_MNN), _pairs(factors_NP[:, 0]), size * (size - 1) // 2)


def bipolarities(
    matrices: Sequence[Array], factors_N: Classes, keys_N: Classes, count: int, rng: np.random.Generator
) -> list[Test]:
    """Within factors, same-keyed mean minus opposite-keyed mean, against keyings shuffled in each factor."""
    sums_MP, totals_M, inside = np.zeros((len(matrices), count + 1)), np.zeros(len(matrices)), 0
    for factor in np.unique(factors_N):
        own = np.flatnonzero(factors_N == factor)
        stack_MNN = np.stack([matrix[np.ix_(own, own)] for matrix in matrices])
        sums_MP += within_sums(stack_MNN, shuffled(keys_N[own], count, rng))
        totals_M += _totals(stack_MNN)
        inside += _pairs(keys_N[own])
    return _gaps(sums_MP, totals_M, inside, _pairs(factors_N))


def agreement(clusters_N: Classes, factors_NP: Classes) -> tuple[Test, Test]:
    """The adjusted Rand index and the normalised mutual information of clusters with factors.

    Shuffles keep the margins of the contingency table, so each index rises with one sum over its cells.
    """
    from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

    kinds = int(factors_NP.max()) + 1
    tables = (np.bincount(clusters_N.astype(int) * kinds + factors_N) for factors_N in factors_NP.T)
    squares_P, entropies_P = np.array([(cells @ cells, xlogy(cells, cells).sum()) for cells in tables]).T
    return (
        _tested(float(adjusted_rand_score(factors_NP[:, 0], clusters_N)), squares_P),
        _tested(float(normalized_mutual_info_score(factors_NP[:, 0], clusters_N)), entropies_P),
    )
