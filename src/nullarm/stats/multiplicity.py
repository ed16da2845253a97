"""Sharing one alpha among several tests."""

from collections.abc import Iterable, Mapping
from typing import Literal

from nullarm.stats.compare import NOISE

Correction = Literal["holm", "bonferroni"]


def reaches(p: float, alpha: float) -> bool:
    """Whether `p` is at most `alpha`, even if an adjustment rounded it up."""
    return p <= alpha * (1 + NOISE)


def adjust(ps: Mapping[str, float], correction: Correction) -> dict[str, float]:
    """Adjusted p-values, each to be compared with the family's whole alpha."""
    if correction == "bonferroni":
        return {name: min(1.0, len(ps) * p) for name, p in ps.items()}
    adjusted, highest = {}, 0.0
    for rank, name in enumerate(sorted(ps, key=ps.__getitem__)):
        highest = max(highest, (len(ps) - rank) * ps[name])
        adjusted[name] = min(1.0, highest)
    return adjusted


def thresholds(ps: Mapping[str, float], alpha: float, correction: Correction) -> dict[str, float]:
    """What each unadjusted p-value had to reach: Holm's method hands on the share of each that passes."""
    passed = [ps[name] for name, p in adjust(ps, "holm").items() if reaches(p, alpha)]
    freed = passed if correction == "holm" else []
    return {name: alpha / (len(ps) - sum(other < p for other in freed)) for name, p in ps.items()}


def fixed_sequence(ps: Iterable[float], alpha: float) -> list[bool | None]:
    """Each test in turn at the whole of `alpha`. Those after the first failure are not made: None."""
    outcomes: list[bool | None] = []
    for p in ps:
        outcomes.append(reaches(p, alpha) if all(outcomes) else None)
    return outcomes
