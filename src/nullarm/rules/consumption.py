"""What two runs' data had in common, from the counts and sketches in their traces."""

from typing import Any

from nullarm.probe.observation import Observation
from nullarm.probe.summaries import SKETCH


def consumed(observation: Observation) -> dict[str, Any]:
    trace: dict[str, Any] = observation.trace.get("data", {})
    return trace


def exhausted(observation: Observation) -> bool:
    """Whether the run met nearly every row that it could have. Rows met only once hint at unmet ones."""
    data = consumed(observation)
    if not data or data["derived"]:
        return False
    return bool(data["once"] <= 0.1 * data["examples"] or (data["pool"] and _passes_over_pool(data)))


def _passes_over_pool(data: dict[str, Any]) -> bool:
    return bool(0.85 * data["pool"] <= data["rows"] <= data["pool"])


def overlap(a: Observation, b: Observation) -> float | None:
    """The share of the smaller set of rows that is in the larger, if the sketches can tell."""
    sketches = [consumed(each).get("sketch", ()) for each in (a, b)]
    limit = min((max(sketch) for sketch in sketches if len(sketch) >= SKETCH), default=1 << 32)
    left, right = ({value for value in sketch if value <= limit} for sketch in sketches)
    smaller = min(len(left), len(right))
    return len(left & right) / smaller if smaller >= 8 else None


def one_pool(a: Observation, b: Observation) -> bool:
    """False only if the runs cannot have drawn their rows from one pool."""
    if a.stopped or b.stopped or not (exhausted(a) or exhausted(b)):
        return True
    shared = overlap(a, b)
    return (shared is None or shared >= 0.6) and not _resized(a, b)


def _resized(a: Observation, b: Observation) -> bool:
    """Each run met all its rows, and one had fewer by more than chance or a dropped batch explains."""
    x, y = consumed(a), consumed(b)
    if not (exhausted(a) and exhausted(b)):
        return False
    batch = max(consumed(run)["largest"] * run.facts.get("processes", 1) for run in (a, b))
    fewer = abs(x["rows"] - y["rows"]) >= max(batch, 0.16 * max(x["rows"], y["rows"]))
    # A pool that is met once may have been cut to the steps times the batch size.
    repeated = all(each["examples"] >= 1.5 * each["rows"] for each in (x, y))
    both_differ = all(a.facts.get(fact) != b.facts.get(fact) for fact in ("batch_size", "optimizer.steps"))
    return fewer and (repeated or both_differ)


def full_batch(observation: Observation) -> bool:
    data = consumed(observation)
    return bool(data) and data["rows"] <= data["largest"]
