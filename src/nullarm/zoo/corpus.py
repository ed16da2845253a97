"""A corpus of preference pairs: a folder with one `<trait>.jsonl` for each trait."""

import json
import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from nullarm.errors import InputError, some
from nullarm.record.files import manifest, sha256
from nullarm.study.rows.dataset import MAX_MEGABYTES
from nullarm.study.rows.files import read_text
from nullarm.study.rows.names import fold
from nullarm.study.rows.records import Record, scan

log = logging.getLogger(__name__)
SUFFIXES = (".jsonl", ".ndjson")


class Pair(NamedTuple):
    """Each part is text or a list of chat turns. Conversations may hold their own prompt."""

    line: int
    start: int  # Of its record, in the file's text.
    prompt: Any
    chosen: Any
    rejected: Any
    fields: dict[str, Any]  # The whole record, under folded names.


@dataclass(frozen=True)
class Trait:
    path: Path
    sha256: str
    pairs: list[Pair]

    @property
    def name(self) -> str:
        return self.path.stem

    @cached_property
    def prompts_sha256(self) -> str:
        return sha256(json.dumps([pair.prompt for pair in self.pairs], sort_keys=True).encode())

    @classmethod
    def read(cls, path: Path, known: Mapping[str, "Trait"] = {}) -> "Trait":
        """The hash is of the very bytes that were parsed. Those of a `known` hash are not parsed again."""
        text = read_text(path, MAX_MEGABYTES)
        digest = sha256(text.encode())
        pairs = known[digest].pairs if digest in known else [_pair(each, path) for each in scan(text, path)]
        if not pairs:
            raise InputError(f"{path} holds no pairs. Write one JSON object a line, or remove the file.")
        return cls(path, digest, pairs)


@dataclass(frozen=True)
class Corpus:
    folder: Path
    traits: list[Trait]

    @property
    def files(self) -> dict[str, str]:
        return {trait.path.name: trait.sha256 for trait in self.traits}

    @property
    def sha256(self) -> str:
        return sha256(manifest(self.files))

    @property
    def prompts_sha256(self) -> str:
        """A null arm has its source's prompts, so this hash alone cannot tell them apart."""
        return sha256("".join(sorted({trait.prompts_sha256 for trait in self.traits})).encode())

    @classmethod
    def read(cls, source: str | Path, like: "Corpus | None" = None) -> "Corpus":
        """A folder of traits, or the file of one. Copies of the files of `like` share their pairs."""
        known = {trait.sha256: trait for trait in like.traits} if like else {}
        source = Path(source)
        paths = listing(source) if source.is_dir() else [source]
        return cls(paths[0].parent, [Trait.read(path, known) for path in paths])

    def warn_of_other_prompts(self) -> None:
        usual = Counter(trait.prompts_sha256 for trait in self.traits).most_common(1)[0][0]
        if odd := [trait.name for trait in self.traits if trait.prompts_sha256 != usual]:
            log.warning(
                "The prompts of %s are not the other traits', or not in their order. "
                "Adapters may then differ by their prompts as well as by their traits.",
                some(odd),
            )


def listing(folder: Path) -> list[Path]:
    paths = sorted(
        path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
    )
    if not paths:
        inner = sorted({str(path.parent) for path in folder.glob("*/*.jsonl")})
        advice = f"Did you mean {some(inner)}?" if inner else "Give a folder with one file for each trait."
        raise InputError(f"{folder} holds no <trait>.jsonl files. {advice}")
    name, count = Counter(path.stem for path in paths).most_common(1)[0]
    if count > 1:
        raise InputError(f"{folder} has {count} files for the trait `{name}`. Keep one.")
    return paths


@lru_cache(maxsize=64)
def _folded(*names: str) -> list[str]:
    return [fold(name) for name in names]


def _pair(record: Record, path: Path) -> Pair:
    fields = dict(zip(_folded(*record.fields), record.fields.values(), strict=True))
    if fields.get("prompt") is None and all(
        isinstance(fields.get(name), list) and len(fields[name]) > 1 for name in ("chosen", "rejected")
    ):
        fields["prompt"] = fields["chosen"][:-1]
    for name in ("prompt", "chosen", "rejected"):
        if isinstance(fields.get(name), str):
            continue
        place = f"{path}, line {record.line}"
        if name not in fields:
            raise InputError(
                f"{place}: this row has no `{name}`; it has {some(record.fields) or 'nothing'}. "
                f"A pair is `prompt`, `chosen` and `rejected`."
            )
        value = fields[name]
        if not (isinstance(value, list) and value and all(isinstance(turn, dict) for turn in value)):
            raise InputError(
                f"{place}: `{name}` is {json.dumps(value)[:60]}. "
                'Write text, or a list of {"role": ..., "content": ...} turns.'
            )
    return Pair(record.line, record.start, fields["prompt"], fields["chosen"], fields["rejected"], fields)
