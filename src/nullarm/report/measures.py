"""The numbers that finished work gives: by task, by arm and seed, and for the best of a group."""

import math
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from nullarm.errors import nearest
from nullarm.record.progress import Progress
from nullarm.report.evidence import owner
from nullarm.report.verdict import Pick
from nullarm.study.analysis import Cell, Series
from nullarm.study.expression import Mean
from nullarm.study.source import Place
from nullarm.study.task import Task


class Measures:
    """Whatever depends on missing work is None. Nothing is imputed, and no seed is dropped.

    To read `early` is to read before a sealed evaluation, and so without it where the run has the metric.
    """

    def __init__(self, progress: Progress, diverged: Collection[tuple[str, int]]) -> None:
        self.progress = progress
        self.analysis = progress.snapshot.analysis
        self.study = progress.plan.study
        self._sealed = progress.snapshot.holds.sealed
        self._diverged = set(diverged)

    def of(self, task: Task) -> Mapping[str, float] | None:
        if self.study.results is not None:
            return (self.progress.snapshot.rows or {}).get(task.arm or "", {}).get(task.seed)
        result = self.progress.done.get(task)
        return result.metrics if result and not result.receipt.observation.stopped else None

    def cell(self, cell: Cell, metric: str, *, early: bool = False) -> float | None:
        if early and cell[-1] in self._sealed and metric in (self.of(cell[0]) or ()):
            cell = cell[:1]
        if (logged := self.logged(cell)) is None:
            return None
        value, divergence = logged.get(metric), self.study.divergence
        diverged = (owner(cell[-1]), cell[-1].seed) in self._diverged or not math.isfinite(value or 0)
        if divergence is None or not diverged:
            return value
        return divergence.get(metric, math.nan) if isinstance(divergence, dict) else math.nan

    def series(self, series: Series, *, early: bool = False) -> dict[int, float] | None:
        values = {}
        for seed, cells in reversed(series.cells.items()):  # The last seed is the likeliest to be missing.
            found = [self.cell(cell, series.metric, early=early) for cell in cells]
            known = [value for value in found if value is not None]
            if len(known) < len(cells):
                return None
            values[seed] = known[0] if len(known) == 1 else float(Mean(known))
        return dict(reversed(values.items()))

    def values(self, arm: str, metric: str, *, early: bool = False) -> dict[int, float] | None:
        """An arm's metric on each seed. The best of a group counts as an arm."""
        if arm in self.analysis.groups:
            if arm not in self.picks:
                return None
            arm = self.picks[arm].arm
        return self.series(self.analysis.series(arm, metric), early=early)

    @cached_property
    def picks(self) -> dict[str, Pick]:
        """A tie goes to the arm listed first, and an arm that diverged is never the best."""
        picks = {}
        for name, members in self.analysis.groups.items():
            best = self.study.best[name]
            found = {arm: self.series(self.analysis.series(arm, best.by), early=True) for arm in members}
            scores = {arm: float(Mean(values.values())) for arm, values in found.items() if values}
            if len(scores) == len(members):
                sign = 1 if best.better == "lower" else -1
                costs = {arm: math.inf if math.isnan(mean) else sign * mean for arm, mean in scores.items()}
                winner = min(costs, key=costs.__getitem__)
                picks[name] = Pick(arm=winner, by=best.by, better=best.better, scores=scores)
        return picks

    def check_logged(self, *, final: bool = True) -> None:
        """Raise if finished work lacks a metric that the study reads.

        While work goes on, one run without it may only have ended early, so it takes two.
        """
        lacking: dict[str, dict[Cell, Place]] = {}
        logged: set[str] = set()
        for place, series in self.analysis.wanted:
            finished = list(self._finished(series, before_seal=place[-1] == "until"))
            without = [cell for cell in finished if self.cell(cell, series.metric) is None]
            if without and (final or len(without) == len(finished) > 1):
                raise self._never_logged(place, series.metric, without[0])
            if len(without) < len(finished):
                logged.add(series.metric)
            elif finished:
                lacking.setdefault(series.metric, {}).setdefault(finished[0], place)
        for metric, cells in lacking.items():
            if metric not in logged and len(cells) > 1:
                cell, place = next(iter(cells.items()))
                raise self._never_logged(place, metric, cell)

    def _finished(self, series: Series, *, before_seal: bool) -> Iterator[Cell]:
        for whole in (cell for cells in series.cells.values() for cell in cells):
            cell = whole[:1] if before_seal and whole[-1] in self._sealed else whole
            if all(self.of(task) is not None for task in cell):
                yield cell

    def logged(self, cell: Cell) -> Mapping[str, float] | None:
        first, last = self.of(cell[0]), self.of(cell[-1])
        return None if first is None or last is None else first if first is last else {**first, **last}

    def _never_logged(self, place: Place, metric: str, cell: Cell) -> Exception:
        names = sorted(self.logged(cell) or ())
        hint = nearest(metric, names) if names else "It logged no metric at all."
        return self.analysis.source.error(
            place,
            f"{cell[-1].title} finished and never logged the metric `{metric}` as a number. {hint} "
            "A command writes its metrics to `{out}/metrics.json`, and a function calls `run.log`. "
            "Mend the study or the code and, if it is registered, `nullarm amend` it.",
        )
