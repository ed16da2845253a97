import pytest

import nullarm
from nullarm.errors import ChangedError, InputError


@pytest.fixture
def done(lab):
    lab.write("helper.py", "BASE = 2.0")
    lab.write("late.py", "EXTRA = 0.0")
    lab.write("offset.txt", "0.0")
    lab.edit(
        "train.py",
        "loss = 2.0",
        "import helper\nlate = __import__('la' + 'te')\nloss = helper.BASE + late.EXTRA + "
        "float(open('offset.txt').read())",
    )
    assert lab.run().verdict == "supported"
    return lab


def test_comments_formatting_and_resources_are_no_change(done):
    done.edit("study.yaml", "seeds: [1, 2]", "# Why.\nseeds:\n  - 1\n  - 2\nresources: {threads: 1}")
    for name in ("train.py", "helper.py", "late.py"):
        done.add("\n# A remark.", name)
    assert done.run(jobs=2).runs.executed == 0
    assert not done.amend().after_results
    verdict = done.run()
    assert (verdict.runs.executed, verdict.exploratory) == (0, False)
    assert "+# A remark." in verdict.amendments[0].diff


@pytest.mark.parametrize("name", ["helper.py", "late.py", "offset.txt"])
def test_whatever_the_runs_read_is_frozen(done, name):
    done.edit(name, ".0", ".25")
    stored = done.stored()
    for command in (nullarm.run_study, nullarm.report_study, nullarm.register_study):
        with pytest.raises(ChangedError, match=name):
            command(done.study)
    assert len(done.amend(dry_run=True).rerun) == 4
    assert done.stored() == stored
    assert name in done.amend().diff
    done.edit("study.yaml", "name: shifted", "name: renamed")
    done.amend()
    verdict = done.run()
    assert (verdict.runs.executed, verdict.exploratory) == (4, True)
    assert verdict.arms["control"].metrics["loss"][1] == pytest.approx(2.35)
    assert verdict.original.endpoints["wins"].values["control"][1] == pytest.approx(2.1)


def test_a_new_empty_module_can_be_amended_in(done):
    done.write("extra/__init__.py", "")
    done.add("import extra", "train.py")
    assert len(done.amend().rerun) == 4


def test_only_the_touched_arm_is_rerun(done):
    done.edit("study.yaml", "shift: 0.5", "shift: 0.25")
    assert done.amend().rerun == ["treated, seed 1", "treated, seed 2"]
    assert done.run().runs.executed == 2


def test_seeds_added_after_a_look_are_exploratory(lab):
    lab.edit("study.yaml", "test: t,", "test: sign,")
    assert lab.run().verdict == "not-supported"
    lab.edit("study.yaml", "[1, 2]", "[1, 2, 3, 4, 5]")
    amended = lab.amend()
    assert (amended.rerun, len(amended.added), amended.after_results) == ([], 6, True)
    verdict = lab.run(jobs=2)
    assert (verdict.verdict, verdict.exploratory, verdict.runs.reused) == ("supported", True, 4)
    assert (verdict.original.verdict, verdict.original.endpoints["wins"].p) == ("not-supported", 0.25)
    assert "exploratory" in (lab.store / "report.md").read_text().partition("\n")[0]


@pytest.mark.parametrize(
    ("old", "new", "exploratory"),
    [
        ("better: lower", "better: higher", True),
        ("better: lower", "better: lower, role: descriptive", True),
        ("endpoints:", "alpha: 0.2\nendpoints:", True),
        ("[1, 2]", "[1]", True),
        ("  control: {}", "  control: {varies: [data]}", True),
        ("name: shifted", "name: shifted\nquestion: Better put?\nlimits: [Small.]", False),
        (
            "endpoints:",
            "endpoints:\n  extra: {test: threshold, that: control.loss < 9, role: descriptive}",
            False,
        ),
        ("  control: {}", "  control: {}\n  aside: {set: {shift: 0.1}, role: context}", False),
        ("[1, 2]", "[2, 1]", False),
    ],
)
def test_a_verdict_is_exploratory_only_if_it_rests_on_the_change(lab, old, new, exploratory):
    lab.run()
    lab.edit("study.yaml", old, new)
    assert not lab.amend().rerun
    verdict = lab.run()
    assert (verdict.exploratory, verdict.original is not None) == (exploratory, exploratory)


def test_a_change_before_any_result_is_not_exploratory(lab):
    nullarm.register_study(lab.study)
    lab.edit("study.yaml", "[1, 2]", "[3, 4]")
    lab.edit("train.py", "2.0", "3.0")
    lab.amend()
    verdict = lab.run()
    assert (verdict.exploratory, verdict.amendments[0].after_results) == (False, False)


def test_an_undone_change_costs_nothing(done):
    for old, new in (("2.0", "3.0"), ("3.0", "2.0")):
        done.edit("helper.py", old, new)
        done.amend()
    verdict = done.run()
    assert (verdict.runs.executed, verdict.exploratory, len(verdict.amendments)) == (0, False, 2)


@pytest.mark.parametrize("name", ["helper.py", "late.py"])
def test_results_can_be_kept_on_the_record_but_not_through_the_next_change(done, name):
    done.add("print('only a message')", name)
    assert done.amend(keep_results=True).kept == 4
    verdict = done.run()
    assert (verdict.runs.executed, verdict.amendments[0].kept) == (0, 4)
    done.edit(name, ".0", ".25")
    assert len(done.amend().rerun) == 4


def test_an_arm_can_be_redone_on_the_record(done):
    assert len(done.amend(redo=["control"]).rerun) == 2
    verdict = done.run()
    assert (verdict.runs.executed, verdict.amendments[0].redo, verdict.exploratory) == (2, ["control"], True)


def test_a_renamed_arm_reruns_nothing(done):
    done.edit("study.yaml", "treated", "shifted")
    done.amend()
    assert done.run().runs.executed == 0


def test_an_amendment_needs_a_registration_a_reason_and_real_names(lab):
    with pytest.raises(InputError, match="not registered"):
        lab.amend()
    lab.run()
    with pytest.raises(InputError, match="reason"):
        nullarm.amend_study(lab.study, " ")
    with pytest.raises(InputError, match="Did you mean `control`"):
        lab.amend(redo=["contrl"])
    with pytest.raises(InputError, match="names no fact"):
        lab.amend(accept=["lora.scael"])
    assert not lab.amend().recorded


def test_a_test_that_could_never_be_read_is_not_shown_as_having_failed(lab):
    lab.edit("study.yaml", "metric: loss", "metric: los")
    with pytest.raises(InputError, match="Did you mean `loss`"):
        lab.run()
    lab.edit("study.yaml", "metric: los,", "metric: loss,")
    lab.amend()
    assert lab.run().exploratory
    assert "the registered test cannot be read" in (lab.store / "report.md").read_text()
