"""A setting that bears a fact's name is its own expectation.

A name can mean other things too, so each test here fails only on a value that no fair reading explains.
"""

import re
from collections.abc import Callable
from typing import Any

from nullarm.probe.observation import Observation
from nullarm.rules.consumption import consumed, full_batch
from nullarm.rules.evidence import Witnessed
from nullarm.rules.expectations import equal, holds, names_layer, number, word
from nullarm.rules.names import ALIASES, HASHES, TIED, spelled
from nullarm.rules.pair import stops_early

_OPTIMIZERS = {
    "sgd",
    "adam",
    "adamw",
    "adagrad",
    "adadelta",
    "adafactor",
    "adamax",
    "rmsprop",
    "nadam",
    "radam",
}
_DTYPES = {"float16", "bfloat16", "float32", "float64"}
_LOSSES = {"mse", "l1", "huber", "smoothl1", "crossentropy", "bce"}
# Often shared by all arms and used by some, so these are held to their word only where arms differ in them.
_WHEN_VARIED = {"optimizer.momentum", "optimizer.clip", "schedule.warmup", "model.dropout", "accumulation"}


def fact_named(setting: str, observation: Observation, varied: bool) -> str | None:
    name = spelled(setting)
    if name in ALIASES:
        fact = ALIASES[name]
        return fact if fact in observation.facts and (varied or fact not in _WHEN_VARIED) else None
    if setting in observation.facts and setting not in (*HASHES, "trainable", "frozen", "processes"):
        return setting
    argument = f"trainer.{name}"
    return argument if argument in observation.facts and (varied or argument not in TIED) else None


def arrived(fact: str, value: Any, run: Witnessed, setting: str) -> bool:
    if value is None or value == "":
        return True
    if test := _TESTS.get(fact):
        return test(value, run, setting)
    seen = run.observation.facts[fact]
    if fact.startswith("trainer.") and (seen is None or isinstance(value, str) != isinstance(seen, str)):
        return number(value) is None or number(seen) is None or equal(value, seen)
    if isinstance(value, str) and not isinstance(seen, str) and number(value) is None:
        value = _listed(value)
        if not all(number(item) is not None for item in value):
            return True  # A word such as "auto" is the script's to interpret.
    if fact == "autocast" or holds(fact, value, run.observation):
        return True
    readings = run.observation.trace.get("readings", {}).get(fact, ())
    layers = seen.values() if isinstance(seen, dict) else seen if isinstance(seen, list) else ()
    return any(equal(value, each) for each in (*readings, *layers))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else re.findall(r"[^\s,+\[\]()'\"]+", str(value))


def _positive(value: Any) -> float:
    return max(0.0, number(value) or 0.0)


def _optimizer(value: Any, run: Witnessed, setting: str) -> bool:
    kinds = [word(kind) for kind in _listed(run.observation.facts["optimizer.type"])]
    return word(value) not in _OPTIMIZERS or any(word(value) in kind for kind in kinds)


def _steps(value: Any, run: Witnessed, setting: str) -> bool:
    wanted, seen = _positive(value), run.observation.facts["optimizer.steps"]
    capped = setting.startswith("max") and any("epoch" in name for name in run.settings)
    if not wanted or not seen or stops_early(run) or (capped and seen < wanted):
        return True
    accumulation = run.observation.facts.get("accumulation", 1)
    readings = [
        seen,
        seen * accumulation,
        *run.observation.trace.get("readings", {}).get("optimizer.steps", ()),
    ]
    return any(count - wanted in (0, 1) for count in readings)


def _batch_size(value: Any, run: Witnessed, setting: str) -> bool:
    wanted, seen = _positive(value), run.observation
    return (
        not wanted
        or holds("batch_size", value, seen)
        or (full_batch(seen) and wanted > consumed(seen)["rows"])
    )


def _accumulation(value: Any, run: Witnessed, setting: str) -> bool:
    return _positive(value) <= 1 or run.observation.facts["accumulation"] > 1 or full_batch(run.observation)


def _dtype(value: Any, run: Witnessed, setting: str) -> bool:
    facts = run.observation.facts
    return word(value) not in _DTYPES or word(value) in (facts["model.dtype"], facts.get("autocast"))


def _schedule(value: Any, run: Witnessed, setting: str) -> bool:
    facts, wanted = run.observation.facts, word(value)
    if wanted == "constant":
        return facts["schedule"] not in ("cosine", "linear", "exponential")
    if wanted not in ("cosine", "linear"):
        return True
    flat = facts["schedule"] == "constant" and not facts.get("schedule.warmup")
    return not flat and {wanted, str(facts["schedule"])} != {"cosine", "linear"}


def _warmup(value: Any, run: Witnessed, setting: str) -> bool:
    unscheduled = any(
        word(each) in ("constant", "off") for each in run.settings.values() if isinstance(each, str)
    )
    return _positive(value) < 2 or run.observation.facts["schedule.warmup"] > 0 or unscheduled


def _clip(value: Any, run: Witnessed, setting: str) -> bool:
    seen = run.observation.facts["optimizer.clip"]  # None may be clipping by hand.
    return not _positive(value) or not isinstance(seen, float) or equal(value, seen)


def _dropout(value: Any, run: Witnessed, setting: str) -> bool:
    layers = run.observation.trace.get("dropouts")
    return not _positive(value) or not layers or any(equal(value, each) for each in layers)


def _targets(value: Any, run: Witnessed, setting: str) -> bool:
    """A list in which one name is a layer's is a list of layers. `attention` alone is the script's word."""
    layers = run.observation.trace.get("adapted", ())
    found = [any(names_layer(name, layer) for layer in layers) for name in _listed(value)]
    return all(found) or not any(found)


def _loss(value: Any, run: Witnessed, setting: str) -> bool:
    facts = run.observation.facts
    wanted, seen = ({word(kind) for kind in _listed(each)} for each in (value, facts["loss.type"]))
    if "trainer.loss_type" in facts:
        return (
            spelled(setting) != "loss_type"
            or wanted <= seen
            or not wanted & {"sigmoid", "sft", "hinge", "ipo"}
        )
    similar = {"huber", "smoothl1"}
    return not (wanted <= _LOSSES and seen <= _LOSSES) or wanted <= seen or wanted | seen <= similar


def _length(value: Any, run: Witnessed, setting: str) -> bool:
    """Short data is honest. A pile of sequences at a smaller limit is not."""
    seen, wanted = run.observation, _positive(value)
    longest, limit = seen.facts["tokens.longest"], seen.facts.get("trainer.max_length")
    if longest >= wanted - 1 or seen.stopped:
        return True
    if limit is not None and limit < wanted:
        return bool(longest < limit)
    share = seen.trace.get("at_longest", 0)
    piled = share >= 0.3 and (share < 1 or limit is None)
    round_ = any(size >= 16 and size % 8 == 0 for size in (longest, longest + 1))
    return not (piled and (round_ or seen.trace.get("spike")))


def _masked(value: Any, run: Witnessed, setting: str) -> bool:
    return value is not True or run.observation.facts["tokens.supervised"] < 1


def _momentum(value: Any, run: Witnessed, setting: str) -> bool:
    seen = run.observation
    return (
        number(value) is None
        or seen.facts["optimizer.type"] != "SGD"
        or holds("optimizer.momentum", value, seen)
    )


_TESTS: dict[str, Callable[[Any, Witnessed, str], bool]] = {
    "optimizer.type": _optimizer,
    "optimizer.steps": _steps,
    "optimizer.momentum": _momentum,
    "optimizer.clip": _clip,
    "batch_size": _batch_size,
    "accumulation": _accumulation,
    "model.dtype": _dtype,
    "model.dropout": _dropout,
    "schedule": _schedule,
    "schedule.warmup": _warmup,
    "lora.targets": _targets,
    "loss.type": _loss,
    "tokens.longest": _length,
    "tokens.supervised": _masked,
}
