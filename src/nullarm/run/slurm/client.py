"""Slurm's own commands. submitit asks only `sacct`, which lags, and which many clusters do not run."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import PurePath

from nullarm.errors import WorkError

_FILTERS = ("SQUEUE_", "SINFO_", "SCANCEL_")  # A user's defaults, which would hide jobs.


@dataclass(frozen=True)
class Queued:
    """One job, or one task of an array."""

    id: str
    array: str  # The id of the whole array.
    index: int
    pending: bool
    batch: str  # The name of the folder that holds its script.


def call(*words: str) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith(_FILTERS)}
    try:
        done = subprocess.run(words, env=env, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise WorkError(f"`{words[0]}` could not be run here ({error.strerror}).") from None
    if done.returncode:
        raise WorkError(f"`{words[0]}` failed: {' '.join(done.stderr.split())}")
    return done.stdout


def queue() -> list[Queued]:
    """The user's jobs that have not ended. They are known by their scripts, so no id has to be kept."""
    listed = call("squeue", f"--user={os.getuid()}", "--all", "--array", "--noheader", "--format=%i|%T|%o")
    jobs = []
    for line in listed.splitlines():
        if line.count("|") >= 2:
            name, state, script = line.split("|", 2)
            array, _, index = name.partition("_")
            batch = PurePath(script).parent.name
            jobs.append(Queued(name, array, int(index) if index.isdigit() else 0, state == "PENDING", batch))
    return jobs


def partitions_with_gpus() -> set[str]:
    """The default partition is also in it as `*`."""
    names = set()
    for line in call("sinfo", "--all", "--noheader", "--format=%P|%G").splitlines():
        name, _, resources = line.partition("|")
        if "gpu" in resources:
            names |= {name.rstrip("*"), "*"} if name.endswith("*") else {name}
    return names
