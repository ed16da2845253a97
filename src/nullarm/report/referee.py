"""Judges a study while it runs, so that nothing is launched past a broken rule, a gate or a seal."""

import time

from nullarm.record.progress import Progress
from nullarm.record.receipt import Receipt
from nullarm.report.reading import Reading
from nullarm.report.validity import breaches, null_arms, reproductions
from nullarm.study.analysis import Stated
from nullarm.study.task import Task

_ALWAYS_BELOW = 100  # Finished tasks. Beyond it, judging takes at most a tenth of the time.


class Referee:
    def __init__(self, progress: Progress, *, pilot: bool = False) -> None:
        self.progress = progress
        self.pilot = pilot
        self.holds = progress.snapshot.holds
        self._reading: Reading | None = None
        self._judged = -1
        self._due = 0.0
        self._void = False
        self._granted: set[tuple[object, ...]] = set()
        self._wanted: dict[Task, set[str]] = {}
        self._logged: dict[tuple[str | None, str], set[str]] = {}
        for _, series in progress.snapshot.analysis.wanted:
            for task in series.tasks:
                self._wanted.setdefault(task, set()).add(series.metric)
        for task, result in progress.done.items():
            self._logged.setdefault((task.arm, task.part), set()).update(result.metrics)

    def stops(self) -> bool:
        if len(self.progress.done) < _ALWAYS_BELOW or time.monotonic() >= self._due:
            self._judge()
        return self._void

    def objection(self, task: Task, receipt: Receipt) -> str | None:
        """Work that lacks a metric which its other seeds logged ended early, whatever its exit status."""
        logged = self._logged.setdefault((task.arm, task.part), set())
        lacking = (self._wanted.get(task, set()) & logged) - receipt.metrics.keys()
        logged.update(receipt.metrics)
        if lacking and self.progress.plan.study.divergence is None and not receipt.observation.stopped:
            return f"it exited with status 0 but never logged `{min(lacking)}`, which its other seeds did"
        return None

    def permits(self, task: Task, *, stalled: bool) -> bool:
        gates, conditions, sealed = (
            self.holds.gates(task),
            self.holds.conditions(task),
            bool(self.holds.seals[task]),
        )
        if stalled and not sealed and any(task in tasks for tasks in self.holds.feeds.values()):
            gates = [name for name in gates if self._failed_under(name)]  # Gates that wait for each other.
        hold = (*gates, *conditions, sealed)
        if hold == (False,) or hold in self._granted:
            return True
        stated = [*conditions, *(self.progress.snapshot.analysis.gates[name] for name in gates)]
        if (sealed and (self.pilot or not self._done(self.holds.open))) or not self._settled(stated):
            return False
        reading = self._judge()
        if self._void or not all(reading.condition(each, early=True).passed for each in conditions):
            return False
        self._granted.add(hold)  # Each of its gates has passed, or waits for what is behind this very seal.
        return True

    def _failed_under(self, gate: str) -> bool:
        return any(self.progress.failure(other) for other in self.holds.feeds[gate])

    def _settled(self, stated: list[Stated]) -> bool:
        waiting = {
            task for each in stated for task in self.holds.reads[each] if task not in self.progress.done
        }
        return not waiting or (
            waiting <= self.holds.sealed | self.holds.conditional and waiting <= self._judge().withheld
        )

    def _done(self, tasks: list[Task]) -> bool:
        return all(task in self.progress.done for task in reversed(tasks))

    def _judge(self) -> Reading:
        if self._reading is None or self._judged != len(self.progress.done):
            began, self._judged = time.monotonic(), len(self.progress.done)
            self._reading = reading = Reading(self.progress, pilot=self.pilot)
            self._void = bool(breaches(reading))
            if not self._void:
                reading.check_logged()
                self._void = any(reproductions(null_arms(reading)))
            self._due = time.monotonic() + 9 * (time.monotonic() - began)
        return self._reading
