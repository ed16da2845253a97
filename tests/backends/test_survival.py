"""One kind of trouble at a time, on the local backend."""

import json
import os
import resource
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from backends.trouble import HANG, gone, hanging, kill, start, wait_for
from lab import messages

import nullarm
from nullarm.errors import RefusedError
from nullarm.record.files import Hasher
from nullarm.record.journal import Journal
from nullarm.record.receipt import Receipt
from nullarm.run import slot
from nullarm.run.job import Outcome

AS_FUNCTION = """
import runpy, sys

def main(run):
    sys.argv = ["train.py", str(run.seed), str(run.settings["shift"]), str(run.out)]
    runpy.run_path("train.py")
"""


def as_function(lab):
    lab.write("call.py", AS_FUNCTION)
    lab.edit("study.yaml", "command: python train.py {seed} {shift} {out}", "function: call.py:main")


@pytest.mark.parametrize(
    ("function", "victims"),
    [(False, (1, 3)), (True, (2, 3)), (False, (1, 2, 3)), (True, (1, 2, 3)), (False, (0, 1, 2, 3))],
)
def test_whichever_processes_are_killed_no_grandchild_goes_on(lab, function, victims):
    lab.add(HANG, "train.py")
    lab.write("hang-1", "")
    if function:
        as_function(lab)
    driver = start(lab)
    job = hanging(lab)
    line = [job[0], *job[0].parents()]  # The job, its worker, the worker's keeper and the driver.
    assert line[3].pid == driver.pid
    if {1, 2} <= set(victims):  # Only the kernel is left to act, on the groups that the worker has seen.
        wait_for(lambda: tethers(line[1]) == 6)
    kill([line[index] for index in victims])
    driver.communicate()
    wait_for(lambda: gone([*job, *line[:3]]), seconds=30)


def tethers(worker):
    """Its open files that signal: two from the start, and two for each group that it has seen."""
    count = 0
    for info in Path(f"/proc/{worker.pid}/fdinfo").iterdir():
        with suppress(OSError):
            count += bool(int(info.read_text().split()[3], 8) & os.O_ASYNC)
    return count


def test_what_a_finished_run_left_running_is_ended(lab):
    lab.add(
        """
        import subprocess
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        (out / "log.txt").write_text(str(daemon.pid))
        """,
        "train.py",
    )
    lab.run()
    assert not any(psutil.pid_exists(int(path.read_text())) for path in lab.store.glob("work/*/out/log.txt"))


def test_a_lost_worker_costs_one_attempt_and_not_the_verdict(lab):
    lab.add("import os\nprint(os.environ['API_TOKEN'])" + HANG, "train.py")
    lab.add("env: {API_TOKEN: hunter2-hunter2}")
    lab.write("hang-1", "")
    driver = start(lab)
    kill([hanging(lab)[0].parent()])
    (lab.folder / "hang-1").unlink()
    assert json.loads(driver.communicate()[0])["verdict"] == "supported"
    assert (len(lab.calls()), len(lab.journal("failure"))) == (5, 1)
    assert not any(b"hunter2" in data for data in lab.stored().values())


def test_work_that_committed_as_its_worker_died_is_not_run_again(lab, monkeypatch):
    answer = slot.Worker.outcome
    monkeypatch.setattr(slot.Worker, "outcome", lambda self: answer(self) and Outcome("lost"))
    assert (lab.run().verdict, len(lab.calls()), lab.journal("failure")) == ("supported", 4, [])


@pytest.mark.parametrize("damage", ["receipt.json", "out/model.txt"])
def test_a_result_that_a_power_cut_left_empty_is_run_again(lab, damage):
    nullarm.register_study(lab.study)
    registered = lab.stored()
    lab.run()
    (lab.work("run/treated/2") / damage).write_bytes(b"")
    for name in ("journal.jsonl", "head.json"):
        (lab.store / name).write_bytes(registered[name])
    verdict = lab.run()
    assert (verdict.runs.reused, verdict.runs.executed) == (3, 1)


def test_outputs_are_on_disk_before_the_receipt_appears(lab, monkeypatch):
    for name in ("out/deep/weights", "log.txt"):
        lab.write(name, "text")
    synced, fsync = {}, os.fsync

    def noting(descriptor):
        synced[os.fstat(descriptor).st_ino] = (lab.folder / "receipt.json").exists()
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", noting)
    Receipt("task", "key", 0, {}).commit(lab.folder, Hasher())
    names = ("out/deep/weights", "out/deep", "out", "log.txt", "MANIFEST.sha256", "receipt.json", ".")
    assert synced == {(lab.folder / name).stat().st_ino: False for name in names}


def test_a_writer_that_got_past_the_lock_destroys_nothing(tmp_path):
    first, second = Journal(tmp_path), Journal(tmp_path)
    first.append("note", value=1)
    with pytest.raises(RefusedError, match="Another nullarm"):
        second.append("note", value=2)
    assert [entry["value"] for entry in Journal(tmp_path).entries] == [1]


def test_a_journal_that_cannot_grow_loses_no_finished_run(lab):
    lab.edit("study.yaml", "[1, 2]", str(list(range(1, 61))))
    as_function(lab)
    limit = 40_000
    stopped = lab.cli(
        "run", ".", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    assert (stopped.returncode, "Traceback" in stopped.stderr) == (1, False)
    assert (lab.store / "journal.jsonl").stat().st_size == limit
    assert (lab.run().verdict, len(lab.calls())) == ("supported", 120)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]).returncode
    ):
        pytest.skip("needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", disk], check=True)


def test_on_a_full_disk_no_short_output_counts_and_prune_still_works(lab, small_disk):
    lab.add(
        "import os\nos.system(f'head -c 500000 /dev/zero > \"{out}/weights\"')  # It ignores the error.",
        "train.py",
    )
    stopped = lab.cli("run", ".", "--store", small_disk)
    assert (stopped.returncode, "disk is full" in stopped.stderr) == (1, True)
    assert [path.stat().st_size for path in small_disk.glob("work/*/out/weights")] == [500_000] * 3
    with pytest.raises(OSError, match="No space"):
        (small_disk / "someone else's").write_bytes(bytes(2 << 20))
    assert nullarm.prune_study(lab.study, megabytes=0.1).files == 3
    verdict = lab.run()
    assert (verdict.verdict, verdict.runs.reused) == ("supported", 3), messages(verdict)
    nullarm.verify_study(lab.study)
