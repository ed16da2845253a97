"""A study as it stood at one moment: its text, its code and its inputs, each by hash."""

import difflib
import json
from collections.abc import Callable, Iterator
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from nullarm.errors import check_format
from nullarm.study.plan import Listing

Rows = dict[str, dict[int, dict[str, float]]]
FORMAT = 1
MOST_DIFF_LINES = 400


class Frozen(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int = FORMAT
    name: str  # The study file's.
    text: str  # The hash of its frozen copy.
    meaning: str  # The same without comments, formatting, resources or the pilot.
    files: dict[str, str] = {}  # Address to hash, or to the commit of a hub input.
    hub: list[str] = []  # The addresses that are on the hub.
    copies: dict[str, str] = {}  # Address to the frozen copy that diffs are made from.
    closures: dict[
        str, list[str]
    ] = {}  # What a task mentions, to the addresses of the files that it leads to.
    listing: Listing = Listing()
    rows: str | None = None  # The frozen copy of imported results.

    @classmethod
    def parse(cls, data: bytes, origin: str) -> Self:
        check_format(origin, json.loads(data)["format"], FORMAT)
        return cls.model_validate_json(data)


def changes(old: Frozen, new: Frozen, found: dict[str, str]) -> list[str]:
    """What really differs. `found` holds the files that finished work turned out to read."""
    before = found | old.files
    changed = [new.name] if old.meaning != new.meaning else []
    changed += [address for address, digest in new.files.items() if before.get(address) != digest]
    reached = {address for closure in old.closures.values() for address in closure}
    changed += sorted(reached - new.files.keys())
    return changed + (["the imported results"] if old.rows != new.rows else [])


def diff(old: Frozen, new: Frozen, found: dict[str, str], copy: Callable[[str], bytes]) -> str:
    """A unified diff of all that has a frozen copy, and the two hashes of the rest."""
    pairs = {new.name: (old.text, new.text), "results": (old.rows, new.rows)}
    before, lines = found | old.files, list[str]()
    for address in sorted(before.keys() | new.files.keys()):
        if address in new.copies and (address in old.copies or address not in before):
            pairs[address] = (old.copies.get(address), new.copies[address])
        elif (was := before.get(address, "nothing")) != (now := new.files.get(address, "nothing")):
            lines.append(f"{address}: {was[:12]} became {now[:12]}")
    for name, pair in pairs.items():
        if pair[0] != pair[1]:
            texts = [copy(digest).decode(errors="replace").splitlines() if digest else [] for digest in pair]
            lines += _cut(
                list(difflib.unified_diff(texts[0], texts[1], f"a/{name}", f"b/{name}", lineterm=""))
            )
    return "\n".join(lines)


def _cut(lines: list[str]) -> Iterator[str]:
    yield from lines[:MOST_DIFF_LINES]
    if len(lines) > MOST_DIFF_LINES:
        yield f"... and {len(lines) - MOST_DIFF_LINES} more lines; the store keeps both versions."


def dump_rows(rows: Rows) -> bytes:
    """One row a line, so that a diff names the rows that changed. Values are text, which keeps `nan`."""
    lines = [
        json.dumps({"arm": arm, "seed": seed, "metrics": {k: repr(v) for k, v in sorted(metrics.items())}})
        for arm in sorted(rows)
        for seed, metrics in sorted(rows[arm].items())
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def load_rows(data: bytes) -> Rows:
    rows: Rows = {}
    for line in data.splitlines():
        row: dict[str, Any] = json.loads(line)
        rows.setdefault(row["arm"], {})[row["seed"]] = {k: float(v) for k, v in row["metrics"].items()}
    return rows


def rows_altered(before: Rows | None, after: Rows | None) -> bool:
    """Whether a value was changed or removed, as against added."""
    return any(
        repr((after or {}).get(arm, {}).get(seed, {}).get(metric)) != repr(value)
        for arm, seeds in (before or {}).items()
        for seed, metrics in seeds.items()
        for metric, value in metrics.items()
    )
