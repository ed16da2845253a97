"""Puts receipts before the four rules."""

from collections.abc import Iterator
from dataclasses import replace

from nullarm import rules
from nullarm.record.files import sha256
from nullarm.record.progress import Progress
from nullarm.rules.evidence import Declared, Findings, Problem, Witnessed
from nullarm.study import template
from nullarm.study.task import EVALUATE, OUT, RUN, Task


def examine(progress: Progress) -> Findings:
    study = progress.plan.study
    if study.results is not None:
        return Findings()
    findings = rules.judge(
        list(_declared(progress)),
        list(_witnessed(progress)),
        accept=progress.version.accept,
        divergence=study.divergence is not None,
    )
    findings.problems += _unused_settings(progress)
    return findings


def owner(task: Task) -> str:
    """Who answers for a task: its arm or, for shared work, its own step and item."""
    return task.arm or task.part


def _declared(progress: Progress) -> Iterator[Declared]:
    plan = progress.plan
    for arm in plan.arms.values():
        yield Declared(arm.name, arm.seeds, arm.expect, arm.varies, compared=arm.role != "context")
    shared: dict[str, list[Task]] = {}
    for task in plan.tasks:
        if task.arm is None:
            shared.setdefault(owner(task), []).append(task)
    for name, tasks in shared.items():
        yield Declared(
            name, [task.seed for task in tasks], plan.study.steps[tasks[0].step].expect, compared=False
        )


def _witnessed(progress: Progress) -> Iterator[Witnessed]:
    plan, done = progress.plan, progress.done
    for task in plan.tasks:
        if task in done and task.step not in (RUN, EVALUATE):
            yield _of(progress, task, task.part if task.arm else "")
    for arm in plan.arms.values():
        for seed in arm.seeds:
            run, evaluation = plan.task(RUN, arm.name, seed), plan.task(EVALUATE, arm.name, seed)
            if run is None or run not in done:
                continue
            trained = replace(_of(progress, run, ""), arm=arm.name)
            if evaluation not in done:
                yield trained
                continue
            scored = _of(progress, evaluation, "")
            if arm.rescore:  # That an intervention changes nothing can be the finding, so it is no treatment.
                theirs = plan.task(EVALUATE, arm.rescore, seed)
                scored = replace(scored, settings=progress.recipe(theirs)["settings"] if theirs else {})
            yield _evaluated(trained, scored)


def _of(progress: Progress, task: Task, part: str) -> Witnessed:
    result, recipe, files = progress.done[task], progress.recipe(task), progress.snapshot.frozen.files
    handed = progress.handed(task)
    by_setting = {name: files[address] for name, address in progress.named(task).items()}
    for name, value in task.settings.items():
        if paths := [handed[handle] for handle in template.handles(value) if handle != OUT]:
            by_setting[name] = paths[0] if len(paths) == 1 else sha256("".join(paths).encode())
    scripts = [digest for address, digest in progress.code(task).items() if address.endswith((".py", ".sh"))]
    return Witnessed(
        arm=owner(task),
        seed=task.seed,
        observation=result.receipt.observation,
        part=part,
        settings=recipe["settings"],
        env=recipe["env"],
        inputs=handed | by_setting,
        program=sha256("\n".join([task.program, *scripts]).encode()),
        outputs=result.receipt.outputs,
        metrics=result.metrics,
    )


def _evaluated(run: Witnessed, evaluation: Witnessed) -> Witnessed:
    """A run and its evaluation count as one. A setting of the evaluation alone is no claim about training."""
    own = {name: value for name, value in evaluation.settings.items() if run.settings.get(name, ...) != value}
    return replace(
        run,
        settings={**run.settings, EVALUATE: own} if own else run.settings,
        outputs={**run.outputs, **{f"{EVALUATE}/{name}": d for name, d in evaluation.outputs.items()}},
        metrics={**run.metrics, **evaluation.metrics},
    )


def _unused_settings(progress: Progress) -> list[Problem]:
    """A function is handed every setting, so only its runs can show which it reads.

    Work that has not yet finished at any seed is taken to read all that it is handed.
    """
    read: dict[tuple[str | None, str], set[str]] = {}
    for task, result in progress.done.items():
        if (names := result.receipt.settings_read) is not None:
            read.setdefault((task.arm, task.part), set()).update(names)
    if not read:
        return []
    used = {}
    for task in progress.plan.tasks:
        names_read = read.get((task.arm, task.part), task.origins.keys())
        used[task] = task.spent.union(*(task.origins.get(name, ()) for name in names_read))
    describe = progress.plan.source.describe
    return [Problem("delivered", describe(*unused)) for unused in progress.plan.unused_settings(used)]
