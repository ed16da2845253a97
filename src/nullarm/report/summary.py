"""What stands beside a verdict: the arms, the counts, the seals, the amendments and the notes."""

from nullarm.errors import some
from nullarm.record.history import History
from nullarm.record.progress import Progress
from nullarm.record.receipt import Result
from nullarm.record.secrets import redact
from nullarm.report.measures import Measures
from nullarm.report.notes import notes
from nullarm.report.reading import Reading
from nullarm.report.verdict import Amendment, ArmSummary, Runs, Seal, Verdict
from nullarm.study import template
from nullarm.study.analysis import Cell
from nullarm.study.task import RUN, Task

MOST_METRICS = 200  # Of each arm; its receipts have the rest.


def describe(verdict: Verdict, reading: Reading) -> None:
    progress = reading.progress
    history, tasks = progress.history, progress.plan.tasks
    verdict.runs = count(reading, [task for task in tasks if task.step == RUN])
    verdict.steps = count(reading, [task for task in tasks if task.step != RUN])
    for task, result in progress.done.items():
        if task.arm is None:
            verdict.step_seconds[task.step] = verdict.step_seconds.get(task.step, 0) + result.receipt.seconds
    machines = (result.receipt.observation.hardware.items() for result in progress.done.values())
    verdict.hardware = sorted(
        {", ".join(f"{key}: {_listed(value)}" for key, value in each) for each in machines} - {""}
    )
    verdict.seals = _seals(progress)
    verdict.amendments = amendments(history)
    verdict.notes = notes(reading)
    if not reading.pilot:
        verdict.registered_at, verdict.registration = (
            history.versions[0].entry[key] for key in ("at", "hash")
        )


def _listed(value: object) -> str:
    return some(value) if isinstance(value, list) else str(value)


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
        settings = {key: value for key, value in arm.settings.items() if key in varied}
        settings |= {key: v.address for key, v in arm.inputs.items() if v != plan.study.inputs.get(key)}
        summaries[name] = ArmSummary(
            role=arm.role,
            settings=template.map_texts(settings, lambda text: redact(text, progress.snapshot.secrets)),
            seeds=arm.seeds,
            finished=sum(reading.measures.of(cell[0]) is not None for cell in cells.values()),
            seconds=None if plan.study.results else sum(result.receipt.seconds for result in own[name]),
            metrics=_metrics(reading.measures, cells) if read else {},
            rescores=arm.rescore,
            shared=list({other: None for result in own[name] for other in users[result] if other != name}),
        )
    return summaries


def _metrics(measures: Measures, cells: dict[int, Cell]) -> dict[str, dict[int, float]]:
    logged = dict.fromkeys(name for cell in cells.values() for name in measures.logged(cell) or ())
    metrics = {}
    for name in list(logged)[:MOST_METRICS]:
        values = {seed: measures.cell(cell, name) for seed, cell in cells.items()}
        metrics[name] = {seed: value for seed, value in values.items() if value is not None}
    return metrics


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
