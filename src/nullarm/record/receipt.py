"""A task's folder: its outputs, its log, and the receipt whose arrival commits them."""

import json
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, Self

from nullarm.errors import check_format
from nullarm.probe.observation import Observation
from nullarm.record.files import Hasher, manifest, sha256, sync

FORMAT = 1
RECEIPT = "receipt.json"
MANIFEST = "MANIFEST.sha256"
LOG = "log.txt"
OUT = "out"


@dataclass
class Receipt:
    """The facts of one task, with the hashes of its code, inputs and outputs."""

    task: str
    key: str
    seed: int
    recipe: dict[str, Any]  # What was asked for. Paths are `{names}`, and credentials are left out.
    files: dict[str, str] = field(default_factory=dict)  # Its code and inputs, by address.
    found: dict[str, str] = field(default_factory=dict)  # What else it turned out to import or read.
    broke_seals: list[str] = field(default_factory=list)  # Sealed inputs that it read and was not handed.
    outputs: dict[str, str] = field(default_factory=dict)
    log: str = ""
    metrics: dict[str, float | str] = field(default_factory=dict)  # "nan" and "inf" are text.
    settings_read: list[str] | None = None  # By a function.
    observation: Observation = field(default_factory=Observation)
    started: str = ""
    seconds: float = 0.0
    place: str = ""  # The Ray worker or Slurm job that ran it.
    resumed: int = 0  # How often it was pre-empted and started again with its `{out}`.
    format: int = FORMAT

    @classmethod
    def parse(cls, data: bytes, origin: object = "A receipt") -> Self:
        fields = json.loads(data)
        check_format(origin, fields["format"], FORMAT)
        return cls(**fields | {"observation": Observation(**fields["observation"])})

    @property
    def content(self) -> str:
        """The hash of its output folder, by which downstream work is keyed."""
        return sha256(manifest(self.outputs))

    def listing(self, own_hash: str) -> dict[str, str]:
        return {RECEIPT: own_hash, LOG: self.log} | {f"{OUT}/{name}": d for name, d in self.outputs.items()}

    def commit(self, folder: Path, hasher: Hasher) -> None:
        """All else is on disk before the receipt has its name, so a power cut leaves no half of a result."""
        self.outputs, self.log = hasher.folder(folder / OUT), hasher.file(folder / LOG)
        fields = {
            name: value for name, value in vars(self).items() if value or name not in ("place", "resumed")
        }
        data = json.dumps(fields, indent=1, allow_nan=False, default=vars).encode() + b"\n"
        (folder / MANIFEST).write_bytes(manifest(self.listing(sha256(data))))
        (draft := folder / f".{RECEIPT}.tmp").write_bytes(data)
        names = [MANIFEST, LOG, draft.name, *(f"{OUT}/{name}" for name in self.outputs)]
        sync({folder / each for name in map(PurePath, names) for each in (name, *name.parents)})
        draft.replace(folder / RECEIPT)


@dataclass(eq=False)
class Result:
    """A committed task."""

    folder: Path
    name: str  # The folder, relative to its store.
    hash: str  # Of the receipt's bytes.
    receipt: Receipt

    def __post_init__(self) -> None:
        self.metrics = {name: float(value) for name, value in self.receipt.metrics.items()}
        self.content = self.receipt.content
        self.pruned: set[str] = set()

    @classmethod
    def read(cls, store: Path, name: str) -> Self:
        data = (store / name / RECEIPT).read_bytes()
        return cls(store / name, name, sha256(data), Receipt.parse(data, store / name / RECEIPT))

    @property
    def out(self) -> Path:
        return self.folder / OUT

    def faults(self, hasher: Hasher) -> list[str]:
        """Each file that is not as the receipt says."""
        listing = self.receipt.listing(self.hash)
        expected = listing | {MANIFEST: sha256(manifest(listing))}
        actual = hasher.folder(self.folder) if self.folder.is_dir() else {}
        faults = []
        for name in sorted(expected.keys() | actual.keys()):
            if name not in actual and name.removeprefix(f"{OUT}/") not in self.pruned:
                faults.append(f"{self.folder / name} is missing")
            elif name not in expected and name.startswith(f"{OUT}/"):
                faults.append(f"{self.folder / name} was added after the work finished")
            elif name in actual and actual[name] != expected.get(name, actual[name]):
                faults.append(f"{self.folder / name} does not have its recorded hash")
        return faults
