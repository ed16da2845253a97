"""Tells whether the stored verdict is still the one that judging would give. It is no part of the record."""

import json
import os
from contextlib import suppress
from pathlib import Path

from nullarm.record.files import sha256, write_atomic
from nullarm.record.progress import Progress

VERDICT = "verdict.json"
_REPORTS = ("report.md", "report.html")
_JUDGES = ("record", "report", "rules", "stats", "study")


def recall(progress: Progress) -> bytes | None:
    """The caller has checked the study, its inputs and its results against the journal."""
    store = progress.history.store
    with suppress(OSError):
        data = (store.folder / VERDICT).read_bytes()
        whole = all((store.folder / name).exists() for name in _REPORTS)
        if whole and (store.local / "judged").read_bytes() == _footing(progress, data):
            return data
    return None


def note(progress: Progress, verdict: bytes) -> None:
    with suppress(OSError):
        write_atomic(progress.history.store.local / "judged", _footing(progress, verdict), durable=False)


def _footing(progress: Progress, verdict: bytes) -> bytes:
    """All that a verdict is made from, nullarm's own code among it."""
    history, source = progress.history, progress.plan.source
    pilot = history.store.pilot.folder / "journal.jsonl"
    walked = (each for name in _JUDGES for each in os.walk(Path(__file__).parents[1] / name))
    code = sorted(os.path.join(folder, n) for folder, _, names in walked for n in names if n.endswith(".py"))
    parts = [
        history.journal.entries[-1]["hash"],
        pilot.exists() and pilot.stat().st_size,
        [source.name, source.text, str(history.store.folder), progress.snapshot.absent],
        [(status.st_size, status.st_mtime_ns) for status in map(os.stat, code)],
    ]
    return sha256(json.dumps(parts).encode() + verdict).encode()
