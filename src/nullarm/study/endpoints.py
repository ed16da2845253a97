"""The registered tests, as the study file states them."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from nullarm.errors import some
from nullarm.study.strict import Condition, Strict

Alpha = Annotated[float, Field(gt=0, lt=0.5)]
Better = Annotated[Literal["lower", "higher"], Field(description="Which way the metric is better.")]
Metric = Annotated[str, Field(description="A number that each run logs, such as `loss` or `eval.accuracy`.")]


def _once_each(key: str, arms: list[str]) -> None:
    if doubled := [f"`{arm}`" for arm, count in Counter(arms).items() if count > 1]:
        raise ValueError(f"`{key}` names {some(doubled)} more than once. List each arm once.")


def _not_itself(arms: list[str], against: str) -> None:
    if against in arms:
        raise ValueError(f"`{against}` is compared with itself. Set `against` to another arm.")


class BaseEndpoint(Strict):
    role: Literal["confirmatory", "descriptive"] = Field(
        "confirmatory", description="A `descriptive` endpoint is reported, and kept out of the verdict."
    )
    alpha: Alpha | None = Field(None, description="Its own alpha, in place of a share of the study's.")
    interval: Literal["t", "bootstrap"] = Field(
        "t", description="The bootstrap is too narrow with few seeds."
    )

    def reads(self) -> list[tuple[str, str]]:
        """Each arm and metric whose per-seed values the test takes."""
        return []

    def paired_arms(self) -> list[str]:
        """The arms that must have the same seeds."""
        return [arm for arm, _ in self.reads()]


class Paired(BaseEndpoint):
    """`arm` against `against`: seed by seed or, with `paired: false`, each over its own seeds."""

    test: Literal["sign", "t", "permutation"] = Field(description="Is one arm better than another?")
    metric: Metric
    arm: str = Field(description="The arm that is claimed to be better.")
    against: str = Field(description="Its control. The estimate is `arm` minus `against`.")
    better: Better
    paired: bool = Field(True, description="Compare seed by seed. If false, the arms' seeds may differ.")

    @model_validator(mode="after")
    def _sound(self) -> Self:
        _not_itself([self.arm], self.against)
        if self.test == "sign" and not self.paired:
            raise ValueError("A sign test needs pairs. With `paired: false`, use `test: permutation` or `t`.")
        return self

    def reads(self) -> list[tuple[str, str]]:
        return [(self.arm, self.metric), (self.against, self.metric)]

    def paired_arms(self) -> list[str]:
        return super().paired_arms() if self.paired else []


class Threshold(BaseEndpoint):
    """A criterion that may honestly fail."""

    test: Literal["threshold"] = Field(description="Does a condition hold?")
    that: Condition = Field(description="The condition, such as `ours.accuracy >= 0.9`.")


class Trend(BaseEndpoint):
    """Each arm in `order` is predicted to be better than the one before it."""

    test: Literal["trend"] = Field(description="Do the arms get better along an order?")
    metric: Metric
    order: list[str] = Field(min_length=3, description="The arms, from the predicted worst to the best.")
    better: Better

    @model_validator(mode="after")
    def _sound(self) -> Self:
        _once_each("order", self.order)
        return self

    def reads(self) -> list[tuple[str, str]]:
        return [(arm, self.metric) for arm in self.order]


class Equivalence(BaseEndpoint):
    """Each of `arms` in turn is within `margin` of `against`, until one is not."""

    test: Literal["equivalence"] = Field(description="Is an arm within a margin of another?")
    metric: Metric
    arms: list[str] = Field(min_length=1, description="Tested in this order, until one is not equivalent.")
    against: str = Field(description="The arm that they are compared with.")
    margin: float = Field(
        gt=0, description="The largest difference that does not matter, in the metric's units."
    )
    better: Better | None = Field(None, description="Only for the wording of the report.")

    @model_validator(mode="after")
    def _sound(self) -> Self:
        _once_each("arms", self.arms)
        _not_itself(self.arms, self.against)
        return self

    def reads(self) -> list[tuple[str, str]]:
        return [(arm, self.metric) for arm in [*self.arms, self.against]]


class RankAgreement(BaseEndpoint):
    """Whether `arms` rank as their counterparts in `against` do, or as they do on `against_metric`."""

    test: Literal["rank-agreement"] = Field(description="How far do two rankings of arms agree?")
    role: Literal["descriptive"] = Field("descriptive", description="It only estimates, and cannot pass.")
    interval: Literal["bootstrap"] = Field("bootstrap", description="Kendall's tau-b has no other.")
    metric: Metric
    arms: list[str] = Field(min_length=3, description="The arms of the first ranking.")
    against: list[str] | None = Field(None, description="Their counterparts, by position. Default: `arms`.")
    against_metric: str | None = Field(None, description="The second ranking's metric. Default: `metric`.")
    better: Better = "lower"
    against_better: Better | None = Field(
        None, description="For an `against_metric` that points the other way."
    )
    predicted: list[str] | None = Field(None, description="`arms` in the order that you predict, best first.")

    @model_validator(mode="after")
    def _sound(self) -> Self:
        _once_each("arms", self.arms)
        if self.against is not None:
            _once_each("against", self.against)
            if len(self.against) != len(self.arms):
                raise ValueError(
                    f"`arms` has {len(self.arms)} arms and `against` has {len(self.against)}. "
                    "Give each arm one counterpart, in the same position."
                )
        if self.against in (None, self.arms) and self.against_metric in (None, self.metric):
            raise ValueError(
                "This compares a ranking with itself. "
                "Set `against` to other arms, or `against_metric` to another metric."
            )
        if self.predicted is not None and sorted(self.predicted) != sorted(self.arms):
            raise ValueError(f"`predicted` must list each of {some(self.arms)} once, best first.")
        return self

    def reads(self) -> list[tuple[str, str]]:
        others = [(arm, self.against_metric or self.metric) for arm in self.against or self.arms]
        return [(arm, self.metric) for arm in self.arms] + others

    def paired_arms(self) -> list[str]:
        return []


Endpoint = Annotated[Paired | Threshold | Trend | Equivalence | RankAgreement, Field(discriminator="test")]
