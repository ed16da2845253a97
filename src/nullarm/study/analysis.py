"""The registered analysis, bound to the plan: what each name reads, and what waits for which condition."""

from collections.abc import Iterator
from dataclasses import dataclass

from nullarm.errors import nearest, some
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

    @property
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
        self._check_groups()
        self._check_endpoints()
        if self.stops and not self.nulls:
            raise self.source.error(["stop"], "a stop rule needs an arm with `role: null`.")
        self.wanted = list(self._wanted())
        self._check_picks_tested_elsewhere()
        self._check_nulls_tested()

    def series(self, arm: str, metric: str) -> Series:
        """An arm's metric. One that begins with a per-run step's name is that step's."""
        if (arm, metric) not in self._series:
            self._series[arm, metric] = self._arm_series(arm, metric)
        return self._series[arm, metric]

    def _arm_series(self, arm: str, metric: str) -> Series:
        plan, seeds = self.plan, self.plan.arms[arm].seeds
        step, _, path = metric.partition(".")
        if path and step in self.study.steps and plan.task(RUN, arm, seeds[0]):
            fixed, rest = plan.families[step].pick(path)
            found = {s: plan.families[step].select(fixed | {"arm": arm, "seed": str(s)}) for s in seeds}
            if rest and self.study.steps[step].per == "run" and all(found.values()):
                return Series(rest, {s: [(task,) for task in tasks.values()] for s, tasks in found.items()})
        return Series(
            metric, {s: [tuple(t for f in (RUN, EVALUATE) if (t := plan.task(f, arm, s)))] for s in seeds}
        )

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
                return Series(metric, {index: [(task,)] for index, task in enumerate(tasks.values())})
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

    def seeds(self, name: str) -> list[int]:
        """The seeds of an arm, or of the best of a group."""
        return self.plan.arms[self.groups[name][0] if name in self.groups else name].seeds

    def reads(self, stated: Stated, null: str | None = None, within: tuple[Stated, ...] = ()) -> list[Series]:
        """Every metric that an expression depends on, through other endpoints and gates too."""
        if stated in within or len(within) > 50:
            raise self.source.error(stated.place, "this condition depends on itself.")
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
        return list({id(series): series for series in found}.values())

    def endpoints_named(self, stated: Stated) -> set[str]:
        """The endpoints that an expression reads, through other endpoints too."""
        targets = [self.target(reference) for reference in stated.expression.references.values()]
        named = {target.endpoint for target in targets if isinstance(target, Figure)}
        return named.union(
            *(self.endpoints_named(self.thresholds[name]) for name in named & self.thresholds.keys())
        )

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
        return [
            self.series(arm, each) for arm in self.groups[name] for each in (self.study.best[name].by, metric)
        ]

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

    def _check_groups(self) -> None:
        for name, members in self.groups.items():
            if name in self.plan.arms or name in self.study.steps:
                raise self.source.error(("best", name), f"`{name}` is also an arm or a step. Rename one.")
            self._check_paired(members, ("best", name, "of"))

    def _check_endpoints(self) -> None:
        arms = [*self.plan.arms, *self.groups]
        for name, endpoint in self.study.endpoints.items():
            for arm, _ in endpoint.reads():
                place = self._naming(name, arm)
                if arm not in self.plan.arms and arm not in self.groups:
                    raise self.source.error(place, f"unknown arm `{arm}`. {nearest(arm, arms)}")
            self._check_paired(endpoint.paired_arms(), ("endpoints", name))

    def _check_picks_tested_elsewhere(self) -> None:
        for name, endpoint in self.study.endpoints.items():
            named = self.thresholds[name].expression.references.values() if name in self.thresholds else ()
            for arm, metric in [*endpoint.reads(), *((head, ".".join(path)) for head, *path in named)]:
                if (
                    arm in self.groups
                    and metric == self.study.best[arm].by
                    and endpoint.role == "confirmatory"
                ):
                    message = (
                        f"`{arm}` is picked on `{metric}`, which flatters it there. Test another metric."
                    )
                    raise self.source.error(self._naming(name, arm), message)

    def _check_nulls_tested(self) -> None:
        endpoints = self.study.endpoints
        read = {
            task.arm for name in endpoints for series in self.endpoint_reads(name) for task in series.tasks
        }
        for null in () if self.stops else self.nulls:
            if null not in read and not any(
                endpoints[name].role == "confirmatory" for name in self.null_tests(null)
            ):
                raise self.source.error(
                    self.plan.arms[null].place,
                    "nothing would test this null arm. Give it the seeds of a confirmatory `sign`, `t` or "
                    "`permutation` endpoint, or register a rule such as `stop: {shown: null.loss < 2}`.",
                )

    def _naming(self, endpoint: str, arm: str) -> Place:
        stated = self.source.data["endpoints"][endpoint]
        keys = [
            k for k, value in stated.items() if value == arm or (isinstance(value, list) and arm in value)
        ]
        return ("endpoints", endpoint, *keys[:1])

    def _check_paired(self, arms: list[str], place: Place) -> None:
        for arm in arms:
            if arm in self.plan.arms and self.plan.arms[arm].role == "context":
                raise self.source.error(place, f"`{arm}` is context only, outside the paired tests.")
            if odd := set(self.seeds(arm)) ^ set(self.seeds(arms[0])):
                raise self.source.error(
                    place, f"`{arms[0]}` and `{arm}` are paired, but only one has seed {some(sorted(odd))}."
                )
