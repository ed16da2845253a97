"""The chance that a test passes, if differences are normal with a given mean and spread."""

import math
from collections.abc import Callable

import numpy as np

from nullarm.stats import exact
from nullarm.stats.compare import Array, floats
from nullarm.stats.means import Student
from nullarm.stats.multiplicity import reaches
from nullarm.stats.ranks import spearman_with_order

_QUANTILES = (np.arange(512) + 0.5) / 512
_TRIALS = 1_000


def t_power(truth: Student, alpha: float, low: float = 0.0, high: float = math.inf) -> float:
    """The chance that a t interval at level 1 - 2 * alpha falls between `low` and `high`."""
    from scipy.special import chdtri, ndtr, stdtrit

    if truth.error == 0:
        return float(low < truth.estimate < high)
    # The interval's half width in true standard errors, at even quantiles of the sample's spread.
    reach = -stdtrit(truth.df, alpha) * np.sqrt(chdtri(truth.df, _QUANTILES) / truth.df)
    above, below = (high - truth.estimate) / truth.error, (low - truth.estimate) / truth.error
    return float(np.maximum(ndtr(above - reach) - ndtr(below + reach), 0).mean())


def sign_power(chance: float, seeds: int, alpha: float) -> float:
    """The chance that a sign test passes, when each seed is won with probability `chance`."""
    from scipy.special import bdtrc

    fewer = np.arange(seeds)  # bdtrc(k, ...) is the chance of more than k wins.
    enough = [k for k, p in enumerate(bdtrc(fewer, seeds, 0.5).tolist()) if reaches(p, alpha)]
    return float(bdtrc(enough[0], seeds, chance)) if enough else 0.0


def win_chance(gains: Array) -> float:
    """From two or more gains. Ties and diverged runs are not normal, so with those it is a smoothed count."""
    from scipy.special import ndtr

    if not gains.any():
        return 0.0
    if not (np.isfinite(gains).all() and gains.all()):
        return (exact.count_wins(gains) + 0.5) / (len(gains) + 1)
    scaled = gains / np.abs(gains).max()
    spread = scaled.std(ddof=1)
    return float(ndtr(scaled.mean() / spread)) if spread else float(scaled[0] > 0)


def trend_chance(rows: Array, rng: np.random.Generator) -> float:
    """The chance that a new seed's Spearman is positive, from two or more seeds' rows of arms."""
    if not np.isfinite(rows).all():
        return (exact.count_wins(spearman_with_order(rows)) + 0.5) / (len(rows) + 1)
    centred = rows - rows.mean(axis=1, keepdims=True)
    # Random sums of the rows' deviations are normal with the rows' covariance.
    weights = rng.standard_normal((10 * _TRIALS, len(rows))) / math.sqrt(len(rows) - 1)
    draws = centred.mean(axis=0) + weights @ (centred - centred.mean(axis=0))
    return exact.count_wins(spearman_with_order(draws)) / len(draws)


def simulated_power(trial: Callable[[], float], alpha: float) -> float:
    """The share of p-values from `trial` that reach `alpha`."""
    return float(floats([reaches(trial(), alpha) for _ in range(_TRIALS)]).mean())
