"""The journal, read: the versions of the study, and the work that was done under them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from nullarm.errors import InputError
from nullarm.record.files import sha256
from nullarm.record.frozen import Frozen
from nullarm.record.journal import Entry, Journal
from nullarm.record.receipt import RECEIPT, Result
from nullarm.record.store import Store


@dataclass
class Version:
    """The study after its registration or an amendment, with every overruling so far."""

    frozen: Frozen
    entry: Entry = field(default_factory=dict)
    redone: Counter[str] = field(default_factory=Counter)  # Arm or step, to how often it was redone.
    accept: list[str] = field(default_factory=list)
    # Key to the result that stands in for it, and the files with which that was allowed.
    kept: dict[str, tuple[str, dict[str, str]]] = field(default_factory=dict)

    def next(self, frozen: Frozen, entry: Entry) -> "Version":
        return Version(
            frozen,
            entry,
            self.redone + Counter(entry.get("redo", ())),
            list(dict.fromkeys([*self.accept, *entry.get("accept", ())])),
            self.kept | {key: (name, frozen.files) for key, name in entry.get("kept", {}).items()},
        )


class History:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.journal = Journal(store.folder)
        self.versions: list[Version] = []
        self.results: dict[str, Result] = {}  # By folder, oldest first.
        self.by_key: dict[str, list[Result]] = {}
        self.damaged: dict[
            str, tuple[str, str]
        ] = {}  # Folder to its key, and what is wrong with its receipt.
        self.failures: dict[str, list[Entry]] = {}  # By key.
        self.found: dict[str, str] = {}  # Files that work read and no version named, at their latest hash.
        self.copies: dict[str, str] = {}  # Their frozen copies.
        self.written: set[str] = set()  # Files that work writes into the study's folder.
        for entry in self.journal.entries:
            self._apply(entry)

    @property
    def current(self) -> Version | None:
        return self.versions[-1] if self.versions else None

    @property
    def given_up(self) -> list[str]:
        """The folders of damaged results that an amendment replaced."""
        return sorted({name for entry in self.entries("amend") for name in entry["damaged"]})

    def entries(self, kind: str) -> list[Entry]:
        return [entry for entry in self.journal.entries if entry["type"] == kind]

    def append(self, kind: str, **fields: Any) -> Entry:
        entry = self.journal.append(kind, **fields)
        self._apply(entry)
        return entry

    def unrecorded(self) -> set[str]:
        """The folders of work that was cut off, or that finished when nobody was left to record it."""
        return self.store.folders() - {entry["folder"] for entry in self.journal.entries if "folder" in entry}

    def _apply(self, entry: Entry) -> None:
        self.written.update(entry.get("written", ()))
        self.copies.update(entry.get("copies", {}))
        match entry["type"]:
            case "register" | "amend" | "import":
                frozen = Frozen.parse(self.store.copy(entry["frozen"]), f"A study in {self.store.folder}")
                self.versions.append((self.current or Version(frozen)).next(frozen, entry))
            case "result":
                self._add_result(entry)
            case "failure":
                self.failures.setdefault(entry["key"], []).append(entry)
            case "prune":
                for name, files in entry["files"].items():
                    if name in self.results:
                        self.results[name].pruned.update(files)

    def _add_result(self, entry: Entry) -> None:
        path = self.store.folder / entry["folder"] / RECEIPT
        try:
            result = Result.read(self.store.folder, entry["folder"])
        except FileNotFoundError:
            self.damaged[entry["folder"]] = entry["key"], f"{path} is missing"
            return
        except InputError:
            if sha256(path.read_bytes()) == entry["receipt"]:
                raise
            result = None
        except (ValueError, TypeError, KeyError, AttributeError):
            result = None
        if result is None or result.hash != entry["receipt"]:
            self.damaged[entry["folder"]] = entry["key"], f"{path} does not have its recorded hash"
            return
        self.results[result.name] = result
        self.by_key.setdefault(entry["key"], []).append(result)
        self.found.update(result.receipt.found)
