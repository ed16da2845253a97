"""One run, or two side by side, outside any study."""

import dataclasses
import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from nullarm.errors import InputError, WorkError, check_format
from nullarm.probe import process as probe
from nullarm.probe.merge import collect
from nullarm.probe.observation import Observation, Watch
from nullarm.probe.secrets import REDACTED, is_secret, scrub
from nullarm.rules import Difference, Problem
from nullarm.rules.outside import ailments, side_by_side

FORMAT = 1
RECORD = "watched.json"


@dataclass(frozen=True)
class Watched:
    """What `watch_run` stores."""

    format: int
    command: list[str]
    status: int
    observation: Observation
    problems: list[Problem]


@dataclass(frozen=True)
class Diff:
    runs: list[str]
    differences: list[Difference]
    same: list[str]  # The facts on which the runs agree.
    same_weights: bool | None  # None unless both trained.
    unobserved: dict[str, str]
    problems: list[Problem]


def watch_run(command: Sequence[str], out: Path, *, stdout: int | None = None) -> Watched:
    """Run a command in the current folder and store its facts in `out`. `stdout` is a file descriptor."""
    if not command:
        raise InputError("There is no command to watch. Write `nullarm watch --out R -- python train.py`.")
    out = Path(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"`{out}` cannot be made a folder: {error.strerror}. Choose another --out."
        ) from error
    with tempfile.TemporaryDirectory(prefix="nullarm-", ignore_cleanup_errors=True) as scratch:
        watch = Watch(scratch, os.getcwd(), str(out.resolve()))
        try:
            ended = subprocess.run(
                command, env=probe.environment(watch, os.environ), stdout=stdout, check=False
            )
        except OSError as error:
            raise InputError(f"`{command[0]}` cannot be started: {error.strerror}.") from error
        seen = collect(watch)
    watched = Watched(FORMAT, _without_secrets(command), ended.returncode, seen, ailments(str(out), seen))
    (out / RECORD).write_text(json.dumps(dataclasses.asdict(watched), indent=1) + "\n", encoding="utf-8")
    if failure := _failure(watched):
        raise WorkError(f"The run did not finish: {failure}. What was seen until then is in {out / RECORD}.")
    return watched


def diff_runs(a: Path, b: Path) -> Diff:
    """What really differed between two runs that `watch_run` stored."""
    names = [str(a), str(b) if str(a) != str(b) else f"{b} (again)"]
    stored = [_load(Path(a)), _load(Path(b))]
    x, y = (each.observation for each in stored)
    differences = side_by_side(dict(zip(names, (x, y), strict=True)))
    different = {row.fact for row in differences}
    problems = [problem for each in stored for problem in each.problems]
    for name, each in zip(names, stored, strict=True):
        if failure := _failure(each):
            problems.append(Problem("healthy", f"{name} did not finish: {failure}."))
    return Diff(
        runs=names,
        differences=differences,
        same=[fact for fact in x.facts if fact not in different and x.facts[fact] == y.facts.get(fact, ...)],
        same_weights=x.weights == y.weights if x.weights and y.weights else None,
        unobserved={**y.unobserved, **x.unobserved},
        problems=problems,
    )


def _failure(watched: Watched) -> str | None:
    return watched.observation.crashed or (
        f"it exited with status {watched.status}" if watched.status else None
    )


def _load(place: Path) -> Watched:
    path = place if place.is_file() else place / RECORD
    remedy = f"Make one with `nullarm watch --out {place} -- python train.py`."
    try:
        watched = TypeAdapter(Watched).validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"`{place}` holds no watched run. {remedy}") from error
    except ValidationError as error:
        raise InputError(f"`{path}` is not a record of a watched run. {remedy}") from error
    check_format(path, watched.format, FORMAT)
    return watched


def _without_secrets(command: Sequence[str]) -> list[str]:
    words = []
    for before, word in zip(["", *command], command, strict=False):
        name, equals, _ = word.partition("=")
        if before.startswith("-") and "=" not in before and is_secret(before):
            words.append(REDACTED)
        else:
            words.append(f"{name}={REDACTED}" if equals and is_secret(name) else scrub(word))
    return words
