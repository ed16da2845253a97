"""Two runs side by side: the facts on which they differ, and what accounts for each."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from nullarm.probe.merge import could_hold
from nullarm.probe.observation import Observation
from nullarm.rules.evidence import Declared, Witnessed
from nullarm.rules.expectations import equal
from nullarm.rules.follows import CONVERSES, OPTIONS, TABLE, Follows, drew_more
from nullarm.rules.names import DRAWN, TIED, canonical, changed_by, covered, covers, spelled

# If nothing else tells two arms apart, a difference in one of these is what their settings are for.
_DETAILS = (
    "optimizer", "model.dropout", "model.layers", "model.mode", "loss.reduction", "reference", "config",
    "frozen.later",
)  # fmt: skip
_ESSENTIAL = {f"optimizer.{name}" for name in ("type", "lr", "weight_decay", "betas", "steps", "changed")}
# A setting under any name declares one of these, or a detail, by having its very values.
_KNOWN_BY_VALUE = ("trainer.", "batch_size", "accumulation", "processes")
# When one of these is declared and cannot be seen, what would follow from it still may.
_CAUSES = ("lora.rank", "batch_size", "accumulation", "optimizer.steps", "data", "order", "init")
_ADAPTER = ("lora.rank", "lora.scale", "lora.targets", "lora.layers")


def differing(a: Observation, b: Observation) -> list[str]:
    """What only one run could observe is not a difference. Having no adapter is one."""
    x, y = a.facts, b.facts
    found = [fact for fact, value in x.items() if value != y.get(fact, value) and not _alike(fact, a, b)]
    if "schedule" in x and "schedule" in y and "schedule" not in found and not _same_curves(a, b):
        found.append("schedule")
    if "init" in x and "init" in y and ("lora.rank" in x) != ("lora.rank" in y):
        found += [fact for fact in _ADAPTER if fact in x or fact in y]
    return found


def _alike(fact: str, a: Observation, b: Observation) -> bool:
    x, y = a.facts[fact], b.facts[fact]
    if (shown := TIED.get(fact)) and not is_detail(shown, a) and shown in a.facts and shown in b.facts:
        return True  # What came of the argument was observed, and speaks for it.
    if a.stopped != b.stopped and covered(fact, ("data", "order", "tokens")):
        return True  # One is the whole run's, and the other its beginning's.
    if fact == "config":  # What one run wrote for the others is a cache.
        return set(unequal(x, y)) <= {*a.written, *b.written}
    if fact == "optimizer.lr" and not isinstance(x, list) and not isinstance(y, list):
        # A hand-written schedule may never quite reach the rate that it was given.
        left, right = (run.trace.get("readings", {}).get(fact, [run.facts[fact]]) for run in (a, b))
        return bool(equal(x, y) or (equal(max(left), max(right)) and not _same_curves(a, b)))
    return not isinstance(x, str) and equal(x, y, 1e-9)


def _same_curves(a: Observation, b: Observation) -> bool:
    x, y = (run.trace.get("curves", []) for run in (a, b))
    if x == y or {point for curve in (*x, *y) for point in curve} == {1}:
        return True

    def among(curve: list[float], others: list[list[float]]) -> bool:
        near = (
            len(curve) == len(o) and all(abs(p - q) < 1e-4 for p, q in zip(curve, o, strict=True))
            for o in others
        )
        return any(near)

    return all(among(curve, y) for curve in x) and all(among(curve, x) for curve in y)


def is_detail(fact: str, observation: Observation) -> bool:
    if covers("loss", fact) and "trainer.loss_type" not in observation.facts:
        return True
    return fact not in _ESSENTIAL and covered(fact, _DETAILS)


def unequal(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[str]:
    return [] if a == b else [name for name in {**a, **b} if a.get(name, ...) != b.get(name, ...)]


class Pair:
    def __init__(self, a: Witnessed, b: Witnessed) -> None:
        self.a, self.b = a, b
        self.x, self.y = a.observation, b.observation
        self.facts = differing(self.x, self.y)
        self.because: dict[str, str] = {"lora.alpha": "only `lora.scale` has an effect"}
        self.causes: set[str] = set()  # Declared, and not seen to be equal.
        self.unnamed: list[str] = []  # Parts of the treatment whose names point to no fact that differs.
        self.eliminated: list[str] = []  # The facts that those are taken to stand for.

    def declare(self, fact: str, reason: str) -> bool:
        """True if the fact does differ, or may."""
        self.because.setdefault(fact, reason)
        if fact in TIED and fact in self.x.facts and self.x.facts[fact] != self.y.facts.get(fact):
            self.declare(TIED[fact], reason)
        if fact in self.facts or self._hidden(fact):
            self.causes.add(fact)
            return True
        return False

    def _hidden(self, fact: str) -> bool:
        """Whether the runs may differ in this respect, although the fact's own value does not show it."""
        if fact not in self.x.facts or fact not in self.y.facts:
            return fact in _CAUSES
        x, y = (_behind(fact, run) for run in (self.x, self.y))
        return x != y

    def declare_names(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            name = canonical(name, self.y)
            for fact in (name, *(fact for fact in self.facts if covers(name, fact))):
                self.declare(fact, reason)

    def read_treatments(self, first: Declared, second: Declared, accept: Collection[str]) -> None:
        for name in unequal(self.a.settings, self.b.settings):
            self._setting(name, self.a.settings.get(name), self.b.settings.get(name))
        for name in unequal(self.a.env, self.b.env):
            self._setting(name, self.a.env.get(name), self.b.env.get(name))
        for name in unequal(self.a.inputs, self.b.inputs):
            self._input(name)
        if self.a.program != self.b.program:
            self.unnamed.append("command")
            self.declare("processes", "set by the command")
        for name in unequal(first.expect, second.expect):
            self.declare(canonical(name, self.y), "expected")
        self.declare_names([*first.varies, *second.varies], "declared in `varies`")
        self.declare_names(accept, "accepted by an amendment")
        if self.a.seed != self.b.seed:
            self.because = dict.fromkeys(DRAWN, "drawn by the seed") | self.because
        if any(map(stops_early, (self.a, self.b))):
            self.declare("optimizer.steps", "training stops early")

    def _setting(self, name: str, left: Any, right: Any) -> None:
        reason = f"set by `{name}`"
        named = list(changed_by(name, isinstance(left, bool) or isinstance(right, bool)))
        if "optimizer.lr" in named and 0 in (left, right):
            named.append("trainable")
        for fact in self.facts:
            if is_detail(fact, self.x) or fact.startswith(_KNOWN_BY_VALUE):
                values = ((left, self.x.facts.get(fact)), (right, self.y.facts.get(fact)))
                stated = [(given, seen) for given, seen in values if given is not None]
                if stated and all(equal(given, seen) or not (given or seen) for given, seen in stated):
                    named.append(fact)
        for value, run in ((left, self.x), (right, self.y)):
            named += _through_files(value, run)
        results = [self.declare(fact, reason) for fact in named]
        if "model.dropout" in named:  # Functional dropout is in no layer, and still draws random numbers.
            self.causes.add("model.dropout")
        if not any(results):
            self.unnamed.append(name)

    def _input(self, name: str) -> None:
        kinds = [kind for run in (self.a, self.b) if (kind := input_kind(name, run))]
        facts = [
            fact for kind in kinds for fact in kind["holds"] if fact != "data" or not is_evaluation(name)
        ]
        results = [self.declare(fact, f"set by the input `{name}`") for fact in facts]
        if not any(results):
            self.unnamed.append(name)

    def follow(self) -> None:
        """Extend what was declared to what strictly follows from it."""
        while self.undeclared():
            found = [
                (fact, line.cause)
                for line in (*TABLE, *CONVERSES)
                if line.cause in self.causes
                for fact in self.effects(line)
                if fact not in self.causes
            ]
            found += [(f, TIED[f]) for f in self.undeclared() if covered(TIED.get(f, ""), self.because)]
            if not found:
                return
            for fact, cause in found:
                self.because.setdefault(fact, f"follows from `{cause}`")
                self.causes.add(fact)

    def effects(self, line: Follows) -> list[str]:
        candidates = [*self.facts, *(["optimizer.steps"] if self._hidden("optimizer.steps") else [])]
        named = [
            fact
            for fact in candidates
            if fact in line.effects or (OPTIONS in line.effects and covers("optimizer", fact))
        ]
        return [fact for fact in named if fact != line.cause and line.when(self.x, self.y, fact)]

    def undeclared(self) -> list[str]:
        return [fact for fact in self.facts if fact not in self.because]

    def details(self) -> list[str]:
        """The undeclared differences that a setting of no known meaning could stand for."""
        return [
            fact
            for fact in self.undeclared()
            if is_detail(fact, self.x) or (fact == "order" and drew_more(self.x, self.y))
        ]

    def blame(self) -> dict[str, list[str]]:
        """The undeclared differences that follow from no other, each with those that follow from it."""
        left = self.undeclared()
        roots: dict[str, str] = {}
        for line in TABLE:
            if line.cause in left:
                root = roots.get(line.cause, line.cause)
                for fact in self.effects(line):
                    if fact in left and fact != root and fact not in roots.values():
                        roots.setdefault(fact, root)
        for fact in left:
            if TIED.get(fact) in left:
                roots[fact] = roots.get(TIED[fact], TIED[fact])
        return {fact: [f for f in left if roots.get(f) == fact] for fact in left if fact not in roots}


def _behind(fact: str, run: Observation) -> object:
    if fact == "lora.targets":
        return run.trace.get("adapted"), run.facts.get("lora.layers")
    if fact == "batch_size":  # Of two phases, the fact gives the larger.
        return run.trace.get("readings", {}).get(fact)
    return run.facts[fact]


def input_kind(name: str, run: Witnessed) -> dict[str, Any] | None:
    """Its suffix and the facts that it could change. A setting may hand over an input under its own name."""
    kinds: dict[str, dict[str, Any]] = run.observation.trace.get("inputs", {})
    same = (kind for other, kind in kinds.items() if run.inputs.get(other, ...) == run.inputs.get(name))
    return kinds.get(name) or next(same, None)


def _through_files(value: Any, run: Observation) -> list[str]:
    """A setting that names a file or folder of the study has declared what comes from there."""
    if not isinstance(value, str) or not value:
        return []
    path = os.path.normpath(value)
    names = [name for name in run.read if name == path or name.startswith(path + os.sep)]
    configured = any(path in name for name in run.facts.get("config") or ())
    return [*(["config"] if configured else []), *could_hold(names)]


def is_evaluation(name: str) -> bool:
    words = set(spelled(name).split("_"))
    return bool(
        words & {"eval", "evaluation", "test", "val", "valid", "validation", "dev", "heldout", "held"}
    )


def stops_early(run: Witnessed) -> bool:
    """Whether the outcome decides the number of steps."""
    if run.observation.trace.get("stops_early") or run.observation.health.get("nonfinite_loss"):
        return True
    return any(value and ("patience" in name or "early_stop" in name) for name, value in run.settings.items())
