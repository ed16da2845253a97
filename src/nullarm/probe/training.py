"""Follows training in one process: module calls, then a backward pass, then a step.

A call counts as training only if a backward pass depends on it, which sets evaluation, teachers and
reference models aside. Each area of facts fails alone: it is reported as not observed, and training goes on.
"""

import contextlib
import os
import platform
import sys
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from .batches import IGNORED, Batch, Batches
from .gradients import Gradients, Inspection
from .losses import Losses, reached
from .models import Model, Models
from .optimizers import Optimizers
from .sampling import Sampling, Source
from .tensors import Tensor, torch
from .weights import Weights

_LIBRARIES = ("torch", "transformers", "peft", "trl", "accelerate", "datasets", "lightning", "deepspeed")
_PATIENCE = 200  # Steps at a rate of zero after which `stop_after` stops waiting for a real update.

# A model, its batch, the loader of that, and its span of autograd nodes.
Call = tuple[Model, Batch, Source | None, int, int]


class Training:
    def __init__(
        self, note: Callable[[str, Any], None], stop_after: int | None, stop: Callable[[], None], stem: str
    ) -> None:
        self.note, self.stop_after, self.stop, self.stem = note, stop_after, stop, stem
        self.weights = Weights()
        self.models = Models(self.weights)
        self.gradients = Gradients(self.weights)
        self.optimizers, self.batches = Optimizers(), Batches()
        self.losses, self.sampling = Losses(), Sampling()
        self.supplied: dict[str, dict[str, Any]] = {"facts": {}, "trace": {}, "unobserved": {}}
        self.broken: dict[str, str] = {}
        self.failure: str | None = None
        self.inside = False
        self.peeking = True
        self.known: weakref.WeakKeyDictionary[Any, Model] = weakref.WeakKeyDictionary()
        self.calls: deque[Call] = deque(maxlen=256)
        self.strangers: weakref.WeakSet[Any] = weakref.WeakSet()  # Called, and not adopted yet.
        self.idle: weakref.WeakSet[Any] = weakref.WeakSet()  # Called without gradients, before any update.
        self.latest: Model | None = None
        self.fresh = self.consulting = False
        self.inspections: dict[int, Inspection] = {}
        self.autocast: set[str] = set()
        self.depth = self.backwards = self.passes = self.consulted = 0
        self.previous: tuple[Tensor, int] | None = None
        self.accumulations: set[int] = set()  # The numbers of backward passes that made one update.
        self.openings: list[int] = []  # The updates that were an optimizer's first.
        self.readings: set[int] = set()
        self.rank, self.world = 0, 1

    def fail(self, area: str, error: Exception) -> None:
        self.broken.setdefault(area, f"the probe failed with {type(error).__name__}")

    def _try(self, area: str, action: Callable[..., Any], *args: Any) -> Any:
        if area not in self.broken:
            try:
                return action(*args)
            except Exception as error:
                self.fail(area, error)
        return None

    def peek(self) -> None:
        lib = torch()
        if lib._C._is_any_autocast_enabled() and lib.is_grad_enabled():
            for device in ("cpu", "cuda", "xpu", "mps"):
                if lib.is_autocast_enabled(device):
                    self.autocast.add(str(lib.get_autocast_dtype(device)).removeprefix("torch."))

    def called(self, module: Any, batch: Batch | None, first: int, last: int) -> None:
        """The script called a module, which made the autograd nodes from `first` up to `last`."""
        model = self.latest
        if model is None or model.module() is not module:
            model = self.latest = self.known.get(module) or self.known.setdefault(module, Model(module))
        if not model.weighted:
            return
        if first == last:
            if model.adopted:  # An evaluation, so the latest batch was not for training.
                self.sampling.latest = None
            else:
                self.consulting = True
            if not self.passes:
                self.idle.add(module)
            return
        if not model.adopted:
            self.strangers.add(module)
            self.fresh = True
        if batch is not None:
            self.calls.append((model, batch, self.sampling.latest, first, last))
            self.sampling.latest = None

    def whole(self, module: Any) -> None:
        """Follow a model as a whole, even if the script only calls its parts."""
        self.known = weakref.WeakKeyDictionary([(module, Model(module)), *self.known.items()])
        self.strangers.add(module)
        self.latest, self.fresh = None, True

    @contextlib.contextmanager
    def attempt(self, name: str, describe: Callable[[], None]) -> Iterator[None]:
        """Around a trainer's loop. If it raises, the run has crashed, even if the script goes on."""
        self._try("trainer", describe)
        self.failure = None
        try:
            yield
        except Exception as error:
            self.failure = f"raised {type(error).__name__} in {name}"
            raise

    def before_backward(self, tensors: Any) -> None:
        if not self.passes:
            self._try("hardware", self._begin)
        if self.fresh:
            self._try("init", self._adopt_strangers)
        self.passes += 1
        self.consulted += self.consulting
        self.consulting = False
        loss = tensors[0] if isinstance(tensors, (list, tuple)) and tensors else tensors
        try:
            targets = self.losses.read(loss)
        except Exception as error:
            targets = []
            self.fail("loss", error)
        try:
            self._consume(loss, targets)
        except Exception as error:
            self.fail("data", error)
        self.calls.clear()
        if self.inspections:
            for key, inspection in list(self.inspections.items()):
                if not self._try("gradients", inspection.before_backward):
                    del self.inspections[key]
                    self.peeking = False
        if self.stop_after is not None and self.passes > self.stop_after and not self.optimizers.courses:
            self.stop()  # The script updates its weights by hand.

    def _begin(self) -> None:
        self.note("training", True)
        distributed = torch().distributed
        if distributed.is_available() and distributed.is_initialized():
            self.rank, self.world = distributed.get_rank(), distributed.get_world_size()

    def _adopt_strangers(self) -> None:
        self.fresh = False
        strangers = [module for module in self.known if module in self.strangers]  # In the order of calls.
        self.strangers.clear()
        for module in strangers:
            self.models.adopt(module, self.known[module])
        for module in list(self.idle):
            self.models.consulted(module)
        self.idle.clear()

    def _consume(self, loss: Tensor, targets: list[tuple[Tensor, int]]) -> None:
        if self.stop_after is not None and len(self.batches.ends) >= self.stop_after:
            return  # A warm-up delays the stop, and must not make one arm seem to have other data.
        calls: Any = self.calls
        if len(calls) > 1:
            found = reached(loss, [call[3:] for call in calls])
            calls = [call for index, call in enumerate(calls) if index in found]
        if not calls:
            self.backwards = self.backwards or 1
            return
        model, _, source, _, _ = calls[0]
        target, ignored = targets[0] if len(targets) == len(calls) == 1 else (None, IGNORED)
        if len(calls) > 1 and calls[0][1][0].is_floating_point() and len({c[0] for c in self.calls}) > 1:
            calls = calls[:1]  # The later inputs may be another module's output, as a discriminator's are.
        before = self.batches.count
        for other, batch, _, _, _ in calls:
            inputs, previous = batch[0], self.previous
            # A second pass over one batch (L-BFGS, SAM) is not more data.
            if other is not model or (previous and previous[0] is inputs and previous[1] == inputs._version):
                continue
            self.previous = inputs, inputs._version
            self.batches.add(batch, target, ignored, model.pad)
            if model.time_first and self.peeking and inputs.ndim > 1:
                self.readings.add(inputs.shape[1])
        if self.batches.count > before:
            self.backwards += 1
            self.sampling.consumed(source)
            if model.modal:
                self.models.ran(model)

    def after_backward(self) -> None:
        for inspection in self.inspections.values():
            self._try("gradients", inspection.after_backward)

    def before_step(self, optimizer: Any) -> None:
        self.depth = max(1, _steps_under_way()) if self.depth else 1
        if self.depth > 1:  # One optimizer wraps another.
            return
        try:
            course = self.optimizers.live.get(id(optimizer)) or self.optimizers.of(optimizer)
            if not course.rates:
                if not self.passes:
                    self._try("hardware", self._begin)
                self._try("init", self._revisit)
                self._try("init", self.weights.adopt_optimizer, optimizer)
                course.read(optimizer)
            self.optimizers.stepping(optimizer, course)
        except Exception as error:
            self.fail("optimizer", error)

    def _revisit(self) -> None:
        """Adapters may have been added since a model was first seen."""
        for module, model in list(self.known.items()):
            if model.adopted:
                self.models.adopt(module, model)

    def after_step(self, optimizer: Any, skipped: bool = False) -> None:
        self.depth -= 1
        course = self.optimizers.live.get(id(optimizer))
        if self.depth > 0 or course is None:
            return
        steps = len(course.rates)
        course.real -= skipped
        if self.backwards:
            self.accumulations.add(self.backwards)
            if steps == 1:
                self.openings.append(len(self.batches.ends))
            self.batches.ends.append(self.batches.count)
            self.backwards = 0
            self.previous = None
        if steps == 1 or steps + 1 >= course.due:
            self._look_closely(optimizer, course, steps)
        if steps >= course.glance:  # Each of the first eight steps, and then an eighth further each time.
            course.glance = steps * 9 // 8 + 1
            self._try("frozen", self.weights.check_frozen)
            self._try("optimizer", course.read, optimizer)
            self._try("lora", self.models.reread)
        if self.stop_after is not None and max(course.real, steps - _PATIENCE) >= self.stop_after:
            self.stop()

    def _look_closely(self, optimizer: Any, course: Any, steps: int) -> None:
        """Steps 1, 2, 3, 4, 8, 16 and so on get a look at every tensor."""
        if steps == 1 or steps >= course.due:
            self._try("init", self.weights.updated, optimizer)
            if inspection := self.inspections.pop(id(optimizer), None):
                self._try("gradients", self.gradients.conclude, inspection, optimizer)
            course.due = steps + 1 if steps < 4 else steps * 2
        if steps + 1 == course.due:
            self.inspections[id(optimizer)] = Inspection(optimizer)
        self.peeking = bool(self.inspections)

    def abandon(self) -> None:
        """In a forked child: the parent reports on these weights."""
        self.weights.abandon()

    def report(self, stopped: bool) -> dict[str, Any]:
        if not hasattr(sys.modules.get("torch"), "__version__"):
            return {}
        lib = torch()
        report: dict[str, Any] = {"facts": {}, "unobserved": {}, "health": {}, "trace": {}}
        report |= {"ran": bool(self.known), "passes": self.passes, "rank": self.rank, "world": self.world}
        parts = [self._try("optimizer", self.optimizers.report, stopped)]
        if self.passes or self.optimizers.clock:
            parts += [
                self._try("init", self.weights.report),
                self._try("init", self.models.report),
                self._try("loss", self.losses.report),
                self._try("gradients", self.gradients.report),
                self._try("data", self._data, stopped),
                {
                    "facts": {"autocast": "+".join(sorted(self.autocast)) or "off"}
                    if self.batches.count
                    else {}
                },
                {"facts": _versions()},
            ]
        for part in filter(None, [*parts, self.supplied, {"unobserved": self.broken}]):
            for key, value in part.items():
                report[key] = {**report[key], **value} if isinstance(report.get(key), dict) else value
        gpus = [device for device in report.pop("devices", ()) if device.startswith("cuda")]
        report["hardware"] = {
            "machine": platform.machine(),
            "cores": os.cpu_count(),
            "threads": lib.get_num_threads(),
            "devices": [lib.cuda.get_device_name(device) for device in gpus] or ["cpu"],
        }
        return report

    def _data(self, stopped: bool) -> dict[str, Any]:
        if not self.batches.count:
            return {"unobserved": {"data": "no batch reached an uncompiled `nn.Module` with weights"}}
        summary = self.batches.report(self.stem)
        summary |= self.sampling.report(self.batches, len(self.batches.ends), stopped)
        summary["accumulations"] = sorted(self.accumulations) or [1]
        for sizes in filter(None, map(self.batches.update_sizes, self.openings)):
            self.readings.update((sizes[0], sum(sizes), sum(sizes) // summary["accumulations"][-1]))
        summary["readings"] = sorted(self.readings)
        summary["derived"] = self.consulted > self.passes / 2
        return {"batches": summary}


def _steps_under_way() -> int:
    """Counted on the stack, since a step that raised never said that it had ended."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return sum(code.co_name == "wrapper" and code.co_filename.endswith("optimizer.py") for code in codes)


def _versions() -> dict[str, str]:
    found = {name: vars(sys.modules[name]).get("__version__") for name in _LIBRARIES if sys.modules.get(name)}
    found["python"] = platform.python_version()
    return {f"versions.{name}": str(version) for name, version in found.items() if version}
