"""What stands beside a verdict: the arms, the counts, the seals, the amendments and the notes."""

import json
from collections.abc import Iterator

from nullarm.errors import some
from nullarm.record.history import History
from nullarm.record.journal import Journal
from nullarm.record.progress import Progress
from nullarm.record.receipt import Result
from nullarm.record.secrets import redact
from nullarm.report.imported import unregistered_rows
from nullarm.report.reading import Reading
from nullarm.report.verdict import Amendment, ArmSummary, Runs, Seal, Verdict
from nullarm.study import template
from nullarm.study.task import EVALUATE, RUN, Task

MOST_METRICS = 200  # Of each arm; its receipts have the rest.


def describe(verdict: Verdict, reading: Reading) -> None:
    progress = reading.progress
    history, tasks = progress.history, progress.plan.tasks
    verdict.runs = count(reading, [task for task in tasks if task.step == RUN])
    verdict.steps = count(reading, [task for task in tasks if task.step != RUN])
    for task, result in progress.done.items():
        if task.arm is None:
            verdict.step_seconds[task.step] = verdict.step_seconds.get(task.step, 0) + result.receipt.seconds
    kinds = {
        json.dumps(result.receipt.observation.hardware, sort_keys=True) for result in progress.done.values()
    }
    verdict.hardware = [
        ", ".join(f"{k}: {v}" for k, v in json.loads(kind).items()) for kind in sorted(kinds - {"{}"})
    ]
    verdict.seals = _seals(progress)
    verdict.amendments = amendments(history)
    verdict.notes = list(_notes(reading))
    if not reading.pilot:
        verdict.registered_at, verdict.registration = (
            history.versions[0].entry[key] for key in ("at", "hash")
        )


def count(reading: Reading, tasks: list[Task]) -> Runs:
    progress, counts = reading.progress, Runs()
    for task in tasks:
        if progress.failure(task):
            counts.failed += 1
        elif task in progress.executed:
            counts.executed += 1
        elif reading.measures.of(task) is not None:
            counts.reused += 1
        elif task not in reading.withheld:
            counts.missing += 1
    return counts


def arms(reading: Reading, *, read: bool) -> dict[str, ArmSummary]:
    progress, plan = reading.progress, reading.progress.plan
    own: dict[str, dict[Result, None]] = {name: {} for name in plan.arms}
    users: dict[Result, dict[str, None]] = {}
    for task, result in progress.done.items():
        if task.arm is not None:
            own[task.arm][result] = users.setdefault(result, {})[task.arm] = None
    varied = {name for arm in plan.arms.values() for name in arm.own}
    summaries = {}
    for name, arm in plan.arms.items():
        cells = {seed: cells[0] for seed, cells in reading.analysis.series(name, "").cells.items()}
        finished = {
            s: cell for s, cell in cells.items() if all(reading.measures.of(t) is not None for t in cell)
        }
        names = dict.fromkeys(
            m for cell in finished.values() for task in cell for m in reading.measures.of(task) or ()
        )
        metrics = {
            metric: {
                s: value
                for s, cell in finished.items()
                if (value := reading.measures.cell(cell, metric)) is not None
            }
            for metric in (list(names)[:MOST_METRICS] if read else ())
        }
        settings = {key: value for key, value in arm.settings.items() if key in varied}
        settings |= {key: v.address for key, v in arm.inputs.items() if v != plan.study.inputs.get(key)}
        summaries[name] = ArmSummary(
            role=arm.role,
            settings=template.map_texts(settings, lambda text: redact(text, progress.snapshot.secrets)),
            seeds=arm.seeds,
            finished=sum(reading.measures.of(cell[0]) is not None for cell in cells.values()),
            seconds=None if plan.study.results else sum(result.receipt.seconds for result in own[name]),
            metrics=metrics,
            rescores=arm.rescore,
            shared=list({other: None for result in own[name] for other in users[result] if other != name}),
        )
    return summaries


def amendments(history: History) -> list[Amendment]:
    return [
        Amendment(
            **{key: entry[key] for key in ("at", "why", "after_results", "rerun", "redo", "accept")},
            diff=history.store.copy(entry["diff"]).decode(),
            kept=len(entry["kept"]),
        )
        for entry in history.entries("amend")
    ]


def _seals(progress: Progress) -> dict[str, Seal]:
    sealed = {name: value for name, value, _ in progress.plan.inputs() if value.sealed}
    entries = progress.history.entries("open")
    unsealed = {entry["digest"]: entry["at"] for entry in progress.history.entries("unseal")}
    seals = {}
    for name, value in sealed.items():
        digest = progress.snapshot.frozen.files[value.address]
        opened = [entry for entry in entries if entry["digest"] == digest]
        until = "all other work is finished and valid" + (f", and `{value.until}`" if value.until else "")
        early = sum(entry["early"] for entry in opened)
        seals[name] = Seal(until=until, unsealed_at=unsealed.get(digest), openings=len(opened), early=early)
    return seals


def _notes(reading: Reading) -> Iterator[str]:
    progress, history = reading.progress, reading.progress.history

    def scores(arm: str) -> dict[int, object]:
        evaluations = {
            seed: progress.plan.task(EVALUATE, arm, seed) for seed in progress.plan.arms[arm].seeds
        }
        return {seed: task and reading.measures.of(task) for seed, task in evaluations.items()}

    if reading.withheld:
        why = (
            "A pilot is handed no sealed input"
            if reading.pilot
            else "Their registered conditions do not hold"
        )
        yield (
            "Withheld: "
            f"{some(dict.fromkeys(t.step for t in progress.plan.tasks if t in reading.withheld))}. {why}."
        )
    if diverged := reading.findings.diverged:
        yield (
            f"Diverged, and counted as registered: {some(f'({arm}, seed {seed})' for arm, seed in diverged)}."
        )
    for arm in (arm for arm in progress.plan.arms.values() if arm.rescore):
        own, theirs = (scores(name) for name in (arm.name, arm.rescore or ""))
        if None not in own.values() and own.items() <= theirs.items():
            yield (
                f"`{arm.name}` scored just as `{arm.rescore}` did on every seed. Check that its settings act."
            )
    if retried := [task for task in progress.done if progress.was_retried(task)]:
        yield f"Failed before they finished: {some(f'({task.title})' for task in retried)}."
    if any(result.pruned for result in progress.done.values()):
        yield "Bulky outputs were pruned. Their hashes are kept."
    if damaged := sorted({name for entry in history.entries("amend") for name in entry["damaged"]}):
        yield f"Damaged, and replaced by an amendment: {some(damaged)}."
    if extra := unregistered_rows(reading):
        yield f"Rows that the study does not register were not used: {some(extra)}."
    if history.versions[0].frozen.rows:
        yield "The results existed before the study was registered."
    if progress.snapshot.absent:
        yield f"Not on this machine, so not checked: {some(progress.snapshot.absent)}."
    if pilots := [
        entry for entry in Journal(history.store.pilot.folder).entries if entry["type"] == "result"
    ]:
        yield f"A pilot finished {len(pilots)} runs and steps, on other seeds. None of them counts."
