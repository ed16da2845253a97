"""`function:` work, from inside its own process."""

import importlib
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Any

from nullarm.probe import process as probe
from nullarm.probe.observation import Watch
from nullarm.run.job import Job
from nullarm.run.metrics import METRICS, flatten

RETURNED = "returned.json"  # Its absence means that the function never came back.


class Settings(dict[str, Any]):
    """A dict that notes which settings were read. Iterating over it reads them all."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        self.read.update(super().keys())
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)

    def pop(self, name: str, *default: Any) -> Any:
        self.read.add(name)
        return super().pop(name, *default)

    def setdefault(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().setdefault(name, default)

    def items(self) -> Any:
        return dict(self).items()

    def values(self) -> Any:
        return dict(self).values()


@dataclass
class Run:
    """What a `function:` is called with. Make one yourself to call the function outside a study."""

    settings: Mapping[str, Any]
    seed: int
    inputs: Mapping[str, Path]  # Inputs, and the steps that it needs, by name.
    out: Path
    metrics: dict[str, float] = field(default_factory=dict)

    def log(self, name: str | Mapping[str, Any] | None = None, value: Any = None, /, **metrics: Any) -> None:
        """`log(loss=0.3)`, `log({"eval": {"loss": 0.3}})` or `log("loss", 0.3)`. The last value wins."""
        named = {name: value} if isinstance(name, str) else dict(name or {})
        self.metrics.update(flatten(named | metrics, strict=True))


def call(job: Job, watch: Watch) -> int:
    """Returns the process's exit status."""
    settings = Settings(job.settings)
    run = Run(settings, job.seed, {name: Path(path) for name, path in job.paths.items()}, Path(watch.out))
    probe.start(watch)
    try:
        try:
            returned = _load(job.function or "", job.root)(run)
        except SystemExit as stop:
            if stop.code not in (None, 0):
                raise
            returned = None
        run.metrics.update(flatten(returned) if isinstance(returned, Mapping) else {})
        if run.metrics and not (run.out / METRICS).exists():
            (run.out / METRICS).write_text(json.dumps(run.metrics, indent=1) + "\n")
    except BaseException as error:
        traceback.print_exception(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
        return 1
    finally:
        probe.finish()
    record = {"metrics": run.metrics, "read": sorted(settings.read & job.settings.keys())}
    Path(watch.directory).with_name(RETURNED).write_text(json.dumps(record))
    return 0


def _load(function: str, root: str) -> Callable[[Run], Any]:
    """As `python train.py` would import it, but under its own name, so that a main guard does not fire."""
    where, _, name = function.rpartition(":")
    sys.argv = [where]
    sys.path.insert(0, root)
    if not where.endswith(".py"):
        module = importlib.import_module(where)
    else:
        path = Path(root, where)
        sys.path.insert(0, str(path.parent))
        spec = spec_from_loader(path.stem, SourceFileLoader(path.stem, str(path)))
        assert spec is not None
        assert spec.loader is not None
        sys.modules.setdefault(path.stem, module := module_from_spec(spec))
        spec.loader.exec_module(module)
    found: Callable[[Run], Any] = getattr(module, name)
    return found


def main() -> None:
    """The same call in a fresh interpreter, for code that a warm worker could not start as it expects."""
    job, watch = json.load(sys.stdin)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.exit(call(Job(**job), Watch(**watch)))
