"""What the engine asks of the probe, and what it gets back."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Watch:
    """One piece of work to witness. Every path is absolute."""

    directory: str  # An empty scratch folder, where each process leaves what it saw.
    root: str  # The study's folder.
    out: str  # The work's own output folder, which is bookkeeping.
    inputs: dict[str, str] = field(default_factory=dict)  # Name to file or folder, as handed to the work.
    withheld: dict[str, str] = field(default_factory=dict)  # The study's other inputs, sealed or not.
    stop_after: int | None = None  # End the work, with status 0, after this many real updates.


@dataclass
class Observation:
    """What happened in all the processes of one piece of work. Every value is strict JSON."""

    facts: dict[str, Any] = field(default_factory=dict)
    unobserved: dict[str, str] = field(default_factory=dict)  # Fact or feature to the reason.
    health: dict[str, Any] = field(default_factory=dict)  # What the Healthy rule reads.
    weights: str | None = None  # The hash of the trained weights at the end.
    hardware: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, float | str] = field(default_factory=dict)  # A trainer's own results; "nan" is text.
    opened: list[str] = field(default_factory=list)  # Names, among `inputs` and `withheld`, that were read.
    imported: list[str] = field(default_factory=list)  # The user's own modules, relative to `root`.
    read: list[str] = field(default_factory=list)  # Other files of the user's, relative to `root`.
    written: list[str] = field(default_factory=list)  # The same, for those that it wrote.
    stopped: bool = False  # `stop_after` ended the work.
    crashed: str | None = None  # Why a process that was training did not finish.
    trace: dict[str, Any] = field(default_factory=dict)  # What the rules need to compare facts fairly.
