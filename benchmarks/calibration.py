"""False-positive rates and coverage of the default tests and intervals, on simulated studies.

    python benchmarks/calibration.py [--studies N] [--seed N]

Each study goes through `judge_endpoints`, as a real one does. A run's value is its arm's true mean, plus a
normal effect that the seed has on all arms, plus normal noise of its own with standard deviation 1.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from scipy.special import ndtr

from nullarm.report.endpoints import judge_endpoints
from nullarm.report.verdict import EndpointResult
from nullarm.stats.resample import stream
from nullarm.study.endpoints import Endpoint

ALPHA = 0.05
SEEDS = (3, 6, 20)
Results = dict[str, EndpointResult]


@dataclass(frozen=True)
class Case:
    label: str
    means: dict[str, float]
    endpoints: list[dict[str, Any]]
    event: Callable[[Results], bool]
    shared: float = 1.0  # The spread of a seed's effect on all arms.
    skewed: bool = False  # The first arm's noise is exponential, and three times as wide.
    cost: int = 1  # A slow case is simulated this many times less often.


def rate(case: Case, seeds: int, studies: int, seed: int = 0) -> float:
    """The share of simulated studies in which the case's event happens."""
    rng = stream(case.label, str(seeds), str(seed))
    endpoints = TypeAdapter(dict[str, Endpoint]).validate_python(
        {f"e{i}": {"metric": "score", "better": "higher", **keys} for i, keys in enumerate(case.endpoints)}
    )

    def study() -> bool:
        noise = rng.normal(size=(len(case.means), seeds))
        if case.skewed:
            noise[0] = 3 * (rng.exponential(size=seeds) - 1)
        noise += case.shared * rng.normal(size=seeds)
        runs = {
            arm: dict(enumerate(m + row)) for (arm, m), row in zip(case.means.items(), noise, strict=True)
        }
        return case.event(
            judge_endpoints(endpoints, lambda arm, _: runs[arm], alpha=ALPHA, correction="holm")
        )

    return sum(study() for _ in range(studies)) / studies


def any_passes(results: Results) -> bool:
    return any(result.passed for result in results.values())


def covers(truth: float) -> Callable[[Results], bool]:
    return lambda results: all(r.ci[0] - 1e-9 <= truth <= r.ci[1] + 1e-9 for r in results.values())


def versus(test: str, arm: str = "a", **keys: Any) -> dict[str, Any]:
    return {"test": test, "arm": arm, "against": "b", **keys}


def trend(gap: float) -> Case:
    """Four arms `gap` apart. The mean Spearman follows from each pair's chance of being in order."""
    arms, k = "abcd", 4
    agreement = sum(
        (j - i) * (2 * ndtr((j - i) * gap / math.sqrt(2)) - 1) for j in range(k) for i in range(j)
    )
    return Case(
        f"Trend's mean Spearman, 4 arms {gap:g} apart",
        {arm: i * gap for i, arm in enumerate(arms)},
        [{"test": "trend", "order": list(arms)}],
        covers(6 * agreement / (k * (k * k - 1))),
    )


def agreement(gap: float, order: list[int], tau: float) -> Case:
    return Case(
        f"Tau-b of {tau:g}, 5 arms {gap:g} apart",
        dict(zip("abcdeABCDE", gap * np.array([*range(5), *order]), strict=True)),
        [{"test": "rank-agreement", "arms": list("abcde"), "against": list("ABCDE")}],
        covers(tau),
        cost=4,
    )


NULL, FOUR, APART = dict.fromkeys("ab", 0.0), dict.fromkeys("abcd", 0.0), {"a": 1.0, "b": 0.0}
FAMILY = [versus("t", arm) for arm in "acd"]
BAND = {"test": "equivalence", "arms": ["a"], "against": "b", "margin": 3.0}

FALSE_POSITIVES = [
    Case("`sign`", NULL, [versus("sign")], any_passes),
    Case("`t`", NULL, [versus("t")], any_passes),
    Case("`t`, unpaired", NULL, [versus("t", paired=False)], any_passes, shared=0),
    Case("`permutation`", NULL, [versus("permutation")], any_passes),
    Case("`permutation`, unpaired", NULL, [versus("permutation", paired=False)], any_passes, 0, cost=4),
    Case("`trend`, 4 arms", FOUR, [{"test": "trend", "order": list("abcd")}], any_passes),
    Case("`equivalence`, at the margin", {"a": 3.0, "b": 0.0}, [BAND], any_passes),
    Case("Holm, any of 3 null `t` tests", FOUR, FAMILY, any_passes),
    Case(
        "Holm, either of 2 nulls beside a real effect",
        {**FOUR, "a": 10.0},
        FAMILY,
        lambda results: bool(results["e1"].passed or results["e2"].passed),
    ),
]
COVERAGE = [
    Case("Mean paired difference", APART, [versus("t")], covers(1)),
    Case("Difference in means, unpaired", APART, [versus("t", paired=False)], covers(1), shared=0),
    Case("All 3 intervals of a family at once", FOUR, FAMILY, covers(0)),
    *(trend(gap) for gap in (0, 1, 3)),
    agreement(1, [0, 2, 1, 3, 4], 0.8),
    agreement(0.5, [0, 1, 2, 3, 4], 1),
    agreement(0.2, [0, 1, 2, 3, 4], 1),
]
OFF_DEFAULT = [
    Case(
        "Mean paired difference, `interval: bootstrap`", APART, [versus("t", interval="bootstrap")], covers(1)
    ),
    Case("Mean paired difference, skewed noise", APART, [versus("t")], covers(1), skewed=True),
]


def table(title: str, cases: list[Case], studies: int, seed: int) -> None:
    print(f"| {title} | " + " | ".join(f"{n} seeds" for n in SEEDS) + " |\n|---|---|---|---|")
    for case in cases:
        count = max(1, studies // case.cost)
        shares = [rate(case, n, count, seed) for n in SEEDS]
        cells = [
            f"{100 * share:.1f} ± {100 * math.sqrt(share * (1 - share) / count):.1f}" for share in shares
        ]
        print(f"| {case.label} | {' | '.join(cells)} |", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=4000, help="simulated studies for each cell")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    table("False positives, % (alpha is 5)", FALSE_POSITIVES, options.studies, options.seed)
    table("Coverage, % (the level is 90)", COVERAGE, options.studies, options.seed)
    table("Coverage off the defaults, %", OFF_DEFAULT, options.studies, options.seed)


if __name__ == "__main__":
    main()
