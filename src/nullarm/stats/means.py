"""A mean with its uncertainty. Tests and intervals come from one object, so they cannot disagree."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nullarm.stats.compare import DERIVED_NOISE, Array, difference, floats
from nullarm.stats.resample import resampled_means


@dataclass(frozen=True)
class Student:
    """An estimate whose error follows Student's t. With no variance it is that law's limit, a point."""

    estimate: float
    error: float
    df: float

    def interval(self, alpha: float) -> tuple[float, float]:
        """Two-sided, at level 1 - 2 * alpha."""
        from scipy.special import stdtrit

        reach = -float(stdtrit(self.df, alpha)) * self.error
        return self.estimate - reach, self.estimate + reach

    def p_above(self, bound: float) -> float:
        """For the claim that the true mean exceeds `bound`."""
        return self._tail(float(difference(self.estimate, bound, noise=DERIVED_NOISE)))

    def p_below(self, bound: float) -> float:
        return self._tail(float(difference(bound, self.estimate, noise=DERIVED_NOISE)))

    def over(self, seeds: int) -> "Student":
        """One sample's mean and spread, as they would stand with this many seeds."""
        return Student(self.estimate, self.error * math.sqrt((self.df + 1) / seeds), seeds - 1)

    def _tail(self, lead: float) -> float:
        from scipy.special import stdtr

        if self.error == 0:
            return 0.0 if lead > 0 else 1.0
        return float(stdtr(self.df, -lead / self.error))


@dataclass(frozen=True)
class Bootstrap:
    """An estimate with its percentile bootstrap."""

    estimate: float
    draws: Array

    def interval(self, alpha: float) -> tuple[float, float]:
        """Order statistics, chosen so that a bound lies outside exactly when its p is at most `alpha`."""
        ordered = np.sort(self.draws)
        rank = math.floor(alpha * (len(ordered) + 1))
        if rank == 0:
            return -math.inf, math.inf
        return float(ordered[rank - 1]), float(ordered[-rank])

    def p_above(self, bound: float) -> float:
        return self._tail(difference(self.draws, bound, noise=DERIVED_NOISE))

    def p_below(self, bound: float) -> float:
        return self._tail(difference(bound, self.draws, noise=DERIVED_NOISE))

    def _tail(self, leads: Array) -> float:
        return (1 + int(np.count_nonzero(leads <= 0))) / (1 + len(leads))


Mean = Student | Bootstrap


def average(values: ArrayLike) -> float:
    """The mean of finite values, the same to the last digit in any order."""
    array = floats(values)
    return math.fsum(array / len(array))


def student(values: ArrayLike, *, extra: float = 0.0) -> Student:
    """The mean of two or more finite values. `extra` is added to their sum of squared deviations."""
    array = np.sort(floats(values))
    n, mean = len(array), average(array)
    deviations = difference(array, mean, noise=DERIVED_NOISE)
    return Student(mean, math.hypot(*deviations, math.sqrt(extra)) / math.sqrt(n * (n - 1)), n - 1)


def welch(a: Student, b: Student) -> Student:
    """`a` minus `b`, for the means of independent samples whose variances may differ."""
    error = math.hypot(a.error, b.error)
    df = 1 / sum((side.error / error) ** 4 / side.df for side in (a, b)) if error else 1.0
    return Student(float(difference(a.estimate, b.estimate)), error, df)


def bootstrap(values: ArrayLike, rng: np.random.Generator) -> Bootstrap:
    array = np.sort(floats(values))
    return Bootstrap(average(array), resampled_means(array, rng))


def bootstrap_unpaired(a: ArrayLike, b: ArrayLike, rng: np.random.Generator) -> Bootstrap:
    """The mean of `a` minus that of `b`, each resampled on its own."""
    first, second = bootstrap(a, rng), bootstrap(b, rng)
    return Bootstrap(
        float(difference(first.estimate, second.estimate)), difference(first.draws, second.draws)
    )


def tost(mean: Mean, margin: float) -> float:
    """Two one-sided tests: p for the claim that the true mean lies strictly within `margin` of zero."""
    return max(mean.p_above(-margin), mean.p_below(margin))
