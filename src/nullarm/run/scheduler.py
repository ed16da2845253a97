"""Launches each task once its needs are met and the referee lets it, until none is left or told to stop."""

import heapq
from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol

from nullarm.errors import NullarmError
from nullarm.run.events import Event, Listener
from nullarm.run.job import Job, Outcome
from nullarm.run.launch import Launcher
from nullarm.run.recorder import Recorder
from nullarm.study.task import Task


class Backend(Protocol):
    slots: int

    def submit(self, job: Job) -> Future[Outcome]: ...


class Referee(Protocol):
    def permits(self, task: Task, *, stalled: bool) -> bool:
        """Whether its gates and conditions hold. `stalled` says that nothing else can run."""

    def stops(self) -> bool:
        """Whether the study is already void."""


class Scheduler:
    def __init__(
        self,
        launcher: Launcher,
        backend: Backend,
        referee: Referee,
        listener: Listener,
        tasks: Collection[Task],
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
        self._ready = [turn for turn, task in enumerate(self._order) if not self._unmet[task]]
        self._held: list[Task] = []
        self._released: set[Task] = set()
        self._twins: dict[str, list[Task]] = {}  # By key: the same work as a task that was launched.
        self._running: dict[Future[Outcome], tuple[Task, Job]] = {}
        self._error: NullarmError | None = None
        self._stopped = False

    def run(self) -> None:
        """Work in flight is never thrown away: an error is raised once it has been recorded."""
        self.listener(Event("planned", total=len(self._order)))
        self._stopped = self.referee.stops()
        while True:
            try:
                self._fill()
                if not self._running:
                    break
                finished = wait(self._running, return_when=FIRST_COMPLETED).done
                for future in sorted(finished, key=lambda future: self._turn[self._running[future][0]]):
                    self._finish(*self._running.pop(future), future.result())
                self._stopped = self._stopped or self.referee.stops()
            except NullarmError as error:
                self._error, self._stopped = self._error or error, True
        self.progress.history.journal.sync()
        self.progress.reconsider()
        if self._error:
            raise self._error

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
            self._running[self.backend.submit(job)] = (task, job)
            self.listener(Event("started", task.title))

    def _finish(self, task: Task, job: Job, outcome: Outcome) -> None:
        self.recorder.finished(task, job, outcome)
        if (result := self.progress.done.get(task)) is None:
            self.listener(Event("failed", task.title, detail=self.progress.describe_failure(task)))
            return
        self.listener(Event("finished", task.title, seconds=result.receipt.seconds))
        self._pass_on(task)
        for twin in self._twins.pop(self.progress.keys[task]):
            heapq.heappush(self._ready, self._turn[twin])

    def _pass_on(self, task: Task) -> None:
        if self.progress.done[task].receipt.observation.stopped:
            return
        for other in self._downstream.get(task, ()):
            self._unmet[other] -= 1
            if not self._unmet[other]:
                heapq.heappush(self._ready, self._turn[other])
