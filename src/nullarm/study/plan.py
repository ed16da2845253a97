"""A study as a graph of tasks. It reads no file: what a study lists from disk is given to it."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from nullarm.errors import nearest
from nullarm.rules import check_expectation
from nullarm.study import template
from nullarm.study.arms import expand
from nullarm.study.recipe import Recipe
from nullarm.study.schema import Input, Step, Study
from nullarm.study.source import Place, Source
from nullarm.study.task import EVALUATE, RUN, Family, Task

MAX_TASKS = 200_000


@dataclass(frozen=True)
class Listing:
    """What a study leaves to be found at registration."""

    items: dict[str, list[str]] = field(default_factory=dict)  # Each `each:` pattern's file stems.
    imported: dict[str, list[int]] = field(default_factory=dict)  # A results file's arms and seeds.
    drawn: int = 0  # The seed of steps with `seed: drawn`.


class Plan:
    """`tasks` is in launch order: upstream first, then seed by seed, so that a broken rule shows early."""

    def __init__(self, study: Study, source: Source, listing: Listing) -> None:
        self.study = study
        self.source = source
        self.listing = listing
        self.arms = expand(study, source, listing.imported)
        self.families = {name: Family(name, ("arm", "seed")) for name in (RUN, EVALUATE)}
        self.tasks: list[Task] = []
        self._check_names()
        self._check_expectations()
        self._lay_out()
        if study.results is None:
            self._write_recipes()
            self._number_replicates()
            self._check_settings_used()
            self.tasks = self.ordered({task: task.upstream for task in self.tasks})

    def task(self, step: str, arm: str, seed: int) -> Task | None:
        return self.families[step].tasks.get((arm, str(seed)))

    def members(self, names: Iterable[str], place: Place) -> list[str]:
        """Arms by their own names, or by the name of the grid that wrote them."""
        found: list[str] = []
        for name in names:
            group = [name] if name in self.arms else [a.name for a in self.arms.values() if a.group == name]
            if not group:
                raise self.source.error(place, f"unknown arm `{name}`. {nearest(name, self.arms)}")
            found += group
        return list(dict.fromkeys(found))

    def inputs(self) -> Iterator[tuple[str, Input, Place]]:
        """Every input once, with its name and the place that states it."""
        for name, value in self.study.inputs.items():
            yield name, value, ("inputs", name)
        for arm in self.arms.values():
            for name, value in arm.inputs.items():
                if value not in self.study.inputs.values():
                    yield name, value, (*arm.place, "inputs", "set", "grid", name)

    def ordered(self, before: Mapping[Task, Sequence[Task]]) -> list[Task]:
        """Tasks by the latest seed that they wait for, then by depth."""
        rank: dict[Task, tuple[int, int]] = {}
        turns = {name: {seed: turn for turn, seed in enumerate(arm.seeds)} for name, arm in self.arms.items()}
        try:
            for task in TopologicalSorter(before).static_order():
                own = turns[task.arm][task.seed] if task.arm else 0
                earlier = [rank[other] for other in before[task]]
                rank[task] = (
                    max([own, *(r[0] for r in earlier)]),
                    1 + max((r[1] for r in earlier), default=0),
                )
        except CycleError as error:
            circle: list[Task] = error.args[1]
            path = " needs ".join(f"`{task.id}`" for task in reversed(circle))
            raise self.source.error(circle[0].place, f"work waits for itself: {path}.") from None
        return sorted(before, key=rank.__getitem__)

    def _check_names(self) -> None:
        study, taken = self.study, dict[str, str]()
        for section in ("settings", "inputs", "steps"):
            for name in getattr(study, section):
                if taken.setdefault(name, section) != section:
                    raise self.source.error(
                        (section, name), f"`{name}` is also in `{taken[name]}`. Rename one."
                    )
        for name in study.steps:
            if not name.isidentifier():
                raise self.source.error(("steps", name), "a step's name holds only letters, digits and `_`.")
            if name in self.arms:
                raise self.source.error(("steps", name), f"`{name}` is also an arm. Rename one.")
        for arm in self.arms.values():
            if not arm.seeds:
                raise self.source.error(
                    arm.place, f"{study.results} has no row of this arm, so list its `seeds`."
                )

    def _check_expectations(self) -> None:
        stated = [(arm.place, arm.expect) for arm in self.arms.values()]
        stated += [(("steps", name), step.expect) for name, step in self.study.steps.items()]
        for place, expect in stated:
            for fact, value in expect.items():
                try:
                    check_expectation(fact, value)
                except ValueError as error:
                    raise self.source.error(
                        self.source.first((*place, "expect", fact), ("expect", fact)), str(error)
                    ) from None

    def _lay_out(self) -> None:
        runs = sum(len(arm.seeds) for arm in self.arms.values())
        self._make_room(2 * runs if self.study.evaluate else runs, ("seeds",))
        for arm in sorted(self.arms.values(), key=lambda arm: arm.rescore is not None):
            for seed in arm.seeds:
                position = {"arm": arm.name, "seed": str(seed)}
                if arm.rescore:
                    self.families[RUN].add(position, self.families[RUN].tasks[arm.rescore, str(seed)])
                else:
                    self._add(Task(RUN, position, seed, arm.work_place))
                if arm.evaluate:
                    own = arm.evaluate is not self.study.evaluate
                    self._add(Task(EVALUATE, position, seed, (*arm.place, EVALUATE) if own else (EVALUATE,)))
        self.families["runs"] = self.families[RUN]
        for name, step in self.study.steps.items():
            self._lay_out_step(name, step)

    def _lay_out_step(self, name: str, step: Step) -> None:
        place = ("steps", name)
        scopes: list[tuple[dict[str, str], int]]
        if step.per == "run":
            arms = self.members(step.arms or self.arms, (*place, "arms"))
            scopes = [({"arm": arm, "seed": str(s)}, s) for arm in arms for s in self.arms[arm].seeds]
        elif step.per == "seed":
            seeds = dict.fromkeys(seed for arm in self.arms.values() for seed in arm.seeds)
            scopes = [({"seed": str(seed)}, seed) for seed in seeds]
        else:
            scopes = [({}, self.listing.drawn if step.seed == "drawn" else step.seed or 0)]
        each = {axis: self.listing.items[v] if isinstance(v, str) else v for axis, v in step.each.items()}
        self._make_room(len(scopes) * math.prod(map(len, each.values())), place)
        self.families[name] = Family(name, [*scopes[0][0], *each])
        for (position, seed), values in itertools.product(scopes, itertools.product(*each.values())):
            item = dict(zip(each, values, strict=True))
            texts = {axis: template.as_text(value) for axis, value in item.items()}
            self._add(Task(name, position | texts, seed, place, item))

    def _make_room(self, more: int, place: Place) -> None:
        if len(self.tasks) + more > MAX_TASKS:
            raise self.source.error(
                place, f"the study has more than {MAX_TASKS:,} tasks, which is the limit."
            )

    def _add(self, task: Task) -> None:
        self.tasks.append(task)
        self.families[task.step].add(task.position, task)

    def _write_recipes(self) -> None:
        for task in self.tasks:
            self._write_recipe(task)
        named = {value.address for task in self.tasks for value in task.inputs.values()}
        named |= {folder.address for task in self.tasks for folder in task.folders}
        for task in self.tasks:  # An input that nothing names is read by its path, by whatever needs it.
            inputs = (self.arms[task.arm] if task.arm else self.study).inputs
            task.inputs |= {n: v for n, v in inputs.items() if v.address not in named and not v.sealed}

    def _write_recipe(self, task: Task) -> None:
        study, arm = self.study, self.arms.get(task.arm or "")
        settings, env = (arm.settings, arm.work.env) if arm else (study.settings, study.env)
        scoring = arm.scoring(study) if arm else set()
        if task.step != EVALUATE:
            settings = {name: value for name, value in settings.items() if name not in scoring}
        recipe = Recipe(task, settings, (arm or study).inputs, self.families, self.source)
        if arm and task.step == RUN:
            recipe.write(arm.work, {}, env)
        elif arm and arm.evaluate and task.step == EVALUATE:
            own = arm.evaluate.set | {name: f"{{{name}}}" for name in scoring}
            recipe.write(arm.evaluate, own, env | arm.evaluate.env)
            task.needs[RUN] = self.families[RUN].select(task.position)
        else:
            step = study.steps[task.step]
            recipe.narrow({axis: pattern for axis, pattern in step.each.items() if isinstance(pattern, str)})
            recipe.write(step, step.set, env | step.env)

    def _number_replicates(self) -> None:
        seen: Counter[str] = Counter()
        for task in (task for task in self.tasks if task.step == RUN):
            arm = self.arms[task.arm or ""]
            declared = repr((arm.work, arm.evaluate, arm.inputs))
            identity = json.dumps(
                [task.seed, task.argv, task.settings, arm.settings, declared], sort_keys=True
            )
            task.replicate = seen[identity]
            seen[identity] += 1

    def _check_settings_used(self) -> None:
        handed = {task: task.spent.union(*task.origins.values()) for task in self.tasks}
        for place, message in self.unused_settings(handed):
            raise self.source.error(place, message)

    def unused_settings(self, used: Mapping[Task, set[str]]) -> Iterator[tuple[Place, str]]:
        """Settings that no task uses, given those that each one does."""
        by_arm: dict[str | None, set[str]] = {name: set() for name in [*self.arms, None]}
        for task, names in used.items():
            by_arm[task.arm] |= names
        anywhere = set[str]().union(*by_arm.values())
        for name in self.study.settings.keys() - anywhere:
            yield ("settings", name), _unused(name, "no run", anywhere)
        for arm in self.arms.values():
            for name in arm.own.keys() - by_arm[arm.name]:
                if name in anywhere or name not in self.study.settings:
                    yield arm.own[name], _unused(name, f"no run of `{arm.name}`", by_arm[arm.name])


def _unused(name: str, who: str, used: Iterable[str]) -> str:
    hint = nearest(name, sorted(used))
    return (
        f"{who} uses the setting `{name}`. Put `{{{name}}}` in the command, read `run.settings[{name!r}]` in "
        f"the function, or remove it. {hint if hint.startswith('Did') else ''}"
    ).rstrip()
