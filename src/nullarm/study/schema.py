"""The study file's keys. Whatever needs more than one part of the file to check is in the plan."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from nullarm.study.endpoints import Alpha, Better, Endpoint
from nullarm.study.strict import Condition, Strict


def _label(name: str) -> str:
    if not (name.strip() and name.isprintable() and len(name) <= 120):
        raise ValueError("a name is 1 to 120 printable characters")
    return name


def _unreserved(name: str) -> str:
    if name in ("arm", "run", "runs", "evaluate"):
        raise ValueError(f"`{name}` has a meaning of its own here; choose another name")
    return name


def _placeholder(name: str) -> str:
    if name in ("out", "seed"):
        raise ValueError(f"nullarm itself fills in `{name}`; choose another name")
    if not re.fullmatch(r"[^\W\d][\w.-]*", name):
        raise ValueError("this name starts with a letter and holds only letters, digits, `_`, `-` and `.`")
    return name


def _distinct(values: list[Any]) -> list[Any]:
    if doubled := [value for value, count in Counter(map(repr, values)).items() if count > 1]:
        raise ValueError(f"{doubled[0]} is listed twice")
    return values


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _named(value: Any) -> Any:
    """`[a, b]` is short for `{a: {}, b: {}}`."""
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return {name: {} for name in _distinct(value)}
    return value


Label = Annotated[str, AfterValidator(_label)]
SettingName = Annotated[str, AfterValidator(_placeholder)]
Name = Annotated[SettingName, AfterValidator(_unreserved)]
Seed = Annotated[int, Field(ge=0, lt=2**64)]
Seeds = Annotated[list[Seed], Field(min_length=1), AfterValidator(_distinct)]
Texts = Annotated[list[str], BeforeValidator(_listed)]
Settings = dict[SettingName, JsonValue]
Choices = Annotated[list[JsonValue], Field(min_length=1), AfterValidator(_distinct)]
Role = Literal["treatment", "null", "noise-floor", "context"]


class Input(Strict):
    """A file or folder, or a model or data set on the Hugging Face hub."""

    path: str | None = Field(None, min_length=1)
    model: str | None = None
    dataset: str | None = None
    revision: str | None = None
    sealed: bool = False
    until: Condition | None = None

    @model_validator(mode="before")
    @classmethod
    def _short(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if sum(place is not None for place in (self.path, self.model, self.dataset)) != 1:
            raise ValueError("give exactly one of `path`, `model` and `dataset`")
        if self.revision and self.path:
            raise ValueError("`revision` goes with `model` or `dataset`, not with `path`")
        if self.until and not self.sealed:
            raise ValueError("`until` needs `sealed: true`")
        return self

    @property
    def address(self) -> str:
        """What it is known by once frozen."""
        if self.path is not None:
            return self.path
        kind = "models" if self.model else "datasets"
        return f"hf://{kind}/{self.model or self.dataset}@{self.revision or 'main'}"


Inputs = dict[Name, Input]


class Resources(Strict):
    """What each piece of work may use. No part of any key."""

    gpus: int = Field(1, ge=0)
    threads: int | None = Field(None, ge=1)
    minutes: float | None = Field(None, gt=0)


class Work(Strict):
    command: str | list[str | int | float] | None = None
    function: str | None = None
    env: dict[Annotated[str, Field(pattern=r"^[^=\s]+$")], str | bool | int | float] = {}
    needs: Texts = []

    @model_validator(mode="after")
    def _one_program(self) -> Self:
        if self.command is not None and self.function is not None:
            raise ValueError("give `command` or `function`, not both")
        if self.function is not None and not re.fullmatch(r".+:[^\W\d]\w*", self.function):
            raise ValueError("write `function` as `train.py:main` or `package.module:main`")
        return self

    @property
    def runnable(self) -> bool:
        return self.command is not None or self.function is not None


class Evaluate(Work):
    set: Settings = {}

    @model_validator(mode="before")
    @classmethod
    def _short(cls, data: Any) -> Any:
        return {"command": data} if isinstance(data, str | list) else data

    @model_validator(mode="after")
    def _has_program(self) -> Self:
        if not self.runnable:
            raise ValueError("give a `command` or a `function`")
        return self


class Step(Evaluate):
    """Work that runs share or that follows them."""

    per: Literal["study", "seed", "run"] = "study"
    each: dict[Name, Choices | str] = {}
    seed: Seed | Literal["drawn"] | None = None
    arms: Texts | None = None
    when: Condition | None = None
    expect: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _fits_its_scope(self) -> Self:
        if self.seed is not None and self.per != "study":
            raise ValueError(f"a step `per: {self.per}` takes each run's seed; remove `seed`")
        if self.arms is not None and self.per != "run":
            raise ValueError("`arms` needs `per: run`")
        if self.expect and self.per == "run":
            raise ValueError("a step `per: run` answers to its arm's `expect`; move these lines there")
        return self


class Arm(Work):
    set: Settings = {}
    inputs: Inputs = {}
    grid: dict[SettingName, Choices] = {}
    expect: dict[str, JsonValue] = {}
    varies: Texts = []
    seeds: Seeds | None = None
    role: Annotated[Role, BeforeValidator(lambda role: "null" if role is None else role)] = "treatment"
    rescore: str | None = None
    evaluate: Evaluate | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, data: Any) -> Any:
        return {} if data is None else data


class Best(Strict):
    """The arm of a group that does best on a validation metric."""

    of: Texts = Field(min_length=1)
    by: str
    better: Better


class Decision(Strict):
    when: Condition | None = None
    then: str


class Pilot(Strict):
    seeds: Seeds | None = None
    set: Settings = {}


class Study(Work):
    name: Label
    question: str = ""
    results: str | None = Field(None, min_length=1)
    evaluate: Evaluate | None = None
    inputs: Inputs = {}
    settings: Settings = {}
    seeds: Seeds | None = None
    grid: dict[SettingName, Choices] = {}
    arms: Annotated[dict[Label, Arm], BeforeValidator(_named)] = {}
    steps: dict[Name, Step] = {}
    expect: dict[str, JsonValue] = {}
    varies: Texts = []
    divergence: Literal["worst"] | dict[str, float] | None = None
    gates: dict[Label, Condition] = {}
    best: dict[Label, Best] = {}
    alpha: Alpha = 0.05
    correction: Literal["holm", "bonferroni"] = "holm"
    endpoints: dict[Label, Endpoint] = {}
    stop: dict[Label, Condition] = {}
    decisions: list[Decision] = []
    limits: Texts = []
    pilot: Pilot = Pilot()
    resources: Resources = Resources()
