"""Inner products of one module's updates across adapters, by the cheaper of two exact formulas.

The factors are stacked by rows: `a_RI` holds every adapter's A, and `b_RO` every adapter's s·Bᵀ.
"""

from collections.abc import Sequence
from itertools import accumulate, combinations_with_replacement, groupby, pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nullarm.stats.compare import Array

Factors = NDArray[np.floating[Any]]

SMALL_FLOPS = 1e9  # Up to here, products are in float64 throughout, since that costs nothing.
_TILE = (64, 128)  # Of ΔW, formed for all adapters at once.
_BLOCK_ROWS = 768
_CANCELLED = 0.05


def _costs(ranks: Sequence[int], outputs: int, inputs: int) -> tuple[float, float]:
    """The floating-point operations of `by_factors` and of `by_tiles`."""
    rows = sum(ranks)
    return rows * (rows + min(rows, _BLOCK_ROWS)) * (outputs + inputs), (
        (2 * rows + 1.5 * len(ranks) ** 2 + 20 * len(ranks)) * outputs * inputs
    )


def working_dtype(ranks: Sequence[int], outputs: int, inputs: int) -> type[np.floating[Any]]:
    return np.float64 if min(_costs(ranks, outputs, inputs)) <= SMALL_FLOPS else np.float32


def module_gram(a_RI: Factors, b_RO: Factors, ranks: Sequence[int]) -> Array:
    """Sums are in float64. Where float32 products would not do, they are made again in float64."""
    factored, tiled = _costs(ranks, b_RO.shape[1], a_RI.shape[1])
    formula = by_factors if factored < tiled else by_tiles
    with np.errstate(over="ignore", invalid="ignore"):
        gram_NN = formula(a_RI, b_RO, ranks)
    if a_RI.dtype == np.float32:
        # An update far smaller than its rank-one parts, such as a difference of two, has lost its digits.
        squares = [np.einsum("ij,ij->i", x, x).astype(float) for x in (a_RI, b_RO)]
        parts_N = np.add.reduceat(squares[0] * squares[1], _starts(ranks)[:-1])
        sound_N = (gram_NN.diagonal() >= _CANCELLED * parts_N) & ((parts_N > 1e-20) | (parts_N == 0))
        if not (sound_N.all() and np.isfinite(gram_NN).all()):
            return formula(a_RI.astype(float), b_RO.astype(float), ranks)
    return gram_NN


def _starts(ranks: Sequence[int]) -> list[int]:
    return list(accumulate(ranks, initial=0))


def by_factors(a_RI: Factors, b_RO: Factors, ranks: Sequence[int]) -> Array:
    """G_ij = sum((B_iᵀ B_j) ⊙ (A_i A_jᵀ)), over one triangle of blocks of adapters."""
    starts, count = np.array(_starts(ranks)), len(ranks)
    step = max(1, _BLOCK_ROWS // max(ranks))
    blocks = [slice(first, min(first + step, count)) for first in range(0, count, step)]
    gram_NN = np.empty((count, count))
    for left, right in combinations_with_replacement(blocks, 2):
        rows, columns = (slice(starts[block.start], starts[block.stop]) for block in (left, right))
        terms = a_RI[rows] @ a_RI[columns].T
        terms *= b_RO[rows] @ b_RO[columns].T
        sums = np.add.reduceat(terms, starts[right] - columns.start, axis=1, dtype=float)
        gram_NN[left, right] = np.add.reduceat(sums, starts[left] - rows.start, axis=0)
        gram_NN[right, left] = gram_NN[left, right].T
    return gram_NN


def by_tiles(a_RI: Factors, b_RO: Factors, ranks: Sequence[int]) -> Array:
    """Form every adapter's ΔW, a tile at a time. Neighbours of equal rank are multiplied in one call."""
    starts, count = _starts(ranks), len(ranks)
    runs = []
    for first, stop in pairwise(_starts([len(list(equal)) for _, equal in groupby(ranks)])):
        rows, stacked = slice(starts[first], starts[stop]), (stop - first, ranks[first], -1)
        runs.append((slice(first, stop), a_RI[rows].reshape(stacked), b_RO[rows].reshape(stacked)))
    outputs, inputs, (height, width) = b_RO.shape[1], a_RI.shape[1], _TILE
    gram_NN, room = np.zeros((count, count)), np.empty(count * height * width, a_RI.dtype)
    for left, top in product(range(0, inputs, width), range(0, outputs, height)):
        shape = (count, min(height, outputs - top), min(width, inputs - left))
        tile_NHW = room[: np.prod(shape)].reshape(shape)
        for adapters, a_NRI, b_NRO in runs:
            np.matmul(
                b_NRO[..., top : top + height].mT, a_NRI[..., left : left + width], out=tile_NHW[adapters]
            )
        flat_NX = tile_NHW.reshape(count, -1)
        gram_NN += flat_NX @ flat_NX.T
    return gram_NN
