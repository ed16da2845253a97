"""The plan's nodes. A run is a task like any other."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from nullarm.errors import nearest
from nullarm.study.schema import Input
from nullarm.study.source import Place

RUN = "run"
EVALUATE = "evaluate"
OUT = "out"


@dataclass(eq=False)
class Task:
    """One step at one arm, seed and item. Its values hold marks where paths will go."""

    step: str
    position: dict[str, str]  # Its arm, seed and item, so far as the step has them.
    seed: int
    place: Place
    item: dict[str, Any] = field(default_factory=dict)
    program: str = ""  # The command or function, as written.
    function: str | None = None
    argv: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, Input] = field(default_factory=dict)
    needs: dict[str, dict[str, "Task"]] = field(default_factory=dict)  # Handle, subfolder ("" if one), task.
    origins: dict[str, set[str]] = field(default_factory=dict)  # Each setting to the study's behind it.
    spent: set[str] = field(default_factory=set)  # The study's settings that reach it whatever it reads.
    spent_items: set[str] = field(default_factory=set)  # The axes whose item has shaped its recipe.
    folders: list[Input] = field(default_factory=list)  # The inputs of which it is handed one file.
    mentions: list[str] = field(default_factory=list)  # What may be the user's code or files.
    replicate: int = 0  # Arms that are declared alike still run apart.

    @property
    def arm(self) -> str | None:
        return self.position.get("arm")

    @property
    def id(self) -> str:
        return "/".join([self.step, *self.position.values()])

    @property
    def title(self) -> str:
        """Its name in a message: `plain, seed 1` or `masks ledger`."""
        where = [f"seed {value}" if axis == "seed" else value for axis, value in self.position.items()]
        return ("" if self.step == RUN else f"{self.step} ") + ", ".join(where) if where else self.step

    @property
    def part(self) -> str:
        """What it has in common with the same work of other arms and seeds."""
        items = [value for axis, value in self.position.items() if axis not in ("arm", "seed")]
        return "" if self.step == RUN else "/".join([self.step, *items])

    @property
    def upstream(self) -> list["Task"]:
        return list(dict.fromkeys(task for tasks in self.needs.values() for task in tasks.values()))

    def __repr__(self) -> str:
        return f"<Task {self.id}>"


class Family:
    """A step's tasks, laid out along its axes: `arm`, `seed` and whatever it fans out over."""

    def __init__(self, name: str, axes: Iterable[str]) -> None:
        self.name = name
        self.axes = list(axes)
        self.tasks: dict[tuple[str, ...], Task] = {}
        self.values: dict[str, dict[str, None]] = {axis: {} for axis in self.axes}
        self._indexes: dict[tuple[str, ...], dict[tuple[str, ...], dict[str, Task]]] = {}

    def add(self, position: dict[str, str], task: Task) -> None:
        self.tasks[tuple(position[axis] for axis in self.axes)] = task
        for axis in self.axes:
            self.values[axis][position[axis]] = None

    def pick(self, path: str) -> tuple[dict[str, str], str]:
        """Read values of its axes off the front of a dotted path. Returns them and what is left."""
        picked: dict[str, str] = {}
        while path:
            parts = path.split(".")
            heads = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
            found = (
                (a, head) for head in heads for a in self.axes if a not in picked and head in self.values[a]
            )
            if (match := next(found, None)) is None:
                break
            picked[match[0]] = match[1]
            path = path[len(match[1]) + 1 :]
        return picked, path

    def select(self, fixed: dict[str, str]) -> dict[str, Task]:
        """The tasks that agree with `fixed`, each under the path of its other axes."""
        axes = tuple(axis for axis in self.axes if axis in fixed)
        if axes not in self._indexes:
            index = self._indexes[axes] = {}
            for values, task in self.tasks.items():
                at = dict(zip(self.axes, values, strict=True))
                rest = "/".join(folder_name(at[axis]) for axis in self.axes if axis not in fixed)
                index.setdefault(tuple(at[axis] for axis in axes), {})[rest] = task
        return self._indexes[axes].get(tuple(fixed[axis] for axis in axes), {})

    def unknown(self, value: str) -> str:
        choices = [choice for axis in self.axes for choice in self.values[axis]]
        return f"`{self.name}` has nothing for `{value}`. {nearest(value, choices)}"


def folder_name(value: str) -> str:
    """A name as one path component, distinct for distinct names."""
    escaped = value.replace("%", "%25").replace("/", "%2F")
    return f"%{escaped}" if escaped in ("", ".", "..") else escaped
