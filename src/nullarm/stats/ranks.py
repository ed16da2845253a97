"""Rank correlations, of many rows at once. Values that differ by rounding error alone are tied."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nullarm.stats.compare import Array, difference, floats
from nullarm.stats.means import Student, student
from nullarm.stats.resample import DRAWS, resampled_means

Sample = tuple[Hashable, Array]  # One arm's values by seed, under the name of the group it is resampled with.


def spearman_with_order(rows: ArrayLike) -> Array:
    """Each row's Spearman correlation with its columns' order. A row of ties has none, and gets zero."""
    array = floats(rows)
    k = array.shape[-1]
    # Wins minus losses within the row: twice the centred midrank.
    ranks = np.sum([np.sign(difference(array, array[..., [j]])) for j in range(k)], axis=0)
    order = 2.0 * np.arange(k) - (k - 1)
    return _ratio(ranks @ order, np.sqrt((ranks**2).sum(axis=-1) * (order @ order)))


def mean_spearman(correlations: ArrayLike, arms: int) -> Student:
    """The mean of per-seed correlations, for a t interval.

    A few arms allow few correlations, so seeds often agree exactly and a plain t interval shrinks to a
    point. One seed's variance under a random order, 1 / (arms - 1), is added to the sum of squares.
    """
    return student(correlations, extra=1 / (arms - 1))


def kendall_tau_b(x: ArrayLike, y: ArrayLike) -> Array:
    """Tau-b along the last axis. Zero where either side is all ties."""
    x, y = floats(x), floats(y)
    agreement, untied_x, untied_y = np.zeros((3, *x.shape[:-1]))
    for i in range(1, x.shape[-1]):
        a, b = (np.sign(difference(side[..., :i], side[..., [i]])) for side in (x, y))
        agreement = agreement + (a * b).sum(axis=-1)
        untied_x = untied_x + np.abs(a).sum(axis=-1)
        untied_y = untied_y + np.abs(b).sum(axis=-1)
    return _ratio(agreement, np.sqrt(untied_x * untied_y))


@dataclass(frozen=True)
class Agreement:
    """Tau-b between two rankings, and how far the two moved from their observed orders in each resample."""

    estimate: float
    movement: Array

    def interval(self, alpha: float) -> tuple[float, float]:
        """At level 1 - 2 * alpha.

        Noise pulls tau towards zero and resampling pulls it again, so percentiles of resampled taus miss
        a true agreement between close arms. But 1 - tau is a distance between orders, so tau's error is at
        most the sum of the two rankings' own errors, and that sum is what is resampled.
        """
        reach = float(np.quantile(self.movement, 1 - 2 * alpha, method="higher"))
        low, high = (round(self.estimate + way * reach, 12) + 0.0 for way in (-1, 1))  # Zero, not 1e-16.
        return max(low, -1.0), min(high, 1.0)


def rank_agreement(first: Sequence[Sample], second: Sequence[Sample], rng: np.random.Generator) -> Agreement:
    """Tau-b between two sides' arm means. Samples of one group share each draw of seeds."""
    samples = [*first, *second]
    means = np.array([values.mean() for _, values in samples])
    draws = np.empty((DRAWS, len(samples)))
    for group in dict.fromkeys(group for group, _ in samples):
        columns = [i for i, sample in enumerate(samples) if sample[0] == group]
        draws[:, columns] = resampled_means(np.column_stack([samples[i][1] for i in columns]), rng)
    k = len(first)
    movement = 2 - kendall_tau_b(draws[:, :k], means[:k]) - kendall_tau_b(draws[:, k:], means[k:])
    return Agreement(float(kendall_tau_b(means[:k], means[k:])), movement)


def _ratio(top: Array, bottom: Array) -> Array:
    return floats(top / np.where(bottom == 0, 1, bottom))
