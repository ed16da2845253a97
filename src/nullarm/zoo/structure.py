"""The tests of one set of adapters against their labels, in the raw and the residual view."""

import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nullarm.stats.compare import Array
from nullarm.stats.resample import stream
from nullarm.zoo import shuffles, spectra
from nullarm.zoo.labels import Label
from nullarm.zoo.matrix import Gram
from nullarm.zoo.results import BatchEffect, Nuisance, Structure, Valence, View
from nullarm.zoo.shuffles import Classes

CLUSTER_SHUFFLES = 2_000
STARTS = 50
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Design:
    """The labelled adapters, L of the N."""

    labelled_N: Mask
    factors_L: Classes
    keys_L: Classes | None
    names: list[str]  # Of the factors.

    @classmethod
    def of(cls, labels: Sequence[Label | None]) -> "Design":
        known = [label for label in labels if label]
        names = list(dict.fromkeys(label.factor for label in known))
        factors_L = np.array([names.index(label.factor) for label in known], np.int16)
        keys = [label.keyed for label in known]
        keys_L = np.array(keys, np.int16) if known and all(keys) else None
        return cls(np.array([label is not None for label in labels]), factors_L, keys_L, names)

    def block(self, matrix_NN: Array) -> Array:
        return matrix_NN[np.ix_(self.labelled_N, self.labelled_N)]


def measure(gram: Gram, labels: Sequence[Label | None], permutations: int, seed: int) -> Structure:
    cosines_NN = gram.cosines()
    matrices, views, design = [cosines_NN, spectra.residual(cosines_NN)], [View(), View()], Design.of(labels)
    if len(design.factors_L) > 1:
        _test(views, [design.block(matrix) for matrix in matrices], design, permutations, seed)
        for view, matrix_NN in zip(views, matrices, strict=True):
            _describe(view, matrix_NN, design, gram.margins)
    return Structure(
        adapters=len(gram.names),
        participation_ratio=spectra.participation_ratio(cosines_NN),
        raw=views[0],
        residual=views[1],
        scree=spectra.scree(gram.gram),
        reused=bool(gram.reused and all(gram.reused)),
    )


def _test(views: list[View], blocks: list[Array], design: Design, permutations: int, seed: int) -> None:
    factors_LP = shuffles.shuffled(design.factors_L, permutations, stream("factors", str(seed)))
    forms = {"separation": blocks, "unsigned_separation": [abs(block) for block in blocks]}
    if (keys_L := design.keys_L) is not None:
        forms["signed_separation"] = [block * np.outer(keys_L, keys_L) for block in blocks]
        rng = stream("keys", str(seed))
        for view, test in zip(
            views, shuffles.bipolarities(blocks, design.factors_L, keys_L, permutations, rng), strict=True
        ):
            view.bipolarity = test
    tests = iter(shuffles.separations([block for each in forms.values() for block in each], factors_LP))
    for name in forms:
        for view in views:
            setattr(view, name, next(tests))
    if 1 < len(design.names) < len(design.factors_L):
        some_LP = factors_LP[:, : CLUSTER_SHUFFLES + 1]
        for view, block in zip(views, blocks, strict=True):
            view.ari, view.nmi = shuffles.agreement(_clusters(block, len(design.names), seed), some_LP)
            view.unsigned_ari, _ = shuffles.agreement(_clusters(abs(block), len(design.names), seed), some_LP)


def _clusters(matrix_LL: Array, count: int, seed: int) -> Classes:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    points_LK = spectra.embedding(matrix_LL, count)
    points_LK /= np.linalg.norm(points_LK, axis=1, keepdims=True).clip(1e-12)
    with warnings.catch_warnings(), threadpool_limits(1):  # Threads only slow so small a problem down.
        warnings.simplefilter("ignore", ConvergenceWarning)  # Equal adapters leave clusters empty.
        found = KMeans(count, n_init=STARTS, random_state=seed % 2**32).fit_predict(points_LK)
    return np.asarray(found, np.int16)


def _gap(matrix: Array, first: Mask, second: Mask) -> float | None:
    """The mean of some entries off the diagonal, minus the mean of others."""
    apart = ~np.eye(len(matrix), dtype=bool)
    high, low = matrix[first & apart], matrix[second & apart]
    return float(high.mean() - low.mean()) if len(high) and len(low) else None


def _cohesion(matrix: Array, members: Mask) -> float | None:
    return _gap(matrix, np.outer(members, members), np.outer(members, ~members))


def _describe(view: View, matrix_NN: Array, design: Design, margins: list[float] | None) -> None:
    """The statistics that have no null."""
    block_LL, factors_L = design.block(matrix_NN), design.factors_L
    same_LL = factors_L[:, None] == factors_L
    if (keys_L := design.keys_L) is not None:
        alike_LL, first_L = keys_L[:, None] == keys_L, spectra.leading(matrix_NN, 1)[1][design.labelled_N, 0]
        aligned = spectra.correlation(keys_L.astype(float), first_L)
        view.valence = Valence(
            gap=_gap(block_LL, ~same_LL & alike_LL, ~same_LL & ~alike_LL),
            leading_correlation=None if aligned is None else abs(aligned),
        )
    view.per_factor = {name: _cohesion(block_LL, factors_L == k) for k, name in enumerate(design.names)}
    gaps = [gap for gap in view.per_factor.values() if gap is not None]
    view.batch_effect = BatchEffect(
        unlabelled=_cohesion(matrix_NN, ~design.labelled_N),
        factor_median=statistics.median(gaps) if gaps else None,
    )
    if margins is not None and np.isfinite(margins_L := np.array(margins)[design.labelled_N]).all():
        left, right = np.triu_indices(len(factors_L), 1)
        both_X2 = np.column_stack([same_LL[left, right], block_LL[left, right]])
        basis_X2 = np.column_stack([np.ones(len(left)), abs(margins_L[left] - margins_L[right])])
        rest_X2 = both_X2 - basis_X2 @ np.linalg.lstsq(basis_X2, both_X2)[0]
        view.nuisance = Nuisance(
            before=spectra.correlation(*both_X2.T), after=spectra.correlation(*rest_X2.T)
        )
