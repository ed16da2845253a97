import shutil

import pytest
from lab import messages

import nullarm
from nullarm.errors import InputError

SCORE = """
import json, pathlib, sys

out = pathlib.Path(sys.argv[1])
open("calls.log", "a").write("test\\n")
loss = float((out / "model.txt").read_text()) + float(open(sys.argv[2]).read())
(out / "metrics.json").write_text(json.dumps({"loss": loss}))
"""
PEEK = "open('secret/test.txt').read()"


@pytest.fixture
def lab(lab):
    lab.write("secret/test.txt", "100")
    lab.write("score.py", SCORE)
    lab.add("""
        evaluate: python score.py {out} {test}
        inputs:
          test: {path: secret/test.txt, sealed: true, until: treated.loss < 1.7}
        gates: {learned: control.loss < 4}
    """)
    return lab


def test_it_opens_last_and_each_opening_is_counted(lab):
    verdict = lab.run(jobs=2)
    assert (verdict.verdict, lab.calls()[4:]) == ("supported", ["test"] * 4)
    assert verdict.endpoints["wins"].values["control"][1] == pytest.approx(102.1)
    assert (verdict.seals["test"].openings, verdict.seals["test"].early) == (4, 0)
    assert (len(lab.journal("unseal")), len(lab.journal("open"))) == (1, 4)
    assert lab.run().seals["test"].openings == 4


@pytest.mark.parametrize(
    ("old", "new", "outcome"), [("< 1.7", "< 1", "not-supported"), ("< 4", "< 1", "void")]
)
def test_it_stays_shut_if_a_condition_fails(lab, old, new, outcome):
    lab.edit("study.yaml", old, new)
    verdict = lab.run(jobs=2)
    assert (verdict.verdict, verdict.seals["test"].openings, verdict.endpoints["wins"].estimate) == (
        outcome,
        0,
        None,
    )
    assert "test" not in lab.calls()


def test_a_failed_run_keeps_it_shut(lab):
    lab.add("sys.exit(seed == 2 and not shift)", "train.py")
    assert lab.run().verdict == "incomplete"
    assert "test" not in lab.calls()


def test_no_pilot_or_check_is_handed_it(lab):
    assert lab.run(pilot=True).exit_code == nullarm.check_study(lab.study).exit_code == 0
    assert "test" not in lab.calls()


def test_a_run_that_opens_it_early_voids_the_study_even_once_mended(lab):
    lab.add(PEEK, "train.py")
    verdict = lab.run()
    assert (verdict.verdict, verdict.runs.executed, verdict.seals["test"].early) == ("void", 1, 1)
    assert "`test` (secret/test.txt) was opened early, by run/control/1" in messages(verdict)
    lab.edit("train.py", PEEK, "")
    lab.amend()
    assert lab.run().verdict == "void"
    lab.amend(accept=["test"])
    verdict = lab.run()
    assert (verdict.verdict, verdict.exploratory, verdict.seals["test"].early) == ("supported", True, 1)


@pytest.mark.parametrize(
    "look", [lambda lab: lab.run(pilot=True), lambda lab: nullarm.check_study(lab.study)]
)
def test_a_pilot_or_check_that_opens_it_has_spent_it(lab, look):
    lab.add(PEEK, "train.py")
    assert look(lab).exit_code == 3
    lab.edit("train.py", PEEK, "")
    shutil.rmtree(lab.store / "pilot", ignore_errors=True)
    assert lab.run().verdict == "void"
    assert nullarm.verify_study(lab.study).registration == lab.journal("register")[0]["hash"]


def test_a_seal_that_an_amendment_removes_is_still_reported(lab):
    lab.edit("study.yaml", "< 1.7", "< 1")
    lab.run()
    lab.edit("study.yaml", ", sealed: true, until: treated.loss < 1", "")
    lab.amend()
    verdict = lab.run()
    assert (verdict.exploratory, verdict.original.verdict) == (True, "not-supported")
    assert "removed that seal" in verdict.notes[-1]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("inputs:", "inputs:\n  all: secret", "the input `all` holds it"),
        ("{shift} {out}", "{shift} {out} secret/test.txt", "which is sealed"),
        ("{shift} {out}", "{shift} {out} {test}", r"study.yaml:12: .*itself handed `test`"),
    ],
)
def test_a_study_that_would_hand_it_over_is_refused(lab, old, new, expected):
    lab.edit("study.yaml", old, new)
    with pytest.raises(InputError, match=expected):
        lab.run()
    assert not lab.calls()
