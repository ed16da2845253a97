import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from lab import messages

import nullarm
from nullarm.errors import ChangedError, InputError, IntegrityError
from nullarm.run.local import shares
from nullarm.study.schema import Resources


def test_a_study_runs_once_to_its_verdict(lab):
    first = lab.run(jobs=2)
    assert (first.verdict, first.runs.executed, first.problems) == ("supported", 4, [])
    assert first.endpoints["wins"].estimate == pytest.approx(-0.5075)
    assert first.arms["control"].metrics["eval.score"] == pytest.approx({1: -2.1, 2: -2.2})
    stored = lab.stored()
    second = lab.run()
    assert (second.runs.executed, second.runs.reused, len(lab.calls())) == (0, 4, 4)
    assert second.endpoints == first.endpoints == nullarm.report_study(lab.folder).endpoints
    assert lab.stored() == stored
    assert not any(str(lab.folder).encode() in data for data in stored.values())


def test_an_honest_failure_is_not_supported(lab):
    lab.edit("study.yaml", "better: lower", "better: higher")
    verdict = lab.run()
    assert (verdict.verdict, verdict.exit_code, verdict.endpoints["wins"].passed) == (
        "not-supported",
        0,
        False,
    )


def test_a_descriptive_endpoint_stays_out_of_the_verdict(lab):
    lab.edit(
        "study.yaml",
        "endpoints:",
        "endpoints:\n  low: {test: threshold, that: treated.loss < 1, role: descriptive}",
    )
    verdict = lab.run()
    assert (verdict.verdict, verdict.endpoints["low"].passed) == ("supported", False)
    assert verdict.endpoints["low"].estimate == pytest.approx(1.6425)


def test_a_failed_gate_voids_and_nothing_is_read(lab):
    lab.add("gates: {learned: control.loss < 2}")
    verdict = lab.run()
    assert (verdict.verdict, verdict.exit_code) == ("void", 3)
    assert "`control.loss < 2` was 2.15" in messages(verdict)
    assert verdict.endpoints["wins"].estimate is None
    assert not verdict.arms["treated"].metrics
    assert lab.journal("verdict")[-1]["gates"]["learned"]["margin"] == pytest.approx(-0.15)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("print('the last words'); sys.exit(7)", "status 7. The end of"),
        ("os.kill(os.getpid(), 9)", "signal 9"),
        ("sys.exit(0)", "no number for `loss`"),
        ("(out / 'metrics.json').write_text('{\"loss\": '); sys.exit(0)", "not one JSON object"),
        ("time.sleep(60)", "time limit"),
    ],
)
def test_a_failed_run_is_never_dropped_and_is_tried_again(lab, monkeypatch, fault, cause):
    lab.edit(
        "train.py",
        "loss = 2.0",
        f"import os, time\nif seed == 2 and shift and os.getenv('FAULT'):\n    {fault}\nloss = 2.0",
    )
    lab.add("resources: {minutes: 0.05}" if "sleep" in fault else "")
    monkeypatch.setenv("FAULT", "1")
    events = []
    verdict = lab.run(listener=events.append)
    assert (verdict.verdict, verdict.exit_code, verdict.runs.failed) == ("incomplete", 1, 1)
    assert cause in messages(verdict)
    assert ("the last words" in messages(verdict)) == ("last words" in fault)
    assert [event.detail for event in events if event.kind == "failed"] == [messages(verdict)]
    assert verdict.endpoints["wins"].estimate is None
    monkeypatch.delenv("FAULT")
    verdict = lab.run()
    assert (verdict.verdict, verdict.runs.executed, verdict.runs.reused) == ("supported", 1, 3)
    assert "Failed before they finished: (treated, seed 2)." in verdict.notes


def test_a_first_run_that_ends_early_fails_once_later_seeds_show_it(lab, monkeypatch):
    lab.edit(
        "train.py",
        '(out / "model',
        "import os\nif (seed, shift) == (1, 0) and os.getenv('FAULT'):\n    sys.exit()\n(out / \"model",
    )
    monkeypatch.setenv("FAULT", "1")
    for verdict in (lab.run(), nullarm.report_study(lab.study)):
        assert (verdict.verdict, verdict.runs.failed) == ("incomplete", 1)
        assert "control, seed 1 failed: it gave no number for `loss`" in messages(verdict)
    monkeypatch.delenv("FAULT")
    verdict = lab.run()
    assert (verdict.verdict, verdict.runs.executed, verdict.exploratory) == ("supported", 1, False)


def test_a_metric_never_logged_stops_at_the_first_seed_and_loses_nothing(lab):
    lab.edit("study.yaml", "metric: loss", "metric: los")
    with pytest.raises(
        InputError, match=r"study.yaml:9: .*never logged the metric `los` .* Did you mean `loss`"
    ):
        lab.run()
    assert len(lab.calls()) == 2
    lab.edit("study.yaml", "metric: los,", "metric: loss,")
    lab.amend()
    assert lab.run().runs.reused == 2


def test_env_reaches_the_run_and_is_part_of_the_recipe(lab):
    lab.edit("train.py", "loss = 2.0", "import os\nloss = float(os.environ['BASE'])")
    lab.add("env: {BASE: 5}")
    assert lab.run().arms["control"].metrics["loss"][1] == pytest.approx(5.1)
    lab.edit("study.yaml", "BASE: 5", "BASE: 6")
    assert len(lab.amend().rerun) == 4


def test_credentials_reach_the_run_and_not_the_store(lab, monkeypatch):
    monkeypatch.setenv("SHELL_API_KEY", "from-the-shell-123")
    lab.add("env: {HF_TOKEN: from-the-study-456}")
    lab.write("keys.yaml", "api_key: from-the-side-file\nname: kept")
    lab.add("open('keys.yaml').read(); dict(hub_token='from-the-script')", "train.py")
    lab.add("import os\nassert os.environ['HF_TOKEN'].endswith('456')\nprint(dict(os.environ))", "train.py")
    assert lab.run().verdict == "supported"
    lab.edit("study.yaml", "[1, 2]", "[1, 2, 3]")
    assert not lab.amend().rerun
    assert lab.run().original.verdict == "supported"
    assert not [name for name, data in lab.stored().items() if b"from-the-s" in data]


def test_arms_declared_alike_still_run_apart(lab):
    lab.edit("study.yaml", "  control: {}", "  control: {}\n  again: {}")
    verdict = lab.run()
    assert (verdict.verdict, verdict.runs.executed) == ("supported", 6)


def test_an_arm_can_have_its_own_input(lab):
    lab.write("a.txt", "0.0")
    lab.write("b.txt", "0.5")
    lab.edit("train.py", "float(sys.argv[2])", "float(open(sys.argv[2]).read())")
    lab.edit("study.yaml", "settings: {shift: 0.0}", "inputs: {shift: a.txt}")
    lab.edit("study.yaml", "{shift: 0.5}", "{shift: b.txt}")
    assert lab.run().endpoints["wins"].estimate == pytest.approx(-0.5075)
    lab.write("b.txt", "0.25")
    assert lab.amend().rerun == ["treated, seed 1", "treated, seed 2"]


def test_work_that_rewrites_its_input_does_not_count(lab):
    lab.write("data.txt", "one")
    lab.add("inputs: {data: data.txt}")
    lab.add("open('data.txt', 'a').write('more')", "train.py")
    with pytest.raises(ChangedError, match=r"data\.txt changed while"):
        lab.run()
    assert not lab.journal("result")


def test_a_file_that_the_work_writes_beside_the_study_is_no_change(lab):
    lab.edit("study.yaml", "{out}", "{out} latest.json")
    lab.add("open(sys.argv[4], 'w').write(str(loss)); open(sys.argv[4]).read()", "train.py")
    assert lab.run().verdict == lab.run().verdict == "supported"


def test_a_named_file_of_any_kind_is_frozen_once_it_is_read(lab):
    lab.write("data.odd", "one")
    lab.edit("study.yaml", "{out}", "{out} data.odd")
    lab.add("open(sys.argv[4]).read()", "train.py")
    lab.run()
    lab.write("data.odd", "two")
    with pytest.raises(ChangedError, match=r"data\.odd"):
        lab.run()


def test_data_read_from_outside_the_folder_is_frozen_too(lab):
    lab.write("../elsewhere.txt", "one")
    lab.add("open('../elsewhere.txt').read()", "train.py")
    lab.run()
    lab.write("../elsewhere.txt", "two")
    with pytest.raises(ChangedError, match=r"\.\./elsewhere\.txt"):
        lab.run()


def test_sha256sum_accepts_the_manifest(lab):
    lab.add("(out / 'sub dir').mkdir(); (out / 'sub dir' / 'a\\\\b\\nc é').write_text('x')", "train.py")
    lab.run()
    checked = subprocess.run(
        ["sha256sum", "-c", "MANIFEST.sha256"], cwd=lab.work("run/control/1"), capture_output=True
    )
    assert (checked.returncode, checked.stdout.count(b": OK")) == (0, 5)


def test_a_changed_byte_anywhere_in_the_record_is_named(lab):
    lab.run()
    lab.edit("study.yaml", "name: shifted", "name: renamed")
    lab.amend()
    derived = (".gitattributes", "report.html", "report.md", "verdict.json")
    for name, data in lab.stored().items():
        if data and name not in derived:
            middle = len(data) // 2
            (lab.store / name).write_bytes(data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :])
            with pytest.raises(IntegrityError, match=name.rpartition("/")[2]):
                nullarm.verify_study(lab.study)
            (lab.store / name).write_bytes(data)
    assert nullarm.verify_study(lab.study).files > 16


def test_a_damaged_result_is_refused_until_it_is_redone(lab):
    lab.run()
    shutil.rmtree(lab.work("run/treated/2"))
    for command in (nullarm.run_study, nullarm.report_study):
        with pytest.raises(IntegrityError, match=r"run-treated-2.*missing"):
            command(lab.study)
    lab.amend(redo=["treated"])
    assert lab.run().runs.executed == 2
    assert len(nullarm.verify_study(lab.study).given_up) == 1


def test_a_renamed_study_file_does_not_start_over(lab):
    lab.run()
    renamed = lab.study.rename(lab.folder / "other.yaml")
    with pytest.raises(InputError, match=r"rename its store to other\.nullarm"):
        nullarm.run_study(renamed)
    lab.store.rename(lab.folder / "other.nullarm")
    assert nullarm.run_study(renamed).runs.reused == 4


def test_a_moved_study_verifies_and_reruns_nothing(lab, tmp_path):
    lab.write("data/a.txt", "a")
    lab.add("inputs: {data: data}")
    lab.run()
    moved = shutil.move(lab.folder, tmp_path / "elsewhere")
    assert nullarm.verify_study(moved).entries == 6
    assert nullarm.run_study(moved).runs.executed == 0
    (moved / "data" / "b.txt").write_text("b")
    with pytest.raises(IntegrityError, match="data is not as it was registered"):
        nullarm.verify_study(moved)


def test_pruning_keeps_the_hashes_and_retrains_nothing(lab):
    lab.add("(out / 'weights.bin').write_bytes(str(loss).encode() * 500_000)", "train.py")
    lab.run()
    assert nullarm.prune_study(lab.study).files == 4
    assert not list(lab.store.rglob("weights.bin"))
    assert "weights.bin" in json.loads((lab.work("run/control/1") / "receipt.json").read_text())["outputs"]
    nullarm.verify_study(lab.study)
    assert lab.run().runs.executed == 0


def test_a_pilot_uses_other_seeds_and_never_counts(lab):
    pilot = lab.run(pilot=True)
    assert (pilot.pilot, pilot.arms["control"].seeds) == (True, [3, 4])
    assert nullarm.study_status(lab.study).registered_at is None
    lab.edit("study.yaml", "shift: 0.5", "shift: 0.4")
    assert lab.run(pilot=True).runs.executed == 2
    verdict = lab.run()
    assert (verdict.runs.executed, verdict.exploratory, verdict.amendments) == (4, False, [])
    lab.edit("study.yaml", "[1, 2]", "[1, 2, 3]")
    lab.amend()
    verdict = lab.run()
    assert verdict.runs.executed == 2
    assert "already shown (control, seed 3), (treated, seed 3)" in verdict.notes[-1]


def test_status_counts_without_running(lab):
    nullarm.register_study(lab.study)
    assert nullarm.study_status(lab.study).arms["treated"].missing == 2
    assert nullarm.report_study(lab.study).verdict == "incomplete"
    lab.run()
    lab.edit("train.py", "2.0", "3.0")
    status = nullarm.study_status(lab.study)
    assert (status.changed, status.arms["treated"].finished) == (["train.py"], 2)


def test_threads_and_gpus_are_shared_out(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    slots = shares(None, Resources(gpus=2), 16, list("01234"))
    assert [(s["CUDA_VISIBLE_DEVICES"], s["OMP_NUM_THREADS"]) for s in slots] == [("0,1", "8"), ("2,3", "8")]
    assert [s["CUDA_VISIBLE_DEVICES"] for s in shares(3, Resources(), 2, ["4", "7"])] == ["4", "7", "4"]
    assert shares(1, Resources(), 8, list("01")) == [{"CUDA_VISIBLE_DEVICES": "0"}]
    assert shares(None, Resources(), 8, []) == [{}]


def test_with_nothing_to_do_the_stored_verdict_is_given_only_while_it_holds(lab):
    lab.run()
    code = "import nullarm, sys; print(nullarm.run_study(sys.argv[1]).verdict, 'numpy' in sys.modules)"
    said = subprocess.run([sys.executable, "-c", code, lab.study], capture_output=True, text=True).stdout
    assert said == "supported False\n"
    assert lab.run() == nullarm.report_study(lab.study)
    lab.edit("study.nullarm/verdict.json", '"supported"', '"void"')
    assert lab.run().verdict == "supported"
    (lab.store / "report.html").unlink()
    assert Path(lab.run().report).exists()
    lab.run(pilot=True)
    assert any("A pilot finished" in note for note in lab.run().notes)
    lab.edit("study.yaml", "better: lower", "better: higher")
    lab.amend()
    assert lab.run().verdict == "not-supported"
    (lab.work("run/control/1") / "out/model.txt").write_text("changed")
    with pytest.raises(IntegrityError):
        lab.run()


def test_a_first_run_warns_of_a_test_that_its_seeds_cannot_pass(lab):
    def notes():
        events = []
        lab.run(listener=events.append)
        return [event.detail for event in events if event.kind == "note"]

    lab.edit("study.yaml", "test: t,", "test: sign,")
    (note,) = notes()
    assert "`wins`: Cannot pass" in note
    assert "at least 5 seeds" in note
    assert notes() == []


def test_a_folder_given_as_a_hub_model_is_told_to_be_a_path(lab):
    lab.add("inputs: {base: {model: ./models/base}}")
    with pytest.raises(InputError, match=r"Write `\{path: \./models/base\}`"):
        lab.run()
