"""The study's arms, with grids written out and every default filled in."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nullarm.errors import nearest
from nullarm.study.schema import Arm, Evaluate, Input, Role, Study, Work
from nullarm.study.source import Place, Source
from nullarm.study.template import as_text, fill

MAX_ARMS = 10_000


@dataclass(frozen=True)
class PlannedArm:
    name: str
    group: str  # The arm whose grid wrote it, or its own name.
    place: Place
    work: Work
    work_place: Place
    evaluate: Evaluate | None
    settings: dict[str, Any]
    own: dict[str, Place]  # The settings that the arm itself sets, and where.
    inputs: dict[str, Input]
    seeds: list[int]
    expect: dict[str, Any]
    varies: list[str]
    role: Role
    rescore: str | None

    def scoring(self, study: Study) -> set[str]:
        """The settings with which it overrides its evaluation's own. Its runs do not get these."""
        stated = self.evaluate.set if self.evaluate else {}
        return (stated.keys() & self.settings.keys()) - study.settings.keys()


def expand(study: Study, source: Source, imported: Mapping[str, Sequence[int]]) -> dict[str, PlannedArm]:
    """`imported` holds a results file's arms and seeds, for a study that does not list its own."""
    listed = dict(study.arms) if study.arms or study.grid else dict.fromkeys(imported, Arm())
    entries: list[tuple[str, Arm, Place]] = [(name, arm, ("arms", name)) for name, arm in listed.items()]
    if study.grid:
        entries.append(("", Arm(grid=study.grid), ()))
    if sum(math.prod(map(len, arm.grid.values())) for _, arm, _ in entries) > MAX_ARMS:
        raise source.error(["grid"], f"the study has more than {MAX_ARMS:,} arms, which is the limit.")
    apart = {name for name, arm in listed.items() if arm.role in ("context", "noise-floor")}
    common = sorted({seed for name in listed.keys() - apart for seed in imported.get(name, ())})
    arms: dict[str, PlannedArm] = {}
    for group, arm, place in entries:
        for name, point in _points(group, arm.grid):
            if name in arms:
                raise source.error((*place, "grid"), f"two arms are named `{name}`.")
            seeds = (
                arm.seeds
                or study.seeds
                or (sorted(imported.get(name, ())) if group in apart or not listed else common)
            )
            arms[name] = _fill(study, arm, name, group or "grid", place, point, seeds, source)
    return {name: _rescoring(arm, arms, listed, source) if arm.rescore else arm for name, arm in arms.items()}


def _points(name: str, grid: Mapping[str, Sequence[Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        parts = [f"{key}={as_text(value)}" for key, value in point.items()]
        yield "_".join([name, *parts] if name else parts), point


def _fill(
    study: Study,
    arm: Arm,
    name: str,
    group: str,
    place: Place,
    point: dict[str, Any],
    seeds: list[int],
    source: Source,
) -> PlannedArm:
    if doubled := arm.set.keys() & point.keys():
        raise source.error((*place, "grid"), f"`{min(doubled)}` is in both `set` and `grid`. Keep one.")
    settings, inputs = study.settings | arm.set | point, study.inputs | arm.inputs
    own: dict[str, Place] = {key: (*place, "grid" if key in point else "set", key) for key in arm.set | point}
    for key in own.keys() & inputs.keys():  # `set: {train: other.jsonl}` gives this arm another input.
        value, at = settings.pop(key), own.pop(key)
        if not (isinstance(value, str) and value):
            raise source.error(at, f"`{key}` is an input, so its value is a path.")
        other = inputs.get(value.strip("{}")) if value.startswith("{") else None
        inputs[key] = other or Input(path=value)
    program = arm if arm.runnable else study
    work = Work(
        command=program.command,
        function=program.function,
        env=study.env | arm.env,
        needs=study.needs + arm.needs,
    )
    return PlannedArm(
        name=name,
        group=group,
        place=place,
        work=work,
        work_place=place if arm.runnable else (),
        evaluate=arm.evaluate or study.evaluate,
        settings=settings,
        own=own,
        inputs=inputs,
        seeds=list(seeds),
        expect=fill(study.expect | arm.expect, settings.__getitem__, settings.__contains__, lenient=True),
        varies=study.varies + arm.varies,
        role=arm.role,
        rescore=arm.rescore,
    )


def _rescoring(
    arm: PlannedArm, arms: Mapping[str, PlannedArm], listed: Mapping[str, Arm], source: Source
) -> PlannedArm:
    """An arm that evaluates another's trained runs again starts from that arm's settings."""
    place, stated = (*arm.place, "rescore"), listed[arm.group]
    trained = {name: other for name, other in arms.items() if not other.rescore}
    if (base := trained.get(arm.rescore or "")) is None:
        raise source.error(
            place, f"`{arm.rescore}` is not an arm that trains. {nearest(arm.rescore, trained)}"
        )
    if stated.runnable:
        raise source.error(place, "this arm trains nothing. Put its program under `evaluate`.")
    if (evaluate := stated.evaluate or base.evaluate) is None:
        raise source.error(place, "there is no `evaluate` to score the runs with. Add one.")
    if extra := set(stated.seeds or ()) - set(base.seeds):
        raise source.error((*arm.place, "seeds"), f"`{base.name}` has no run at seed {min(extra)}.")
    inputs = {name: value for name, value in arm.inputs.items() if name in stated.inputs | stated.set}
    return replace(
        arm,
        work=Work(env=base.work.env | stated.env),
        evaluate=evaluate,
        settings=base.settings | {key: arm.settings[key] for key in arm.own},
        inputs=base.inputs | inputs,
        seeds=stated.seeds or base.seeds,
        expect=base.expect | {fact: arm.expect[fact] for fact in stated.expect},
        varies=base.varies + stated.varies,
    )
