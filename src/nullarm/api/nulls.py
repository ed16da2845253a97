"""Null copies of JSON Lines data: the same text, with the signal that a study claims taken out."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, computed_field

from nullarm.errors import InputError
from nullarm.stats.derangement import donors
from nullarm.stats.resample import stream
from nullarm.study.rows.dataset import Dataset, content

Method = Literal["swap", "shuffle", "derange", "derange-files"]


class Moves(BaseModel):
    """What moved in one file. Rows count from 0."""

    rows: int
    changed: int  # Rows that now hold another value, which a row that got an equal one does not.
    swapped: list[int] = []
    donors: list[int] = []  # Row i has the value that row donors[i] had.
    donor: str | None = None  # The file that this one is a copy of.
    source_sha256: str = ""
    sha256: str = ""


class Manifest(BaseModel):
    format: int = 1
    method: Method
    seed: int
    source: str
    fields: list[str]
    files: dict[str, Moves]  # By the source file's name.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def coverage(self) -> float:
        """The share of rows that now hold another value."""
        return sum(m.changed for m in self.files.values()) / sum(m.rows for m in self.files.values())


_Builder = Callable[[Path], tuple[bytes, Moves]]
_Mover = Callable[[Dataset, np.random.Generator], tuple[bytes, Moves]]


def shuffle_labels(
    source: Path | str,
    out: Path | str,
    *,
    seed: int = 0,
    swap: tuple[str, str] | None = None,
    field: str | None = None,
    write_manifest: bool = True,
) -> Manifest:
    """Copies a file, or each file of a folder, with its labels made uninformative.

    With `swap`, the two fields change places on exactly half of the rows, rounded down. With `field`, its
    values are permuted among the rows. Every other byte stays. Each file of a folder gets its own draw.
    """
    if (swap is None) == (field is None):
        raise InputError(
            "Give either two fields to swap (`--swap chosen rejected`) or one to permute (`--field label`)."
        )
    job = _Job(Path(source), Path(out), seed, write_manifest)
    if swap is not None:
        return job.write("swap", list(swap), job.within_files(partial(_swap, swap)))
    assert field is not None
    return job.write("shuffle", [field], job.within_files(partial(_permute, field, deranged=False)))


def derange(
    source: Path | str,
    out: Path | str,
    *,
    seed: int = 0,
    field: str | None = None,
    write_manifest: bool = True,
) -> Manifest:
    """Gives each row another row's `field` or, for a folder with no `field`, each name another's file.

    The value received differs from the one given up wherever that is possible.
    """
    job = _Job(Path(source), Path(out), seed, write_manifest)
    if field is not None:
        return job.write("derange", [field], job.within_files(partial(_permute, field, deranged=True)))
    if not job.folder:
        raise InputError(f"{source} is one file, so name the field to move among its rows with `--field`.")

    contents, rows = {}, {}
    for path in job.files:
        contents[path], rows[path] = content(path)
    if len(set(contents.values())) < 2:
        raise InputError(f"{source} needs two or more different .jsonl files, so that they can change names.")
    drawn = donors(list(contents.values()), stream(str(seed)))
    donor_of = {path: job.files[i] for path, i in zip(job.files, drawn, strict=True)}

    def build(path: Path) -> tuple[bytes, Moves]:
        donor = donor_of[path]
        changed = rows[donor] if contents[donor] != contents[path] else 0
        return donor.read_bytes(), Moves(rows=rows[donor], changed=changed, donor=donor.name)

    return job.write("derange-files", [], build)


def manifest_path(out: Path | str) -> Path:
    """Beside `out`, so that a null folder holds the same names as its source."""
    return Path(f"{os.path.abspath(out)}.manifest.json")


def _swap(fields: tuple[str, str], data: Dataset, rng: np.random.Generator) -> tuple[bytes, Moves]:
    pairs = [(a, b) for a, b in data.spans(*fields)]
    if any(a[0] < b[1] and b[0] < a[1] for a, b in pairs):
        raise InputError(f"`{fields[0]}` and `{fields[1]}` overlap. Name two separate fields to swap.")
    if len(pairs) < 2:
        raise InputError(f"{data.path} has one row, and half of one cannot be swapped. Use two or more.")
    if all(data.identity(a) == data.identity(b) for a, b in pairs):
        raise InputError(
            f"{data.path}: `{fields[0]}` equals `{fields[1]}` in every row, so swapping them would change "
            "nothing. Name other fields."
        )
    rows = sorted(int(row) for row in rng.permutation(len(pairs))[: len(pairs) // 2])
    moves = [move for row in rows for move in (pairs[row], pairs[row][::-1])]
    changed = sum(data.identity(pairs[row][0]) != data.identity(pairs[row][1]) for row in rows)
    return data.moved(moves), Moves(rows=len(pairs), changed=changed, swapped=rows)


def _permute(field: str, data: Dataset, rng: np.random.Generator, *, deranged: bool) -> tuple[bytes, Moves]:
    spans = [span for (span,) in data.spans(field)]
    values = [data.identity(span) for span in spans]
    if len(set(values)) < 2:
        raise InputError(
            f"{data.path}: `{field}` has the same value in every row, so moving it would change nothing. "
            "Name another field."
        )
    given = donors(values, rng) if deranged else [int(row) for row in rng.permutation(len(spans))]
    changed = [row for row, donor in enumerate(given) if values[donor] != values[row]]
    moves = [(spans[row], spans[given[row]]) for row in changed]
    return data.moved(moves), Moves(rows=len(spans), changed=len(changed), donors=given)


class _Job:
    """A source and a free place for its copy, which appears whole or not at all."""

    def __init__(self, source: Path, out: Path, seed: int, write_manifest: bool) -> None:
        self.source, self.out, self.seed = source, Path(os.path.abspath(out)), seed
        self.manifest = manifest_path(out) if write_manifest else None
        self.folder = source.is_dir()
        self.files = _listing(source) if self.folder else [source]
        if out.resolve().is_relative_to(source.resolve()):
            raise InputError(f"Writing {out} would change the source, {source}. Choose an output outside it.")
        self._check_free()

    def _check_free(self) -> None:
        out = self.out
        empty_folder = self.folder and out.is_dir() and not out.is_symlink() and not any(out.iterdir())
        for path in (None if empty_folder else out, self.manifest):
            if path is not None and os.path.lexists(path):
                raise InputError(
                    f"{path} exists, and is never overwritten. Remove it or choose another output."
                )

    def within_files(self, move: _Mover) -> _Builder:
        # Files that share their prompts must not share a draw, or their nulls would resemble one another.
        return lambda path: move(Dataset(path), stream(str(self.seed), path.name if self.folder else ""))

    def write(self, method: Method, fields: list[str], build: _Builder) -> Manifest:
        manifest = Manifest(method=method, seed=self.seed, source=str(self.source), fields=fields, files={})
        try:
            self.out.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.out.parent, prefix=".nullarm-") as scratch:
                copies, notes = Path(scratch, "copies"), Path(scratch, "manifest")
                copies.mkdir()
                for path in self.files:
                    data, moves = build(path)
                    (copies / path.name).write_bytes(data)
                    moves.sha256 = hashlib.sha256(data).hexdigest()
                    moves.source_sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
                    manifest.files[path.name] = moves
                notes.write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
                self._check_free()
                (copies if self.folder else copies / self.source.name).rename(self.out)
                if self.manifest is not None:
                    notes.rename(self.manifest)
        except OSError as error:
            raise InputError(
                f"{self.out} cannot be written: {error.strerror}. Choose another output."
            ) from None
        return manifest


def _listing(folder: Path) -> list[Path]:
    files = sorted(
        path
        for path in folder.glob("*")
        if path.suffix.lower() in (".jsonl", ".ndjson") and not path.name.startswith(".")
    )
    if not files:
        raise InputError(f"{folder} holds no .jsonl files. Give a JSON Lines file, or a folder of them.")
    return files
