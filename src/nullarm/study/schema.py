"""The study file's keys. Whatever needs more than one part of the file to check is in the plan.

Descriptions and shorthands reach editors through `study.schema.json`: run `make schema` after a change.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from nullarm.study.endpoints import Alpha, Better, Endpoint
from nullarm.study.strict import Condition, Strict

_JOINERS = "\u200c\u200d"  # Invisible, but part of Persian and Indic spelling, and of emoji.


def _label(name: str) -> str:
    if not (name.strip() and len(name) <= 120):
        raise ValueError("a name is 1 to 120 printable characters")
    for character in name:
        if not character.isprintable() and character not in _JOINERS:
            raise ValueError(f"a name is printable, and this one holds U+{ord(character):04X}. Retype it")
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


def _short_for(key: str, *kinds: type) -> Callable[[Any], Any]:
    """A bare value of these kinds is short for `{key: value}`."""
    return lambda value: {key: value} if isinstance(value, kinds) else value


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
Texts = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
Settings = dict[SettingName, JsonValue]
Choices = Annotated[list[JsonValue], Field(min_length=1), AfterValidator(_distinct)]
Grid = dict[SettingName, Choices]
Expect = dict[str, JsonValue]
Command = str | list[str | int | float]
Role = Literal["treatment", "null", "noise-floor", "context"]


class Input(Strict):
    """A file or folder, or a model or data set on the Hugging Face hub."""

    path: str | None = Field(None, min_length=1, description="A file or folder, from the study's folder.")
    model: str | None = Field(None, description="A model on the hub, as `owner/name`.")
    dataset: str | None = Field(None, description="A data set on the hub, as `owner/name`.")
    revision: str | None = Field(None, description="A branch, tag or commit. Registration pins its commit.")
    sealed: bool = Field(False, description="Keep it from all work until the rest is finished and valid.")
    until: Condition | None = Field(None, description="What must also hold before the seal is opened.")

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


Inputs = dict[
    Name, Annotated[Input, BeforeValidator(_short_for("path", str), json_schema_input_type=str | Input)]
]


_OURS_IN_SLURM = (
    "array", "clusters", "error", "export", "job-name", "nodes", "ntasks", "ntasks-per-node", "output",
    "signal", "wait", "wrap",
)  # fmt: skip


def _sbatch_options(options: dict[str, str | int | bool]) -> dict[str, str | int | bool]:
    """Each becomes one `#SBATCH` line, and so can hold no line break."""
    named = {name.replace("_", "-"): value for name, value in options.items()}
    for name, value in named.items():
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
            raise ValueError(f"{name!r} is not the long name of an `sbatch` option, such as `partition`")
        if name in _OURS_IN_SLURM:
            raise ValueError(f"`{name}` is nullarm's to set, as each run is one task on one node; remove it")
        if not str(value).isprintable():
            raise ValueError(f"the value of `{name}` must be one line of text")
    return named


class Resources(Strict):
    """What each piece of work may use. No part of any key."""

    gpus: int = Field(1, ge=0, description="GPUs for each run, where there are any.")
    threads: int | None = Field(None, ge=1, description="CPU threads for each run.")
    minutes: float | None = Field(None, gt=0, description="A run fails if it takes longer.")
    slurm: Annotated[dict[str, str | int | bool], AfterValidator(_sbatch_options)] = Field(
        {}, description="Options of `sbatch` by their long names, such as `partition`, `account` and `time`."
    )


class Work(Strict):
    command: Command | None = Field(
        None,
        description="A program to start, with no shell. `{seed}`, `{out}` and other names are filled in.",
    )
    function: str | None = Field(None, description="A function to call with a `Run`, as `train.py:main`.")
    env: dict[Annotated[str, Field(pattern=r"^[^=\s]+$")], str | bool | int | float] = Field(
        {}, description="Environment variables to set. They are part of the recipe."
    )
    needs: Texts = Field([], description="Steps, inputs and settings that it needs and no placeholder names.")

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
    """Work that follows each run. Changing it retrains nothing."""

    set: Settings = Field({}, description='Its own settings, which may use the study\'s: `{lr: "{lr}"}`.')

    @model_validator(mode="after")
    def _has_program(self) -> Self:
        if not self.runnable:
            raise ValueError("give a `command` or a `function`")
        return self


class Step(Evaluate):
    """Work that runs share or that follows them."""

    per: Literal["study", "seed", "run"] = Field(
        "study", description="Do it once, once for each seed, or once for each arm and seed."
    )
    each: dict[Name, Choices | str] = Field(
        {}, description='Items to fan out over: a list, or one `*` in an input, as `"{corpus}/*.jsonl"`.'
    )
    seed: Seed | Literal["drawn"] | None = Field(
        None, description="For `per: study`. Default: 0. `drawn` is a random one, drawn at registration."
    )
    arms: Texts | None = Field(
        None, description="For `per: run`: the arms that have this step. Default: all."
    )
    when: Condition | None = Field(None, description="If false, the step and all that needs it are withheld.")
    expect: Expect = Field({}, description="Facts that the step must show.")

    @model_validator(mode="after")
    def _fits_its_scope(self) -> Self:
        if self.seed is not None and self.per != "study":
            raise ValueError(f"a step `per: {self.per}` takes each run's seed; remove `seed`")
        if self.arms is not None and self.per != "run":
            raise ValueError("`arms` needs `per: run`")
        if self.expect and self.per == "run":
            raise ValueError("a step `per: run` answers to its arm's `expect`; move these lines there")
        return self


_bare_command = _short_for("command", str, list)
_Evaluate = Annotated[Evaluate, BeforeValidator(_bare_command, json_schema_input_type=Command | Evaluate)]
_Step = Annotated[Step, BeforeValidator(_bare_command, json_schema_input_type=Command | Step)]
# YAML reads `role: null` as no value.
_Role = Annotated[
    Role, BeforeValidator(lambda role: "null" if role is None else role, json_schema_input_type=Role | None)
]


class Arm(Work):
    """One condition. A run is one arm at one seed."""

    set: Settings = Field({}, description="Settings that differ from the study's.")
    inputs: Inputs = Field({}, description="Inputs of its own, added to the study's.")
    grid: Grid = Field({}, description="Makes it several arms: one for each combination of these values.")
    expect: Expect = Field({}, description="Facts that its runs must show, such as `lora.scale: 16`.")
    varies: Texts = Field([], description="Facts that its treatment changes, such as `data`.")
    seeds: Seeds | None = Field(None, description="Its own seeds. Arms in a paired test need the same ones.")
    role: _Role = Field(
        "treatment",
        description="A `null` arm must not show the effect, a `noise-floor` arm repeats a real one, "
        "and a `context` arm is only shown.",
    )
    rescore: str | None = Field(None, description="Train nothing, and evaluate that arm's runs again.")
    evaluate: _Evaluate | None = Field(None, description="An evaluation in place of the study's.")


_Arm = Annotated[
    Arm, BeforeValidator(lambda arm: {} if arm is None else arm, json_schema_input_type=Arm | None)
]
_Arms = Annotated[
    dict[Label, _Arm], BeforeValidator(_named, json_schema_input_type=dict[Label, _Arm] | list[Label])
]


class Best(Strict):
    """The arm of a group that does best on a validation metric."""

    of: Texts = Field(min_length=1, description="The arms or grids to pick from.")
    by: str = Field(description="The metric to pick by, as its mean over seeds.")
    better: Better


class Decision(Strict):
    """One row of the table of conclusions."""

    when: Condition | None = Field(None, description="When this row applies. Default: always.")
    then: str = Field(description="The conclusion to print with the verdict.")


class Pilot(Strict):
    """How `run --pilot` differs from the study."""

    seeds: Seeds | None = Field(None, description="The pilot's seeds. Default: three that the study lacks.")
    set: Settings = Field({}, description="Settings that differ in the pilot, such as fewer steps.")


class Study(Work):
    """A nullarm study: a question, its arms and seeds, and the tests that will answer it."""

    name: Label = Field(description="What the report is headed with.")
    question: str = Field("", description="What the study asks, in a sentence.")
    results: str | None = Field(
        None, min_length=1, description="A table of runs made elsewhere, with `arm`, `seed` and metrics."
    )
    evaluate: _Evaluate | None = Field(None, description="Work after each run. Changing it retrains nothing.")
    inputs: Inputs = Field({}, description="Files, folders, and hub models or data sets, each under a name.")
    settings: Settings = Field({}, description="Values that every arm starts from.")
    seeds: Seeds | None = Field(
        None, description="Each arm runs once at each. A sign test needs five or more."
    )
    grid: Grid = Field({}, description="Adds an arm for each combination of these settings' values.")
    arms: _Arms = Field({}, description="The conditions to compare, by name.")
    steps: dict[Name, _Step] = Field({}, description="Work that runs share or that follows them, by name.")
    expect: Expect = Field({}, description="Facts that every arm must show, such as `model.dtype: bf16`.")
    varies: Texts = Field([], description="Facts in which any arms and seeds may differ.")
    divergence: Literal["worst"] | dict[str, float] | None = Field(
        None,
        description="Count a diverged run as the worst, or as these values. Otherwise it voids the study.",
    )
    gates: dict[Label, Condition] = Field(
        {}, description="Conditions of validity, such as `plain.loss < 4.0`. One that fails voids the study."
    )
    best: dict[Label, Best] = Field({}, description="Names for the best arm of a group, to use in endpoints.")
    alpha: Alpha = Field(0.05, description="The false-positive rate that the confirmatory endpoints share.")
    correction: Literal["holm", "bonferroni"] = Field("holm", description="How they share `alpha`.")
    endpoints: dict[Label, Endpoint] = Field({}, description="The registered tests, by name.")
    stop: dict[Label, Condition] = Field(
        {}, description="Conditions on `null`, each null arm in turn. One that holds voids the study."
    )
    decisions: list[Decision] = Field(
        [], description="Conclusions. The first whose condition holds is printed."
    )
    limits: Texts = Field([], description="What the study does not claim, printed with the verdict.")
    pilot: Pilot = Field(Pilot(), description="The seeds and settings of `run --pilot`, which never counts.")
    resources: Resources = Field(Resources(), description="What work may use. Changing it reruns nothing.")
