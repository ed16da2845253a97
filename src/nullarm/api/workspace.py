"""A study file, its folder and its store: where every command starts."""

import os
from contextlib import suppress
from pathlib import Path

from nullarm.errors import ChangedError, InputError, WorkError, some
from nullarm.record import frozen
from nullarm.record.files import write_atomic
from nullarm.record.freeze import Freezer
from nullarm.record.history import History, Version
from nullarm.record.progress import Progress
from nullarm.record.snapshot import Snapshot
from nullarm.record.store import SUFFIX, BusyError, Store
from nullarm.run.recorder import recover
from nullarm.run.slurm.spool import tickets_of
from nullarm.study import STUDY_FILE
from nullarm.study.load import parse
from nullarm.study.schema import Study
from nullarm.study.source import Source, read_text

PathLike = str | os.PathLike[str]


class Workspace:
    """`study` is the file, or a folder that holds `study.yaml`."""

    def __init__(self, study: PathLike, store: PathLike | None = None) -> None:
        if Path(study).suffix == SUFFIX and Path(study).is_dir():
            raise InputError(
                f"{study} is a store. Give the study's file, which belongs beside it with its code."
            )
        given = Path(study) / STUDY_FILE if Path(study).is_dir() else Path(study)
        self.root = given.absolute().parent.resolve()
        self.source = Source(read_text(given), str(given))
        self.study = parse(self.source)
        self.file = self.root / given.name
        self.store = Store.of(self.file, None if store is None else Path(store))

    def collected(self) -> History:
        """The history, with what Slurm has finished meanwhile, unless this cannot or need not record that."""
        if tickets_of(self.store):
            with suppress(BusyError, PermissionError, WorkError), self.store.writing():
                recover(History(self.store))
        return History(self.store)

    def snapshot(self, history: History, *, study: Study | None = None, lenient: bool = False) -> Snapshot:
        return Freezer(self.root, self.source, history, lenient=lenient).freeze(study or self.study)

    def registered(self, history: History) -> Version:
        if history.current is None:
            raise InputError(
                f"{self.source.name} is not registered yet. `nullarm run` or `register` does that."
            )
        return history.current

    def changes(self, history: History, snapshot: Snapshot) -> list[str]:
        """What differs from the registered version. Rows that fill the gaps in a results file do not."""
        version = self.registered(history)
        new = snapshot.frozen
        if new.rows != version.frozen.rows and _only_fills_gaps(history, version, snapshot):
            new = new.model_copy(update={"rows": version.frozen.rows})
        return frozen.changes(version.frozen, new, history.found)

    def progress(self, history: History, snapshot: Snapshot) -> Progress:
        """Refuses a study that is not as it was registered or last amended."""
        if changed := self.changes(history, snapshot):
            self.store.check_own()
            raise ChangedError(
                f"Changed since the study was registered: {some(changed, 12)}. Undo that, or accept it with "
                f'`nullarm amend {self.source.name} --why "..."`; '
                "add `--dry-run` to see the diff and what would rerun."
            )
        return Progress(snapshot, self.registered(history), history)

    def register(self, history: History, snapshot: Snapshot) -> Progress:
        """Register the study if it is not yet. The caller holds the store's lock."""
        if history.current is None:
            if snapshot.rows is not None:  # Refuse a file that cannot be judged before anything is stored.
                _lacks_rows(Progress(snapshot, Version(snapshot.frozen), history), strict=True)
            # git must not convert the line ends of what is hashed.
            write_atomic(self.store.folder / ".gitattributes", b"* -text\n", durable=False)
            history.append("register", frozen=snapshot.keep(self.store))
        progress = self.progress(history, snapshot)
        if snapshot.frozen.rows != progress.version.frozen.rows:
            _lacks_rows(progress, strict=True)
            history.append("import", frozen=snapshot.keep(self.store))
            progress.version = self.registered(history)
        self.store.remember()
        return progress


def _lacks_rows(progress: Progress, *, strict: bool) -> bool:
    from nullarm.report.imported import missing_rows  # Only a results file needs the rules this early.
    from nullarm.report.reading import Reading

    return bool(missing_rows(Reading(progress), strict=strict))


def _only_fills_gaps(history: History, version: Version, snapshot: Snapshot) -> bool:
    if version.frozen.rows is None:
        return True
    before = Progress(Snapshot.stored(version.frozen, history.store), version, history)
    same_plan = version.frozen.listing == snapshot.frozen.listing
    rows, arms = before.snapshot.rows or {}, before.plan.arms.values()
    # A row under a mistyped arm or seed never counted, so mending it only adds one.
    counted = {a.name: {s: rows[a.name][s] for s in a.seeds if s in rows.get(a.name, ())} for a in arms}
    unaltered = not frozen.rows_altered(counted, snapshot.rows)
    return same_plan and unaltered and _lacks_rows(before, strict=False)
