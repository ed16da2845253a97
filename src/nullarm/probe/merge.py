"""From the files that the processes left to one observation."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .observation import Observation, Watch
from .summaries import summarise_batches, summarise_optimizers

_WEIGHTS = {".safetensors", ".bin", ".ckpt", ".gguf", ".pt", ".pth"}


@dataclass
class _Log:
    """One process's notes, by kind."""

    path: Path
    notes: dict[str, list[Any]]

    @classmethod
    def read(cls, path: Path) -> "_Log":
        notes = defaultdict(list)
        for line in path.read_text(encoding="utf-8").splitlines(keepends=True):
            if line.endswith("\n"):  # A process that was killed may have left half a line.
                kind, value = json.loads(line)
                notes[kind].append(value)
        return cls(path, notes)

    @property
    def report(self) -> dict[str, Any]:
        return self.notes["report"][-1] if self.notes["report"] else {}

    @property
    def end(self) -> dict[str, Any]:
        return self.notes["end"][-1] if self.notes["end"] else {"failure": "was killed, or never finished"}


def collect(watch: Watch) -> Observation:
    """What happened in all the processes that ran under `watch`."""
    logs = [_Log.read(path) for path in sorted(Path(watch.directory).glob("*.jsonl"))]

    def every(kind: str) -> list[Any]:
        return [value for log in logs for value in log.notes[kind]]

    seen = Observation(
        opened=sorted(set(every("opened"))),
        imported=sorted(set(every("imported"))),
        written=sorted(set(every("written"))),
        stopped=any(log.end.get("stopped") for log in logs),
        metrics={name: value for results in every("metrics") for name, value in results.items()},
    )
    seen.read = sorted(set(every("read")) - set(seen.imported))
    seen.crashed = None if seen.stopped else _crash(logs)
    trainers = _in_stages([log for log in logs if log.notes["training"] and "facts" in log.report])
    if trainers:
        _merge(seen, trainers)
        seen.facts["config"] = {name: hash_ for name, hash_ in every("config") if name not in seen.written}
    else:
        _explain_absence(seen, logs)
    for log in logs:
        seen.hardware = seen.hardware or log.report.get("hardware", {})
    seen.trace["inputs"] = {name: _kind(Path(path)) for name, path in watch.inputs.items()}
    own = dict(every("fact"))
    seen.facts = dict(sorted({**seen.facts, **own}.items()))
    if "loss.type" in seen.facts:  # A trainer or the script has said what the graph could not.
        seen.unobserved.pop("loss", None)
    seen.unobserved = {name: why for name, why in sorted(seen.unobserved.items()) if name not in seen.facts}
    return seen


def _crash(logs: list[_Log]) -> str | None:
    training = [log for log in logs if log.notes["training"]]
    if failed := [log for log in training if log.end["failure"]]:
        return f"a process that was training {failed[0].end['failure']}"
    # A helper may fail and be forgiven, but not if nothing else did the work.
    working = [log for log in logs if log.notes["torch"] or log.report.get("ran")] or logs
    if working and not training and all(log.end["failure"] for log in working):
        return f"the program {working[0].end['failure']}"
    return None


def _in_stages(logs: list[_Log]) -> list[_Log]:
    """In the order of stages, and of ranks within one. Which of two ranks started first is chance."""

    def place(log: _Log) -> tuple[int, int, int]:
        began, pid = map(int, log.path.stem.split("-"))
        return sum(other.end.get("time", began) < began for other in logs), log.report["rank"], pid

    return sorted(logs, key=place)


def _merge(seen: Observation, logs: list[_Log]) -> None:
    reports = [log.report for log in logs]
    leaders = [report for report in reports if report["rank"] == 0] or reports[:1]
    for report in reversed(leaders):  # A later stage starts from an earlier one's outcome, so the first wins.
        seen.facts |= report["facts"]
        seen.trace |= report["trace"]
    for report in reports:
        seen.unobserved |= report["unobserved"]
        for name, value in report["health"].items():
            seen.health[name] = seen.health.get(name) or value
    seen.weights = leaders[-1].get("weights")
    seen.hardware = leaders[0]["hardware"]
    seen.facts["processes"] = leaders[0]["world"]
    if len(leaders) == 1 and len({report["facts"].get("init") for report in reports}) == 1:
        seen.health["replicas_differ"] = len({report.get("replica") for report in reports}) > 1
    summarise_optimizers(seen, leaders)
    summarise_batches(seen, [(log.path, log.report["batches"]) for log in logs if "batches" in log.report])


def _explain_absence(seen: Observation, logs: list[_Log]) -> None:
    reports = [log.report for log in logs]
    if any(report.get("ran") or report.get("built") for report in reports):
        seen.facts["optimizer.steps"] = 0
        seen.health["idle_optimizer"] = any(report.get("built") for report in reports)
        why = "no backward pass and no optimizer step happened"
    elif logs:
        why = "the program trained nothing with PyTorch"
    else:
        why = "no Python process was seen: the program is not Python, or it replaced or ignored PYTHONPATH"
    seen.unobserved["training"] = why
    for report in reports:
        seen.unobserved |= report.get("unobserved", {})


def _kind(path: Path) -> dict[str, Any]:
    names = [child.name for child in path.rglob("*") if child.is_file()] if path.is_dir() else [path.name]
    return {"suffix": "" if path.is_dir() else path.suffix, "holds": could_hold(names)}


def could_hold(files: list[str]) -> list[str]:
    """The facts that these files could change, going by their names."""
    suffixes = {Path(name).suffix for name in files}
    weights = ["init", "init.frozen", "reference"] if suffixes & _WEIGHTS else []
    if any(Path(name).name in ("config.json", "adapter_config.json") for name in files):
        return weights or ["init", "init.frozen"]
    return weights + (["data"] if suffixes - {".ckpt", ".gguf", ".yaml", ".yml", ".toml", ".py"} else [])
