"""What a reader of the verdict should know that breaks no rule."""

from collections.abc import Iterator

from nullarm.errors import some
from nullarm.record.journal import Journal
from nullarm.report.imported import unregistered_rows
from nullarm.report.reading import Reading
from nullarm.study.task import EVALUATE


def notes(reading: Reading) -> list[str]:
    return [*_on_work(reading), *_on_rescoring(reading), *_on_the_record(reading)]


def _on_work(reading: Reading) -> Iterator[str]:
    progress = reading.progress
    if steps := dict.fromkeys(task.step for task in progress.plan.tasks if task in reading.withheld):
        why = "a pilot gets no sealed input" if reading.pilot else "the registered conditions do not hold"
        yield f"Withheld, because {why}: {some(steps)}."
    if diverged := [f"({arm}, seed {seed})" for arm, seed in reading.findings.diverged]:
        yield f"Diverged, and counted as registered: {some(diverged)}."
    if retried := [f"({task.title})" for task in progress.done if progress.was_retried(task)]:
        yield f"Failed before they finished: {some(retried)}."
    if resumed := [f"({task.title})" for task, result in progress.done.items() if result.receipt.resumed]:
        yield f"Pre-empted, and started again with their folders: {some(resumed)}."
    if extra := unregistered_rows(reading):
        yield f"Rows that the study does not register were not used: {some(extra)}."


def _on_rescoring(reading: Reading) -> Iterator[str]:
    plan = reading.progress.plan
    for arm in plan.arms.values():
        if (source := arm.rescore) is None:
            continue
        pairs = ([plan.task(EVALUATE, name, seed) for name in (arm.name, source)] for seed in arm.seeds)
        scores = ([task and reading.measures.of(task) for task in pair] for pair in pairs)
        if all(own is not None and own == theirs for own, theirs in scores):
            yield f"`{arm.name}` scored just as `{source}` did on every seed. Check that its settings act."


def _on_the_record(reading: Reading) -> Iterator[str]:
    progress, history = reading.progress, reading.progress.history
    if any(result.pruned for result in progress.done.values()):
        yield "Bulky outputs were pruned. Their hashes are kept."
    if history.given_up:
        yield f"Damaged, and replaced by an amendment: {some(history.given_up)}."
    if history.versions[0].frozen.rows:
        yield "The results existed before the study was registered."
    if progress.snapshot.absent:
        yield f"Not on this machine, so not checked: {some(progress.snapshot.absent)}."
    entries = Journal(history.store.pilot.folder).entries
    if piloted := {entry["task"] for entry in entries if entry["type"] == "result"}:
        yield f"A pilot finished {len(piloted)} runs and steps. None of them counts."
    if seen := [f"({task.title})" for task in progress.plan.tasks if task.arm and task.id in piloted]:
        yield f"The pilot had already shown {some(seen)}, whose seeds were registered afterwards."
