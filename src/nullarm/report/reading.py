"""What a study's finished work says at one moment: metrics, gates, conditions and endpoints."""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict
from functools import cached_property, partial

from nullarm.errors import nearest
from nullarm.record.progress import Progress
from nullarm.report.endpoints import judge_endpoints
from nullarm.report.evidence import examine, owner
from nullarm.report.verdict import Comparison, Condition, EndpointResult, Pick
from nullarm.study.analysis import Cell, Figure, GateOutcome, Picked, Series, Stated
from nullarm.study.endpoints import Endpoint
from nullarm.study.expression import Mean, Reference
from nullarm.study.task import Task


class _UnreadError(Exception):
    """Something that an expression reads is not there yet."""


class Reading:
    """Whatever depends on missing work is None. Nothing is imputed, and no seed is dropped.

    Gates and conditions are read `early`: before a sealed evaluation, and so without it where the run
    has the metric itself. An endpoint that they name is tested as if the rest of its family had failed.
    """

    def __init__(self, progress: Progress, *, pilot: bool = False) -> None:
        self.progress = progress
        self.pilot = pilot
        self.analysis = progress.snapshot.analysis
        self.holds = progress.snapshot.holds
        self.study = progress.plan.study
        self.findings = examine(progress)
        self._diverged = set(self.findings.diverged)
        self._conditions: dict[tuple[Stated, bool, str | None], Condition] = {}
        self._alone: dict[tuple[str, str | None], EndpointResult] = {}

    def metrics(self, task: Task) -> Mapping[str, float] | None:
        if self.study.results is not None:
            return (self.progress.snapshot.rows or {}).get(task.arm or "", {}).get(task.seed)
        result = self.progress.done.get(task)
        return result.metrics if result and not result.receipt.observation.stopped else None

    def cell(self, cell: Cell, metric: str, *, early: bool = False) -> float | None:
        if early and cell[-1] in self.holds.sealed and metric in (self.metrics(cell[0]) or ()):
            cell = cell[:1]
        logged = [self.metrics(task) for task in reversed(cell)]
        if any(metrics is None for metrics in logged):
            return None
        value = next((metrics[metric] for metrics in logged if metrics and metric in metrics), None)
        if (divergence := self.study.divergence) is None:
            return value
        if self.diverged(cell[-1]) or (value is not None and not math.isfinite(value)):
            return divergence.get(metric, math.nan) if isinstance(divergence, dict) else math.nan
        return value

    def diverged(self, task: Task) -> bool:
        return (owner(task), task.seed) in self._diverged

    def series(self, series: Series, *, early: bool = False) -> dict[int, float] | None:
        values = {}
        for seed, cells in reversed(series.cells.items()):  # The last seed is the likeliest to be missing.
            found = [
                value for cell in cells if (value := self.cell(cell, series.metric, early=early)) is not None
            ]
            if len(found) < len(cells):
                return None
            values[seed] = found[0] if len(found) == 1 else float(Mean(found))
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
                costs = {
                    arm: math.inf if math.isnan(score) else sign * score for arm, score in scores.items()
                }
                picks[name] = Pick(
                    arm=min(costs, key=costs.__getitem__), by=best.by, better=best.better, scores=scores
                )
        return picks

    def condition(self, stated: Stated, *, early: bool = False, null: str | None = None) -> Condition:
        if (stated, early, null) not in self._conditions:
            condition = self._conditions[stated, early, null] = Condition(that=stated.expression.text)
            try:
                outcome = stated.expression.evaluate(lambda name: self._read(name, early, null))
            except _UnreadError:
                return condition
            condition.passed, condition.margin = outcome.holds, outcome.margin
            condition.comparisons = [Comparison(**asdict(each)) for each in outcome.comparisons]
        return self._conditions[stated, early, null]

    @cached_property
    def gates(self) -> dict[str, Condition]:
        return {name: self.condition(stated, early=True) for name, stated in self.analysis.gates.items()}

    @cached_property
    def withheld(self) -> set[Task]:
        """Work that is not missing, because the registered conditions say that it is not to run."""
        withheld: set[Task] = set()
        for task in self.holds.order if self.holds.sealed or self.holds.conditional else ():
            if task in self.progress.done:
                continue
            refused = any(
                self.condition(stated, early=True).passed is False
                or not withheld.isdisjoint(self.holds.reads[stated])
                for stated in self.holds.conditions(task)
            )
            if (
                refused
                or not withheld.isdisjoint(task.upstream)
                or (self.pilot and task in self.holds.sealed)
            ):
                withheld.add(task)
        return withheld

    def endpoints(self, *, read: bool = True) -> dict[str, EndpointResult]:
        """With `read` off, each has its rule and no figure."""
        tests = self._tests if read else self._judge(self.study.endpoints, ())
        return {
            name: self._threshold(name, read=read) if name in self.analysis.thresholds else tests[name]
            for name in self.study.endpoints
        }

    def alone(self, name: str, null: str | None = None) -> EndpointResult:
        """One endpoint, read early, or with a null arm in the place of its `arm`."""
        if (name, null) not in self._alone:
            endpoint = self.study.endpoints[name]
            endpoint = endpoint.model_copy(update={"arm": null}) if null else endpoint
            family = self.study.endpoints | {name: endpoint}
            self._alone[name, null] = self._judge(family, [name], early=null is None)[name]
        return self._alone[name, null]

    def check_logged(self) -> None:
        """Raise at the first finished work that lacks a metric that the study reads."""
        for place, series in self.analysis.wanted:
            before_seal = place[-1] == "until"
            for whole in (cell for cells in series.cells.values() for cell in cells):
                cell = whole[:1] if before_seal and whole[-1] in self.holds.sealed else whole
                logged = [metrics for task in cell if (metrics := self.metrics(task)) is not None]
                if len(logged) == len(cell) and self.cell(cell, series.metric) is None:
                    names = sorted({name for metrics in logged for name in metrics})
                    raise self.analysis.source.error(place, _never_logged(series.metric, cell[-1], names))

    @cached_property
    def _tests(self) -> dict[str, EndpointResult]:
        tests = self._judge(self.study.endpoints, self.study.endpoints)
        for name in self.holds.early_endpoints & tests.keys():
            if tests[name].estimate is None and self.withheld:
                tests[name] = self.alone(name)
        return tests

    def _judge(
        self, family: Mapping[str, Endpoint], names: Collection[str], *, early: bool = False
    ) -> dict[str, EndpointResult]:
        return judge_endpoints(
            family,
            partial(self.values, early=early),
            only=names,
            alpha=self.study.alpha,
            correction=self.study.correction,
        )

    def _threshold(self, name: str, *, read: bool) -> EndpointResult:
        stated = self.analysis.thresholds[name]
        condition = self.condition(stated) if read else Condition(that=stated.expression.text)
        if read and condition.passed is None and name in self.holds.early_endpoints and self.withheld:
            condition = self.condition(stated, early=True)
        outcome = {None: "Not read", True: "Holds", False: "Does not hold"}[condition.passed]
        return EndpointResult(
            test="threshold",
            role=self.study.endpoints[name].role,
            rule=f"Passes if `{condition.that}`.",
            summary=f"{outcome}: {observed(condition)}." if condition.comparisons else f"{outcome}.",
            passed=condition.passed,
            estimate=condition.comparisons[0].observed if condition.comparisons else None,
            comparisons=condition.comparisons,
        )

    def _read(self, reference: Reference, early: bool, null: str | None) -> float:
        value: float | None
        match self.analysis.target(reference, null):
            case Series() as series:
                value = Mean(found.values()) if (found := self.series(series, early=early)) else None
            case Picked(group, metric):
                value = Mean(found.values()) if (found := self.values(group, metric, early=early)) else None
            case GateOutcome(gate):
                value = self.condition(self.analysis.gates[gate], early=True).passed
            case Figure() as figure:
                value = self._figure(figure, early)
        if value is None:
            raise _UnreadError
        return value

    def _figure(self, figure: Figure, early: bool) -> float | None:
        """An endpoint whose work was withheld did not pass, so that a decision table can say what follows."""
        name = figure.endpoint
        if early and name in self.analysis.thresholds:
            condition = self.condition(self.analysis.thresholds[name], early=True)
            first = condition.comparisons[0].observed if condition.comparisons else None
            fields: dict[str, float | None] = {"passed": condition.passed, "estimate": first}
        else:
            if name in self.analysis.thresholds:
                result = self._threshold(name, read=True)
            else:
                result = self.alone(name, figure.null) if early or figure.null else self._tests[name]
            low, high = result.ci or (None, None)
            fields = result.model_dump(include={"passed", "estimate", "p", "p_adjusted"}) | {
                "low": low,
                "high": high,
            }
        if fields["passed"] is None and fields["estimate"] is None:
            tasks = (task for series in self.analysis.endpoint_reads(name) for task in series.tasks)
            if early or self.withheld.isdisjoint(tasks):
                return None
            fields["passed"] = False
        return math.nan if (value := fields.get(figure.field)) is None else value


def observed(condition: Condition) -> str:
    """How its comparisons came out: those that decided it, if only some did."""
    deciding = [
        each for each in condition.comparisons if each.holds == condition.passed
    ] or condition.comparisons
    return "; ".join(
        f"`{each.text}` was {each.observed:.6g} against {each.bound:.6g}" for each in deciding[:6]
    )


def _never_logged(metric: str, task: Task, names: list[str]) -> str:
    hint = nearest(metric, names) if names else "It logged no metric at all."
    return (
        f"{task.title} finished and never logged the metric `{metric}`. "
        f"{hint} A command writes its metrics to "
        "`{out}/metrics.json`, and a function calls `run.log`. Mend the study or the code, "
        "then `nullarm amend`."
    )
