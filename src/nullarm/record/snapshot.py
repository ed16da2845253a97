"""One version of a study, with the plan and the analysis that follow from it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from nullarm.record import meaning
from nullarm.record.files import sha256
from nullarm.record.frozen import Frozen, Rows, load_rows
from nullarm.record.secrets import assigned, credentials, redact
from nullarm.record.store import Store
from nullarm.study.analysis import Analysis
from nullarm.study.holds import Holds
from nullarm.study.load import parse
from nullarm.study.plan import Plan
from nullarm.study.source import Source


@dataclass
class Snapshot:
    """One version of a study, ready to run or to judge."""

    frozen: Frozen
    plan: Plan
    rows: Rows | None = None
    copies: dict[str, bytes] = field(default_factory=dict)  # Not yet in the store.
    absent: list[str] = field(default_factory=list)  # Registered inputs that are not on this machine.

    def __post_init__(self) -> None:
        self.analysis = Analysis(self.plan)
        self.holds = Holds(self.analysis)
        self.secrets = credentials(self.plan.source.data)

    @classmethod
    def stored(cls, frozen: Frozen, store: Store) -> Self:
        source = Source(store.copy(frozen.text).decode(), frozen.name)
        rows = load_rows(store.copy(frozen.rows)) if frozen.rows else None
        return cls(frozen, Plan(parse(source), source, frozen.listing), rows)

    def add_copy(self, data: bytes) -> str:
        self.copies[digest := sha256(data)] = data
        return digest

    def copy(self, store: Store, digest: str) -> bytes:
        return self.copies[digest] if digest in self.copies else store.copy(digest)

    def keep(self, store: Store) -> str:
        """Put it in the store. Returns the hash by which the journal knows it."""
        for data in self.copies.values():
            store.keep(data)
        return store.keep(self.frozen.model_dump_json(indent=1).encode() + b"\n")


def copy_of(path: Path, secrets: list[str]) -> bytes | None:
    """Code and small config files are kept, to show amendments as diffs. Data is not."""
    if not meaning.is_source(path) or (path.suffix == ".json" and path.stat().st_size > 8192):
        return None
    text = path.read_bytes().decode(errors="replace")
    return redact(text, [*secrets, *assigned(text)]).encode()
