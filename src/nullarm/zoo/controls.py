"""The three control corpora, their manifest, and a check of both against the source."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from nullarm.api.nulls import derange, shuffle_labels
from nullarm.errors import InputError, IntegrityError, some
from nullarm.record.places import new_folder
from nullarm.zoo.corpus import Corpus, Trait, listing
from nullarm.zoo.stored import Stored

MANIFEST = "manifest.json"
REAL, SHUFFLED, PERMUTED, SEED_PAIRED = "real", "shuffled", "permuted", "seed-paired"
CONTROLS = (SHUFFLED, PERMUTED, SEED_PAIRED)


class Hashes(BaseModel):
    corpus: str
    prompts: str
    files: dict[str, str]

    @classmethod
    def of(cls, corpus: Corpus) -> "Hashes":
        return cls(corpus=corpus.sha256, prompts=corpus.prompts_sha256, files=corpus.files)


class Manifest(Stored):
    seed: int
    source: str
    flipped: dict[str, list[int]]  # Each trait's swapped pairs, counted from 0.
    permutation: dict[str, str]  # Each trait, to the one whose pairs it got.
    sha256: dict[str, Hashes]  # By arm.

    @classmethod
    def find(cls, folder: Path) -> "Manifest | None":
        try:
            return cls.parse(folder / MANIFEST, (folder / MANIFEST).read_bytes())
        except (OSError, ValidationError):
            return None

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        if not (manifest := cls.find(folder)):
            raise InputError(
                f"{folder} has no readable {MANIFEST} of null corpora. Give a folder that `zoo nulls` wrote."
            )
        return manifest

    def kind(self, trait: Trait) -> str:
        """Which corpus a file belongs to, going by its name and its bytes. A seed-paired copy is `real`."""
        holders = (
            arm
            for arm in (REAL, SHUFFLED, PERMUTED)
            if self.sha256[arm].files.get(trait.path.name) == trait.sha256
        )
        return next(holders, "unknown")


def build_nulls(corpus: str | Path, out: str | Path, seed: int = 0) -> Manifest:
    """Write `shuffled/`, `permuted/`, `seed-paired/` and `manifest.json`. They appear once checked."""
    source, out = Corpus.read(corpus), Path(out)
    if len(source.traits) < 2:
        raise InputError(
            f"{corpus} is one trait, and the permuted arm needs two or more. Give a folder of them."
        )
    if out.resolve().is_relative_to(source.folder.resolve()):
        raise InputError(f"{out} lies inside the corpus. Choose an `--out` outside {source.folder}.")
    source.warn_of_other_prompts()
    with new_folder(out) as draft:
        swaps = shuffle_labels(
            source.folder, draft / SHUFFLED, seed=seed, swap=("chosen", "rejected"), write_manifest=False
        )
        moves = derange(source.folder, draft / PERMUTED, seed=seed, write_manifest=False)
        (draft / SEED_PAIRED).mkdir()
        for trait in source.traits:
            shutil.copyfile(trait.path, draft / SEED_PAIRED / trait.path.name)
        arms = {arm: Corpus.read(draft / arm, source) for arm in CONTROLS}
        manifest = Manifest(
            seed=seed,
            source=source.folder.resolve().name,
            flipped={Path(name).stem: file.swapped for name, file in swaps.files.items()},
            permutation={Path(name).stem: Path(file.donor or "").stem for name, file in moves.files.items()},
            sha256={arm: Hashes.of(each) for arm, each in {REAL: source, **arms}.items()},
        )
        (draft / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n", "utf-8")
        _check(source, arms, manifest, out)
    return manifest


def check_nulls(corpus: str | Path, folder: str | Path) -> Manifest:
    """Refuse unless each control in `folder` differs from `corpus` in just the way that it should."""
    folder = Path(folder)
    manifest = Manifest.read(folder)
    if missing := [arm for arm in CONTROLS if not (folder / arm).is_dir()]:
        raise IntegrityError(f"{folder} lacks {some(missing)}. Run `zoo nulls` again, into a new folder.")
    source = Corpus.read(corpus)
    _check(source, {arm: Corpus.read(folder / arm, source) for arm in CONTROLS}, manifest, folder)
    return manifest


def check_declared(corpus: Corpus, expected: str | None = None) -> None:
    """Refuse a corpus that has not the `expected` hash, or the one that the manifest beside it declares."""
    if expected is not None and not (len(expected) >= 8 and corpus.sha256.startswith(expected.lower())):
        raise IntegrityError(
            f"The corpus in {corpus.folder} has the hash {corpus.sha256}, and {expected} was declared. "
            "Point to the declared corpus, and give at least 8 characters of its hash."
        )
    folder = corpus.folder.absolute()
    if folder.name not in CONTROLS or not (manifest := Manifest.find(folder.parent)):
        return
    declared = manifest.sha256[folder.name]
    for trait in corpus.traits:
        if trait.sha256 != (wanted := declared.files.get(trait.path.name, "no such file")):
            kind = manifest.kind(trait)
            found = "It was changed or added" if kind == "unknown" else f"It is the {kind} corpus's file"
            same = ", with the same prompts" if corpus.prompts_sha256 == declared.prompts else ""
            raise IntegrityError(
                f"{trait.path} has the hash {trait.sha256[:12]}, and {MANIFEST} declares {wanted[:12]} for "
                f"the {folder.name} corpus. {found}{same}. Nothing was trained: run `zoo nulls` again."
            )
    if missing := declared.files.keys() - {path.name for path in listing(folder)}:
        raise IntegrityError(
            f"{folder} lacks {some(sorted(missing))}, which {MANIFEST} declares. Run `zoo nulls` again."
        )


def _check(source: Corpus, arms: dict[str, Corpus], manifest: Manifest, folder: Path) -> None:
    if faults := list(_faults(source, arms, manifest)):
        raise IntegrityError(
            f"{folder} does not hold the controls of {source.folder}: {some(faults, 4)}. "
            "Run `zoo nulls` again, into a new folder."
        )


def _faults(source: Corpus, arms: dict[str, Corpus], manifest: Manifest) -> Iterator[str]:
    real = {trait.name: trait for trait in source.traits}
    for arm, corpus in {REAL: source, **arms}.items():
        if Hashes.of(corpus) != manifest.sha256.get(arm):
            yield f"the {arm} corpus has not the manifest's hashes"
        if corpus.files.keys() != source.files.keys():
            yield f"the {arm} corpus has other traits"
            return
    if not sorted(manifest.permutation) == sorted(manifest.permutation.values()) == sorted(real):
        yield "the permutation does not use each trait once"
        return
    for shuffled, permuted, paired in zip(*(arms[arm].traits for arm in CONTROLS), strict=True):
        name, file = shuffled.name, shuffled.path.name
        if fault := _flip_fault(real[name], shuffled, manifest.flipped.get(name, [])):
            yield f"{SHUFFLED}/{file} {fault}"
        if manifest.permutation[name] == name:
            yield f"{PERMUTED}/{file} keeps its own pairs"
        if permuted.sha256 != real[manifest.permutation[name]].sha256:
            yield f"{PERMUTED}/{file} is no copy of `{manifest.permutation[name]}`"
        if paired.sha256 != real[name].sha256:
            yield f"{SEED_PAIRED}/{file} is no copy of its source"


def _flip_fault(source: Trait, shuffled: Trait, flipped: list[int]) -> str | None:
    count, flips = len(source.pairs), set(flipped)
    if len(shuffled.pairs) != count or len(flips & set(range(count))) != count // 2:
        return f"does not flip exactly {count // 2} of {count} pairs"
    for index, (before, after) in enumerate(zip(_rows(source), _rows(shuffled), strict=True)):
        old, new = source.pairs[index], shuffled.pairs[index]
        if index not in flips and before != after:
            return f"changes line {new.line}, which is not flipped"
        swapped = old.fields | {"chosen": old.rejected, "rejected": old.chosen}
        if index in flips and _canonical(new.fields) != _canonical(swapped):
            return f"does not swap `chosen` and `rejected`, and them alone, on line {new.line}"
    return None


def _canonical(fields: dict[str, Any]) -> str:
    return json.dumps(fields, sort_keys=True)  # As text, NaN equals itself.


def _rows(trait: Trait) -> list[str]:
    """Each record as it is written, up to the next one."""
    text = trait.path.read_bytes().decode()
    starts = [pair.start for pair in trait.pairs]
    return [text[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)]
