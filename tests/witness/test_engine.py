"""The published faults and the usual honest studies, as study files run by the engine."""

import json

import pytest
from witness.faults import PUBLISHED
from witness.honest import USUAL
from witness.studies import SCRIPTS

from nullarm import check_study, run_study


def cases(studies, quick):
    """Each study pays for its imports, so only a few run by default; test_studies.py judges them all."""
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in studies]


@pytest.mark.parametrize("name", cases(USUAL, {"rate"}))
def test_an_honest_study_gets_a_verdict(name, tmp_path):
    verdict = run_study(USUAL[name].write(tmp_path), jobs=1)
    assert verdict.problems == []
    assert verdict.verdict in ("supported", "not-supported")
    assert verdict.differences and all(row.declared for row in verdict.differences)


@pytest.mark.parametrize("name", cases(PUBLISHED, {"the sampler ignores the seed"}))
def test_a_fault_makes_the_study_void(name, tmp_path):
    fault = PUBLISHED[name]
    verdict = run_study(fault.study.write(tmp_path), jobs=1)
    assert verdict.verdict == "void"
    assert any(
        problem.rule == fault.rule and all(word in problem.message for word in fault.says)
        for problem in verdict.problems
    ), verdict.problems


@pytest.mark.parametrize("name", cases(list(PUBLISHED)[:2], ()))
def test_check_finds_the_two_costly_faults_and_prints_their_lines(name, tmp_path):
    check = check_study(PUBLISHED[name].study.write(tmp_path), jobs=1)
    assert check.exit_code == 3
    assert check.lines["treated"][0] in ("expect: {lora.scale: 16}", "expect: {loss.type: sigmoid}")


def test_a_crash_behind_a_wrapper_is_a_failed_run(tmp_path):
    code = (SCRIPTS / "plain.py").read_text().replace("step += 1", "step += 1; assert step < 9")
    (tmp_path / "train.py").write_text(f"{code}\nmain(type('Run', (), dict(seed=1, settings={{}})))\n")
    (tmp_path / "job.sh").write_text("python train.py\necho '{\"loss\": 0.5}' > $1/metrics.json\n")
    study = {"name": "crash", "command": "sh job.sh {out}", "seeds": [1], "arms": {"only": {}}}
    study["endpoints"] = {"low": {"test": "threshold", "that": "only.loss < 1"}}
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    verdict = run_study(tmp_path / "study.yaml", jobs=1)
    assert (verdict.verdict, verdict.runs.failed) == ("incomplete", 1)
    assert "was training raised AssertionError" in verdict.problems[0].message
