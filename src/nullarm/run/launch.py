"""Turns a task whose needs are met into a job."""

import os
import shutil
import sys
from pathlib import Path

from nullarm.errors import RefusedError, some
from nullarm.record import hub
from nullarm.record.addresses import path_of
from nullarm.record.code import Code
from nullarm.record.progress import Progress
from nullarm.record.receipt import OUT as OUT_FOLDER
from nullarm.run import warm
from nullarm.run.job import SCRATCH, Job
from nullarm.run.machine import base_environment
from nullarm.study import template
from nullarm.study.plan import Plan
from nullarm.study.schema import Input
from nullarm.study.task import EVALUATE, OUT, RUN, Task, folder_name


def check_programs(plan: Plan, root: Path) -> None:
    path = base_environment()["PATH"]
    for name, task in {task.argv[0]: task for task in plan.tasks if task.argv}.items():
        program = str(root / name) if "/" in name else name
        if not (template.handles(name) or shutil.which(program, path=task.env.get("PATH", path))):
            remedy = (
                "Start it with its interpreter, such as `python`" if (root / name).is_file() else "Install it"
            )
            message = f"`{name}` is not a program that can be run here. {remedy}, or mend the name."
            raise plan.source.error((*task.place, "command"), message)


class Launcher:
    def __init__(self, progress: Progress, root: Path, stop_after: int | None = None) -> None:
        self.progress = progress
        self.frozen = progress.snapshot.frozen
        self.root = root
        self.stop_after = stop_after
        self._inputs = {value.address: (name, value) for name, value, _ in progress.plan.inputs()}
        self._preloads: dict[str | None, list[str] | None] = {}

    def job(self, task: Task, name: str) -> Job:
        progress, store = self.progress, self.progress.history.store
        folder, code = store.folder / name, progress.code(task)
        inputs = {value.address: self.frozen.files[value.address] for value in task.inputs.values()}
        receipt = {"task": task.id, "key": progress.keys[task], "seed": task.seed, "files": code | inputs}
        job = Job(str(folder), str(self.root), receipt | {"recipe": progress.recipe(task)})
        for address, digest in (code | inputs).items():
            if address not in self.frozen.hub:
                checked = job.exact if address in self._inputs or address in inputs else job.code
                checked[str(path_of(address, self.root))] = digest
        job.paths = {name: self._path(value) for name, value in task.inputs.items()}
        job.inputs = job.paths | {
            name: str(path_of(a, self.root)) for name, a in progress.named(task).items()
        }
        self._withhold(job, inputs.keys() | code.keys())
        self._hand_steps(job, task)
        paths = job.paths | {OUT: str(folder / OUT_FOLDER)}
        job.argv, job.settings, job.env = template.resolve(
            [task.argv, task.settings, task.env], paths.__getitem__
        )
        job.function, job.seed, job.preload = task.function, task.seed, self._preload(task)
        job.secrets, job.hashes = progress.snapshot.secrets, str(store.local / "hashes")
        job.minutes, job.stop_after = progress.plan.study.resources.minutes, self.stop_after
        return job

    def _path(self, value: Input) -> str:
        if value.address in self.frozen.hub:
            return str(hub.download(value.address, self.frozen.files[value.address]))
        return str(path_of(value.address, self.root))

    def _withhold(self, job: Job, handed: set[str]) -> None:
        for address, (name, value) in self._inputs.items():
            if address not in handed and (path := self._path(value)) not in job.inputs.values():
                if name in job.inputs or name in job.withheld:  # Arms may give one name to different files.
                    name = f"{name} ({address})"
                job.withheld[name] = path
                if value.sealed:
                    job.sealed[name] = address
                elif address not in self.frozen.hub:
                    job.addresses[name] = address

    def _hand_steps(self, job: Job, task: Task) -> None:
        for handle, tasks in task.needs.items():
            results = {folder: self.progress.done[other] for folder, other in tasks.items()}
            for folder, result in results.items():
                if result.pruned:
                    other = tasks[folder]
                    raise RefusedError(
                        f"{task.title} needs {some(sorted(result.pruned), 3)} of {other.title}, "
                        "which was pruned. "
                        f"To make it again: `nullarm amend STUDY --redo {other.arm or other.step} --why "
                        "TEXT`."
                    )
                job.exact[str(result.out)] = result.content
            gathered = os.path.join(job.folder, SCRATCH, "gathered", folder_name(handle))
            job.paths[handle] = str(results[""].out) if "" in results else gathered
            job.links |= {
                os.path.join(gathered, folder): str(r.out) for folder, r in results.items() if folder
            }
        if task.step == EVALUATE and RUN not in template.handles([task.argv, task.settings, task.env]):
            job.start_from = job.paths[RUN]

    def _preload(self, task: Task) -> list[str] | None:
        """Only Linux forks safely once libraries are loaded, and a worker keeps one `env`."""
        if task.function is None or sys.platform != "linux" or template.handles(task.env).count(OUT):
            return None
        if task.function not in self._preloads:
            code = Code(self.root)
            files = [
                path_of(address, self.root) for address in self.frozen.closures.get(task.mentions[0], ())
            ]
            shadowed = any(warm.is_library(path.stem) for path in files if path.parent == self.root)
            trees = [tree for path in files if (tree := code.tree(path))]
            self._preloads[task.function] = None if shadowed else warm.imports(trees)
        return self._preloads[task.function]
