"""What a decomposition finds. A figure that cannot be had from the data is None."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from nullarm.zoo.labels import Label


class Test(BaseModel):
    estimate: float | None = None
    p: float | None = None  # One-sided, by permutation.


class Valence(BaseModel):
    gap: float | None = None  # Same-keyed minus opposite-keyed, over pairs from different factors.
    leading_correlation: float | None = None


class BatchEffect(BaseModel):
    unlabelled: float | None = None
    factor_median: float | None = None


class Nuisance(BaseModel):
    before: float | None = None
    after: float | None = None  # With the gap in reward margins regressed out.


class View(BaseModel):
    separation: Test = Test()
    signed_separation: Test = Test()
    bipolarity: Test = Test()
    unsigned_separation: Test = Test()
    unsigned_ari: Test = Test()
    ari: Test = Test()
    nmi: Test = Test()
    valence: Valence = Valence()
    per_factor: dict[str, float | None] = {}
    batch_effect: BatchEffect = BatchEffect()
    nuisance: Nuisance = Nuisance()

    def tests(self) -> dict[str, Test]:
        return {name: value for name, value in self if isinstance(value, Test)}


class Structure(BaseModel):
    """Of one set of adapters whose cosines are comparable."""

    adapters: int
    participation_ratio: float
    raw: View
    residual: View
    scree: list[float]  # Variance shares of the double-centred Gram matrix.
    reused: bool  # Its adapters are copies of another zoo's.

    def p_values(self) -> Iterator[tuple[str, Test]]:
        for view in ("raw", "residual"):
            tests = getattr(self, view).tests().items()
            yield from (
                (f"{view} {name.replace('_', ' ')}", test) for name, test in tests if test.p is not None
            )


class NullArm(Structure):
    status: Literal["clear", "reproduces", "untested"]
    ranks_above: int  # Leading ranks at which the real arm's variance share exceeds this arm's.
    unexplained: list[str]


class CrossSeed(BaseModel):
    """The analysed adapters against their namesakes from another initialisation."""

    against: str
    twins: int
    nearest_is_twin: int
    correlation: float | None  # Of cross-seed with within-seed cosines, over pairs of different traits.
    twin_cosine: float  # Not comparable with any cosine within one initialisation.


class Neighbour(BaseModel):
    name: str
    cosine: float


class Group(BaseModel):
    name: str
    adapters: list[str]
    analysed: bool


class Decomposition(Structure):
    names: list[str]
    labels: list[Label | None]
    permutations: int
    stop: float
    verdict: Literal["void", "clear", "untested"]  # Of the stop rule.
    nulls: dict[str, NullArm]
    groups: list[Group]
    cross_seed: list[CrossSeed]
    neighbours: dict[str, list[Neighbour]]
    notes: list[str]
