"""The life of the probe in one process: starting, noting what it sees, and every way of ending."""

import atexit
import contextlib
import json
import os
import sys
import time
from collections.abc import Mapping
from typing import Any, NoReturn

from . import hooks, libraries
from .files import Files, loaded
from .observation import Watch
from .patching import when_imported
from .secrets import is_secret
from .training import Training
from .values import plain

VARIABLE = "NULLARM_WATCH"
_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
_exit = os._exit


class Process:
    """Appends to this process's own file, a line at a time, so that a sudden death loses little."""

    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.path = os.path.join(watch.directory, f"{time.time_ns()}-{os.getpid()}.jsonl")
        self.files = Files(watch, self.note)
        self.training = Training(self.note, watch.stop_after, _stop, self.path)
        self.failure: str | None = None

    def note(self, kind: str, value: Any) -> None:
        with contextlib.suppress(OSError), open(self.path, "a", encoding="utf-8") as log:
            log.write(json.dumps([kind, value]) + "\n")


_current: Process | None = None
_inherited: list[Process] = []  # Kept, because a forked child must not free its parent's GPU tensors.
_installed = False


def environment(watch: Watch, base: Mapping[str, str]) -> dict[str, str]:
    """`base`, with what makes every Python process started under it a witness."""
    description = os.path.join(watch.directory, "watch.json")
    with open(description, "w", encoding="utf-8") as file:
        file.write(json.dumps(vars(watch)))
    others = [entry for entry in base.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", _BOOT)]
    return {**base, VARIABLE: description, "PYTHONPATH": os.pathsep.join([_BOOT, *others])}


def start(watch: Watch) -> None:
    """Witness this process, and those that it starts, until `finish`."""
    os.environ.update(environment(watch, os.environ))
    files = _begin(watch).files
    for path in loaded():
        files.executed(path)


def resume() -> None:
    """Witness a fresh process that inherited `environment`."""
    with contextlib.suppress(FileNotFoundError), open(os.environ[VARIABLE], encoding="utf-8") as file:
        _begin(Watch(**json.load(file)))


def finish() -> None:
    """Write down what this process saw."""
    _end()
    os.environ.pop(VARIABLE, None)


def _begin(watch: Watch) -> Process:
    global _current, _installed
    if _current is not None:
        _current.training.abandon()
    _current = Process(watch)
    hooks.live.training = _current.training
    if _installed:
        return _current
    _installed = True
    vars(sys)["nullarm_fact"] = _fact
    sys.addaudithook(_audit)
    atexit.register(_end)
    os._exit = _exit_now
    sys.exit = _exit_later
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forked)
    when_imported("torch", hooks.attach)
    libraries.attach(_read)
    return _current


def _forked() -> None:
    if _current is not None:
        _inherited.append(_current)
        _begin(_current.watch)


def _end(stopped: bool = False) -> None:
    global _current
    process, _current, hooks.live.training = _current, None, None
    if process is None:
        return
    try:
        process.note("report", process.training.report(stopped))
    except Exception as error:
        process.note("report", {"unobserved": {"training": f"the probe failed with {type(error).__name__}"}})
    failure = process.failure or process.training.failure
    process.note("end", {"time": time.time_ns(), "stopped": stopped, "failure": failure})


def _stop() -> NoReturn:
    _end(stopped=True)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    _exit(0)


def _exiting(status: object) -> None:
    if _current is not None and status not in (0, None):
        _current.failure = (
            _current.failure or f"exited with status {status if isinstance(status, int) else 1}"
        )


def _exit_now(status: int) -> NoReturn:
    try:
        _exiting(status)
        _end()
    finally:
        _exit(status)


def _exit_later(status: object = None, /) -> NoReturn:
    _exiting(status)
    raise SystemExit(status)


def _fact(name: str, value: Any) -> None:
    if _current is not None and not is_secret(str(name)):
        with contextlib.suppress(Exception):
            _current.note("fact", [str(name), plain(value)])


def _read(path: Any) -> None:
    if _current is not None:
        _current.files.opened(path, os.O_RDONLY)


_EVENTS = frozenset({"open", "exec", "os.rename", "sys.excepthook"})


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS or _current is None:
        return
    with contextlib.suppress(Exception):
        if event == "open":
            _current.files.opened(args[0], args[2])
        elif event == "exec":
            _current.files.executed(args[0].co_filename)
        elif event == "os.rename":
            _current.files.opened(args[1], os.O_WRONLY)
        else:
            _current.failure = f"raised {args[1].__name__}"
