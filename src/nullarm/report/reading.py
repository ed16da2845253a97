"""What a study's finished work says at one moment: the rules' findings, conditions and endpoints."""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict
from functools import cached_property, partial

from nullarm.record.progress import Progress
from nullarm.report.evidence import examine
from nullarm.report.measures import Measures
from nullarm.report.verdict import Comparison, Condition, EndpointResult
from nullarm.study.analysis import Figure, GateOutcome, Picked, Series, Stated
from nullarm.study.endpoints import Endpoint
from nullarm.study.expression import Mean, Reference
from nullarm.study.task import Task


class _UnreadError(Exception):
    """Something that an expression reads is not there yet."""


class Reading:
    """Gates, `when` and `until` are read early, and so is each endpoint that they name.

    Such an endpoint is tested as if the rest of its family had failed, so that no later result can undo it.
    """

    def __init__(self, progress: Progress, *, pilot: bool = False) -> None:
        self.progress = progress
        self.pilot = pilot
        self.analysis = progress.snapshot.analysis
        self.holds = progress.snapshot.holds
        self.study = progress.plan.study
        self.findings = examine(progress)
        self.measures = Measures(progress, self.findings.diverged)
        self._conditions: dict[tuple[Stated, bool, str | None], Condition] = {}
        self._alone: dict[tuple[str, str | None], EndpointResult] = {}

    def condition(self, stated: Stated, *, early: bool = False, null: str | None = None) -> Condition:
        """What cannot be computed counts against the study: a gate fails, and a stop rule holds."""
        if (stated, early, null) not in self._conditions:
            condition = self._conditions[stated, early, null] = Condition(that=stated.expression.text)
            try:
                outcome = stated.expression.evaluate(lambda name: self._read(name, early, null))
            except _UnreadError:
                return condition
            condition.passed = null is not None if outcome.holds is None else outcome.holds
            condition.margin = outcome.margin
            condition.comparisons = [Comparison(**asdict(each)) for each in outcome.comparisons]
        return self._conditions[stated, early, null]

    @cached_property
    def gates(self) -> dict[str, Condition]:
        return {name: self.condition(stated, early=True) for name, stated in self.analysis.gates.items()}

    @cached_property
    def withheld(self) -> set[Task]:
        """Work that is not missing, because the registered conditions say that it is not to run."""
        holds, withheld = self.holds, set[Task]()

        def refuses(stated: Stated) -> bool:
            false = self.condition(stated, early=True).passed is False
            return false or not withheld.isdisjoint(holds.reads[stated])

        for task in (task for task in holds.order if task not in self.progress.done):
            barred = (self.pilot and task in holds.sealed) or any(map(refuses, holds.conditions(task)))
            if barred or not withheld.isdisjoint(task.upstream):
                withheld.add(task)
        return withheld

    def endpoints(self, *, read: bool = True) -> dict[str, EndpointResult]:
        """With `read` off, each has its rule and no figure."""
        if read:
            return {name: self._endpoint(name) for name in self.study.endpoints}
        unread = self._judge(self.study.endpoints, ())
        for name, stated in self.analysis.thresholds.items():
            unread[name] = self._threshold(name, Condition(that=stated.expression.text))
        return {name: unread[name] for name in self.study.endpoints}

    def alone(self, name: str, null: str | None = None) -> EndpointResult:
        """One endpoint, read early, or with a null arm in the place of its `arm`."""
        if name in self.analysis.thresholds:
            return self._threshold(name, self.condition(self.analysis.thresholds[name], early=True))
        if (name, null) not in self._alone:
            endpoint = self.study.endpoints[name]
            family = self.study.endpoints | {name: endpoint.model_copy(update={"arm": null} if null else {})}
            self._alone[name, null] = self._judge(family, [name], early=null is None)[name]
        return self._alone[name, null]

    def _endpoint(self, name: str) -> EndpointResult:
        """One that decided against opening a seal keeps that early reading."""
        if name in self.analysis.thresholds:
            result = self._threshold(name, self.condition(self.analysis.thresholds[name]))
        else:
            result = self._tests[name]
        decided_early = _unread(result) and name in self.holds.early_endpoints and self.withheld
        return self.alone(name) if decided_early else result

    @cached_property
    def _tests(self) -> dict[str, EndpointResult]:
        return self._judge(self.study.endpoints, self.study.endpoints)

    def _judge(
        self, family: Mapping[str, Endpoint], names: Collection[str], *, early: bool = False
    ) -> dict[str, EndpointResult]:
        from nullarm.report.endpoints import judge_endpoints  # And numpy, which only a test needs.

        study, values = self.study, partial(self.measures.values, early=early)
        return judge_endpoints(family, values, only=names, alpha=study.alpha, correction=study.correction)

    def _threshold(self, name: str, condition: Condition) -> EndpointResult:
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
                found = self.measures.series(series, early=early)
                value = Mean(found.values()) if found else None
            case Picked(group, metric):
                found = self.measures.values(group, metric, early=early)
                value = Mean(found.values()) if found else None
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
        result = self.alone(name, figure.null) if early or figure.null else self._endpoint(name)
        if _unread(result):
            tasks = (task for series in self.analysis.endpoint_reads(name) for task in series.tasks)
            if early or self.withheld.isdisjoint(tasks):
                return None
            return False if figure.field == "passed" else math.nan
        ends = dict(zip(("low", "high"), result.ci or (None, None), strict=True))
        value = ends[figure.field] if figure.field in ends else getattr(result, figure.field)
        return math.nan if value is None else value


def _unread(result: EndpointResult) -> bool:
    return result.passed is None and result.estimate is None and result.ranking is None


def observed(condition: Condition) -> str:
    """How its comparisons came out: those that decided it, if only some did."""
    deciding = [each for each in condition.comparisons if each.holds == condition.passed]
    return "; ".join(
        f"`{each.text}` could not be computed"
        if math.isnan(each.margin)
        else f"`{each.text}` was {each.observed:.6g} against {each.bound:.6g}"
        for each in (deciding or condition.comparisons)[:6]
    )
