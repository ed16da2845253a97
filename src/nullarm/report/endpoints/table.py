"""What every kind of endpoint starts from: its values, and the bar that it must clear."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from nullarm.errors import some
from nullarm.report.verdict import EndpointResult
from nullarm.stats.compare import Array, floats
from nullarm.stats.contrast import Pair
from nullarm.study.endpoints import Equivalence, Paired, RankAgreement, Trend

Tested = Paired | Trend | Equivalence | RankAgreement
Column = tuple[str, str]  # An arm and a metric.


@dataclass(frozen=True)
class Bar:
    """An endpoint's standing once alpha has been shared out."""

    alpha: float  # What the adjusted p-value must reach.
    threshold: float  # What the unadjusted one must reach, which comes to the same.
    tail: float  # Its intervals have level 1 - 2 * tail.
    p_adjusted: float
    passed: bool


@dataclass(frozen=True)
class Table:
    """The values that one endpoint reads, in order of seed."""

    name: str
    endpoint: Tested
    columns: dict[Column, dict[int, float]]

    def common(self, columns: Iterable[Column]) -> list[int]:
        """The seeds that all of these have."""
        return sorted(set.intersection(*(set(self.columns[column]) for column in columns)))

    def array(self, column: Column, seeds: Iterable[int] | None = None) -> Array:
        values = self.columns[column]
        return floats([values[seed] for seed in seeds or values])

    def pair(self, arm: str, against: str) -> Pair:
        endpoint = self.endpoint
        seeds = self.common(self.columns) if endpoint.paired_arms() else None
        return Pair(
            self.array((arm, endpoint.metric), seeds),
            self.array((against, endpoint.metric), seeds),
            higher=endpoint.better != "lower",
            key=(self.name, arm),
            paired=seeds is not None,
            bootstrap=endpoint.interval == "bootstrap",
        )

    def shown(self) -> dict[str, dict[int, float]]:
        """By arm. An arm's second metric goes under `arm (metric)`."""
        shown: dict[str, dict[int, float]] = {}
        for (arm, metric), values in self.columns.items():
            shown[f"{arm} ({metric})" if arm in shown else arm] = values
        return shown

    def caveats(self) -> str:
        """Sentences on diverged runs and unpaired seeds, each with a space before it."""
        diverged = dict.fromkeys(
            f"{arm} at seed {seed}"
            for (arm, _), values in self.columns.items()
            for seed, value in values.items()
            if not math.isfinite(value)
        )
        text = f" Diverged, and so ranked worst: {some(diverged)}." if diverged else ""
        if self.endpoint.paired_arms():
            seeds = {seed for values in self.columns.values() for seed in values}
            if unpaired := sorted(seeds.difference(self.common(self.columns))):
                text += f" Seeds left out because not every arm has them: {some(unpaired)}."
        return text


class Reading:
    """An endpoint's test on its values. Used as it is, it stands for arms that have no seed in common."""

    p: float | None = None  # None if no test could be made.

    def __init__(self, table: Table) -> None:
        self.table = table

    def describe(self, result: EndpointResult, bar: Bar) -> None:
        """Fills in the figures and the summary."""
        result.summary = "Does not pass: it compares arms seed by seed, and they have no seed in common."
