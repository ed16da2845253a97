"""Real training runs, judged by the rules. test_engine.py takes the main cases through the whole engine."""

import pytest
from witness.faults import OTHERS, PUBLISHED
from witness.honest import AWKWARD, USUAL

HONEST, FAULTS = USUAL | AWKWARD, PUBLISHED | OTHERS


def messages(findings, rule=None):
    return [problem.message for problem in findings.problems if rule in (None, problem.rule)]


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_study_raises_no_alarm_at_any_point(name, tmp_path):
    study = HONEST[name]
    runs = study.runs(tmp_path)
    assert "init" in runs[0].observation.facts
    for finished in range(len(runs), 0, -1):
        assert messages(study.judge(runs[:finished])) == []
        assert messages(study.judge(runs[-finished:])) == []


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_caught_and_its_twin_is_not(name, tmp_path):
    fault = FAULTS[name]
    findings = fault.study.judge(fault.study.runs(tmp_path))
    named = [text for text in messages(findings, fault.rule) if all(word in text for word in fault.says)]
    assert named, messages(findings)
    (tmp_path / "twin").mkdir()
    assert messages(fault.twin.judge(fault.twin.runs(tmp_path / "twin"))) == []


def quick(names, default):
    return [pytest.param(name, marks=() if name in default else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", quick(HONEST, USUAL))
def test_the_first_updates_of_an_honest_study_raise_no_alarm(name, tmp_path):
    study = HONEST[name]
    runs = study.runs(tmp_path, stop_after=3)
    assert messages(study.judge(runs)) == []


@pytest.mark.parametrize("name", quick([name for name in FAULTS if FAULTS[name].early], PUBLISHED))
def test_the_first_updates_show_a_fault(name, tmp_path):
    fault = FAULTS[name]
    findings = fault.study.judge(fault.study.runs(tmp_path, stop_after=3))
    assert messages(findings, fault.rule), messages(findings)
