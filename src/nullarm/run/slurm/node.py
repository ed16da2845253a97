"""What one task of a job array does on its node."""

import os
import signal
from contextlib import closing
from pathlib import Path

from nullarm.record.receipt import RECEIPT
from nullarm.run import machine
from nullarm.run.job import Job, Outcome
from nullarm.run.slot import Slot
from nullarm.run.slurm import client, spool


def serve(path: str, threads: int | None) -> None:
    """A job that Slurm is ending gives no answer, unless it finished: it may be about to start again."""
    import submitit

    ticket, name, ending = Path(path), submitit.JobEnvironment().job_id, []
    signal.signal(signal.SIGTERM, lambda *_: ending.append(True))
    # Some clusters warn of a pre-emption, and then cancel the job unless it queues itself again.
    signal.signal(signal.SIGUSR2, lambda *_: client.call("scontrol", "requeue", name))
    if not ticket.exists():
        return
    spool.answer(ticket, None)
    job = spool.read(ticket)
    job.receipt["place"], job.resumable = f"slurm job {name}", True
    outcome = _run(job, threads)
    if outcome.status == "done" or not ending:
        spool.answer(ticket, outcome)


def _run(job: Job, threads: int | None) -> Outcome:
    if Path(job.folder, RECEIPT).exists():
        return Outcome("done")
    if unshared := job.unseen():
        return Outcome("unfit", f"Slurm's node {os.environ['SLURMD_NODENAME']} {unshared}")
    share = machine.thread_variables(threads, int(os.environ["SLURM_CPUS_ON_NODE"]))
    with closing(Slot()) as slot:
        return slot.start(job, machine.base_environment() | share).outcome()
