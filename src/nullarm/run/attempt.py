"""One job from start to commit: check what it is given, witness it, and write its receipt."""

import json
import math
import os
import shutil
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from nullarm.probe.merge import collect
from nullarm.probe.observation import Observation, Watch
from nullarm.record import meaning
from nullarm.record.addresses import address_of, is_own
from nullarm.record.files import Hasher, walk
from nullarm.record.receipt import LOG, OUT, Receipt
from nullarm.run import metrics, resuming
from nullarm.run.function import RETURNED
from nullarm.run.job import SCRATCH, Job, Outcome
from nullarm.run.process import Runner

_SEEN = "seen"
_LARGEST_COPY = 256 << 20  # An evaluation sees larger files of its run through links.
_HEADROOM = bytes(32 << 10)


class Attempt:
    def __init__(self, job: Job, hasher: Hasher) -> None:
        self.job = job
        self.hasher = hasher
        self.folder = Path(job.folder)
        self.out, self.log, self.scratch = self.folder / OUT, self.folder / LOG, self.folder / SCRATCH
        self.receipt = Receipt(**job.receipt, started=datetime.now(UTC).isoformat(timespec="seconds"))
        self._lent: dict[Path, tuple[int, int]] = {}

    def run(self, runner: Runner) -> Outcome:
        if changed := self._changed():
            return Outcome("changed", changed)
        earlier, may_resume = self._set_aside(), self.out.is_dir() and any(self.out.iterdir())
        watch = self._prepare()
        began, clock = time.time_ns(), time.perf_counter()
        cause = runner.run(self.job, watch, self.log)
        self.receipt.seconds = round(time.perf_counter() - clock, 3)
        # On a full disk, work may lose its outputs and the probe its notes, and still exit with 0.
        (self.scratch / "headroom").write_bytes(_HEADROOM)
        seen = self.receipt.observation = collect(watch)
        resuming.join(seen, [collect(replace(watch, directory=str(part))) for part in earlier])
        if may_resume:
            resuming.forget_whole_run(seen)
        self.receipt.broke_seals = [self.job.sealed[name] for name in seen.opened if name in self.job.sealed]
        cause = None if seen.stopped else cause or seen.crashed or self._gather_metrics(seen)
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.job.scrub_log()
        if changed := self._changed() or self._note_found(seen, began):
            return Outcome("changed", changed, self.receipt.broke_seals)
        if cause is None:
            self.receipt.commit(self.folder, self.hasher)
        return Outcome("failed" if cause else "done", cause or "", self.receipt.broke_seals, seen.written)

    def _changed(self) -> str | None:
        for exact, hashes in ((True, self.job.exact), (False, self.job.code)):
            for path, digest in hashes.items():
                if meaning.digest(Path(path), self.hasher, exact=exact) != digest:
                    return path
        return None

    def _set_aside(self) -> list[Path]:
        """What the probe saw before each pre-emption."""
        if not self.out.exists():
            return []
        earlier = sorted(self.scratch.glob(f"{_SEEN}-*"))
        earlier.append(self.scratch / f"{_SEEN}-{len(earlier)}")
        (self.scratch / _SEEN).mkdir(parents=True, exist_ok=True)
        (self.scratch / _SEEN).rename(earlier[-1])
        if (self.scratch / RETURNED).exists():  # The function returned early, and its metrics were written.
            (self.scratch / RETURNED).unlink()
            (self.out / metrics.METRICS).unlink(missing_ok=True)
        self.receipt.resumed = len(earlier)
        return earlier

    def _prepare(self) -> Watch:
        job, seen = self.job, self.scratch / _SEEN
        seen.mkdir(parents=True, exist_ok=True)
        self.out.mkdir(exist_ok=True)
        for link, target in job.links.items():
            Path(link).parent.mkdir(parents=True, exist_ok=True)
            Path(link).unlink(missing_ok=True)
            os.symlink(target, link)
        for name, path in walk(Path(job.start_from)) if job.start_from else ():
            (lent := self.out / name).parent.mkdir(parents=True, exist_ok=True)
            lent.unlink(missing_ok=True)
            if path.stat().st_size > _LARGEST_COPY:
                lent.symlink_to(path)
            else:
                shutil.copy2(path, lent)
            self._lent[lent] = _stamp(lent)
        return Watch(str(seen), job.root, str(self.out), job.inputs, job.withheld, job.stop_after)

    def _gather_metrics(self, seen: Observation) -> str | None:
        """Returns why they could not be read, if so."""
        if not self.out.is_dir():
            return "it removed its `{out}` folder"
        for path, stamp in self._lent.items():
            if os.path.lexists(path) and _stamp(path) == stamp:
                path.unlink()
        logged: dict[str, float] = {}
        if self.job.function:
            if not (self.scratch / RETURNED).exists():
                return "its process ended before the function returned"
            returned = json.loads((self.scratch / RETURNED).read_text())
            logged, self.receipt.settings_read = returned["metrics"], returned["read"]
        try:
            found = (
                {name: float(value) for name, value in seen.metrics.items()} | metrics.read(self.out) | logged
            )
        except ValueError as error:
            return str(error)
        self.receipt.metrics = {name: v if math.isfinite(v) else str(v) for name, v in found.items()}
        return None

    def _note_found(self, seen: Observation, began: int) -> str | None:
        """Hash what the work read that the study does not name. Returns code that changed meanwhile."""
        root = Path(self.job.root)
        for name in [*seen.imported, *(name for name in seen.read if name not in seen.written)]:
            path = Path(os.path.normpath(root / name))
            named = str(path) in self.job.code or str(path) in self.job.exact
            if named or name in seen.written or not (path.is_file() and is_own(path)):
                continue
            if any(
                path.is_relative_to(folder) for folder in (str(self.folder.parent), *self.job.inputs.values())
            ):
                continue
            if path.stat().st_mtime_ns < began:
                self.receipt.found[address_of(path, root)] = (
                    meaning.digest(path, self.hasher, exact=False) or ""
                )
            elif name in seen.imported and path.stat().st_mtime_ns < time.time_ns():
                return str(path)
        for name in self.job.addresses.keys() & set(seen.opened):
            digest = self.hasher.content(Path(self.job.withheld[name]))
            self.receipt.found[self.job.addresses[name]] = digest or ""
        return None


def _stamp(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_ino, status.st_mtime_ns
