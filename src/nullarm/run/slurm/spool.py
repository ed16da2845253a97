"""The jobs that went to Slurm and are not yet in the journal: a folder an array, and a ticket a job."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nullarm.errors import WorkError, check_format
from nullarm.record.files import write_atomic
from nullarm.record.receipt import LOG, RECEIPT
from nullarm.record.store import Store
from nullarm.run.job import Job, Outcome
from nullarm.run.slurm import client

FORMAT = 1
_TICKET = ".ticket"
_OUTCOME = ".outcome"
_SLURMS_LOG = re.compile(r"(?P<job>\d+(?:_(?P<index>\d+))?)_0_log\.out")
_CAUSES = {
    "DUE TO TIME LIMIT": "reached its time limit. Raise `resources.slurm.time`",
    "DUE TO PREEMPTION": "was pre-empted, and the cluster did not queue it again",
    "DUE TO NODE FAILURE": "lost its node",
    "oom-kill": "ran out of memory. Raise `resources.slurm.mem`",
    "oom_kill": "ran out of memory. Raise `resources.slurm.mem`",
    "CANCELLED AT": "was cancelled",
}


def folder_of(store: Store) -> Path:
    return store.local / "slurm"


def tickets_of(store: Store) -> list[Path]:
    return sorted(folder_of(store).glob(f"*/*{_TICKET}"))


def submitted_keys(store: Store) -> set[str]:
    """For a reader without the lock, who may be another user, and from under whom tickets may go."""
    keys = set()
    for ticket in tickets_of(store):
        with suppress(OSError):
            keys.add(read(ticket).receipt["key"])
    return keys


def read(ticket: Path) -> Job:
    fields = json.loads(ticket.read_bytes())
    check_format(ticket, fields.pop("format"), FORMAT)
    return Job(**fields)


def answer(ticket: Path, outcome: Outcome | None) -> None:
    """None takes back the answer of an earlier start."""
    if outcome is None:
        ticket.with_suffix(_OUTCOME).unlink(missing_ok=True)
    else:
        write_atomic(ticket.with_suffix(_OUTCOME), json.dumps(vars(outcome)).encode())


class Spool:
    """Only the holder of the store's lock makes one."""

    def __init__(self, store: Store) -> None:
        self.folder = folder_of(store)
        self._jobs = {ticket: read(ticket) for ticket in tickets_of(store)}
        self.queued: list[client.Queued] = []  # Those of its jobs that Slurm had at the last `collect`.

    @property
    def jobs(self) -> list[Job]:
        return list(self._jobs.values())

    def add(self, jobs: Sequence[Job]) -> list[Path]:
        """Before they are submitted, so that no crash can lose sight of them."""
        batch = self.folder / uuid.uuid4().hex[:12]
        batch.mkdir(parents=True)
        tickets = [batch / f"{index}{_TICKET}" for index in range(len(jobs))]
        for ticket, job in zip(tickets, jobs, strict=True):
            data = json.dumps({"format": FORMAT} | vars(job)).encode()
            write_atomic(ticket, data, durable=False, mode=0o600)  # It may hold the study's credentials.
            self._jobs[ticket] = job
        return tickets

    def remove(self, tickets: Sequence[Path]) -> list[Job]:
        """A job that starts without its ticket does nothing."""
        for ticket in tickets:
            ticket.unlink(missing_ok=True)
        jobs = [self._jobs.pop(ticket) for ticket in tickets]
        for batch in {ticket.parent for ticket in tickets} - {ticket.parent for ticket in self._jobs}:
            shutil.rmtree(batch, ignore_errors=True)
        return jobs

    def answers(self) -> int:
        """How many jobs are about to leave the queue. This asks nothing of Slurm."""
        names = self._listed()
        return sum(ticket.with_suffix(_OUTCOME).name in names[ticket.parent] for ticket in self._jobs)

    def collect(self) -> list[tuple[Job, Outcome]]:
        """Take out the jobs that have left the queue. Until then, Slurm may yet start one again."""
        if not self._jobs:
            return []
        try:
            queue = {(each.batch, each.index): each for each in client.queue()}
        except WorkError as error:
            raise WorkError(
                f"{len(self._jobs)} jobs of this study went to Slurm, and {error} Run this where Slurm "
                f"answers. If those jobs have all ended, you can delete {self.folder} instead."
            ) from None
        places = {ticket: (ticket.parent.name, int(ticket.stem)) for ticket in self._jobs}
        self.queued = [queue[place] for place in places.values() if place in queue]
        ended, names = [ticket for ticket, place in places.items() if place not in queue], self._listed()
        outcomes = [self._outcome(ticket, names[ticket.parent]) for ticket in ended]
        return list(zip(self.remove(ended), outcomes, strict=True))

    def _listed(self) -> dict[Path, set[str]]:
        """Listing a folder makes NFS look again, where asking for one file may not."""
        return {batch: set(os.listdir(batch)) for batch in {ticket.parent for ticket in self._jobs}}

    def _outcome(self, ticket: Path, names: set[str]) -> Outcome:
        if (answered := ticket.with_suffix(_OUTCOME)).name in names:
            return Outcome(**json.loads(answered.read_bytes()))
        if Path(
            self._jobs[ticket].folder, RECEIPT
        ).exists():  # It was ended between committing and answering.
            return Outcome("done")
        if not any(name.endswith("_submission.sh") for name in names):
            return Outcome("withdrawn")  # The command was killed before it had submitted them.
        logs = (found for found in map(_SLURMS_LOG.fullmatch, names) if found)
        if (log := next((each for each in logs if (each["index"] or "0") == ticket.stem), None)) is None:
            return Outcome(
                "failed",
                "its Slurm job was cancelled before it started, or ran on a node that cannot see the store",
            )
        lines = (ticket.parent / log[0]).read_text(errors="replace").splitlines()
        said = "\n".join(line for line in lines if not line.startswith("submitit "))
        with suppress(OSError):
            (folder := Path(self._jobs[ticket].folder)).mkdir(parents=True, exist_ok=True)
            with (folder / LOG).open("a") as output:
                output.write(f"\n{said}\n")
        last = said.rpartition("DUE TO JOB REQUEUE")[2]
        cause = next((cause for sign, cause in _CAUSES.items() if sign in last), "ended without a result")
        return Outcome("failed", f"its Slurm job {log['job']} {cause}")
