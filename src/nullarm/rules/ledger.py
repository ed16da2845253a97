"""Gathers alarms, so that one fault on many runs becomes one message."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from nullarm.errors import some
from nullarm.rules.evidence import Problem, Witnessed
from nullarm.rules.names import covered

_RULES = ("delivered", "matched", "effective", "healthy")
_MOST = 6  # Messages about one fact. The arms past these are named in the last one.


@dataclass
class _Entry:
    cause: str
    remedy: str
    runs: dict[str, dict[int, None]] = field(default_factory=dict)


class Ledger:
    def __init__(self, accept: Collection[str]) -> None:
        self.accept = accept
        self.entries: dict[tuple[str, str, str], _Entry] = {}
        self.last: dict[tuple[str, str], _Entry] = {}
        self.counts: Counter[tuple[str, str]] = Counter()

    def alarm(self, rule: str, name: str, cause: str, remedy: str, *runs: Witnessed) -> None:
        """`name` is what `amend --accept` knows the alarm by. It is filed under the last run's arm."""
        if covered(name, self.accept):
            return
        key = (rule, name, runs[-1].arm)
        entry = self.entries.get(key)
        if entry is None and self.counts[rule, name] < _MOST:
            self.counts[rule, name] += 1
            entry = self.entries[key] = self.last[rule, name] = _Entry(cause, remedy)
        for run in runs:
            label = f"`{run.arm}`" + (f" ({run.part})" if run.part else "")
            (entry or self.last[rule, name]).runs.setdefault(label, {})[run.seed] = None

    def problems(self) -> list[Problem]:
        ordered = sorted(self.entries.items(), key=lambda item: _RULES.index(item[0][0]))
        return [
            Problem(key[0], f"{entry.cause} Runs: {_runs(entry)}. {entry.remedy}") for key, entry in ordered
        ]


def _runs(entry: _Entry) -> str:
    by_seeds: dict[tuple[int, ...], list[str]] = {}
    for label, seeds in entry.runs.items():
        by_seeds.setdefault(tuple(sorted(seeds)), []).append(label)
    groups = [
        f"{some(labels)} at seed{'s' * (len(seeds) > 1)} {some(seeds, 8)}"
        for seeds, labels in by_seeds.items()
    ]
    return "; ".join(groups[:4]) + ("; and more" if len(groups) > 4 else "")


def or_accept(name: str) -> str:
    return f"If this is intended, overrule it with `nullarm amend STUDY --accept {name} --why TEXT`."
