"""The append-only history. Each line is canonical JSON that holds its own hash and its predecessor's."""

import json
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import rfc8785

from nullarm.errors import IntegrityError, RefusedError, check_format
from nullarm.record.files import sha256, sync, write_atomic

FORMAT = 1
Entry = dict[str, Any]


def _parse(line: bytes) -> Entry:
    """Canonical JSON writes a large float without a point, and it must come back as one."""
    entry: Entry = json.loads(
        line, parse_int=lambda digits: int(digits) if len(digits) < 16 else float(digits)
    )
    return entry


def _head(count: int, last: Entry) -> bytes:
    return rfc8785.dumps({"entries": count, "hash": last["hash"]}) + b"\n"


class Journal:
    """The head file counts the entries, so that a journal cut short at a line's end is noticed too.

    The last line that it counts has a spare, from which that line is made whole if it is torn after all.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / "journal.jsonl"
        self.head = folder / "head.json"
        self._spare = folder / ".local" / "last-line"
        self.entries: list[Entry] = []
        self.lost = b""  # The end of a counted line, which the next write restores.
        head = self.head.read_bytes() if self.head.exists() else None  # First: a writer may be appending.
        data = self.path.read_bytes() if self.path.exists() else b""
        self._length = data.rfind(b"\n") + 1  # What follows was torn by a crash, and never counted.
        for line in data[: self._length].split(b"\n")[:-1]:
            self.entries.append(self._checked(line))
        if torn := data[self._length :]:
            self._complete(torn, head)
        self._counted, self._sync_due = self._check_head(head), 0.0

    def append(self, kind: str, **fields: Any) -> Entry:
        """The caller holds the store's lock. A result may wait for `sync`, as its receipt can restore it."""
        at = datetime.now(UTC).isoformat(timespec="seconds")
        entry = {"format": FORMAT, "type": kind, "at": at, "previous": self._last_hash(), **fields}
        line = rfc8785.dumps(entry | {"hash": sha256(rfc8785.dumps(entry))}) + b"\n"
        self._restore()
        with self.path.open("a+b") as file:
            file.seek(self._length)
            if b"\n" in (torn := file.read()):  # Some cluster file systems lock within one node only.
                raise RefusedError(f"Another nullarm has written to {self.path} meanwhile. Run this again.")
            if torn:
                file.truncate(self._length)
            file.write(line)
        self._length += len(line)
        self.entries.append(_parse(line))
        if kind != "result" or time.monotonic() > self._sync_due:
            self.sync()
        return self.entries[-1]

    def sync(self) -> None:
        """Put the entries on disk, and only then count them in the head."""
        self._restore()
        if self._counted < len(self.entries):
            home, fresh = self.path.parent, self.entries[self._counted :]
            folders = [home / entry["folder"] for entry in fresh if entry["type"] == "result"]
            sync({self.path, home, *(each for f in folders if f.is_dir() for each in (f, f.parent))})
            write_atomic(self.head, _head(len(self.entries), self.entries[-1]))
            self._counted, self._sync_due = len(self.entries), time.monotonic() + 1
            with suppress(OSError):
                write_atomic(self._spare, rfc8785.dumps(self.entries[-1]) + b"\n", durable=False)

    def _complete(self, torn: bytes, head: bytes | None) -> None:
        with suppress(OSError, IntegrityError):  # Then it is the start of a line that was never counted.
            if (line := self._spare.read_bytes()).startswith(torn) and line.endswith(b"\n"):
                entry = self._checked(line[:-1])
                if head == _head(len(self.entries) + 1, entry):
                    self.entries.append(entry)
                    self.lost, self._length = line[len(torn) :], self._length + len(line)

    def _restore(self) -> None:
        if self.lost:
            with self.path.open("ab") as file:
                file.write(self.lost)
            self.lost = b""
            sync([self.path])

    def _last_hash(self) -> str | None:
        return self.entries[-1]["hash"] if self.entries else None

    def _checked(self, line: bytes) -> Entry:
        try:
            entry = _parse(line)
            # Canonical JSON less one key is canonical still, and `at` sorts before `hash`.
            body = line.replace(f',"hash":"{entry["hash"]}"'.encode(), b"", 1)
            intact = entry["hash"] == sha256(body) and line == rfc8785.dumps(entry)
        except (ValueError, KeyError, TypeError):
            intact = False
        if not intact and line.endswith(b"\r"):
            raise self._broken("its lines now end as on Windows, which git's `core.autocrlf` does")
        if not intact:
            found = re.search(rb'"format": ?(\d+)', line)
            newer = found and int(found[1]) > FORMAT and found[1].decode()
            also = f", and claims format {newer}, while this nullarm reads up to {FORMAT}" if newer else ""
            raise self._broken(f"line {len(self.entries) + 1} does not have its recorded hash{also}")
        check_format(self.path, entry["format"], FORMAT)
        if entry["previous"] != self._last_hash():
            raise self._broken(f"line {len(self.entries) + 1} does not follow the line before it")
        return entry

    def _check_head(self, head: bytes | None) -> int:
        """Returns how many entries it counts. A crash can leave it behind the journal, but never ahead."""
        if head is None and len(self.entries) <= 1:
            return 0
        for count in range(len(self.entries), 0, -1):
            if head == _head(count, self.entries[count - 1]):
                return count
        if head is None:
            raise self._broken(f"{self.head.name} is missing")
        raise self._broken(f"it ends at line {len(self.entries)}, which is not where {self.head.name} says")

    def _broken(self, why: str) -> IntegrityError:
        return IntegrityError(f"The journal {self.path} was changed: {why}. Restore it from a copy.")
