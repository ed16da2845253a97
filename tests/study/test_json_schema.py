"""The schema for editors agrees with the loader."""

import json
from itertools import product
from pathlib import Path

import jsonschema
import pytest
from pydantic import ValidationError

import nullarm
from nullarm.api.init import TEMPLATES
from nullarm.study.json_schema import generate
from nullarm.study.schema import Study
from nullarm.study.source import Source

SCHEMA = generate()
EDITOR = jsonschema.Draft7Validator(SCHEMA)
MODELS = {"Study": SCHEMA, **{name: m for name, m in SCHEMA["definitions"].items() if "properties" in m}}
SHIPPED = [*TEMPLATES.glob("*/*.yaml"), *(Path(__file__).parents[2] / "benchmarks").rglob("*.yaml")]

# Every model, in its long form.
WHOLE = """
name: whole
command: python train.py
evaluate: {command: python eval.py}
inputs: {data: {path: data.jsonl, sealed: true}}
steps: {base: {command: python base.py}}
arms: {a: {}}
best: {top: {of: [a], by: loss, better: lower}}
decisions: [{then: Stop.}]
pilot: {}
resources: {}
endpoints:
  paired: {test: t, metric: m, arm: a, against: b, better: lower}
  threshold: {test: threshold, that: a.m < 1}
  trend: {test: trend, metric: m, order: [a, b, c], better: lower}
  equivalence: {test: equivalence, metric: m, arms: [a], against: b, margin: 1}
  agreement: {test: rank-agreement, metric: m, arms: [a, b, c], against_metric: n}
"""
PLACES = {
    "Study": [],
    "Evaluate": ["evaluate"],
    "Input": ["inputs", "data"],
    "Step": ["steps", "base"],
    "Arm": ["arms", "a"],
    "Best": ["best", "top"],
    "Decision": ["decisions", 0],
    "Pilot": ["pilot"],
    "Resources": ["resources"],
    "Paired": ["endpoints", "paired"],
    "Threshold": ["endpoints", "threshold"],
    "Trend": ["endpoints", "trend"],
    "Equivalence": ["endpoints", "equivalence"],
    "RankAgreement": ["endpoints", "agreement"],
}
WHOLE_TEXT = json.dumps(Source(WHOLE, "whole").data)


def changed(model, key, value):
    study = part = json.loads(WHOLE_TEXT)
    for step in PLACES[model]:
        part = part[step]
    part[key] = value
    return study


def loads(study):
    try:
        return bool(Study.model_validate(study))
    except ValidationError:
        return False


def test_the_shipped_copy_is_current():
    assert nullarm.study_schema() == SCHEMA, "Run `make schema`."


def test_it_is_a_schema_that_describes_every_key():
    EDITOR.check_schema(SCHEMA)
    keys = {f"{name}.{key}": about for name, m in MODELS.items() for key, about in m["properties"].items()}
    assert [key for key, about in keys.items() if not about.get("description", "").endswith((".", "?"))] == []
    assert [name for name, model in MODELS.items() if model["additionalProperties"] is not False] == []


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_shipped_studies_are_valid(path):
    EDITOR.validate(Source(path.read_text(), path.name).data)


@pytest.mark.parametrize(
    "line",
    [
        "arms: [plain, stabilised]",
        "arms: {plain: , shuffled: {role: null}}",
        "arms: {a: {evaluate: python eval.py, varies: data, needs: base, inputs: {data: other.jsonl}}}",
        "command: [python, train.py, 3, 0.5]",
        "evaluate: [python, eval.py]",
        "steps: {base: python base.py, masks: [python, score.py]}",
        "steps: {s: {command: go, per: run, arms: plain, when: [a.x < 1, b]}}",
        "inputs: {test: {path: t, sealed: true, until: [a.x < 1, b]}}",
        "gates: {both: [a.x < 1, a.y < 1]}",
        "best: {top: {of: lora, by: loss, better: lower}}",
        "limits: One model.",
    ],
)
def test_shorthands_are_accepted(line):
    study = Source(f"name: short\n{line}", "study.yaml").data
    assert loads(study)
    EDITOR.validate(study)


@pytest.mark.parametrize("model", PLACES)
def test_an_unknown_key_is_rejected_at_every_level(model):
    assert EDITOR.is_valid(json.loads(WHOLE_TEXT))
    assert not EDITOR.is_valid(changed(model, "colour", "red"))


@pytest.mark.parametrize(
    ("model", "key", "value"),
    [("Study", "seeds", ["1"]), ("Study", "alpha", 5), ("Paired", "test", "z"), ("Arm", "role", "control")],
)
def test_a_wrong_value_is_rejected(model, key, value):
    assert not EDITOR.is_valid(changed(model, key, value))


PLAIN = [None, True, 1, 0.1, "a", [], ["a"], ["a", "b", "c"], [1], {}]


@pytest.mark.parametrize("model", PLACES)
def test_whatever_the_loader_takes_the_schema_takes(model):
    for key, value in product(MODELS[model]["properties"], [*PLAIN, *({"x": each} for each in PLAIN)]):
        study = changed(model, key, value)
        assert not loads(study) or EDITOR.is_valid(study), (key, value)


def test_init_points_editors_at_a_schema_that_is_no_part_of_the_study(lab):
    study = nullarm.init_study(lab.folder / "new")
    pointer = study.read_text().partition("\n")[0]
    assert pointer == "# yaml-language-server: $schema=study.schema.json"
    schema = study.with_name("study.schema.json")
    assert json.loads(schema.read_text()) == json.loads(lab.cli("schema").stdout) == nullarm.study_schema()

    lab.write("study.yaml", f"{pointer}\n{lab.study.read_text()}")
    lab.write(schema.name, schema.read_text())
    assert lab.run().runs.executed == 4
    assert nullarm.register_study(lab.study).files == ["train.py"]
    lab.write(schema.name, "{}")
    lab.edit("study.yaml", pointer, "")
    assert lab.run().runs.reused == 4


def test_init_leaves_a_schema_that_is_there(lab):
    mine = lab.write("new/study.schema.json", "{}")
    nullarm.init_study(mine.parent)
    assert mine.read_text() == "{}"
