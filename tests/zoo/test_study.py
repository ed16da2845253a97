"""The `zoo` template on a tiny model, and the source study's three incidents."""

import json
import shutil

import pytest
from lab import messages
from zoo import made

import nullarm
import nullarm.zoo


@pytest.fixture
def study(lab, saved):
    shutil.rmtree(lab.folder)
    nullarm.init_study(lab.folder, "zoo")
    shutil.rmtree(lab.folder / "corpus")
    made.corpus(lab.folder / "corpus", count=16)
    lab.edit("study.yaml", "{model: HuggingFaceTB/SmolLM2-135M-Instruct}", json.dumps(str(saved())))
    lab.edit("study.yaml", "lr: 2e-4", "lr: 5e-3")
    return lab


def launched(lab):
    return [entry["task"] for entry in lab.journal("result")]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        pytest.param("like: ", "rslora: true, like: ", ["lora.scale", "5.65"], id="wrong scale"),
        pytest.param(
            "like: ",
            "sft_weight: 0, ratio_weight: 0, like: ",
            ["loss.type"],
            id="wrong objective",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "/shuffled", "/permuted", ["corpus.kind", "permuted"], id="swapped corpus", marks=pytest.mark.slow
        ),
    ],
)
def test_an_incident_is_refused_before_any_adapter_is_trained(study, old, new, words):
    line = '{data: "{nulls}/shuffled", like: '
    study.edit("study.yaml", line, line.replace(old, new))
    verdict = study.run(jobs=1)
    assert verdict.verdict == "void"
    assert all(word in messages(verdict) for word in [*words, "shuffled"])
    assert any(task.startswith("trial") for task in launched(study))
    assert not any(task.startswith("adapters") for task in launched(study))


@pytest.mark.slow
def test_the_study_reaches_its_verdict(study):
    made.corpus(study.folder / "corpus", count=16, factors=3, copies=2)
    verdict = study.run(jobs=1)
    assert (verdict.verdict, messages(verdict)) == ("supported", "")
    assert sum(task.startswith("adapters") for task in launched(study)) == 3 * 12
    found = json.loads((study.work("summary") / "out" / "decomposition.json").read_text())
    assert found["verdict"] == "clear"
    assert found["nulls"]["permuted"]["reused"]
    assert not found["nulls"]["shuffled"]["reused"]
    assert found["nulls"]["permuted"]["participation_ratio"] == pytest.approx(found["participation_ratio"])
    assert found["cross_seed"][0]["twins"] == 12
    assert study.run().runs.executed == 0


def test_the_shipped_corpus_has_its_controls(tmp_path):
    nullarm.init_study(tmp_path, "zoo")
    assert len(nullarm.zoo.build_nulls(tmp_path / "corpus", tmp_path / "nulls").permutation) == 12
