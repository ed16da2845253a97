"""The endpoints that pass or fail: two arms, a trend, and equivalence."""

import math
from itertools import pairwise

import numpy as np

from nullarm.errors import some
from nullarm.report.endpoints import wording
from nullarm.report.endpoints.table import Bar, Reading, Table
from nullarm.report.endpoints.wording import count, figure
from nullarm.report.verdict import Contrast, EndpointResult, Interval
from nullarm.stats import exact, means, ranks
from nullarm.stats.compare import merit
from nullarm.stats.contrast import Pair
from nullarm.stats.multiplicity import fixed_sequence
from nullarm.stats.resample import stream
from nullarm.study.endpoints import Equivalence, Paired, Trend


class PairedReading(Reading):
    def __init__(self, table: Table, endpoint: Paired) -> None:
        super().__init__(table)
        self.endpoint = endpoint
        self.pair = pair = table.pair(endpoint.arm, endpoint.against)
        self.p = {"sign": pair.sign, "t": pair.t, "permutation": pair.permutation}[endpoint.test]()

    def describe(self, result: EndpointResult, bar: Bar) -> None:
        endpoint, pair = self.endpoint, self.pair
        contrast = _contrast(endpoint.arm, endpoint.against, pair, bar, self.p, bar.passed)
        _lead_with([contrast], result)
        text = f"{wording.outcome(bar)}: "
        if self.p is None:
            text += f"{_obstacle(pair)}."
        else:
            if pair.paired:
                text += (
                    f"{endpoint.arm} has {endpoint.better} {endpoint.metric} than {endpoint.against} "
                    f"on {pair.wins} of {count(len(pair.gains), 'seed')}{wording.ties(pair.gains)}; "
                )
            text += f"{wording.evidence(self.p, bar)}."
        if pair.finite:
            text += f" {wording.gap(contrast, bar)}."
        result.summary = text + self._remark() + self.table.caveats()

    def _remark(self) -> str:
        pair, test = self.pair, self.endpoint.test
        if test == "t" and self.p == 0 and pair.student is not None and pair.student.error == 0:
            return " The difference did not vary at all, so p is the t test's limit: check that seeds matter."
        if test == "permutation" and self.p is not None:
            total = exact.arrangements(len(pair.arm), None if pair.paired else len(pair.against))
            if total <= exact.EXACT_UP_TO:
                return f" The p-value is exact, over all {total:,} arrangements."
            return f" The p-value is from {exact.SAMPLED:,} random arrangements."
        return ""


class TrendReading(Reading):
    p: float

    def __init__(self, table: Table, endpoint: Trend) -> None:
        super().__init__(table)
        self.endpoint = endpoint
        self.seeds = table.common(endpoint.reads())
        rows = np.column_stack([table.array(column, self.seeds) for column in endpoint.reads()])
        self.merits = merit(rows, higher=endpoint.better == "higher")
        self.correlations = ranks.spearman_with_order(self.merits)
        self.wins = exact.count_wins(self.correlations)
        self.p = exact.sign_test(self.wins, len(self.seeds))

    def describe(self, result: EndpointResult, bar: Bar) -> None:
        n = len(self.seeds)
        for earlier, later in pairwise(self.endpoint.order):
            pair = self.table.pair(later, earlier)
            result.contrasts.append(_contrast(later, earlier, pair, bar, pair.sign(), pair.wins == n))
        broken = [
            f"{step.arm} beats {step.against} on {step.wins} of {count(n, 'seed')}"
            for step in result.contrasts
            if not step.passed
        ]
        result.monotone = not broken
        result.correlations = dict(zip(self.seeds, self.correlations.tolist(), strict=True))
        result.estimate, result.ci = means.average(self.correlations), self._interval(bar)
        adjacent = some(broken) if broken else "each arm beats the one before it on every seed"
        result.summary = (
            f"{wording.outcome(bar)}: the Spearman correlation with the registered order is positive on "
            f"{self.wins} of {count(n, 'seed')}; {wording.evidence(self.p, bar)}. "
            f"Its mean is {figure(result.estimate)}{wording.interval(result.ci, bar)}. "
            f"Adjacent arms are {'not ' if broken else ''}monotone: {adjacent}.{self.table.caveats()}"
        )

    def _interval(self, bar: Bar) -> Interval | None:
        if len(self.seeds) < 2:
            return None
        mean: means.Mean
        if self.endpoint.interval == "bootstrap":
            mean = means.bootstrap(self.correlations, stream(self.table.name))
        else:
            mean = ranks.mean_spearman(self.correlations, len(self.endpoint.order))
        low, high = mean.interval(bar.tail)
        return max(low, -1.0), min(high, 1.0)


class EquivalenceReading(Reading):
    def __init__(self, table: Table, endpoint: Equivalence) -> None:
        super().__init__(table)
        self.endpoint = endpoint
        self.pairs = [table.pair(arm, endpoint.against) for arm in endpoint.arms]
        self.p = self.pairs[0].equivalence(endpoint.margin)

    def describe(self, result: EndpointResult, bar: Bar) -> None:
        endpoint = self.endpoint
        ps = [pair.equivalence(endpoint.margin) for pair in self.pairs]
        outcomes = fixed_sequence((1.0 if p is None else p for p in ps), bar.threshold)
        contrasts = [
            _contrast(arm, endpoint.against, pair, bar, None if passed is None else p, passed)
            for arm, pair, p, passed in zip(endpoint.arms, self.pairs, ps, outcomes, strict=True)
        ]
        if endpoint.better is None:
            contrasts = [contrast.model_copy(update={"wins": None}) for contrast in contrasts]
        _lead_with(contrasts, result)

        band, reached = f"±{endpoint.margin:g}", outcomes.count(True)
        text = f"{wording.outcome(bar)}: "
        if self.p is None:
            text += f"{_obstacle(self.pairs[0])}."
        else:
            text += (
                f"{endpoint.arms[0]} is {'' if reached else 'not '}shown to be within {band} of "
                f"{endpoint.against}; {wording.evidence(self.p, bar)}. {wording.gap(contrasts[0], bar)}."
            )
        if reached and len(contrasts) > 1:
            text += f" The last equivalent arm is {endpoint.arms[reached - 1]}."
        if 0 < reached < len(contrasts):
            stop = contrasts[reached]
            why = _obstacle(self.pairs[reached]) if stop.p is None else wording.gap(stop, bar, start="the")
            text += f" The sequence stops at {stop.arm}: {why}."
        if untested := endpoint.arms[reached + 1 :]:
            text += f" Not tested, and descriptive only: {some(untested)}."
        result.summary = text + self.table.caveats()


def _contrast(arm: str, against: str, pair: Pair, bar: Bar, p: float | None, passed: bool | None) -> Contrast:
    ends = pair.interval(bar.tail)
    return Contrast(
        arm=arm,
        against=against,
        differences=pair.differences,
        estimate=pair.estimate,
        ci=None if ends is None else (_finite(ends[0]), _finite(ends[1])),
        p=p,
        wins=pair.wins if pair.paired else None,
        passed=passed,
    )


def _lead_with(contrasts: list[Contrast], result: EndpointResult) -> None:
    result.contrasts = contrasts
    result.estimate, result.ci = _finite(contrasts[0].estimate), contrasts[0].ci


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _obstacle(pair: Pair) -> str:
    """Why a test of the mean could not be made."""
    if pair.finite:
        return "one seed shows no spread, and this test needs at least two"
    return "this test needs the size of every difference, and a diverged run has none (a sign test does not)"
