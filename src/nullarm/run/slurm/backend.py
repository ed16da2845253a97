"""Submits ready work as job arrays, and waits for it or leaves a follow-up job to do so."""

import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from nullarm.errors import InputError, NullarmError, WorkError
from nullarm.record.files import sha256
from nullarm.record.store import Store
from nullarm.run.backend import Backend
from nullarm.run.events import Event, Listener
from nullarm.run.job import Job, Outcome
from nullarm.run.slurm import client, node, submission
from nullarm.run.slurm.spool import Spool
from nullarm.study.schema import Resources

_LARGEST_ARRAY = 1000  # Slurm's default limit is 1,001.
_LIMIT = re.compile("limit|policy|array", re.IGNORECASE)
_LOOK = 1.0  # Seconds between looks at the spool.
_LONGEST_PAUSE = 60.0  # Between questions to Slurm, which grow rarer while no job answers.


def job_name(store: Store) -> str:
    return f"nullarm-{_identity(store)}"


def _identity(store: Store) -> str:
    return sha256(bytes(store.folder))[:8]


class SlurmBackend(Backend):
    """Whoever leaves with jobs in flight queues `follow_up`, to run on a node once they have all ended."""

    queues = True

    def __init__(
        self,
        jobs: int | None,
        resources: Resources,
        store: Store,
        listener: Listener,
        *,
        detach: bool,
        follow_up: Callable[[], None],
    ) -> None:
        self.slots = min(jobs or _LARGEST_ARRAY, _LARGEST_ARRAY)
        self._name, self._threads = job_name(store), resources.threads
        self._options = submission.options(resources)
        self._listener, self._detach, self._follow_up = listener, detach, follow_up
        self._spool = Spool(store)
        self.inherited = self._spool.jobs
        self._follow_ups = self._spool.folder / f"follow-up-{_identity(store)}"
        self._new: list[Job] = []
        self._ended: dict[str, Outcome] = {}
        self._stopped = False

    def __enter__(self) -> "SlurmBackend":
        """This command takes over from an earlier one's follow-up."""
        if self._follow_ups.exists():
            ours = [job for job in client.queue() if job.batch == self._follow_ups.name]
            self._cancel(ours)
            if not ours:
                shutil.rmtree(self._follow_ups, ignore_errors=True)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not self._spool.jobs:
            return
        then = "`nullarm run --backend slurm` goes on from there"
        if kind in (None, KeyboardInterrupt):
            try:
                then = f"Job {self._queue_follow_up()} then collects them, and goes on with the study"
            except NullarmError as error:
                then = f"No follow-up job could be queued ({error}), so {then}"
        self._note(
            f"{len(self._spool.jobs)} jobs go on in Slurm. {then}. `nullarm status` shows how far they "
            f"are, and `scancel --name {self._name}` stops them."
        )

    def submit(self, job: Job) -> None:
        self._new.append(job)

    def withdraw(self) -> None:
        self._ended |= {job.folder: Outcome("withdrawn") for job in self._new}
        self._new = []
        if not self._stopped:
            self._stopped = True
            with suppress(WorkError):  # Then they run, which loses nothing.
                self._collect()
                self._cancel(self._spool.queued)
                self._collect(withdrawn=True)

    def wait(self) -> dict[str, Outcome]:
        self._flush()
        news = asked = time.monotonic()
        answers = 0
        while not (self._ended or self._detach):
            time.sleep(_LOOK)
            if answers != (answers := self._spool.answers()):
                news = time.monotonic()
            if time.monotonic() - asked >= min(_LOOK + (time.monotonic() - news) / 5, _LONGEST_PAUSE):
                try:
                    self._collect()
                except WorkError as error:
                    self._note(f"Still waiting, although {error.__context__}")
                    time.sleep(_LONGEST_PAUSE)
                asked = time.monotonic()
        ended, self._ended = self._ended, {}
        return ended

    def _flush(self) -> None:
        if not self._new:
            return
        tickets, self._new = self._spool.add(self._new), []
        calls: list[Callable[[], None]] = [partial(node.serve, str(each), self._threads) for each in tickets]
        try:
            array = submission.submit(tickets[0].parent, self._name, self._options, calls)
        except InputError as error:
            cause = (
                f"Slurm refused it: {error}. Mend `resources.slurm`"
                + ", or submit fewer at once with `--jobs`" * bool(_LIMIT.search(str(error)))
            )
            self._ended |= {job.folder: Outcome("unfit", cause) for job in self._spool.remove(tickets)}
        else:
            self._note(f"Slurm: submitted {len(tickets)} as job {array}.")

    def _collect(self, *, withdrawn: bool = False) -> None:
        for job, outcome in self._spool.collect():
            unstarted = withdrawn and outcome.status == "failed" and not os.path.exists(job.folder)
            self._ended[job.folder] = Outcome("withdrawn") if unstarted else outcome

    def _cancel(self, jobs: list[client.Queued]) -> None:
        if pending := [job.id for job in jobs if job.pending]:
            with suppress(WorkError):  # One has started or ended meanwhile.
                client.call("scancel", "--state=PENDING", *pending)

    def _queue_follow_up(self) -> str:
        batches = os.listdir(self._spool.folder)
        arrays = {job.array for job in client.queue() if job.batch in batches}
        options = submission.for_a_follow_up(self._options, arrays)
        return submission.submit(self._follow_ups, self._name, options, [self._follow_up])

    def _note(self, text: str) -> None:
        self._listener(Event("note", detail=text))
