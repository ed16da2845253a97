"""One arm against another, with everything that the tests ask of the pair."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nullarm.stats import exact, means
from nullarm.stats.compare import Array, difference, merit
from nullarm.stats.resample import stream


@dataclass(frozen=True)
class Pair:
    """Two arms' values, as measured. If `paired`, position i of each is the same seed."""

    arm: Array
    against: Array
    higher: bool  # Higher values are better.
    key: tuple[str, ...]  # Names its random stream.
    paired: bool = True
    bootstrap: bool = False

    @cached_property
    def merits(self) -> tuple[Array, Array]:
        return merit(self.arm, higher=self.higher), merit(self.against, higher=self.higher)

    @cached_property
    def gains(self) -> Array:
        """By how much `arm` is better on each seed. Infinite where just one of the two diverged."""
        return difference(*self.merits) if self.paired else np.empty(0)

    @cached_property
    def finite(self) -> bool:
        return all(np.isfinite(values).all() for values in (*self.merits, self.gains))

    @property
    def differences(self) -> list[float]:
        """`arm` minus `against` on each seed; NaN where either diverged."""
        if not self.paired:
            return []
        known = np.isfinite(self.arm) & np.isfinite(self.against)
        return [float(gap) for gap in np.where(known, difference(self.arm, self.against), np.nan)]

    @property
    def estimate(self) -> float:
        """The mean of `arm` minus that of `against`; NaN if a run diverged."""
        if not self.finite:
            return math.nan
        if self.paired:
            return means.average(self.differences)
        return float(difference(means.average(self.arm), means.average(self.against)))

    @cached_property
    def student(self) -> means.Student | None:
        """The mean gain. None with a diverged run or a single seed, where no spread can be measured."""
        if not self.finite or min(len(self.arm), len(self.against)) < 2:
            return None
        return means.student(self.gains) if self.paired else means.welch(*map(means.student, self.merits))

    @cached_property
    def mean(self) -> means.Mean | None:
        """The mean gain, by the chosen kind of interval."""
        if self.student is None or not self.bootstrap:
            return self.student
        rng = stream(*self.key, "bootstrap")
        if self.paired:
            return means.bootstrap(self.gains, rng)
        return means.bootstrap_unpaired(*self.merits, rng)

    def interval(self, alpha: float) -> tuple[float, float] | None:
        """For `estimate`, at level 1 - 2 * alpha."""
        if self.mean is None:
            return None
        low, high = self.mean.interval(alpha)
        return (low, high) if self.higher else (0.0 - high, 0.0 - low)

    @property
    def wins(self) -> int:
        return exact.count_wins(self.gains)

    def sign(self) -> float:
        return exact.sign_test(self.wins, len(self.gains))

    def t(self) -> float | None:
        return None if self.student is None else self.student.p_above(0)

    def permutation(self) -> float | None:
        if not self.finite:
            return None
        rng = stream(*self.key, "permutation")
        if self.paired:
            return exact.sign_flip_test(self.gains, rng)
        return exact.relabelling_test(*self.merits, rng)

    def equivalence(self, margin: float) -> float | None:
        return None if self.mean is None else means.tost(self.mean, margin)
