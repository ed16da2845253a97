"""Tries a condition on planted values, to show that it can both hold and fail."""

import random
from collections.abc import Callable

from nullarm.study.analysis import Analysis, Figure, Stated, is_outcome
from nullarm.study.expression import Mean, Reference

_TRIES = 3000


def outcomes(stated: Stated, analysis: Analysis) -> set[bool]:
    """Those that a seeded search finds. It keeps each change that brings the margin closer to the other."""
    expression, generator = stated.expression, random.Random(0)
    bounds = [0.0, 1.0, *expression.constants]
    found: set[bool] = set()

    def plant(reference: Reference) -> float:
        target = analysis.target(reference, analysis.nulls[0] if stated.place[0] == "stop" else None)
        if is_outcome(target):
            return float(generator.random() < 0.5)
        if isinstance(target, Figure) and target.field.startswith("p"):
            return generator.random() ** 6
        centre = generator.choice([*bounds, *values.values()]) + _jitter(generator)
        spread = _jitter(generator)
        return Mean([centre - spread, centre, centre + spread])

    def score(read: Callable[[Reference], float]) -> tuple[int, float]:
        outcome = expression.evaluate(read)
        found.update(() if outcome.holds is None else [outcome.holds])
        wanted = [each for each in outcome.comparisons if each.holds != outcome.holds]
        return len(wanted), -abs(outcome.margin or 0.0)

    values: dict[Reference, float] = {}
    for reference in expression.references.values():
        values[reference] = plant(reference)
    best = score(values.__getitem__)
    for attempt in range(_TRIES):
        if len(found) == 2:
            break
        changed = generator.choice(list(values))
        trial = values | {changed: plant(changed)}
        if (new := score(trial.__getitem__)) >= best or attempt % 200 == 0:
            values, best = trial, new
    return found


def _jitter(generator: random.Random) -> float:
    return generator.choice([0, -1, 1]) * 10 ** generator.uniform(-6, 3)
