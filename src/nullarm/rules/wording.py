"""How a fact's value reads in a message, and the line that would declare it."""

from collections.abc import Mapping
from typing import Any

from nullarm.errors import some
from nullarm.probe.observation import Observation
from nullarm.rules.consumption import consumed, overlap
from nullarm.rules.evidence import Declared
from nullarm.rules.expectations import literal, show
from nullarm.rules.names import HASHES

_HINTS = {
    "init": "The weights differed before training: set the seed before the model or adapter is built, "
    "and load the same checkpoint.",
    "init.frozen": "The frozen base differed before training: load the same checkpoint.",
    "order": "The batches came in another order: seed the sampler from the run's seed alone.",
    "data": "Other rows reached the model: check the file that was read, and any cache of it.",
    "data.targets": "The same inputs came with other targets: check the labels, the loss mask and any cache.",
    "tokens.supervised": "Check the loss mask and the truncation.",
    "lora.scale": "The scale is alpha / rank, or alpha / √rank when rank-stabilised.",
    "schedule": "The schedule is each step's rate divided by the peak.",
    "optimizer.steps": "Check whether a run ended early, or resumed from a checkpoint. If runs stop early by "
    "design, add `varies: [optimizer.steps]` at the top of the study.",
    "model.mode": "Call `model.train()` after each evaluation.",
}
_UNWRITABLE = HASHES | {"schedule", "trainable", "frozen", "model.layers", "tokens.supervised"}


def hint(fact: str) -> str:
    return _HINTS[fact] + " " if fact in _HINTS else ""


def value_of(fact: str, observation: Observation) -> str:
    value = observation.facts.get(fact)
    if fact == "data" and consumed(observation):
        return f"{str(value)[:8]} ({consumed(observation)['rows']} rows)"
    if fact in observation.facts.get("optimizer.changed", ()):
        return f"{show(value)} at first, and then changed"
    if fact == "config" and value:
        return some((f"{name} {hash_[:6]}" for name, hash_ in value.items()), 3)
    if fact == "schedule" and (curves := observation.trace.get("curves")) and set(curves[0]) != {1}:
        curve = curves[0]
        course = f"{curve[0]:.3g} → {curve[len(curve) // 2]:.3g} → {curve[-1]:.3g}"
        return f"{show(value)} ({course}, mean {sum(curve) / len(curve):.3g})"
    return value[:8] if fact in HASHES and isinstance(value, str) else show(value)


def contrast(fact: str, a: Observation, b: Observation) -> str:
    """A sentence on what two long values do not share."""
    x, y = a.facts.get(fact), b.facts.get(fact)
    if fact in ("trainable", "frozen") and isinstance(x, list) and isinstance(y, list):
        return f"Only one has {some(sorted(set(x) ^ set(y)), 4)}. "
    if fact == "data" and not a.stopped and (shared := overlap(a, b)) is not None:
        return f"They share about {shared:.0%} of their rows. "
    return ""


def writable(fact: str, observation: Observation) -> bool:
    value = observation.facts.get(fact)
    partial = observation.stopped and fact == "tokens.longest"
    partial = partial or fact in observation.facts.get("optimizer.changed", ())
    return fact not in _UNWRITABLE and value is not None and not partial and len(literal(value)) < 80


def lines(facts: Mapping[str, Observation], arm: Declared | None = None) -> list[str]:
    """The lines that declare these facts. With `arm`, they also hold what it already declares."""
    expect: dict[str, Any] = {fact: run.facts[fact] for fact, run in facts.items() if writable(fact, run)}
    varies = [fact for fact in facts if fact not in expect]
    if arm is not None:
        expect, varies = expect and {**arm.expect, **expect}, varies and [*arm.varies, *varies]
    return [f"{key}: {literal(value)}" for key, value in (("expect", expect), ("varies", varies)) if value]
