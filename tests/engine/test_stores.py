"""A store that is kept elsewhere, copied, committed or damaged."""

import shutil
import subprocess

import pytest
from lab import Lab

import nullarm
from nullarm.errors import ChangedError, InputError, IntegrityError, RefusedError


def test_another_store_is_remembered_and_so_is_its_move(lab, tmp_path):
    assert lab.run(store=tmp_path / "big").report == str(tmp_path / "big" / "report.html")
    assert lab.run().runs.reused == 4
    with pytest.raises(InputError, match="already kept in"):
        lab.run(store=tmp_path / "other")
    moved = (tmp_path / "big").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="There is no store at"):
        nullarm.study_status(lab.study, store=tmp_path / "mistyped")
    nullarm.study_status(lab.study, store=moved)
    assert nullarm.study_status(lab.study).arms["control"].finished == 2


def test_a_copy_of_a_study_cannot_change_the_originals_store(lab, tmp_path):
    lab.run(store=tmp_path / "big")
    copy = shutil.copytree(lab.folder, tmp_path / "copy")
    assert nullarm.run_study(copy).runs.reused == 4
    (copy / "study.yaml").write_text(lab.study.read_text().replace("0.5", "0.4"))
    for command in (nullarm.run_study, nullarm.prune_study, lambda study: nullarm.amend_study(study, "new")):
        with pytest.raises(RefusedError, match=f"belongs to the study in {lab.folder}"):
            command(copy)
    assert nullarm.verify_study(lab.study).entries == 6

    afresh = shutil.copytree(copy, tmp_path / "afresh")
    (afresh / "study.nullarm/elsewhere.txt").unlink()
    assert nullarm.run_study(afresh).runs.executed == 4

    shutil.rmtree(lab.folder)  # Then the copy was a move.
    with pytest.raises(ChangedError):
        nullarm.run_study(copy)
    assert nullarm.amend_study(copy, "new").recorded


def test_another_studys_store_is_not_amended(lab, tmp_path):
    lab.run()
    other = Lab(tmp_path / "other")
    other.edit("study.yaml", "0.5", "0.4")
    with pytest.raises(RefusedError, match="belongs to the study in"):
        other.amend(store=lab.store)


def test_a_committed_store_verifies_where_git_converts_line_ends(lab, tmp_path):
    lab.run()
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "core.autocrlf=true"]
    for words in (["init"], ["add", "."], ["commit", "-m", "study"], ["clone", ".", tmp_path / "clone"]):
        subprocess.run([*git, *words], cwd=lab.folder, check=True, capture_output=True)
    assert b"\r\n" in (tmp_path / "clone/study.yaml").read_bytes()
    assert nullarm.verify_study(tmp_path / "clone").entries == 6
    journal = lab.store / "journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(IntegrityError, match="autocrlf"):
        nullarm.verify_study(lab.study)


def test_a_journal_whose_last_line_was_cut_fails_verify_until_run_restores_it(lab):
    before, journal = lab.run(), lab.store / "journal.jsonl"
    whole = journal.read_bytes()
    journal.write_bytes(whole[:-40])
    with pytest.raises(IntegrityError, match=r"journal\.jsonl is torn"):
        nullarm.verify_study(lab.study)
    after = lab.run()
    assert (after.endpoints, after.runs.executed, journal.read_bytes()) == (before.endpoints, 0, whole)


def test_a_near_miss_for_the_studys_file_is_named(lab):
    lab.run()
    with pytest.raises(InputError, match="is a store"):
        nullarm.verify_study(lab.store)
    with pytest.raises(InputError, match=r"Did you mean `study\.yaml`"):
        nullarm.run_study(lab.folder / "study.yml")
