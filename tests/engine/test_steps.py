import pytest
from lab import messages

import nullarm
from nullarm.errors import InputError

WORK = """
import json

def base(run):
    (run.out / "base.txt").write_text("2.0")
    run.log(error=run.settings["error"], seed=run.seed)

def mask(run):
    size = {"small": 0.1, "large": 0.5}[run.settings["size"]]
    (run.out / "mask.txt").write_text(str(size))
    run.log(size=size, base=float((run.inputs["base"] / "base.txt").read_text()))

def train(run):
    size = float((run.settings["mask"] and open(run.settings["mask"]).read()) or 0)
    run.log(loss=2 + run.seed / 10 - size * run.seed)

def total(run):
    files = sorted(run.inputs["runs"].glob("*/*/metrics.json"))
    (run.out / "names.txt").write_text(" ".join(str(f.parent.relative_to(run.inputs["runs"])) for f in files))
    run.log(count=len(files))
"""

STEPS = """
name: stepped
function: work.py:train
settings: {mask: null}
seeds: [1, 2]
steps:
  base: {function: "work.py:base", set: {error: 0.001}}
  masks: {function: "work.py:mask", needs: base, each: {size: [small, large]}}
  total: {function: "work.py:total", needs: runs}
arms:
  control: {}
  treated: {set: {mask: "{masks.large}/mask.txt"}}
  aside: {set: {mask: "{masks.small}/mask.txt"}, role: context, seeds: [7]}
gates:
  exact: base.error < 0.01
  ordered: masks.small.size < masks.large.size and min(masks.base) == 2
endpoints:
  counted: {test: threshold, that: total.count == 5 and treated.loss < aside.loss}
"""

EVALUATE = """
import json, pathlib, sys

out, scale = pathlib.Path(sys.argv[1]), float(sys.argv[2])
loss = float((out / "model.txt").read_text()) * scale
(out / "metrics.json").write_text(json.dumps({"loss": loss, "tested": loss}))
"""


@pytest.fixture
def stepped(lab):
    lab.write("work.py", WORK)
    lab.write("study.yaml", STEPS)
    return lab


@pytest.fixture
def evaluated(lab):
    lab.write("score.py", EVALUATE)
    lab.edit("study.yaml", "{shift: 0.0}", "{shift: 0.0, scale: 10}")
    lab.add("evaluate: python score.py {out} {scale}")
    return lab


def test_shared_work_is_done_once_fanned_out_and_gathered(stepped):
    verdict = stepped.run(jobs=2)
    assert (verdict.verdict, verdict.steps.executed, verdict.runs.executed) == ("supported", 4, 5)
    assert (
        stepped.work("total") / "out/names.txt"
    ).read_text() == "aside/7 control/1 control/2 treated/1 treated/2"
    assert verdict.gates["exact"].margin == pytest.approx(0.009)
    assert set(verdict.step_seconds) == {"base", "masks", "total"}


def test_a_gate_on_a_step_blocks_all_that_follows_it(stepped):
    stepped.edit("study.yaml", "error: 0.001", "error: 0.5")
    verdict = stepped.run(jobs=4)
    assert (verdict.verdict, verdict.gates["exact"].passed, verdict.gates["ordered"].passed) == (
        "void",
        False,
        None,
    )
    assert not [
        e["task"] for e in stepped.journal("result") if e["task"].startswith(("masks", "run/treated"))
    ]


def test_gates_that_wait_for_each_other_both_run(stepped):
    stepped.edit("study.yaml", "exact: base.error < 0.01", "one: base.error < masks.small.size")
    stepped.edit(
        "study.yaml",
        "masks.small.size < masks.large.size and min(masks.base) == 2",
        "base.error < masks.large.size",
    )
    assert stepped.run().verdict == "supported"


def test_a_step_that_comes_out_the_same_reruns_nothing_below_it(stepped):
    stepped.run()
    stepped.amend(redo=["base"])
    verdict = stepped.run()
    assert (verdict.steps.executed, verdict.runs.executed) == (1, 0)


def test_a_failed_step_leaves_what_needs_it_missing(stepped):
    stepped.edit("study.yaml", "[small, large]", "[small, large, odd]")
    verdict = stepped.run()
    assert (verdict.verdict, verdict.steps.failed, verdict.runs.missing) == ("incomplete", 1, 3)
    assert "masks odd failed" in messages(verdict)


def test_work_is_reused_by_content_across_arms(lab):
    lab.write("corpus/a.txt", "1")
    lab.write("corpus/b.txt", "2")
    lab.write(
        "pick.py",
        "import shutil, sys\nroot, name, swap, out = sys.argv[1:]\n"
        "shutil.copy(f\"{root}/{'ba'['ab'.index(name)] if swap == 'true' else name}.txt\", "
        "f'{out}/data.txt')",
    )
    lab.write(
        "fit.py",
        "import sys\nopen(f'{sys.argv[2]}/fit.txt', 'w').write(open(f'{sys.argv[1]}/data.txt').read() * 2)",
    )
    lab.write(
        "sum.py",
        "import sys\nopen(f'{sys.argv[2]}/metrics.json', 'w').write('{\"a\": "
        "%s}' % open(f'{sys.argv[1]}/a/fit.txt').read())",
    )
    lab.write(
        "study.yaml",
        """
        name: permuted
        command: python sum.py {fits} {out}
        inputs: {corpus: corpus}
        settings: {swap: false}
        seeds: [0]
        steps:
          data:
            per: run
            each: &traits {trait: "{corpus}/*.txt"}
            command: python pick.py {corpus} {trait} {swap} {out}
          fits: {per: run, each: *traits, command: "python fit.py {data} {out}"}
        arms: {real: {}, permuted: {set: {swap: true}}}
        endpoints: {moved: {test: threshold, that: real.a == 11 and permuted.a == 22}}
    """,
    )
    verdict = lab.run(jobs=2)
    assert (verdict.verdict, verdict.steps.executed, verdict.steps.reused) == ("supported", 6, 2)
    assert verdict.arms["permuted"].shared == ["real"]


def test_an_evaluation_sees_its_run_and_cannot_harm_it(evaluated):
    verdict = evaluated.run()
    assert verdict.endpoints["wins"].estimate == pytest.approx(-5.075)
    assert verdict.arms["control"].metrics["eval.score"][1] == pytest.approx(-2.1)
    assert [path.name for path in (evaluated.work("evaluate/control/1") / "out").iterdir()] == [
        "metrics.json"
    ]
    nullarm.verify_study(evaluated.study)


@pytest.mark.parametrize(
    ("name", "old", "new"), [("score.py", "* scale", "* scale * 2"), ("study.yaml", ": 10", ": 20")]
)
def test_changing_the_evaluation_retrains_nothing(evaluated, name, old, new):
    evaluated.run()
    evaluated.edit(name, old, new)
    evaluated.amend()
    verdict = evaluated.run()
    assert (len(evaluated.calls()), verdict.runs.executed, verdict.steps.executed) == (4, 0, 4)
    assert verdict.endpoints["wins"].estimate == pytest.approx(-10.15)


def test_an_arm_can_rescore_another_without_fitting(evaluated):
    evaluated.edit(
        "study.yaml", "  control: {}", "  control: {}\n  again: {rescore: treated, set: {scale: 1}}"
    )
    verdict = evaluated.run()
    assert (verdict.verdict, len(evaluated.calls()), verdict.arms["again"].rescores) == (
        "supported",
        4,
        "treated",
    )
    assert verdict.arms["again"].metrics["tested"][1] == pytest.approx(1.595)


def test_a_rescoring_overrides_the_evaluations_own_settings_and_may_change_nothing(lab):
    lab.write(
        "work.py",
        """
        def train(run):
            run.log(trained=run.seed - run.settings["shift"], handed=len(run.settings))
        def score(run):
            run.log(loss=run.seed - run.settings["shift"] * min(2, run.settings["scale"]))
    """,
    )
    lab.edit("study.yaml", "command: python train.py {seed} {shift} {out}", "function: work.py:train")
    lab.add('evaluate: {function: "work.py:score", set: {scale: 2}}')
    arms = (
        "  half: {rescore: treated, set: {scale: 1}}\n  same: {rescore: treated, set: {scale: 3}}\nendpoints:"
    )
    lab.edit("study.yaml", "endpoints:", arms)
    verdict = lab.run()
    assert (verdict.verdict, verdict.runs.executed) == ("supported", 4)
    assert [verdict.arms[arm].metrics["loss"][1] for arm in ("treated", "half", "same")] == [0, 0.5, 0]
    assert [note[:6] for note in verdict.notes] == ["`same`"]
    lab.edit("study.yaml", "scale: 2", "scale: 1.5")
    assert all(title.startswith("evaluate") for title in lab.amend().rerun)


@pytest.mark.parametrize(
    "work",
    [
        'command: "python fit.py {corpus}/{trait}.txt {out}"',
        'function: "fit.py:main", set: {data: "{corpus}/{trait}.txt"}',
    ],
)
def test_an_item_of_a_folder_is_keyed_by_its_own_file(lab, work):
    for name, text in {"real/a": "1", "real/b": "2", "swapped/a": "2", "swapped/b": "1"}.items():
        lab.write(f"{name}.txt", text)
    lab.write(
        "fit.py",
        """
        import shutil, sys
        def main(run):
            shutil.copy(run.settings["data"], run.out / "fit")
        if __name__ == "__main__":
            shutil.copy(sys.argv[1], sys.argv[2] + "/fit")
    """,
    )
    lab.write(
        "study.yaml",
        f"""
        name: items
        command: cp {{fits}}/a/fit {{out}}
        inputs: {{corpus: real}}
        seeds: [0]
        steps: {{fits: {{per: run, each: {{trait: "{{corpus}}/*.txt"}}, {work}}}}}
        arms: {{real: {{}}, permuted: {{set: {{corpus: swapped}}}}}}
    """,
    )
    verdict = lab.run()
    assert (verdict.problems, verdict.steps.executed, verdict.steps.reused) == ([], 2, 2)
    assert (lab.work("run/permuted/0") / "out/fit").read_text() == "2"
    lab.write("real/b.txt", "3")
    assert lab.amend().rerun == ["fits real, seed 0, b", "real, seed 0"]


def test_a_step_with_a_false_condition_is_withheld_and_not_missing(lab):
    lab.write("confirm.py", "def main(run):\n    run.log(seed=run.seed)")
    lab.add("""
        steps: {board: {function: "confirm.py:main", seed: drawn, when: treated.loss < 1}}
        decisions:
          - {when: confirmed, then: Promote it.}
          - {when: wins and not confirmed, then: Keep it as a baseline.}
          - {then: Drop it.}
    """)
    lab.edit("study.yaml", "endpoints:", "endpoints:\n  confirmed: {test: threshold, that: board.seed > 0}")
    verdict = lab.run()
    assert (verdict.verdict, verdict.endpoints["confirmed"].passed) == ("not-supported", None)
    assert (verdict.conclusion, verdict.steps.missing) == ("Keep it as a baseline.", 0)
    lab.edit("study.yaml", "treated.loss < 1", "wins")
    lab.amend()
    assert lab.run().conclusion == "Promote it."


def test_a_misspelt_item_is_named(stepped):
    stepped.edit("study.yaml", "{masks.large}", "{masks.lrage}")
    with pytest.raises(InputError, match=r"study.yaml:11: .*Did you mean `large`"):
        stepped.run()


@pytest.mark.parametrize(("updates", "started"), [(2, 1), (0, 5)])
def test_a_check_tries_one_item_of_a_step_that_trains_however_briefly(lab, updates, started):
    lab.write("item.py", "import sys\nsys.nullarm_fact('optimizer.steps', int(sys.argv[2]))")
    lab.add(f"""
        needs: [items]
        steps:
          items: {{each: {{n: [1, 2, 3, 4, 5]}}, command: "python item.py {{n}} {updates}"}}
        """)
    events = []
    found = nullarm.check_study(lab.study, jobs=2, listener=events.append)
    assert sum(each.kind == "started" and each.title.startswith("items") for each in events) == started
    assert (found.problems, any("Not started" in note for note in found.notes)) == ([], bool(updates))
