"""What a task waits for besides the work that it needs: gates, its step's `when`, and seals."""

from collections.abc import Iterable
from pathlib import PurePath

from nullarm.study import template
from nullarm.study.analysis import Analysis, Stated
from nullarm.study.task import RUN, Task


class Holds:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        plan = analysis.plan
        self.seals = {task: [v.address for v in task.inputs.values() if v.sealed] for task in plan.tasks}
        self.sealed: set[Task] = set()  # Handed a sealed input, or downstream of a task that is.
        self.conditional: set[Task] = set()  # The same for a `when`.
        for task in plan.tasks:
            if self.seals[task] or not self.sealed.isdisjoint(task.upstream):
                self.sealed.add(task)
            if task.step in analysis.whens or not self.conditional.isdisjoint(task.upstream):
                self.conditional.add(task)
        self.open = [task for task in plan.tasks if task not in self.sealed and task not in self.conditional]
        self.reads = {
            stated: self._tasks(stated)
            for stated in [*analysis.gates.values(), *analysis.whens.values(), *analysis.untils.values()]
        }
        self.early_endpoints = analysis.endpoints_named(self.reads)
        self.feeds = {name: with_upstream(self.reads[stated]) for name, stated in analysis.gates.items()}
        self._check_seals()
        before = {task: task.upstream for task in plan.tasks}
        for task in self.sealed | self.conditional:
            before[task] += [other for stated in self.conditions(task) for other in self.reads[stated]]
        self.order = plan.ordered(before)

    def conditions(self, task: Task) -> list[Stated]:
        """Its step's `when` and its seals' `until`. If one is false, the task is withheld for good."""
        untils = self.analysis.untils
        when = [self.analysis.whens[task.step]] if task.step in self.analysis.whens else []
        return when + [untils[address] for address in self.seals[task] if address in untils]

    def gates(self, task: Task) -> list[str]:
        """The gates that must pass first: those on the work that it needs and, for a seal, all others."""
        return [
            name
            for name, stated in self.analysis.gates.items()
            if task not in self.feeds[name]
            and (
                not self.reads[stated].isdisjoint(task.upstream)
                or (self.seals[task] and self.sealed.isdisjoint(self.reads[stated]))
            )
        ]

    def _tasks(self, stated: Stated) -> set[Task]:
        """A condition reads a run without its evaluation, if that is sealed."""
        cells = [
            cell for series in self.analysis.reads(stated) for row in series.cells.values() for cell in row
        ]
        return {task for cell in cells for task in cell if task is cell[0] or task not in self.sealed}

    def _check_seals(self) -> None:
        plan = self.analysis.plan
        sealed = [(name, value, place) for name, value, place in plan.inputs() if value.sealed]
        for name, value, place in sealed:
            handed = [task for task in plan.tasks if value.address in self.seals[task]]
            until = self.analysis.untils.get(value.address)
            if until and (circle := self.reads[until].intersection(handed)):
                raise plan.source.error(
                    until.place,
                    f"this reads `{min(task.id for task in circle)}`, which is itself handed `{name}`. "
                    "Use the sealed input only in `evaluate` or a later step.",
                )
            if value.until is None and any(task.step == RUN for task in handed):
                raise plan.source.error(
                    place,
                    f"`{name}` is sealed, but the runs themselves are handed it and nothing says when. "
                    "Use it only in `evaluate` or a later step, or register a condition with `until`.",
                )
            for task in plan.tasks:
                for other, unsealed in task.inputs.items():
                    if not unsealed.sealed and unsealed.address == value.address:
                        raise plan.source.error(
                            place, f"`{name}` is sealed, but `{other}` is the same input."
                        )
                written = [*task.mentions, *template.texts(task.settings)]
                if value.path and PurePath(value.path) in map(PurePath, written):
                    raise plan.source.error(
                        task.place,
                        f"`{task.id}` names {value.path}, which is sealed. Write `{{{name}}}` instead.",
                    )


def with_upstream(tasks: Iterable[Task]) -> set[Task]:
    found, waiting = set[Task](), list(tasks)
    while waiting:
        if (task := waiting.pop()) not in found:
            found.add(task)
            waiting += task.upstream
    return found
