"""What the rules are given, and what they find."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nullarm.probe.observation import Observation


@dataclass(frozen=True)
class Declared:
    """What the study says of one arm, or of one step that the arms share."""

    name: str
    seeds: Sequence[int]
    expect: Mapping[str, Any] = field(default_factory=dict)
    varies: Sequence[str] = ()
    compared: bool = True  # False for a context arm and a shared step: they answer only to themselves.


@dataclass(frozen=True)
class Witnessed:
    """One finished piece of work. Work is compared only with work of the same `part`."""

    arm: str  # The name of its `Declared`.
    seed: int
    observation: Observation
    part: str = ""  # Empty for the run itself; else its step and item, such as `adapters/openness`.
    settings: Mapping[str, Any] = field(default_factory=dict)  # Those that it was handed.
    env: Mapping[str, str] = field(default_factory=dict)  # The study's `env`, as it was handed.
    inputs: Mapping[str, str] = field(default_factory=dict)  # Each input and step handed, to its hash.
    program: str = ""  # Equal for work that has the same command template or function, and code.
    outputs: Mapping[str, str] = field(default_factory=dict)  # File name to hash.
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Problem:
    """A reason why a study is void or incomplete. The message names the cause and the remedy."""

    rule: str
    message: str


@dataclass(frozen=True)
class Difference:
    """A fact on which arms differ."""

    fact: str
    values: dict[str, str]  # Arm to its value, short enough for a table.
    declared: bool
    because: str  # Such as "set by `lr`", "follows from lora.rank" or "not declared".


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    unobserved: dict[str, str] = field(default_factory=dict)  # Fact or feature to the reason.
    lines: dict[str, list[str]] = field(default_factory=dict)  # Arm to the study lines that it could add.
    diverged: list[tuple[str, int]] = field(default_factory=list)  # Arm and seed.
