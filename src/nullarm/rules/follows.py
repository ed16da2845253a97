"""What follows from what. Each line has a condition, so that it excuses no more than it must."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from nullarm.probe.observation import Observation
from nullarm.rules.consumption import consumed, full_batch, one_pool
from nullarm.rules.expectations import equal

Condition = Callable[[Observation, Observation, str], bool]  # The two runs, and the fact to excuse.


def _always(a: Observation, b: Observation, fact: str) -> bool:
    return True


def _other_tensors(a: Observation, b: Observation, fact: str) -> bool:
    return a.trace.get("layout") != b.trace.get("layout")


def _one_has_no_adapter(a: Observation, b: Observation, fact: str) -> bool:
    return ("lora.rank" in a.facts) != ("lora.rank" in b.facts)


def _one_formula(a: Observation, b: Observation, fact: str) -> bool:
    """Both scales are alpha / rank, or both are alpha / √rank."""
    numbers = [[run.facts.get(f"lora.{key}") for key in ("scale", "alpha", "rank")] for run in (a, b)]
    if not all(isinstance(value, (int, float)) for row in numbers for value in row):
        return True
    rows: list[list[Any]] = numbers
    return any(all(equal(s, alpha / rank**power) for s, alpha, rank in rows) for power in (1, 0.5))


def _no_rate(a: Observation, b: Observation, fact: str) -> bool:
    return any(run.facts.get("optimizer.lr") == 0 for run in (a, b))


def _class_defaults(a: Observation, b: Observation, fact: str) -> bool:
    return all(fact.partition(".")[2] in run.trace.get("defaults", ()) for run in (a, b))


def _same_examples(a: Observation, b: Observation, fact: str) -> bool:
    """As many examples in all, but for the ends of epochs that a batch size drops."""
    x, y = consumed(a), consumed(b)
    if not x or not y or a.stopped or b.stopped:
        return True
    update = max(consumed(run)["largest"] * run.facts.get("processes", 1) for run in (a, b))
    slack = min(0.45, update / max(x["rows"], y["rows"]))
    return math.isclose(x["examples"], y["examples"], rel_tol=slack + 0.01)


def _same_update(a: Observation, b: Observation, fact: str) -> bool:
    sizes = [
        [run.facts.get(name, 1) for name in ("batch_size", "accumulation", "processes")] for run in (a, b)
    ]
    return bool(math.prod(sizes[0]) == math.prod(sizes[1]))


def same_epochs(a: Observation, b: Observation, fact: str) -> bool:
    """Data of another size, gone through as many times."""
    x, y = consumed(a), consumed(b)
    if not x or not y:
        return True
    key = "pool" if x["pool"] and y["pool"] else "rows"
    if a.stopped or b.stopped:
        return bool(x[key] != y[key] or key == "rows")
    epochs = [each["examples"] / each[key] for each in (x, y)]
    return x[key] != y[key] and math.isclose(epochs[0], epochs[1], rel_tol=0.3)


def whole_batches(a: Observation, b: Observation, fact: str) -> bool:
    return full_batch(a) or full_batch(b)


def _one_pool(a: Observation, b: Observation, fact: str) -> bool:
    return one_pool(a, b)


def _generator_moved(a: Observation, b: Observation, fact: str) -> bool:
    """Torch's global generator stood elsewhere when training began, or moved on differently after it."""
    x, y = consumed(a), consumed(b)
    return not x or not y or x["generator"][0] != y["generator"][0] or _drifted(a, b)


def _drifted(a: Observation, b: Observation) -> bool:
    x, y = consumed(a), consumed(b)
    return bool(x and y and x["first"] == y["first"] and x["generator"][1] != y["generator"][1])


def drew_more(a: Observation, b: Observation) -> bool:
    """One run used up random numbers that the other did not: as it trained, or to build a teacher."""
    taught = ("reference" in a.facts) != ("reference" in b.facts)
    return _generator_moved(a, b, "order") if taught else _drifted(a, b)


def _cast_inputs(a: Observation, b: Observation, fact: str) -> bool:
    return consumed(a).get("dtypes") != consumed(b).get("dtypes") or _computed_inputs(a, b, fact)


def _computed_inputs(a: Observation, b: Observation, fact: str) -> bool:
    """The trained module is fed by a frozen one, which the probe does not count as part of the model."""
    return any(consumed(run).get("derived") and consumed(run)["dtypes"] for run in (a, b))


def _masked_alike(a: Observation, b: Observation, fact: str) -> bool:
    """Other data has another share of supervised tokens, but does not lose its mask."""
    low, high = sorted(run.facts["tokens.supervised"] for run in (a, b))
    return bool(high < 1 or low > 0.9 or a.facts.get("data") == b.facts.get("data"))


def _by_length(a: Observation, b: Observation) -> list[Observation]:
    return sorted((a, b), key=lambda run: run.facts.get("optimizer.steps", 0))


def same_shape(a: Observation, b: Observation, fact: str) -> bool:
    """One schedule, stretched or cut short."""
    short, long = _by_length(a, b)
    shapes = [str(run.facts["schedule"]) for run in (short, long)]
    if shapes[0] == shapes[1] or ("constant" not in shapes and {"decay", "cyclic"} & set(shapes)):
        return True
    steps = short.facts.get("optimizer.steps", 0)
    if any(run.facts.get("schedule.warmup", 0) >= run.facts.get("optimizer.steps", 0) - 1 for run in (a, b)):
        return True  # It never got past its warm-up.
    return shapes[0] == "constant" and long.trace.get("level", 0) >= steps


def _one_floor(a: Observation, b: Observation, fact: str) -> bool:
    """One smooth schedule, falling from each run's own peak to one least rate, as a fixed `eta_min` gives."""
    shapes = {(str(run.facts[fact]), run.facts.get("schedule.warmup")) for run in (a, b)}
    (shape, warmup), *others = shapes
    peaks: list[Any] = [run.facts.get("optimizer.lr") for run in (a, b)]
    if others or shape not in ("cosine", "linear") or not all(isinstance(peak, float) for peak in peaks):
        return False
    x, y = (run.trace["curves"][0] for run in (a, b))
    ratio = (1 - x[-1]) / (1 - y[-1]) if max(x[-1], y[-1]) < 1 else math.nan
    floor = (1 - ratio) / (1 / peaks[0] - ratio / peaks[1] or math.nan)
    reached = all(
        -1e-3 <= end - floor / peak <= 0.05 for end, peak in zip((x[-1], y[-1]), peaks, strict=True)
    )
    if len(x) != len(y) or not (floor > 0 and reached):
        return False
    # Points of a warm-up from zero are equal instead, and one point may straddle its end.
    apart = sum(min(abs(p - q), abs(1 - p - ratio * (1 - q))) > 1e-4 for p, q in zip(x, y, strict=True))
    return apart <= bool(warmup)


def same_warmup(a: Observation, b: Observation, fact: str) -> bool:
    """As many steps, or as large a share of them."""
    (few, short), (many, long) = (
        (run.facts["schedule.warmup"], run.facts.get("optimizer.steps", 1)) for run in _by_length(a, b)
    )
    return bool(few >= short - 1 or (few and many) or abs(few - many * short / long) <= 2)


class Follows(NamedTuple):
    cause: str
    effects: tuple[str, ...]
    when: Condition = _always


def _line(causes: str, effects: str, when: Condition = _always) -> list[Follows]:
    return [Follows(cause, tuple(effects.split()), when) for cause in causes.split()]


_ADAPTER = "lora.rank lora.targets lora.layers"
_SIZES = "model.parameters model.layers"
_TENSORS = "trainable frozen"
_BATCHING = "batch_size accumulation processes"
OPTIONS = "optimizer.*"  # Any option of an optimizer, but not its rate.

# An undeclared difference is blamed on the earliest cause here, so causes come before their effects.
TABLE = [
    *_line(_ADAPTER, f"{_ADAPTER} lora.scale model.dropout reference {_TENSORS}", _one_has_no_adapter),
    *_line("lora.alpha", "lora.scale", _one_formula),
    *_line("lora.targets", "lora.layers"),
    *_line(_ADAPTER, "init trainable.parameters model.layers"),
    *_line("lora.targets lora.layers", _TENSORS, _other_tensors),
    *_line("model.dtype", "init init.frozen reference"),
    *_line("model.dtype autocast", "data data.targets order", _cast_inputs),
    *_line(_SIZES, f"{_SIZES} init init.frozen trainable.parameters lora.layers reference"),
    *_line(_SIZES, "model.dropout model.mode"),
    *_line(_SIZES, f"{_TENSORS} lora.targets", _other_tensors),
    *_line("trainable", "frozen trainable.parameters init.frozen"),
    *_line("trainable", f"{_SIZES} init data", _computed_inputs),
    *_line("trainable optimizer.type optimizer.steps schedule", "frozen.later optimizer.restarted"),
    *_line("optimizer.lr", "trainable", _no_rate),
    *_line("optimizer.lr", "schedule", _one_floor),
    *_line("optimizer.type", OPTIONS, _class_defaults),
    *_line("optimizer.type", "optimizer.momentum optimizer.nesterov optimizer.eps"),
    *_line("loss.type", "loss.weights loss.reduction loss.options data.targets reference"),
    *_line("accumulation processes", "batch_size", _same_update),
    *_line(_BATCHING, "optimizer.steps", _same_examples),
    *_line(f"{_BATCHING} optimizer.steps", "order"),
    *_line(f"{_BATCHING} optimizer.steps", "data", _one_pool),
    *_line("optimizer.steps schedule.warmup", "schedule", same_shape),
    *_line("optimizer.steps", "schedule.warmup", same_warmup),
    *_line("tokens.supervised", "data.targets"),
    *_line("data", "order data.targets tokens.longest"),
    *_line("data", "tokens.supervised", _masked_alike),
    *_line("data", "batch_size", whole_batches),
    *_line("init model.dropout", "order", _generator_moved),
]  # fmt: skip

# These only pass on what was declared: one who declares an effect has declared its plain cause too.
CONVERSES = [
    *_line("init", f"{_SIZES} reference"),
    *_line("init", "data", _computed_inputs),
    *_line("init.frozen", "init"),
    *_line("trainable", _SIZES, _other_tensors),
    *_line("frozen trainable.parameters", "trainable"),
    *_line("schedule", "schedule.warmup optimizer.changed"),
    *_line("optimizer.weight_decay optimizer.momentum optimizer.betas", "optimizer.changed"),
    *_line("loss.weights", "loss.type", lambda a, b, fact: _one_term_more(a, b)),
    *_line("model.dropout", "model.mode"),
    *_line("batch_size", "accumulation", _same_update),
    *_line("optimizer.steps order", "accumulation", _same_examples),
    *_line("data", "optimizer.steps", same_epochs),
    *_line("optimizer.steps", "trainer.warmup_steps"),  # Compared only while the schedule itself is unknown.
    *_line("order", "data", _one_pool),
    *_line("tokens.longest", "data"),
    *_line("data.targets", "tokens.supervised", _masked_alike),
]


def _one_term_more(a: Observation, b: Observation) -> bool:
    """A weight of zero takes its term away."""
    x, y = ({kind} if isinstance(kind := run.facts["loss.type"], str) else set(kind) for run in (a, b))
    return x < y or y < x
