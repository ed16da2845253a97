"""Writes into the journal what became of each job, and each opening of a sealed input."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from nullarm.errors import ChangedError, InputError, WorkError
from nullarm.record.addresses import address_of, path_of
from nullarm.record.history import History
from nullarm.record.progress import Progress
from nullarm.record.receipt import OUT, Result
from nullarm.record.snapshot import copy_of
from nullarm.record.store import Store
from nullarm.run.job import SCRATCH, Job, Outcome
from nullarm.run.slurm.spool import Spool
from nullarm.study.task import Task


class Recorder:
    def __init__(self, progress: Progress, root: Path) -> None:
        self.progress = progress
        self.history = progress.history
        self.frozen = progress.snapshot.frozen
        self.root = root
        self._began = time.time()
        self._unsealed = {entry["digest"] for entry in self.history.entries("unseal")}

    def launched(self, task: Task) -> None:
        """Before the work starts, so that no crash can lose an opening."""
        for address in self.progress.snapshot.holds.seals[task]:
            if (digest := self.frozen.files[address]) not in self._unsealed:
                self._unsealed.add(digest)
                self.history.append("unseal", input=address, digest=digest)
            self.history.append("open", input=address, digest=digest, task=task.id, early=False)
        for attempt in self.history.failures.get(self.progress.keys[task], ()):
            shutil.rmtree(self.history.store.folder / attempt["folder"] / OUT, ignore_errors=True)

    def finished(self, task: Task, job: Job, outcome: Outcome) -> None:
        """Raises, and keeps nothing, if code or an input was not the registered one or no work can go on."""
        store, name = self.history.store, self.history.store.name_of(job.folder)
        # A worker may be lost after it has committed and before it has said so.
        result = Result.read(store.folder, name) if outcome.status == "done" else _committed(store, name)
        if result is not None:
            outcome = Outcome("done", "", result.receipt.broke_seals, result.receipt.observation.written)
        elif outcome.status in ("unfit", "halted"):
            shutil.rmtree(job.folder, ignore_errors=True)  # First, as that makes room on a full disk.
        for address in outcome.broke_seals:
            digest = self.frozen.files[address]
            early = digest not in self._unsealed or task not in self.progress.snapshot.holds.sealed
            self.history.append("open", input=address, digest=digest, task=task.id, early=early)
        if outcome.status == "unfit":
            raise InputError(f"{task.title} could not start: {outcome.cause}.")
        if outcome.status == "halted":
            raise WorkError(
                f"{task.title} was cut off: {outcome.cause}. Finished work is kept, and once that is "
                "mended the same command goes on from here."
            )
        written = self._written(task, outcome)
        if changed := outcome.cause if outcome.status == "changed" else self._changed(result, written):
            shutil.rmtree(job.folder, ignore_errors=True)
            raise ChangedError(
                f"{changed} changed while the study was running, so {task.title} does not count. "
                "If you edited "
                "it, restore it or use `nullarm amend`. If the work itself writes it, "
                "write under `{out}` instead."
            )
        common = {"task": task.id, "key": self.progress.keys[task], "folder": name, "written": written}
        if result is None:
            _tidy_up(job)
            self.history.append("failure", **common, cause=outcome.cause)
            return
        self.history.append("result", **common, receipt=result.hash, copies=self._copies(result))
        self.progress.resolve(task)
        self.progress.executed.add(task)

    def _changed(self, result: Result | None, written: list[str]) -> str | None:
        for address, digest in result.receipt.found.items() if result else ():
            known = self.frozen.files.get(address) or self.history.found.get(address, digest)
            if known != digest and address not in self.history.written and address not in written:
                return address
        return None

    def _written(self, task: Task, outcome: Outcome) -> list[str]:
        """What the probe saw written, and any file that the command names and that has since appeared."""
        named = (path_of(m, self.root) for m in task.mentions if m not in self.frozen.closures)
        fresh = (path for path in named if os.path.isfile(path) and path.stat().st_mtime >= self._began)
        appeared = [address_of(path, self.root) for path in fresh]
        return sorted({*outcome.written, *appeared} - self.history.written - self.frozen.files.keys())

    def _copies(self, result: Result) -> dict[str, str]:
        new = result.receipt.found.keys() - self.history.found.keys() - self.frozen.files.keys()
        new = {address for address in new if address.endswith(".py") or not address.startswith("..")}
        copies = {
            address: copy_of(path_of(address, self.root), self.progress.snapshot.secrets) for address in new
        }
        return {
            address: self.history.store.keep(data) for address, data in copies.items() if data is not None
        }


def recover(history: History) -> list[Job]:
    """Record the work that had committed, and remove what had not. Returns the jobs that Slurm still has.

    The caller holds the store's lock.
    """
    store, spool = history.store, Spool(history.store)
    for job, outcome in spool.collect():
        name = store.name_of(job.folder)
        if outcome.status != "withdrawn" and _committed(store, name) is None:
            task, key = job.receipt["task"], job.receipt["key"]
            _note_seals(history, task, outcome.broke_seals)
            _tidy_up(job)
            causes = {
                "changed": f"{outcome.cause} changed after it was submitted",
                "done": "its files changed",
            }
            cause = causes.get(outcome.status, outcome.cause)
            history.append("failure", task=task, key=key, folder=name, written=outcome.written, cause=cause)
    for name in sorted(history.unrecorded() - {store.name_of(job.folder) for job in spool.jobs}):
        if (result := _committed(store, name)) is None:
            shutil.rmtree(store.folder / name, ignore_errors=True)
            continue
        receipt = result.receipt
        _note_seals(history, receipt.task, receipt.broke_seals)
        common = {"task": receipt.task, "key": receipt.key, "written": receipt.observation.written}
        history.append("result", **common, folder=name, receipt=result.hash)
    history.journal.sync()
    return spool.jobs


def _note_seals(history: History, task: str, addresses: list[str]) -> None:
    for address in addresses if history.current else ():
        digest = history.versions[-1].frozen.files.get(address, "")
        history.append("open", input=address, digest=digest, task=task, early=True)


def _committed(store: Store, name: str) -> Result | None:
    """The result in a folder whose worker did not vouch for it, if it is whole."""
    try:
        result = Result.read(store.folder, name)
    except (FileNotFoundError, ValueError):
        return None
    return None if result.faults(store.hasher) else result


def _tidy_up(job: Job) -> None:
    """Do for a failed job what its worker may not have lived to do."""
    shutil.rmtree(Path(job.folder, SCRATCH), ignore_errors=True)
    with suppress(FileNotFoundError):
        job.scrub_log()
