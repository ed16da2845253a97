"""What a backend is given and what it returns. Both are plain JSON, so a job can travel."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from nullarm.record.receipt import LOG
from nullarm.record.secrets import credentials, redact

SCRATCH = "scratch"


@dataclass
class Job:
    """One attempt at a task, with every path resolved."""

    folder: str
    root: str
    receipt: dict[str, Any]  # The fields that are known beforehand.
    argv: list[str] = field(default_factory=list)
    function: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    env: dict[str, str] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)  # Inputs and steps, by name.
    inputs: dict[str, str] = field(default_factory=dict)  # Those, and the files that settings name.
    withheld: dict[str, str] = field(default_factory=dict)
    sealed: dict[str, str] = field(default_factory=dict)  # The addresses of the withheld inputs: sealed,
    addresses: dict[str, str] = field(default_factory=dict)  # and not.
    exact: dict[str, str] = field(default_factory=dict)  # Path to the hash that its bytes must have.
    code: dict[str, str] = field(default_factory=dict)  # Path to the hash that its meaning must have.
    links: dict[str, str] = field(default_factory=dict)  # Make these, to gather steps into one folder.
    start_from: str | None = None  # An evaluation's `{out}` starts with its run's files.
    preload: list[str] | None = None  # The imports that a warm worker may make. None: start afresh.
    secrets: list[str] = field(default_factory=list)
    hashes: str | None = None  # Where large files' hashes are remembered.
    minutes: float | None = None
    stop_after: int | None = None
    resumable: bool = False  # SIGTERM may be a pre-emption, after which it starts again in the same folder.

    def unseen(self, *more: str) -> str | None:
        """What another machine lacks, if anything, as the end of a sentence about it."""
        handed = [path for path in self.paths.values() if not path.startswith(self.folder)]
        for path in [*more, self.root, *handed, *self.code, *self.links.values()]:
            if not os.path.exists(path):
                return (
                    f"cannot see {path}. Every node needs the study, its inputs, the hub's cache "
                    "(`HF_HOME`) and the store (`--store`) on shared storage, under the same paths"
                )
        return None

    def scrub_log(self) -> None:
        if (log := Path(self.folder, LOG)).stat().st_size:
            clean, secrets = log.with_suffix(".tmp"), [*self.secrets, *credentials(os.environ)]
            with log.open(encoding="latin-1", newline="") as lines, clean.open("wb") as output:
                while chunk := lines.readlines(1 << 20):
                    output.write(redact("".join(chunk), secrets).encode("latin-1"))
            clean.replace(log)


@dataclass
class Outcome:
    """How a job ended. Only `done` and `failed` say anything of the work itself.

    `changed`: code or an input, which `cause` names, was not the registered one. `lost`: its worker died, so
    it is worth trying again. `unfit`: the cluster cannot run it as it is set up. `halted`: nothing more can
    run for now. `withdrawn`: it never started.
    """

    status: Literal["done", "failed", "changed", "lost", "unfit", "halted", "withdrawn"]
    cause: str = ""
    broke_seals: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
