"""Rank agreement, which estimates and never passes or fails."""

import math

import numpy as np

from nullarm.errors import some
from nullarm.report.endpoints import wording
from nullarm.report.endpoints.table import Bar, Column, Reading, Table
from nullarm.report.verdict import EndpointResult, Ranking
from nullarm.stats import ranks
from nullarm.stats.compare import Array, difference, floats, merit
from nullarm.stats.resample import stream
from nullarm.study.endpoints import Better, RankAgreement


class _Side:
    """One ranking's arms, on the seeds that they all have or, if those are too few, each on its own."""

    def __init__(self, table: Table, columns: list[Column], better: Better, group: str) -> None:
        common = table.common(columns)
        self.arms = [arm for arm, _ in columns]
        self.sign = 1.0 if better == "higher" else -1.0
        self.samples: list[ranks.Sample] = []
        self.note = ""
        for column in columns:
            seeds = common if len(common) > 1 else list(table.columns[column])
            values = merit(table.array(column, seeds), higher=better == "higher")
            self.samples.append(((group, *seeds), values))
            if len(seeds) < len(table.columns[column]):
                self.note = f" Means of {some(self.arms)} are over the seeds that they share: {some(seeds)}."
        self.merits: Array = floats([values.mean() for _, values in self.samples])

    def means(self) -> list[float]:
        return [self.sign * value if math.isfinite(value) else math.nan for value in self.merits.tolist()]

    def best_first(self) -> list[int]:
        return [int(i) for i in np.argsort(-self.merits, kind="stable")]

    def all_tied(self) -> bool:
        return not difference(self.merits, self.merits[0]).any()

    def chain(self) -> str:
        """The order in words, with `=` for a tie."""
        order = self.best_first()
        steps = difference(self.merits[order[:-1]], self.merits[order[1:]])
        links = ["", *(", " if step else " = " for step in steps)]
        return "".join(link + self.arms[i] for link, i in zip(links, order, strict=True))


class AgreementReading(Reading):
    def __init__(self, table: Table, endpoint: RankAgreement) -> None:
        super().__init__(table)
        self.endpoint = endpoint

    def describe(self, result: EndpointResult, bar: Bar) -> None:
        endpoint, k = self.endpoint, len(self.endpoint.arms)
        columns = endpoint.reads()
        same_runs = not set(endpoint.arms).isdisjoint(endpoint.against or endpoint.arms)
        first = _Side(self.table, columns[:k], endpoint.better, "first")
        second = _Side(
            self.table,
            columns[k:],
            endpoint.against_better or endpoint.better,
            "first" if same_runs else "second",
        )
        result.ranking = Ranking(
            observed=[first.arms[i] for i in first.best_first()],
            against=[second.arms[i] for i in second.best_first()],
            predicted=endpoint.predicted,
            counterparts=dict(zip(first.arms, second.arms, strict=True)),
            means=dict(zip(first.arms, zip(first.means(), second.means(), strict=True), strict=True)),
        )
        if first.all_tied() or second.all_tied():
            text = "Kendall's tau-b is undefined, because every arm ties in one of the rankings."
        else:
            tau = ranks.rank_agreement(first.samples, second.samples, stream(self.table.name))
            result.estimate = tau.estimate
            if all(len(values) > 1 for _, values in [*first.samples, *second.samples]):
                result.ci = tau.interval(bar.tail)
            text = f"Kendall's tau-b is {wording.figure(tau.estimate)}{wording.interval(result.ci, bar)}."
            if result.ci is not None and result.ci[0] == result.ci[1]:
                text += " Resampling these seeds hardly moves either order, which does not make it exact."
        other = "their counterparts" if columns[k][1] == endpoint.metric else f"on {columns[k][1]}"
        text += f" Best first on {endpoint.metric}: {first.chain()}; {other}: {second.chain()}."
        if endpoint.predicted is not None:
            predicted = ", ".join(endpoint.predicted)
            held = first.chain() == predicted
            text += f" The predicted order ({predicted}) {'held' if held else 'did not hold'}."
        notes = "".join(dict.fromkeys([first.note, second.note]))
        result.summary = text + notes + self.table.caveats()
