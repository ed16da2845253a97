"""Stores from earlier releases, written by `scripts/store_fixture.py`, and files from later ones."""

import json
import shutil
from pathlib import Path

import pytest

import nullarm
from nullarm.errors import InputError, IntegrityError
from nullarm.record.files import sha256
from nullarm.record.history import History
from nullarm.record.store import Store

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=sorted(path.name for path in FIXTURES.glob("format-*")))
def old(request, tmp_path):
    return Path(shutil.copytree(FIXTURES / request.param, tmp_path / "moved"))


def figures(verdict):
    wins = verdict["endpoints"]["wins"]
    return [
        verdict["verdict"],
        verdict["registration"],
        wins["passed"],
        wins["estimate"],
        wins["p"],
        *wins["ci"],
    ]


@pytest.mark.parametrize("name", ["study", "imported"])
def test_an_old_store_verifies_reports_the_same_and_reruns_nothing(old, name):
    study, store = old / f"{name}.yaml", old / f"{name}.nullarm"
    then, journal = json.loads((store / "verdict.json").read_text()), (store / "journal.jsonl").read_bytes()
    assert nullarm.verify_study(study).entries == journal.count(b"\n")
    assert nullarm.study_status(study).changed == []
    for verdict in (nullarm.report_study(study), nullarm.run_study(study)):
        assert figures(json.loads(verdict.model_dump_json())) == pytest.approx(figures(then))
        assert (verdict.runs.executed, verdict.steps.executed, verdict.runs.reused) == (0, 0, 4)
    assert (store / "journal.jsonl").read_bytes() == journal


def test_an_old_store_keeps_its_history_and_goes_on(old):
    verdict = nullarm.report_study(old)
    assert ([each.why for each in verdict.amendments], verdict.seals["test"].openings) == (
        ["A tighter gate."],
        4,
    )
    assert {"Failed before they finished", "Bulky outputs were pruned"} <= {
        note.replace(":", ".").partition(".")[0] for note in verdict.notes
    }
    study = old / "study.yaml"
    study.write_text(study.read_text().replace("[1, 2]", "[1, 2, 3]"))
    assert nullarm.amend_study(old, "One more seed.").rerun == []
    verdict = nullarm.run_study(old)
    assert (verdict.verdict, verdict.runs.reused, verdict.runs.executed) == ("supported", 4, 2)
    nullarm.verify_study(old)


NEWER = b'{"format": 2, "unheard of": true}'


@pytest.mark.parametrize("kind", ["receipt", "study"])
def test_a_newer_file_is_refused_by_name_and_left_alone(lab, kind):
    nullarm.register_study(lab.study)
    journal = History(store := Store(lab.store)).journal
    if kind == "study":
        journal.append("amend", frozen=store.keep(NEWER))
    else:
        lab.write("study.nullarm/work/later/receipt.json", NEWER.decode())
        journal.append("result", task="run", key="0", folder="work/later", receipt=sha256(NEWER))
    before = lab.stored()
    for command in (nullarm.run_study, nullarm.verify_study, nullarm.report_study):
        with pytest.raises(InputError, match="has format 2, and this nullarm reads up to 1"):
            command(lab.study)
    assert lab.stored() == before


def test_a_newer_receipt_that_awaits_recording_is_not_deleted(lab):
    nullarm.register_study(lab.study)
    receipt = lab.write("study.nullarm/work/later/receipt.json", NEWER.decode())
    with pytest.raises(InputError, match="format 2"):
        lab.run()
    assert receipt.exists()


def test_a_journal_that_is_hashed_in_a_newer_way_names_its_format(lab):
    nullarm.register_study(lab.study)
    lab.edit("study.nullarm/journal.jsonl", '"format":1', '"format":2')
    with pytest.raises(IntegrityError, match="format 2, while this nullarm reads up to 1"):
        lab.run()
