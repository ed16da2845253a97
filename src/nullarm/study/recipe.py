"""Fills in one task's command, settings and environment, and so learns what it needs."""

import difflib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from nullarm.errors import nearest
from nullarm.study import template
from nullarm.study.schema import Input, Work
from nullarm.study.source import Source
from nullarm.study.task import EVALUATE, OUT, RUN, Family, Task

_SHELLS = ("sh", "bash", "zsh", "dash")


class Recipe:
    """The names that one task can use. Its own `set` hides its item, which hides the study's settings."""

    def __init__(
        self,
        task: Task,
        settings: Mapping[str, Any],
        inputs: Mapping[str, Input],
        families: Mapping[str, Family],
        source: Source,
    ) -> None:
        self.task = task
        self.settings = settings
        self.inputs = inputs
        self.families = families
        self.source = source
        self.given: dict[str, Any] = {"seed": task.seed, OUT: template.mark(OUT), **task.item}
        if task.arm is not None and "arm" not in settings:
            self.given["arm"] = task.arm
        self.own: dict[str, tuple[Any, set[str]]] = {}
        self._key = "command"
        self._used: set[str] = set()
        self._open: list[str] = []
        self._files: dict[str, tuple[str, Input]] = {}

    def narrow(self, patterns: Mapping[str, str]) -> None:
        """Over `{corpus}/*.jsonl`, let `{corpus}/{trait}.jsonl` be that one file, not its whole folder."""
        for axis, pattern in patterns.items():
            name, _, rest = pattern[1:].partition("}/")
            if (folder := self.inputs[name]).path and not folder.sealed:
                file = Input(path=f"{folder.path}/{rest.replace('*', self.task.item[axis])}")
                self._files[pattern.replace("*", f"{{{axis}}}")] = (axis, file)

    def write(self, work: Work, own: Mapping[str, Any], env: Mapping[str, Any]) -> None:
        task = self.task
        self._key = "set"
        self.own = {name: self._traced(value, lenient=True) for name, value in own.items()}
        self._key = "env"
        task.env = {name: template.as_text(self._spend(value)) for name, value in env.items()}
        self._key = "needs"
        for name in work.needs:
            self._spend(f"{{{name}}}") if work.function is None else self._hand(name)
        if work.function is not None:
            self._write_function(work.function, own)
        elif work.command is not None:
            self._write_command(work.command)
        task.mentions = list(dict.fromkeys([*task.mentions, *self._mentioned_values()]))

    def _write_command(self, command: str | Sequence[Any]) -> None:
        self._key = "command"
        try:
            words = template.split_command(command)
        except ValueError as error:
            raise self._error(f"{error}.") from None
        self.task.program = shlex.join(words)
        self.task.argv = [template.as_text(self._spend(word)) for word in words]
        self.task.mentions = list(mentions(self.task.argv))
        for name in self.own.keys() - self.task.settings.keys():
            self._key = "set"
            raise self._error(f"`{name}` is never used. Put `{{{name}}}` in the command, or remove it.")

    def _write_function(self, function: str, own: Mapping[str, Any]) -> None:
        task = self.task
        task.program = task.function = function
        module = function.rpartition(":")[0]
        task.mentions = [module if module.endswith(".py") else f"-m {module}"]
        self._key = "function"
        items = [axis for axis in task.item if f"{{{axis}}}" not in template.as_text(own)]
        for name in [*(self.settings if task.step in (RUN, EVALUATE) else ()), *items, *self.own]:
            self._hand(name)
        if task.step in (RUN, EVALUATE):
            task.inputs |= {name: value for name, value in self.inputs.items() if not value.sealed}

    def _hand(self, name: str) -> None:
        """Give a function a setting, an input or a step."""
        value, origins = self._traced(f"{{{name}}}", lenient=False)
        if name in self.own or name in self.task.item or name in self.settings:
            self.task.settings[name], self.task.origins[name] = value, origins

    def _spend(self, text: Any) -> Any:
        value, origins = self._traced(text, lenient=False)
        self.task.spent |= origins
        return value

    def _traced(self, value: Any, *, lenient: bool) -> tuple[Any, set[str]]:
        """A filled-in value, and the study's settings that went into it."""
        self._used = set()
        return self._fill(value, lenient), self._used

    def _fill(self, value: Any, lenient: bool) -> Any:
        if isinstance(value, str) and (written := value.rpartition("=")[2]) in self._files:
            axis, file = self._files[written]
            name = written[1:].partition("}")[0]
            self.task.inputs[handle := f"{name}.{axis}"] = file
            self.task.folders.append(self.inputs[name])
            self.task.spent_items.add(axis)
            return f"{self._fill(value.removesuffix(written), lenient)}{template.mark(handle)}"
        if lenient and isinstance(value, str) and (whole := re.fullmatch(r"\{([\w.-]+)\}(/.*)?", value)):
            paths = [*self.inputs, *self.families]
            lenient = not difflib.get_close_matches(whole[1].partition(".")[0], paths, cutoff=0.75)
        return template.fill(value, self._look_up, self._is_known, lenient=lenient)

    def _is_known(self, name: str) -> bool:
        scopes = (self.own, self.given, self.settings, self.inputs)
        return any(name in scope for scope in scopes) or name.partition(".")[0] in self.families

    def _look_up(self, name: str) -> Any:
        if name in self.own and not self._open:
            value, origins = self.own[name]
            self._used |= origins
        elif name in self.given:
            value = self.given[name]
            if name not in self.task.item:
                return value
            self.task.spent_items.add(name)
        elif name in self.settings:
            value = self._setting(name)
        elif name in self.inputs:
            self.task.inputs[name] = self.inputs[name]
            return template.mark(name)
        elif name.partition(".")[0] in self.families:
            return self._step(name)
        else:
            known = [*self.own, *self.given, *self.settings, *self.inputs, *self.families]
            arm = f" in arm `{self.task.arm}`" if self.task.arm else ""
            raise self._error(f"`{{{name}}}` is no setting, input or step{arm}. {nearest(name, known)}")
        if self._key in ("command", "env") and not self._open:
            self.task.settings[name] = value
        return value

    def _setting(self, name: str) -> Any:
        if name in self._open:
            raise self.source.error(["settings", name], f"`{name}` is defined in terms of itself.")
        if len(self._open) > 20 or len(value := template.as_text(self.settings[name])) > 1_000_000:
            raise self.source.error(["settings", name], "settings refer to each other too deeply.")
        self._used.add(name)
        self._open.append(name)
        filled = self._fill(self.settings[name], True) if "{" in value else self.settings[name]
        self._open.pop()
        if len(template.as_text(filled)) > 1_000_000:
            raise self.source.error(["settings", name], "it expands to more than 1,000,000 characters.")
        return filled

    def _step(self, handle: str) -> Any:
        """Match the step on each axis that this task has, or has a setting for, and gather the rest."""
        name, _, path = handle.partition(".")
        family = self.families[name]
        fixed, rest = family.pick(path)
        if rest:
            raise self._error(family.unknown(rest))
        for axis in family.axes if name != "runs" else ():
            if axis in fixed:
                continue
            if axis in self.task.position:
                if axis != "seed" or not path or family.select(fixed | {axis: self.task.position[axis]}):
                    fixed[axis] = self.task.position[axis]
                    self.task.spent_items.add(axis)
            elif axis in self.settings and axis != "arm":
                if (value := self._setting(axis)) is None:
                    return None
                fixed[axis] = template.as_text(value)
                self.task.spent.add(axis)
        if not (tasks := family.select(fixed)):
            strange = [value for axis, value in fixed.items() if value not in family.values[axis]]
            raise self._error(family.unknown(strange[0] if strange else ", ".join(fixed.values())))
        self.task.needs[handle] = tasks
        return template.mark(handle)

    def _mentioned_values(self) -> Iterator[str]:
        for text in template.texts([self.task.settings, self.task.env]):
            if not template.handles(text):
                yield text

    def _error(self, message: str) -> Exception:
        if self._open:
            name = self._open[-1]
            place = self.source.first(("arms", self.task.arm or "", "set", name), ("settings", name))
            return self.source.error(place, message)
        return self.source.error((*self.task.place, self._key), message)


def mentions(argv: Sequence[str]) -> Iterator[str]:
    """What a command line may name: a program (`$ name`), a module (`-m name`) or a path."""
    yield argv[0] if "/" in argv[0] else f"$ {argv[0]}"
    if argv[0] == "nullarm" and argv[1:]:
        yield f"-m nullarm.{argv[1]}"
    for previous, word in pairwise(argv):
        if previous == "-c" and os.path.basename(argv[0]) in _SHELLS:
            yield from shell_mentions(word)
        elif template.handles(word):
            continue
        elif previous in ("-m", "--module"):
            yield f"-m {word}"
        elif re.match(r"[\w.+-]+=", word):
            yield word.partition("=")[2]
        elif not word.startswith("-"):
            yield word


def shell_mentions(script: str) -> Iterator[str]:
    """The same for shell text, read word by word. `$(dirname "$0")/train.py` names `train.py`."""
    words = [word.lstrip("/") for word in re.findall(r"[\w./+-]+", re.sub(r"(?m)^\s*#.*", "", script))]
    for previous, word in pairwise(["", *words]):
        yield f"-m {word}" if previous == "-m" else word
