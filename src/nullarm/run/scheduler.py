"""Launches each task once its needs are met and the referee lets it, until none is left or told to stop."""

import heapq
from collections import Counter
from collections.abc import Collection
from typing import Protocol

from nullarm.errors import NullarmError
from nullarm.run.backend import Backend
from nullarm.run.events import Event, Listener
from nullarm.run.job import Job, Outcome
from nullarm.run.launch import Launcher
from nullarm.run.recorder import Recorder
from nullarm.study.task import Task

RETRIES = 2  # Of work whose worker was lost. Work that fails by itself is not tried again.


class Referee(Protocol):
    def permits(self, task: Task, *, stalled: bool) -> bool:
        """Whether its gates and conditions hold. `stalled` says that nothing else can run."""

    def stops(self) -> bool:
        """Whether the study is already void."""


class Scheduler:
    """`tried` holds the keys of work that is not to be launched again."""

    def __init__(
        self,
        launcher: Launcher,
        backend: Backend,
        referee: Referee,
        listener: Listener,
        tasks: Collection[Task],
        tried: Collection[str] = (),
    ) -> None:
        self.launcher = launcher
        self.progress = launcher.progress
        self.recorder = Recorder(self.progress, launcher.root)
        self.backend = backend
        self.referee = referee
        self.listener = listener
        self._order = [
            task for task in self.progress.plan.tasks if task in tasks and task not in self.progress.done
        ]
        self._turn = {task: turn for turn, task in enumerate(self._order)}
        self._unmet = {
            task: sum(other not in self.progress.done for other in task.upstream) for task in self._order
        }
        self._downstream: dict[Task, list[Task]] = {}
        for task in self._order:
            for other in task.upstream:
                self._downstream.setdefault(other, []).append(task)
        self._ready: list[int] = []
        self._held: list[Task] = []
        self._released: set[Task] = set()
        self._twins: dict[str, list[Task]] = {key: [] for key in tried}  # The same work as was launched.
        self._running: dict[str, tuple[Task, Job]] = {}  # By folder.
        self._losses: Counter[Task] = Counter()
        self._error: NullarmError | None = None
        self._stopped = False
        inherited = {job.receipt["key"]: job for job in backend.inherited}
        for task in (task for task in self._order if not self._unmet[task]):
            if job := inherited.pop(self.progress.keys.get(task), None):
                self._twins[job.receipt["key"]], self._running[job.folder] = [], (task, job)
            else:
                self._ready.append(self._turn[task])

    def run(self) -> None:
        """Work in flight is never thrown away: an error is raised once it has been recorded."""
        self.listener(Event("planned", total=len(self._order)))
        self._stopped = self.referee.stops()
        ended: list[tuple[Task, Job, Outcome]] = []
        while True:
            try:
                if ended:
                    self._finish(*ended.pop())
                    self._stopped = self._stopped or (not ended and self.referee.stops())
                    continue
                self._fill()
            except NullarmError as error:
                self._error, self._stopped = self._error or error, True
                continue
            if not (ended := self._wait()):
                break
        self.progress.history.journal.sync()
        self.progress.reconsider()
        if self._error:
            raise self._error

    def _wait(self) -> list[tuple[Task, Job, Outcome]]:
        """What has ended, with the earliest turn last. Nothing, once there is nothing to wait for."""
        if self._stopped:
            self.backend.withdraw()
        while self._running and (outcomes := self.backend.wait()):
            ended = [(*self._running.pop(f), outcomes[f]) for f in outcomes if f in self._running]
            if ended:
                return sorted(ended, key=lambda each: -self._turn[each[0]])
        return []

    def _fill(self) -> None:
        stalled = False
        while not self._stopped and len(self._running) < self.backend.slots:
            if self._ready:
                self._consider(self._order[heapq.heappop(self._ready)])
                continue
            allowed = [task for task in self._held if self.referee.permits(task, stalled=stalled)]
            if not allowed and (stalled or self._running):
                return
            self._released.update(allowed)
            self._held = [task for task in self._held if task not in self._released]
            self._ready = sorted(self._turn[task] for task in allowed)
            stalled = not allowed

    def _consider(self, task: Task) -> None:
        if self.progress.resolve(task):
            self.listener(Event("reused", task.title))
            self._pass_on(task)
            self._stopped = self.referee.stops()
        elif task not in self._released and not self.referee.permits(task, stalled=False):
            self._held.append(task)
        elif (key := self.progress.keys[task]) in self._twins:
            self._twins[key].append(task)
        else:
            job = self.launcher.job(task, self.progress.history.store.new_folder(task.id))
            self._twins[key] = []
            self.recorder.launched(task)
            self.backend.submit(job)
            self._running[job.folder] = (task, job)
            if not (self.backend.queues or self._losses[task]):
                self.listener(Event("started", task.title))

    def _finish(self, task: Task, job: Job, outcome: Outcome) -> None:
        if outcome.status == "withdrawn":
            return
        self.recorder.finished(task, job, outcome)
        again = []
        if (result := self.progress.done.get(task)) is not None:
            self.listener(Event("finished", task.title, seconds=result.receipt.seconds))
            self._pass_on(task)
        elif outcome.status == "lost" and self._losses[task] < RETRIES:
            self._losses[task] += 1
            self.listener(Event("note", task.title, detail=f"{task.title}: {outcome.cause}. Trying again."))
            again = [task]
        else:
            self.listener(Event("failed", task.title, detail=self.progress.describe_failure(task)))
            return
        for other in [*again, *self._twins.pop(self.progress.keys[task])]:
            heapq.heappush(self._ready, self._turn[other])

    def _pass_on(self, task: Task) -> None:
        if self.progress.done[task].receipt.observation.stopped:
            return
        for other in self._downstream.get(task, ()):
            self._unmet[other] -= 1
            if not self._unmet[other]:
                heapq.heappush(self._ready, self._turn[other])
