"""The verdict, as plain data. Every rendering reads this and nothing else; `--json` prints it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from nullarm.rules.evidence import Difference, Problem

Outcome = Literal["void", "incomplete", "supported", "not-supported"]
Interval = tuple[float | None, float | None]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="null", defer_build=True)


class Comparison(Model):
    """One comparison in an expression, as it came out: `plain.loss < 4.0` was 3.1 against 4.0."""

    text: str
    observed: float
    operator: str
    bound: float
    margin: float  # The distance from the bound; negative on the wrong side.
    holds: bool
    values: list[float] = []  # The per-seed or per-item values, when `observed` is one metric's mean.


class Condition(Model):
    """A gate or a stop rule. `passed` is None until everything that it reads has finished."""

    that: str
    passed: bool | None = None
    margin: float | None = None
    comparisons: list[Comparison] = []


class Contrast(Model):
    """`arm` minus `against`, seed by seed."""

    arm: str
    against: str
    differences: list[float]
    estimate: float
    ci: Interval | None = None
    p: float | None = None
    wins: int | None = None  # Seeds on which `arm` is strictly better.
    passed: bool | None = None  # None for an equivalence that the fixed sequence did not reach.


class Ranking(Model):
    """Orders of a rank agreement, best first, and the means behind them."""

    observed: list[str]
    against: list[str]
    predicted: list[str] | None = None
    counterparts: dict[str, str]
    means: dict[str, tuple[float, float]]  # Arm to its own mean and its counterpart's.


class EndpointResult(Model):
    """`passed` is None when the endpoint was not read or only estimates; `summary` says which."""

    test: str
    role: Literal["confirmatory", "descriptive"]
    rule: str  # The registered claim and its pass rule, in a sentence.
    summary: str  # How it came out, in a sentence.
    passed: bool | None = None
    estimate: float | None = None
    p: float | None = None
    ci: Interval | None = None
    p_adjusted: float | None = None
    alpha: float | None = None
    correction: Literal["holm", "bonferroni"] | None = None
    level: float | None = None
    interval: Literal["t", "bootstrap"] | None = None
    metric: str | None = None
    better: Literal["lower", "higher"] | None = None
    values: dict[str, dict[int, float]] = {}  # Arm to seed to value, in the endpoint's order.
    contrasts: list[Contrast] = []  # One if paired; a trend's adjacent steps; an equivalence's sequence.
    correlations: dict[int, float] = {}  # A trend's Spearman on each seed.
    monotone: bool | None = None
    margin: float | None = None  # An equivalence's band.
    ranking: Ranking | None = None
    comparisons: list[Comparison] = []  # A threshold's.


class ArmSummary(Model):
    role: Literal["treatment", "null", "noise-floor", "context"]
    settings: dict[str, Any]  # Those in which the study's arms differ.
    seeds: list[int]
    finished: int
    seconds: float | None  # Compute time; None for imported results.
    metrics: dict[str, dict[int, float]]  # Metric to seed to value; empty while the endpoints are unread.
    rescores: str | None = None  # The arm whose trained runs this one scores again.
    shared: list[str] = []  # Arms with which it shares work, because their content is the same.


class Pick(Model):
    """The best of a group."""

    arm: str
    by: str
    better: Literal["lower", "higher"]
    scores: dict[str, float]


class NullArm(Model):
    """`passed` on a stop rule means that it holds: the null arm shows the effect."""

    status: Literal["clear", "reproduces", "untested"]
    stop: dict[str, Condition] = {}
    endpoints: dict[str, EndpointResult] = {}  # The study's paired tests, with this arm as `arm`.
    unexplained: list[str] = []
    p_values: int = 0  # How many were computed on this arm.


class Seal(Model):
    until: str
    unsealed_at: str | None
    openings: int
    early: int


class Amendment(Model):
    at: str
    why: str
    diff: str
    after_results: bool  # Results that it affects already existed.
    rerun: int
    kept: int = 0
    redo: list[str] = []
    accept: list[str] = []


class Original(Model):
    """The outcome under the rule that stood before any result was changed."""

    verdict: Outcome
    endpoints: dict[str, EndpointResult]


class Runs(Model):
    executed: int = 0
    reused: int = 0
    failed: int = 0
    missing: int = 0


class Verdict(Model):
    format: int = 1
    verdict: Outcome
    reason: str  # One sentence.
    exploratory: bool = False
    pilot: bool = False
    witnessed: bool = True
    name: str
    question: str = ""
    conclusion: str | None = None  # From the decision table.
    limits: list[str] = []
    problems: list[Problem] = []
    runs: Runs = Field(default_factory=Runs)
    steps: Runs = Field(default_factory=Runs)
    endpoints: dict[str, EndpointResult] = {}
    gates: dict[str, Condition] = {}
    arms: dict[str, ArmSummary] = {}
    step_seconds: dict[str, float] = {}
    best: dict[str, Pick] = {}
    nulls: dict[str, NullArm] = {}
    differences: list[Difference] = []
    unobserved: dict[str, str] = {}
    hardware: list[str] = []
    seals: dict[str, Seal] = {}
    amendments: list[Amendment] = []
    original: Original | None = None
    notes: list[str] = []
    registered_at: str | None = None
    registration: str | None = None  # The hash of the journal's first entry.
    report: str | None = None  # The HTML page's path.

    @property
    def exit_code(self) -> int:
        return {"void": 3, "incomplete": 1}.get(self.verdict, 0)
