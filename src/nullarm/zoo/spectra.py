"""Cosine matrices and their eigenvalues, as pure functions of arrays."""

import numpy as np
from scipy.linalg import eigh

from nullarm.stats.compare import Array


def leading(matrix_NN: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues, in falling order, and their vectors as columns."""
    size = len(matrix_NN)
    values_K, vectors_NK = eigh(matrix_NN, subset_by_index=(max(0, size - count), size - 1))
    if len(values_K) < min(count, size):  # LAPACK can miss some where many are equal.
        values_K, vectors_NK = (whole[..., -count:] for whole in np.linalg.eigh(matrix_NN))
    return values_K[::-1], vectors_NK[:, ::-1]


def embedding(matrix_NN: Array, count: int) -> Array:
    values_K, vectors_NK = leading(matrix_NN, count)
    points_NK: Array = vectors_NK * np.sqrt(values_K.clip(0))
    return points_NK


def residual(cosines_NN: Array) -> Array:
    """Without the leading component, and with a unit diagonal again. A row with nothing left is zero."""
    first_N1 = embedding(cosines_NN, 1)
    rest_NN = cosines_NN - first_N1 @ first_N1.T
    left_N = rest_NN.diagonal()
    norms_N = np.sqrt(np.where(left_N > 1e-10, left_N, np.inf))
    result: Array = rest_NN / norms_N / norms_N[:, None]
    np.fill_diagonal(result, 1.0)
    return result


def participation_ratio(cosines_NN: Array) -> float:
    values_N = np.linalg.eigvalsh(cosines_NN).clip(0)
    return float(values_N.sum() ** 2 / np.square(values_N).sum())


def centred(matrix_NN: Array) -> Array:
    result: Array = matrix_NN - matrix_NN.mean(0) - matrix_NN.mean(1, keepdims=True) + matrix_NN.mean()
    return result


def scree(gram_NN: Array) -> list[float]:
    """Variance shares, largest first. Centring takes one dimension away."""
    values_N = np.linalg.eigvalsh(centred(gram_NN))[:0:-1].clip(0)
    total = values_N.sum()
    shares: list[float] = (values_N / (total if total > 1e-12 * gram_NN.trace() else np.inf)).tolist()
    return shares


def ranks_above(shares: list[float], null: list[float]) -> int:
    """How many leading ranks exceed the null's by more than rounding."""
    above = [ours > theirs + 1e-7 for ours, theirs in zip(shares, null, strict=False)]
    return [*above, False].index(False)


def correlation(x: Array, y: Array) -> float | None:
    """None where either is constant."""
    if len(x) < 2 or min(np.ptp(x), np.ptp(y)) < 1e-12:
        return None
    return float(np.corrcoef(x, y)[0, 1])
