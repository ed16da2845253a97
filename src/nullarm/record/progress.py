"""Which tasks of one version of a study are done. Work is known by its content, never by its name."""

import json
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import rfc8785

from nullarm.errors import IntegrityError
from nullarm.record.files import manifest, sha256
from nullarm.record.history import History, Version
from nullarm.record.journal import Entry
from nullarm.record.receipt import LOG, Result
from nullarm.record.secrets import redact
from nullarm.record.snapshot import Snapshot
from nullarm.study import template
from nullarm.study.task import EVALUATE, Task

MOST_FAULTS = 20
TAIL_LINES = 15


class Progress:
    def __init__(self, snapshot: Snapshot, version: Version, history: History) -> None:
        self.snapshot = snapshot
        self.plan = snapshot.plan
        self.version = version
        self.history = history
        self.keys: dict[Task, str] = {}  # Known once all that a task needs is done.
        self.done: dict[Task, Result] = {}
        self.executed: set[Task] = set()  # In this process.
        self._recipes: dict[Task, dict[str, Any]] = {}
        self._wanted: dict[Task, set[str]] = {}
        self._logged: dict[tuple[str | None, str], set[str]] = {}  # At any seed, by arm and part.
        self._short: dict[Task, Result] = {}
        for _, series in snapshot.analysis.wanted if self.plan.study.divergence is None else ():
            for task in series.tasks:
                self._wanted.setdefault(task, set()).add(series.metric)
        self._resolve_all()
        self.reconsider()

    def resolve(self, task: Task) -> bool:
        """Look a task up, if its key can be known by now. Returns whether it is done.

        Work that lacks a metric which its other seeds logged ended early, whatever its exit status.
        """
        if task not in self.keys:
            if not all(other in self.done for other in task.upstream):
                return False
            self.keys[task] = self._key(task)
        results = list(self._valid(self.keys[task]))
        self._logged.setdefault((task.arm, task.part), set()).update(*(each.metrics for each in results))
        for result in results:
            if not self._lacking(task, result):
                self.done[task] = result
                return True
            self._short[task] = result
        return False

    def reconsider(self) -> None:
        """Take back the results that later seeds have shown to lack a metric."""
        if any(self._lacking(task, result) for task, result in self.done.items()):
            self.keys.clear()
            self.done.clear()
            self._resolve_all()

    def failure(self, task: Task) -> Entry | None:
        """The last failed attempt at a task that is not done."""
        if task in self.done:
            return None
        if attempts := self.history.failures.get(self.keys.get(task, "")):
            return attempts[-1]
        if (short := self._short.get(task)) is None:
            return None
        cause = f"it gave no number for `{min(self._lacking(task, short))}`, which its other seeds did"
        return {"folder": short.name, "cause": cause}

    def was_retried(self, task: Task) -> bool:
        return task in self._short or self.keys[task] in self.history.failures

    def describe_failure(self, task: Task) -> str:
        """Its cause, and the end of its log."""
        if (failure := self.failure(task)) is None:
            return ""
        log = self.history.store.folder / failure["folder"] / LOG
        ending = f" The end of {log}:\n{tail}" if (tail := _tail(log)) else ""
        return f"{task.title} failed: {failure['cause']}.{ending}"

    def code(self, task: Task) -> dict[str, str]:
        frozen = self.snapshot.frozen
        return {a: frozen.files[a] for mention in task.mentions for a in frozen.closures.get(mention, ())}

    def named(self, task: Task) -> dict[str, str]:
        """The settings whose value is the path of a frozen file, each with that file's address."""
        closures = self.snapshot.frozen.closures
        texts = {name: value for name, value in task.settings.items() if isinstance(value, str)}
        return {
            name: closures[value][0] for name, value in texts.items() if len(closures.get(value, ())) == 1
        }

    def handed(self, task: Task) -> dict[str, str]:
        """The hash of each input and each upstream step, by the name that the task knows it under."""
        hashes = {name: self.snapshot.frozen.files[value.address] for name, value in task.inputs.items()}
        for handle, tasks in task.needs.items():
            contents = {folder: self.done[other].content for folder, other in tasks.items()}
            hashes[handle] = contents.get("") or sha256(manifest(contents))
        return hashes

    def recipe(self, task: Task) -> dict[str, Any]:
        """What a task asks for, as it may be stored."""
        if task not in self._recipes:
            work = {"function": task.function} if task.function else {"command": task.argv}
            asked = template.resolve(work | {"settings": task.settings, "env": task.env}, "{{{}}}".format)
            self._recipes[task] = template.map_texts(asked, lambda text: redact(text, self.snapshot.secrets))
        return self._recipes[task]

    def audit(self) -> None:
        """Refuse to build on a result that is not as it was committed."""
        damaged = dict(self.history.damaged.values())
        faults = [damaged[key] for task, key in self.keys.items() if key in damaged and task not in self.done]
        for result in dict.fromkeys(self.done.values()):
            faults += result.faults(self.history.store.hasher)
        if faults:
            raise IntegrityError(
                "\n".join(f"{fault}." for fault in faults[:MOST_FAULTS])
                + "\nRestore what was changed, or run that arm or step again on the record: "
                "`nullarm amend STUDY --redo NAME --why TEXT`."
            )

    def _resolve_all(self) -> None:
        for task in self.plan.tasks if self.plan.study.results is None else ():
            self.resolve(task)

    def _valid(self, key: str) -> Iterator[Result]:
        """The results for a key, oldest first, but for those that read a file which has since changed."""
        files = self.snapshot.frozen.files
        candidates = [(result, result.receipt.found) for result in self.history.by_key.get(key, ())]
        name, allowed = self.version.kept.get(key, ("", {}))
        if kept := self.history.results.get(name):
            candidates.append((kept, {a: allowed.get(a, digest) for a, digest in kept.receipt.found.items()}))
        for result, found in candidates:
            if all(files.get(address, digest) == digest for address, digest in found.items()):
                yield result

    def _lacking(self, task: Task, result: Result) -> set[str]:
        if task not in self._wanted or result.receipt.observation.stopped:
            return set()
        return (self._wanted[task] & self._logged[task.arm, task.part]) - result.metrics.keys()

    def _key(self, task: Task) -> str:
        recipe = self.recipe(task)
        content: dict[str, Any] = {
            # As JSON text, because canonical JSON would not tell 1 from 1.0, and a program may.
            "recipe": json.dumps(recipe if task.function else recipe | {"settings": None}, sort_keys=True),
            "seed": str(task.seed),
            "item": {axis: task.position[axis] for axis in task.item.keys() - task.spent_items},
            "code": self.code(task),
            "handed": self.handed(task),
            "kinds": {name: PurePath(value.path or "").suffix for name, value in task.inputs.items()},
            "evaluates": task.step == EVALUATE,
            "replicate": task.replicate,
            "redone": [self.version.redone[task.arm or ""], self.version.redone[task.step]],
        }
        return sha256(rfc8785.dumps(content))


def _tail(log: Path) -> str:
    if not log.is_file():
        return ""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 8192))
        lines = file.read().decode(errors="replace").split("\n")
    # A progress bar shows as a terminal would leave it.
    shown = [line.rstrip().rpartition("\r")[2] for line in lines if line.strip()]
    return "\n".join(f"    {line}" for line in shown[-TAIL_LINES:])
