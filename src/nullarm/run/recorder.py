"""Writes into the journal what became of each job, and each opening of a sealed input."""

import os
import shutil
import time
from pathlib import Path

from nullarm.errors import ChangedError
from nullarm.record.addresses import address_of, path_of
from nullarm.record.history import History
from nullarm.record.progress import Progress
from nullarm.record.receipt import OUT, RECEIPT, Result
from nullarm.record.snapshot import copy_of
from nullarm.run.job import Job, Outcome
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
        """Raises `ChangedError`, and keeps nothing, if code or an input was not the registered one."""
        store, name = self.history.store, Path(job.folder).relative_to(self.history.store.folder).as_posix()
        for address in outcome.broke_seals:
            digest = self.frozen.files[address]
            early = digest not in self._unsealed or task not in self.progress.snapshot.holds.sealed
            self.history.append("open", input=address, digest=digest, task=task.id, early=early)
        result = Result.read(store.folder, name) if outcome.status == "done" else None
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


def recover(history: History) -> None:
    """After a crash: record the work that had committed, and remove what had not."""
    store = history.store
    for name in sorted(history.unrecorded()):
        result = Result.read(store.folder, name) if (store.folder / name / RECEIPT).exists() else None
        if result is None or result.faults(store.hasher):
            shutil.rmtree(store.folder / name, ignore_errors=True)
            continue
        receipt = result.receipt
        for address in receipt.broke_seals if history.current else ():
            digest = history.versions[-1].frozen.files.get(address, "")
            history.append("open", input=address, digest=digest, task=receipt.task, early=True)
        common = {"task": receipt.task, "key": receipt.key, "written": receipt.observation.written}
        history.append("result", **common, folder=name, receipt=result.hash)
    history.journal.sync()
