"""The folder in which a study is kept: plain files, relative paths, one writer at a time."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from nullarm.errors import InputError, IntegrityError, RefusedError, WorkError
from nullarm.record.files import NO_ROOM, Hasher, sha256, write_atomic

SUFFIX = ".nullarm"
WORK = "work"
_POINTER = "elsewhere.txt"
_RESERVE = "reserve"
_OWNER = "owner"


class BusyError(RefusedError):
    """Another command holds the store's lock."""


class Store:
    def __init__(self, folder: Path, home: Path | None = None) -> None:
        self.folder = folder
        self.local = folder / ".local"  # What belongs to this machine, and not to the record.
        self.hasher = Hasher(self.local / "hashes")
        self._home = home or folder

    @classmethod
    def of(cls, study: Path, chosen: Path | None = None) -> Self:
        """`study.nullarm` beside the study, or the folder that it points to."""
        home = study.with_suffix(SUFFIX)
        current = _followed(home)
        if chosen is None and not home.exists():
            _check_not_renamed(study)
        folder = current if chosen is None else chosen.resolve()
        registered = (folder / "journal.jsonl").exists()
        if folder != current and (current / "journal.jsonl").exists() and not registered:
            raise InputError(
                f"{study.name} is already kept in {current}. Move that folder to {folder} first."
            )
        if chosen is None and current != home and not current.exists():
            raise InputError(f"The store {current} is gone. Say where it is now with `--store`.")
        strange = folder != home and not registered and folder.exists() and not (folder / ".local").exists()
        if strange and (not folder.is_dir() or set(os.listdir(folder)) - {"pilot"}):
            raise InputError(f"{folder} is neither a store nor an empty folder. Choose another `--store`.")
        store = cls(folder, home)
        if registered and current != home and not current.exists():  # It has been moved here.
            with suppress(OSError):  # Reading needs no pointer.
                store.remember()
        return store

    @property
    def pilot(self) -> "Store":
        return Store(self.folder / "pilot")

    @contextmanager
    def writing(self, patience: float = 0) -> Iterator[None]:
        """`patience` is how many seconds to wait for another writer."""
        (self.local / "hashes").mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.local / "lock")
        try:
            lock.acquire(timeout=patience)
        except Timeout:
            raise BusyError(f"Another nullarm is writing to {self.folder}. Wait for it to finish.") from None
        for name, data in ((".gitignore", b"*\n"), (_RESERVE, bytes(256 << 10))):
            with suppress(OSError):  # The disk may be full, and this may be the command that makes room.
                if not (self.local / name).exists():
                    write_atomic(self.local / name, data, durable=False)
        try:
            yield
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            raise WorkError(
                f"The disk is full ({error.strerror}). Finished work is kept in {self.folder}. Make room, as "
                "`nullarm prune` does, and run the same command again."
            ) from None
        finally:
            if os.listdir(self.folder) == [
                self.local.name
            ]:  # The study was refused before it was registered.
                shutil.rmtree(self.folder, ignore_errors=True)
            lock.release()

    def remember(self) -> None:
        """Leave a pointer beside the study, so that later commands need no `--store`, and one back to it."""
        with suppress(PermissionError):
            if self._home != self.folder:
                self._home.mkdir(exist_ok=True)
                inside = self.folder.is_relative_to(self._home.parent)
                pointer = self.folder.relative_to(self._home.parent) if inside else self.folder
                _update(self._home / _POINTER, bytes(pointer) + b"\n")
            if self.local.is_dir() and self._other_owner() is None:
                _update(self.local / _OWNER, bytes(self._home))

    def check_own(self) -> None:
        """A copy of a study's folder points to the original's store, and must not change it."""
        if other := self._other_owner():
            raise RefusedError(
                f"The store {self.folder} belongs to the study in {other.parent}, so change it from there. "
                f"To start a study of its own here, leave out that `--store`, "
                f"and delete {self._home / _POINTER} if there is one."
            )

    def _other_owner(self) -> Path | None:
        with suppress(OSError):
            home = Path(os.fsdecode((self.local / _OWNER).read_bytes()))
            ours = self._home.exists() and home.samefile(self._home)
            if not ours and _followed(home).samefile(self.folder):
                return home
        return None

    def make_room(self) -> None:
        """Give up the space that is held back so that a full disk can still take a line of the journal."""
        (self.local / _RESERVE).unlink(missing_ok=True)

    def keep(self, data: bytes) -> str:
        """Store a frozen copy under its hash."""
        path = self._copy(digest := sha256(data))
        path.parent.mkdir(exist_ok=True)
        if not path.exists():
            write_atomic(path, data)
        return digest

    def copy(self, digest: str) -> bytes:
        path = self._copy(digest)
        if not path.is_file() or sha256(data := path.read_bytes()) != digest:
            raise IntegrityError(
                f"{path} is missing or does not have its recorded hash. Restore it from a copy."
            )
        return data

    def new_folder(self, task: str) -> str:
        """Every attempt has a folder of its own, so one that was cut off cannot write into its successor."""
        return f"{WORK}/{re.sub(r'[^A-Za-z0-9_.=+-]+', '-', task)[:100]}-{uuid.uuid4().hex[:8]}"

    def name_of(self, folder: str) -> str:
        return f"{WORK}/{os.path.basename(folder)}"

    def folders(self) -> set[str]:
        work = self.folder / WORK
        return (
            {f"{WORK}/{entry.name}" for entry in work.iterdir() if entry.is_dir()} if work.is_dir() else set()
        )

    def _copy(self, digest: str) -> Path:
        return self.folder / "frozen" / digest


def _update(path: Path, data: bytes) -> None:
    if not path.exists() or path.read_bytes() != data:
        write_atomic(path, data)


def _followed(home: Path) -> Path:
    if not (home / _POINTER).exists():
        return home
    return Path(os.path.normpath(home.parent / (home / _POINTER).read_text().rstrip("\n")))


def _check_not_renamed(study: Path) -> None:
    """A store with no study file of its name is probably this study's, which would otherwise run again."""
    for store in study.parent.glob(f"*{SUFFIX}"):
        if not any(path.is_file() and path.stem == store.stem for path in study.parent.iterdir()):
            raise InputError(
                f"{store} has no study file, and {study.name} has no store. If you renamed the study, rename "
                f"its store to {study.stem}{SUFFIX}. If not, move that store out of this folder."
            )
