"""The registered tests, as the study file states them."""

from typing import Annotated, Literal

from pydantic import Field

from nullarm.study.strict import Strict

Alpha = Annotated[float, Field(gt=0, lt=0.5)]
Better = Literal["lower", "higher"]


class BaseEndpoint(Strict):
    role: Literal["confirmatory", "descriptive"] = "confirmatory"
    alpha: Alpha | None = None
    interval: Literal["t", "bootstrap"] = "t"

    def reads(self) -> list[tuple[str, str]]:
        """Each arm and metric whose per-seed values the test takes."""
        return []

    def paired(self) -> list[str]:
        """The arms that must have the same seeds."""
        return [arm for arm, _ in self.reads()]


class Paired(BaseEndpoint):
    """`arm` against `against`, seed by seed."""

    test: Literal["sign", "t", "permutation"]
    metric: str
    arm: str
    against: str
    better: Better

    def reads(self) -> list[tuple[str, str]]:
        return [(self.arm, self.metric), (self.against, self.metric)]


class Threshold(BaseEndpoint):
    """A criterion that may honestly fail."""

    test: Literal["threshold"]
    that: str


class Trend(BaseEndpoint):
    """Each arm in `order` is predicted to be better than the one before it."""

    test: Literal["trend"]
    metric: str
    order: list[str] = Field(min_length=3)
    better: Better

    def reads(self) -> list[tuple[str, str]]:
        return [(arm, self.metric) for arm in self.order]


class Equivalence(BaseEndpoint):
    """Each of `arms` in turn is within `margin` of `against`, until one is not."""

    test: Literal["equivalence"]
    metric: str
    arms: list[str] = Field(min_length=1)
    against: str
    margin: float = Field(gt=0)
    better: Better | None = None

    def reads(self) -> list[tuple[str, str]]:
        return [(arm, self.metric) for arm in [*self.arms, self.against]]


class RankAgreement(BaseEndpoint):
    """Whether `arms` rank as their counterparts in `against` do, or as they do on `against_metric`."""

    test: Literal["rank-agreement"]
    role: Literal["descriptive"] = "descriptive"
    interval: Literal["bootstrap"] = "bootstrap"
    metric: str
    arms: list[str] = Field(min_length=3)
    against: list[str] | None = None
    against_metric: str | None = None
    better: Better = "lower"
    predicted: list[str] | None = None

    def reads(self) -> list[tuple[str, str]]:
        others = [(arm, self.against_metric or self.metric) for arm in self.against or self.arms]
        return [(arm, self.metric) for arm in self.arms] + others

    def paired(self) -> list[str]:
        return []


Endpoint = Annotated[Paired | Threshold | Trend | Equivalence | RankAgreement, Field(discriminator="test")]
