"""Every optimizer that stepped: its class, its options, and its rate at each step."""

import inspect
import math
import weakref
from array import array
from typing import Any

from . import schedule
from .values import one_or_all, plain

_NO_OPTIONS = {"lr", "params", "foreach", "fused", "capturable", "differentiable", "decoupled_weight_decay"}


class Course:
    """One optimizer's history. It holds no tensor, so the user can still free the model."""

    def __init__(self, optimizer: Any) -> None:
        self.kind = type(optimizer).__name__
        self.built = [group.get("lr") for group in optimizer.param_groups]
        self.rates: list[tuple[Any, ...]] = []  # For each step, each group's.
        self.declared: list[Any] = []
        self.options: dict[str, list[Any]] = {}
        self.defaults: list[str] = []
        self.changed: set[str] = set()
        self.adaptive: str | None = None
        self.first = self.last = 0  # Among the steps of all optimizers.
        self.real = 0
        self.due = 2  # The next step to look at closely.
        self.glance = 1  # The next at which to see whether anything has changed.

    def read(self, optimizer: Any) -> None:
        groups = [group for group in optimizer.param_groups if group["params"]] or [{}]
        options = {}
        for key, default in optimizer.defaults.items():
            cycled = key in ("betas", "momentum") and "max_momentum" in groups[0]
            if key not in _NO_OPTIONS and key != "initial_lr":
                options[key] = [plain(default if cycled else group.get(key, default)) for group in groups]
        if self.options:
            self.changed.update(
                f"optimizer.{key}" for key, old in self.options.items() if options[key][: len(old)] != old
            )
            return
        self.options = options
        self.declared = [group.get("max_lr", group.get("initial_lr")) for group in optimizer.param_groups]
        parameters = inspect.signature(type(optimizer).__init__).parameters
        usual = {key: plain(parameter.default) for key, parameter in parameters.items()}
        self.defaults = [key for key, values in options.items() if one_or_all(values) == usual.get(key, ())]

    def summary(self, stopped: bool) -> dict[str, Any]:
        groups = []
        for index in range(len(self.rates[-1])):
            rates = array("d", (float(step[index] or 0) for step in self.rates if index < len(step)))
            declared, built = (
                float(known[index]) if index < len(known) and known[index] is not None else None
                for known in (self.declared, self.built)
            )
            groups.append(schedule.describe(rates, declared, built, stopped))
        return {
            "type": self.kind,
            "steps": len(self.rates),
            "span": [self.first, self.last],
            "groups": groups,
            "adaptive": self.adaptive,
            "options": self.options,
            "defaults": self.defaults,
            "changed": sorted(self.changed),
        }


class Optimizers:
    def __init__(self) -> None:
        self.courses: list[Course] = []
        self.live: dict[int, Course] = {}
        self.clock = 0
        self.clips: dict[str, set[float]] = {}

    def of(self, optimizer: Any) -> Course:
        course = self.live.get(id(optimizer))
        if course is None:
            course = self.live[id(optimizer)] = Course(optimizer)
            self.courses.append(course)
            weakref.finalize(optimizer, self.live.pop, id(optimizer), None).atexit = False
        return course

    def stepping(self, optimizer: Any, course: Course) -> None:
        rates = tuple([group.get("lr") for group in optimizer.param_groups])
        if not isinstance(rates[0], (float, int)):  # A scheduler writes into a rate that is a tensor.
            rates = tuple(rate.clone() if hasattr(rate, "clone") else rate for rate in rates)
            course.real += 1
        elif any(rates):
            course.real += 1
        history = course.rates
        self.clock = course.last = self.clock + 1
        if not history:
            course.first = self.clock
        history.append(rates)

    def clipped(self, kind: str, limit: Any) -> None:
        limits = self.clips.setdefault(kind, set())
        if len(limits) < 3 and isinstance(limit, (int, float)) and math.isfinite(limit):
            limits.add(float(limit))

    def report(self, stopped: bool) -> dict[str, Any]:
        clips = [
            "adaptive" if len(limits) > 2 else limit if kind == "max_norm" else f"value {limit:g}"
            for kind, limits in sorted(self.clips.items())
            for limit in sorted(limits)
        ]
        stepped = sorted((course for course in self.courses if course.rates), key=lambda course: course.first)
        return {
            "optimizers": [course.summary(stopped) for course in stepped],
            "built": len(self.courses),
            "facts": {"optimizer.clip": one_or_all(clips) if clips else None} if stepped else {},
        }
