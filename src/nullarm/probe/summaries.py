"""The facts that span optimizers and processes."""

import hashlib
import heapq
from array import array
from collections import Counter
from pathlib import Path
from typing import Any

from .observation import Observation
from .values import digest, one_or_all

SKETCH = 96  # The smallest row hashes, from which the overlap of two runs' data is estimated.
STOPPED = "the run was stopped early"


def summarise_optimizers(seen: Observation, reports: list[dict[str, Any]]) -> None:
    courses = [course for report in reports for course in report.get("optimizers", ())]
    if not courses:
        if any(report.get("built") for report in reports) and not seen.health.get("moved"):
            seen.facts["optimizer.steps"] = 0
        for name in ("optimizer", "schedule"):
            seen.unobserved.setdefault(name, "no torch.optim optimizer took a step")
        return
    facts, readings = seen.facts, seen.trace.setdefault("readings", {})
    groups = [group for course in courses for group in course["groups"]]
    facts["optimizer.type"] = one_or_all(course["type"] for course in courses)
    facts["optimizer.lr"] = one_or_all(group["lr"] for group in groups)
    readings["optimizer.type"] = sorted({course["type"] for course in courses})
    readings["optimizer.lr"] = sorted({rate for group in groups for rate in group["readings"]})
    if any(group["rising"] for group in groups):
        del facts["optimizer.lr"]
        seen.unobserved["optimizer.lr"] = f"{STOPPED}, during its warm-up"
    for key in sorted({key for course in courses for key in course["options"]}):
        values = [value for course in courses for value in course["options"].get(key, ())]
        if key == "weight_decay":  # Sparing biases and norms is part of the usual recipe.
            values = [value for value in values if value] or values
        facts[f"optimizer.{key}"] = one_or_all(values)
    facts["optimizer.changed"] = sorted({key for course in courses for key in course["changed"]})
    seen.trace["defaults"] = sorted(set.intersection(*(set(course["defaults"]) for course in courses)))
    seen.trace["optimizers"] = len(courses)
    if seen.stopped:
        seen.unobserved["schedule"] = STOPPED
        if seen.trace.get("planned_steps") and not seen.trace.get("stops_early"):
            facts["optimizer.steps"] = seen.trace["planned_steps"]
        else:
            seen.unobserved["optimizer.steps"] = STOPPED
        return
    facts["optimizer.steps"] = sum(sum(_phases(report.get("optimizers", ()))) for report in reports)
    facts["optimizer.restarted"] = any(len(_phases(report.get("optimizers", ()))) > 1 for report in reports)
    counts = [course["steps"] for course in courses]
    readings["optimizer.steps"] = sorted({*counts, sum(counts), sum(report["passes"] for report in reports)})
    if adaptive := [course["adaptive"] for course in courses if course["adaptive"]]:
        facts["schedule"] = one_or_all(adaptive)
        return
    groups = [group for group in groups if group["lr"]]
    if not groups:
        seen.unobserved["schedule"] = "the rate was zero throughout"
        return
    facts["schedule"] = one_or_all(group["shape"] for group in groups)
    facts["schedule.warmup"] = max(group["warmup"] for group in groups)
    seen.trace["curves"] = sorted(map(list, {tuple(group["curve"]) for group in groups}))[:4]
    seen.trace["level"] = min(group["level"] for group in groups)


def _phases(courses: list[dict[str, Any]]) -> list[int]:
    """The steps of each. Optimizers that take turns share a phase; one that follows starts its own."""
    phases, until = list[int](), 0
    for course in courses:
        if course["span"][0] > until:
            phases.append(0)
        phases[-1], until = max(phases[-1], course["steps"]), max(until, course["span"][1])
    return phases


def _column(stem: Path, name: str) -> "array[int]":
    return array("q", Path(f"{stem}.{name}").read_bytes())


def _set_hash(values: Any) -> str:
    return hashlib.sha256(array("q", sorted(values)).tobytes()).hexdigest()[:16]


def summarise_batches(seen: Observation, parts: list[tuple[Path, dict[str, Any]]]) -> None:
    if not parts or "data" in seen.unobserved:
        seen.unobserved.setdefault("order", seen.unobserved.get("data", "no batch was seen"))
        return
    facts, first = seen.facts, parts[0][1]
    rows: Counter[int] = Counter()
    for stem, _ in parts:
        rows.update(dict(zip(_column(stem, "rows"), _column(stem, "counts"), strict=True)))
    facts["data"] = _set_hash(rows)
    facts["order"] = digest([part["order"] for _, part in parts])
    derived = any(part["derived"] for _, part in parts)
    pairs = {pair for stem, part in parts if part["targeted"] for pair in _column(stem, "pairs")}
    if not all(part["targeted"] for _, part in parts):
        seen.unobserved["data.targets"] = "they reached neither the model nor a loss function of torch's"
    elif (derived and not first["tokens"]) or len(pairs) > 1.5 * len(rows):
        seen.unobserved["data.targets"] = "a model may compute them, or one row came with many"
    else:
        facts["data.targets"] = _set_hash(pairs)
    _summarise_sizes(seen, first)
    _summarise_tokens(seen, [part for _, part in parts])
    seen.trace["data"] = {
        "examples": sum(rows.values()),
        "rows": len(rows),
        "once": sum(count == 1 for count in rows.values()),
        "sketch": heapq.nsmallest(SKETCH, {row & 0xFFFFFFFF for row in rows}),
        "first": digest(first["first"]),
        "largest": max(first["sizes"] + first["updates"]),
        "derived": derived,
        **{key: first[key] for key in ("pool", "shuffled", "generator", "dtypes")},
    }


def _summarise_sizes(seen: Observation, part: dict[str, Any]) -> None:
    facts, passes = seen.facts, part["accumulations"]
    few = 2 if seen.stopped else 4  # A last batch is shorter, and a second phase has its own.
    if part["loader"] or not (part["packed"] or len(passes) > 2 or len(part["sizes"]) > few):
        size, facts["accumulation"] = part["loader"] or max(part["sizes"]), passes[-1]
    elif 0 < len(part["updates"]) <= few:  # Passes are cut to fit memory, so the update is the batch.
        size = max(part["updates"])
    else:
        seen.unobserved["batch_size"] = "it changed from step to step"
        return
    facts["batch_size"] = size
    sizes = {size, size * facts.get("accumulation", 1), *part["readings"]}
    if not part["loader"] and "logsigmoid" in str(facts.get("loss.type")):
        sizes |= {each // 2 for each in sizes}  # A preference pair is two rows.
    sizes |= {each * facts["processes"] for each in sizes}
    seen.trace.setdefault("readings", {})["batch_size"] = sorted(sizes)


def _summarise_tokens(seen: Observation, parts: list[dict[str, Any]]) -> None:
    lengths: Counter[int] = Counter()
    tokens: Counter[str] = Counter()
    for part in parts:
        lengths.update(dict(part["lengths"]))
        tokens.update(part["tokens"])
    if lengths:
        longest = seen.facts["tokens.longest"] = max(lengths)
        seen.trace["at_longest"] = round(lengths[longest] / sum(lengths.values()), 4)
        others = [count for length, count in lengths.items() if length < longest]
        seen.trace["spike"] = len(others) > 1 and lengths[longest] >= max(8, 4 * max(others))
    if tokens["batches"]:
        seen.facts["tokens.supervised"] = round(tokens["supervised"] / max(1, tokens["predicted"]), 4)
        seen.health["empty_batches"] = [tokens["empty batches"], tokens["batches"]]
        seen.health["empty_rows"] = [tokens["empty rows"], tokens["rows"]]
