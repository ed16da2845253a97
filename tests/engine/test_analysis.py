"""The registered analysis, on imported rows, which need no run."""

import pytest
from lab import messages

import nullarm
from nullarm.errors import ChangedError, InputError

SEEDS = range(1, 7)
STUDY = """
name: imported
results: rows.csv
seeds: [1, 2, 3, 4, 5, 6]
arms:
  control: {}
  treated: {}
endpoints:
  wins: {test: sign, metric: loss, arm: treated, against: control, better: lower}
"""


def rows(lab, **arms):
    """Each arm is a function from the seed to its columns."""
    head = ",".join(next(iter(arms.values()))(1))
    lines = [f"{arm},{s},{','.join(map(str, of(s).values()))}" for arm, of in arms.items() for s in SEEDS]
    lab.write("rows.csv", "\n".join([f"arm,seed,{head}", *lines, ""]))


def loss(shift, **more):
    return lambda seed: {"loss": round(2 + seed / 10 - shift * (1 + seed / 100), 4), **more}


@pytest.fixture
def lab(lab):
    lab.write("study.yaml", STUDY)
    rows(lab, control=loss(0), treated=loss(0.5))
    return lab


def test_imported_results_are_judged_and_marked_unwitnessed(lab):
    verdict = lab.run()
    assert (verdict.verdict, verdict.witnessed, verdict.endpoints["wins"].p) == ("supported", False, 1 / 64)
    assert "unwitnessed" in (lab.store / "report.md").read_text().partition("\n")[0]
    nullarm.verify_study(lab.study)


def test_arms_and_seeds_may_come_from_the_file(lab):
    lab.write("study.yaml", "name: s\nresults: rows.csv\n" + STUDY[STUDY.index("endpoints") :])
    lab.edit("rows.csv", "control", "Control")
    assert lab.run().endpoints["wins"].p == 1 / 64


def test_saving_the_file_from_a_spreadsheet_is_no_change_but_a_new_value_is(lab):
    lab.run()
    text = (lab.folder / "rows.csv").read_text()
    saved = "\ufeffMy results;;\n\n" + text.replace(",", ";").replace(".", ",").replace("loss", "Loss")
    (lab.folder / "rows.csv").write_text(saved, newline="\r\n")
    assert lab.run().verdict == "supported"
    lab.write("rows.csv", text.replace("2.1\n", "1.1\n"))
    with pytest.raises(ChangedError):
        lab.run()
    assert '+{"arm": "control", "seed": 1' in lab.amend().diff
    verdict = lab.run()
    assert (verdict.verdict, verdict.original.verdict) == ("not-supported", "supported")


def test_mending_a_mistyped_arm_in_a_row_only_fills_its_gap(lab):
    whole = (lab.folder / "rows.csv").read_text()
    lab.edit("rows.csv", "treated,3", "traeted,3")
    assert lab.run().verdict == "incomplete"
    lab.write("rows.csv", whole)
    verdict = lab.run()
    assert (verdict.verdict, verdict.exploratory) == ("supported", False)


def test_missing_rows_are_named_and_may_be_filled_in(lab):
    whole = (lab.folder / "rows.csv").read_text()
    lab.write("rows.csv", whole.replace("control,3,2.3\n", "").replace("control,4,2.4", "control,4,"))
    verdict = lab.run()
    assert (verdict.verdict, verdict.endpoints["wins"].p) == ("incomplete", None)
    assert "no row for `control`, seed 3" in messages(verdict)
    assert "no `loss` for `control`, seed 4" in messages(verdict)
    lab.write("rows.csv", whole)
    verdict = lab.run()
    assert (verdict.verdict, verdict.exploratory) == ("supported", False)


def test_a_study_can_be_registered_before_its_results_exist(lab):
    (lab.folder / "rows.csv").rename(lab.folder / "later.csv")
    nullarm.register_study(lab.study)
    with pytest.raises(InputError, match=r"no file .*rows\.csv"):
        lab.run()
    (lab.folder / "later.csv").rename(lab.folder / "rows.csv")
    verdict = lab.run()
    assert (verdict.verdict, verdict.notes) == ("supported", [])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("control,3,", "control,2,", "control"),
        ("seed,loss", "seed,los", "`loss`"),
        ("2.3\n", "nan\n", "divergence"),
    ],
)
def test_a_file_that_cannot_be_judged_registers_nothing(lab, old, new, expected):
    lab.edit("rows.csv", old, new)
    with pytest.raises(InputError, match=expected):
        lab.run()
    assert not lab.store.exists()


@pytest.mark.parametrize(("rule", "p"), [("worst", 7 / 64), ("{loss: 0}", 1 / 64)])
def test_divergence_counts_as_registered(lab, rule, p):
    lab.edit("rows.csv", "1.595", "nan")
    lab.add(f"divergence: {rule}")
    assert lab.run().endpoints["wins"].p == pytest.approx(p)


def test_endpoints_share_alpha_whatever_their_order(lab):
    more = [
        f"  e{i}: {{test: sign, metric: loss, arm: control, against: treated, better: lower}}"
        for i in range(3)
    ]
    lab.edit("study.yaml", "endpoints:", "\n".join(["endpoints:", *more]))
    wins = lab.run().endpoints["wins"]
    assert (wins.p, wins.p_adjusted, wins.passed) == (1 / 64, 4 / 64, False)


def test_the_best_of_a_group_is_picked_on_one_metric_and_tested_on_another(lab):
    rows(lab, control=loss(0, val=3), lucky=loss(0.9, val=2), picked=loss(0.2, val=1))
    lab.edit("study.yaml", "  treated: {}", "  lucky: {}\n  picked: {}")
    lab.add("best: {treated: {of: [lucky, picked], by: loss, better: lower}}")
    with pytest.raises(InputError, match="Test another metric"):
        lab.run()
    lab.edit("study.yaml", "by: loss", "by: val")
    verdict = lab.run()
    assert (verdict.best["treated"].arm, verdict.endpoints["wins"].estimate) == (
        "picked",
        pytest.approx(-0.207),
    )


@pytest.mark.parametrize(
    ("shift", "outcome", "status"), [(0.4, "void", "reproduces"), (-0.1, "supported", "clear")]
)
def test_a_null_arm_that_passes_the_endpoint_voids_the_claim(lab, shift, outcome, status):
    rows(lab, control=loss(0), treated=loss(0.5), shuffled=loss(shift))
    lab.edit("study.yaml", "  treated: {}", "  treated: {}\n  shuffled: {role: null}")
    verdict = lab.run()
    assert (verdict.verdict, verdict.nulls["shuffled"].status) == (outcome, status)


@pytest.mark.parametrize(("size", "outcome"), [(0.2, "void"), (0.01, "supported")])
def test_a_stop_rule_decides_and_other_findings_are_unexplained(lab, size, outcome):
    real, null = (
        {"size": 0.3, "size_p": 0.001, "other_p": 0.001},
        {"size": size, "size_p": 0.01, "other_p": 0.6},
    )
    rows(
        lab,
        control=loss(0, **real),
        treated=loss(0.5, **real),
        shuffled=loss(0.01, **null),
        twin=loss(0.5, **real),
    )
    lab.edit(
        "study.yaml", "  treated: {}", "  treated: {}\n  shuffled: {role: null}\n  twin: {role: noise-floor}"
    )
    lab.add("stop: {reproduced: null.size >= 0.12 and null.wins.p < 0.05}")
    verdict = lab.run()
    assert (verdict.verdict, list(verdict.nulls), verdict.nulls["shuffled"].p_values) == (
        outcome,
        ["shuffled"],
        13,
    )
    assert len(verdict.nulls["shuffled"].unexplained) == (7 if outcome == "supported" else 0)


def test_a_stop_rule_that_cannot_be_computed_clears_nothing(lab):
    rows(lab, control=loss(0, spread=1), treated=loss(0.5, spread=1), shuffled=loss(0.4, spread=0))
    lab.edit("study.yaml", "  treated: {}", "  treated: {}\n  shuffled: {role: null}")
    lab.add("stop: {reproduced: (control.loss - null.loss) / null.spread > 1}")
    verdict = lab.run()
    assert (verdict.verdict, "could not be computed" in messages(verdict)) == ("void", True)


def test_a_null_arm_that_nothing_would_test_is_refused(lab):
    lab.edit("study.yaml", "  treated: {}", "  treated: {}\n  shuffled: {role: null, seeds: [1, 2, 3]}")
    with pytest.raises(InputError, match=r"study.yaml:7: .*nothing would test"):
        lab.run()


def test_a_threshold_may_be_a_list_but_not_on_the_picking_metric(lab):
    lab.edit("study.yaml", "endpoints:", "endpoints:\n  low: {test: threshold, that: [top.loss < 2, wins]}")
    lab.add("best: {top: {of: [control, treated], by: loss, better: lower}}")
    with pytest.raises(InputError, match="Test another metric"):
        lab.run()
    lab.edit("study.yaml", "top.loss", "treated.loss")
    assert lab.run().endpoints["low"].passed


def test_a_missing_null_arm_is_untested_not_passed(lab):
    lab.edit("study.yaml", "  treated: {}", "  treated: {}\n  shuffled: {role: null}")
    verdict = lab.run()
    assert (verdict.verdict, verdict.nulls["shuffled"].status) == ("incomplete", "untested")


def test_check_says_what_cannot_pass_or_cannot_fail(lab):
    lab.edit("study.yaml", ", 6]", "]")
    lab.edit(
        "study.yaml",
        "better: lower}",
        """better: lower, alpha: 0.0167}
  never: {test: threshold, that: treated.loss < 1 and treated.loss > 2}
  always: {test: threshold, that: abs(treated.loss) >= 0}
  slim: {test: threshold, that: 0.98 < treated.loss < 0.99 and control.loss - treated.loss > 0.4 and wins}""",
    )
    found = nullarm.check_study(lab.study).endpoints
    assert {name: (each.can_pass, each.can_fail) for name, each in found.items()} == {
        "wins": (False, True),
        "never": (False, True),
        "always": (True, False),
        "slim": (True, True),
    }
    assert found["wins"].seeds_needed == 6
    assert not lab.store.exists()
