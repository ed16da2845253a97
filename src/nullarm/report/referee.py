"""Judges a study while it runs, so that nothing is launched past a broken rule, a gate or a seal."""

import time

from nullarm.record.progress import Progress
from nullarm.report.reading import Reading
from nullarm.report.validity import breaches, null_arms, reproductions
from nullarm.study.analysis import Stated
from nullarm.study.task import Task

_ALWAYS_BELOW = 24  # Finished tasks. Beyond it, judging takes at most a tenth of the time.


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

    def stops(self) -> bool:
        if len(self.progress.done) < _ALWAYS_BELOW or time.monotonic() >= self._due:
            self._judge()
        return self._void

    def permits(self, task: Task, *, stalled: bool) -> bool:
        holds, analysis = self.holds, self.progress.snapshot.analysis
        names, conditions, sealed = holds.gates(task), holds.conditions(task), bool(holds.seals[task])
        if stalled and not sealed and any(task in tasks for tasks in holds.feeds.values()):
            names = [name for name in names if self._failed_under(name)]  # Gates that wait for each other.
        hold = (*names, *conditions, sealed)
        if hold == (False,) or hold in self._granted:
            return True
        gates = [analysis.gates[name] for name in names]
        if (sealed and (self.pilot or not self._done(holds.open))) or not self._settled(conditions + gates):
            return False
        reading = self._judge()
        # A gate on withheld work is never read, and a seal cannot wait for a gate on what is behind it.
        binding = [gate for gate in gates if not sealed and reading.withheld.isdisjoint(holds.reads[gate])]
        if self._void or not all(reading.condition(each, early=True).passed for each in conditions + binding):
            return False
        self._granted.add(hold)
        return True

    def _failed_under(self, gate: str) -> bool:
        return any(self.progress.failure(other) for other in self.holds.feeds[gate])

    def _settled(self, stated: list[Stated]) -> bool:
        """Whether all that these read is done, or is never going to be."""
        waiting = set[Task]().union(*(self.holds.reads[each] for each in stated)) - self.progress.done.keys()
        may_be_withheld = waiting <= self.holds.sealed | self.holds.conditional
        return not waiting or (may_be_withheld and waiting <= self._judge().withheld)

    def _done(self, tasks: list[Task]) -> bool:
        return all(task in self.progress.done for task in reversed(tasks))

    def _judge(self) -> Reading:
        if self._reading is None or self._judged != len(self.progress.done):
            began, self._judged = time.monotonic(), len(self.progress.done)
            self._reading = reading = Reading(self.progress, pilot=self.pilot)
            self._void = bool(breaches(reading))
            if not self._void:
                reading.measures.check_logged(final=False)
                self._void = any(reproductions(null_arms(reading)))
            self._due = time.monotonic() + 9 * (time.monotonic() - began)
        return self._reading
