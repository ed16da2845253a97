"""The registered analysis, bound to the plan: which tasks' metrics each name in it reads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from nullarm.errors import nearest
from nullarm.study import soundness
from nullarm.study.endpoints import Threshold
from nullarm.study.expression import Expression, Reference
from nullarm.study.plan import Plan
from nullarm.study.source import Place
from nullarm.study.task import EVALUATE, RUN, Task

NULL = "null"  # In a stop rule, each null arm in turn.
FIELDS = ("passed", "estimate", "p", "p_adjusted", "low", "high")

Cell = tuple[Task, ...]  # A run and its evaluation, or one step's task. The last that logs a metric gives it.


@dataclass(frozen=True)
class Series:
    """A metric at each seed of an arm, or at each task of a step. Several cells at a seed are averaged."""

    metric: str
    cells: dict[int, list[Cell]]

    @classmethod
    def over(cls, metric: str, tasks: Iterable[Task]) -> Self:
        return cls(metric, {index: [(task,)] for index, task in enumerate(tasks)})

    @cached_property
    def tasks(self) -> list[Task]:
        return [task for cells in self.cells.values() for cell in cells for task in cell]


@dataclass(frozen=True)
class Picked:
    """A metric of whichever arm is the best of a group."""

    group: str
    metric: str


@dataclass(frozen=True)
class Figure:
    """A field of an endpoint's result: as registered, or with a null arm in the place of its `arm`."""

    endpoint: str
    field: str
    null: str | None = None


@dataclass(frozen=True)
class GateOutcome:
    gate: str


Target = Series | Picked | Figure | GateOutcome


def is_outcome(target: Target) -> bool:
    """Whether it is true or false, and not a number."""
    return isinstance(target, GateOutcome) or (isinstance(target, Figure) and target.field == "passed")


@dataclass(eq=False)
class Stated:
    """An expression, and the place that states it."""

    expression: Expression
    place: Place


class Analysis:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.study = study = plan.study
        self.source = plan.source
        self.groups = {name: plan.members(best.of, ("best", name, "of")) for name, best in study.best.items()}
        self.nulls = [arm.name for arm in plan.arms.values() if arm.role == NULL]
        self._names = [*plan.arms, *study.steps, *study.best, *study.endpoints, *study.gates]
        self._series: dict[tuple[str, str], Series] = {}
        self._reads: dict[tuple[Stated, str | None], list[Series]] = {}
        self.gates = {name: self._state(text, "gates", name) for name, text in study.gates.items()}
        self.stops = {name: self._state(text, "stop", name) for name, text in study.stop.items()}
        self.thresholds = {
            name: self._state(endpoint.that, "endpoints", name, "that")
            for name, endpoint in study.endpoints.items()
            if isinstance(endpoint, Threshold)
        }
        self.decisions = [
            (self._state(row.when, "decisions", index, "when") if row.when else None, row.then)
            for index, row in enumerate(study.decisions)
        ]
        self.whens = {
            n: self._state(step.when, "steps", n, "when") for n, step in study.steps.items() if step.when
        }
        self.untils = {
            value.address: self._state(value.until, *place, "until")
            for _, value, place in plan.inputs()
            if value.until
        }
        soundness.check_arms(self)
        self.wanted = list(self._wanted())
        soundness.check_picks(self)
        soundness.check_nulls(self)

    def series(self, arm: str, metric: str) -> Series:
        """An arm's metric. One that begins with a per-run step's name is that step's."""
        if (arm, metric) not in self._series:
            self._series[arm, metric] = self._arm_series(arm, metric)
        return self._series[arm, metric]

    def _arm_series(self, arm: str, metric: str) -> Series:
        plan, seeds = self.plan, self.plan.arms[arm].seeds
        step, _, path = metric.partition(".")
        if path and step in self.study.steps:
            fixed, rest = plan.families[step].pick(path)
            found = {s: plan.families[step].select(fixed | {"arm": arm, "seed": str(s)}) for s in seeds}
            if rest and self.study.steps[step].per == "run" and all(found.values()):
                return Series(rest, {s: [(task,) for task in tasks.values()] for s, tasks in found.items()})
        cells = {seed: [plan.task(each, arm, seed) for each in (RUN, EVALUATE)] for seed in seeds}
        return Series(metric, {seed: [tuple(filter(None, cell))] for seed, cell in cells.items()})

    def target(self, reference: Reference, null: str | None = None) -> Target:
        """What a dotted name reads. Raises `ValueError` if there is no such thing."""
        head, path, study = reference[0], ".".join(reference[1:]), self.study
        if head == NULL and null is not None:
            if len(reference) > 1 and reference[1] in self.null_tests(null):
                return self._figure(reference[1], ".".join(reference[2:]), null)
            head = null
        elif head in study.endpoints and (path in ("", *FIELDS) or head not in self.plan.arms):
            return self._figure(head, path, None)
        if head in study.gates and path in ("", "passed"):
            return GateOutcome(head)
        if head not in self._names:
            hint = nearest(head, self._names)
            raise ValueError(
                f'unknown name `{head}`. {hint} A metric is read as `arm.loss` or `arm["eval/loss"]`.'
            )
        if head in self.groups and path:
            return Picked(head, path)
        if head in self.plan.arms and path:
            return self.series(head, path)
        if head in study.steps:
            fixed, metric = self.plan.families[head].pick(path)
            if metric and (tasks := self.plan.families[head].select(fixed)):
                return Series.over(metric, tasks.values())
        raise ValueError(f"`{'.'.join(reference)}` names no metric. Write it like `{head}.loss`.")

    def null_tests(self, null: str) -> list[str]:
        """The paired endpoints that can be run again with a null arm in the place of their `arm`."""
        return [
            name
            for name, endpoint in self.study.endpoints.items()
            if endpoint.test in ("sign", "t", "permutation")
            and not set(arms := [arm for arm, _ in endpoint.reads()]) & set(self.nulls)
            and set(self.seeds(arms[1])) == set(self.seeds(null))
        ]

    def all_seeds(self) -> dict[str, list[int]]:
        """Those of each arm, and of the best of each group."""
        return {name: self.seeds(name) for name in [*self.plan.arms, *self.groups]}

    def seeds(self, name: str) -> list[int]:
        """The seeds of an arm, or of the best of a group."""
        return self.plan.arms[self.groups[name][0] if name in self.groups else name].seeds

    def reads(self, stated: Stated, null: str | None = None, within: tuple[Stated, ...] = ()) -> list[Series]:
        """Every metric that an expression depends on, through other endpoints and gates too."""
        if stated in within or len(within) > 50:
            raise self.source.error(stated.place, "this condition depends on itself.")
        if (stated, null) in self._reads:
            return self._reads[stated, null]
        found: list[Series] = []
        for reference in stated.expression.references.values():
            try:
                target = self.target(reference, null)
            except ValueError as error:
                raise self.source.error(stated.place, str(error)) from None
            if reference in stated.expression.flags and not is_outcome(target):
                raise self.source.error(stated.place, f"compare `{'.'.join(reference)}` with a bound.")
            match target:
                case Series():
                    found.append(target)
                case Picked(group, metric):
                    found += self._arm_reads(group, metric)
                case GateOutcome(gate):
                    found += self.reads(self.gates[gate], None, (*within, stated))
                case Figure(endpoint, _, other):
                    found += self.endpoint_reads(endpoint, other, (*within, stated))
        return self._reads.setdefault((stated, null), list({id(each): each for each in found}.values()))

    def endpoints_named(self, conditions: Iterable[Stated]) -> set[str]:
        """The endpoints that these conditions read, through other endpoints too."""
        named, waiting = set[str](), list(conditions)
        while waiting:
            targets = map(self.target, waiting.pop().expression.references.values())
            new = {target.endpoint for target in targets if isinstance(target, Figure)} - named
            named |= new
            waiting += [self.thresholds[name] for name in new & self.thresholds.keys()]
        return named

    def endpoint_reads(
        self, name: str, null: str | None = None, within: tuple[Stated, ...] = ()
    ) -> list[Series]:
        if name in self.thresholds:
            return self.reads(self.thresholds[name], None, within)
        reads = self.study.endpoints[name].reads()
        reads = reads if null is None else [(null, reads[0][1]), *reads[1:]]
        return [series for arm, metric in reads for series in self._arm_reads(arm, metric)]

    def _arm_reads(self, name: str, metric: str) -> list[Series]:
        if name not in self.groups:
            return [self.series(name, metric)]
        metrics = (self.study.best[name].by, metric)
        return [self.series(arm, each) for arm in self.groups[name] for each in metrics]

    def _figure(self, endpoint: str, field: str, null: str | None) -> Figure:
        if field not in ("", *FIELDS):
            raise ValueError(f"an endpoint has no `{field}`. {nearest(field, FIELDS)}")
        return Figure(endpoint, field or "passed", null)

    def _state(self, text: str, *place: str | int) -> Stated:
        try:
            return Stated(Expression(text, self._names), place)
        except ValueError as error:
            raise self.source.error(place, str(error)) from None

    def _wanted(self) -> Iterator[tuple[Place, Series]]:
        """Each metric that the runs must log, with the place that asks for it."""
        for name in self.study.endpoints:
            place = ("endpoints", name, "that" if name in self.thresholds else "metric")
            yield from ((place, series) for series in self.endpoint_reads(name))
        for name, best in self.study.best.items():
            yield from ((("best", name, "by"), series) for series in self._arm_reads(name, best.by))
        decisions = [when for when, _ in self.decisions if when]
        for stated in [*self.gates.values(), *self.whens.values(), *self.untils.values(), *decisions]:
            yield from ((stated.place, series) for series in self.reads(stated))
        for null in self.nulls:
            for stated in self.stops.values():
                yield from ((stated.place, series) for series in self.reads(stated, null))
            for name in () if self.stops else self.null_tests(null):
                yield from ((("endpoints", name, "metric"), s) for s in self.endpoint_reads(name, null))
