import json
import os
import pty
import signal
import subprocess
import sys
import time

import psutil
import pytest

import nullarm

HANG = """
import os, time
if seed == 2 and os.path.exists("hang"):
    open("pid", "w").write(f"{os.getpid()}\\n")
    time.sleep(120)
"""


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_json_is_one_object_and_progress_is_plain_lines(lab):
    result = lab.cli("run", "study.yaml", "--json", "--jobs", 2)
    verdict = json.loads(result.stdout)
    assert (result.returncode, verdict["verdict"], verdict["problems"]) == (0, "supported", [])
    assert verdict["runs"] == {"executed": 4, "reused": 0, "failed": 0, "missing": 0}
    assert verdict["endpoints"]["wins"].keys() >= {"passed", "estimate", "p", "ci"}
    assert [line[:5] for line in result.stderr.splitlines()] == ["[1/4]", "[2/4]", "[3/4]", "[4/4]"]
    assert "\x1b" not in result.stderr
    report = lab.cli("report", ".")
    assert report.stdout.startswith("shifted: supported\n")
    assert report.stdout.endswith(f"{lab.store / 'report.html'}\n")
    assert lab.cli("report", ".", "--format", "markdown").stdout.startswith("# ")


def test_exit_codes(lab):
    def status(*words):
        result = lab.cli(*words)
        assert "Traceback" not in result.stderr
        return result.returncode

    assert (status("report", "."), status("check", "."), status("register", "."), status("report", ".")) == (
        2,
        0,
        0,
        1,
    )
    assert (status("run", ".", "--backend", "cloud"), status("run", ".", "--jobs", 0)) == (2, 2)
    lab.add("gates: {learned: control.loss < 1}")
    refusal = lab.cli("run", ".", "--json")
    assert (refusal.returncode, json.loads(refusal.stdout)["problems"][0]["rule"]) == (3, "changed")
    assert (status("amend", "."), status("amend", ".", "--why", "[red]a gate[/oops]")) == (2, 0)
    assert (status("run", "."), status("status", "."), status("verify", ".")) == (3, 0, 0)


def test_init_writes_a_valid_study_and_overwrites_nothing(lab):
    assert lab.cli("init", "new").returncode == 0
    written = sorted(path.name for path in (lab.folder / "new").iterdir())
    assert written == ["study.schema.json", "study.yaml", "train.py"]
    again = lab.cli("init", ".")
    assert (again.returncode, "already has study.yaml" in again.stderr) == (2, True)


def test_a_terminal_gets_a_live_display(lab):
    reader, writer = pty.openpty()
    process = subprocess.Popen(
        lab.command("run", "."),
        cwd=lab.folder,
        stdout=subprocess.DEVNULL,
        stderr=writer,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(writer)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):
        while True:
            shown += os.read(reader, 65536)
    assert process.wait() == 0
    assert b"\x1b[" in shown
    assert b"of 4" in shown


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_study_leaves_no_orphan_and_resumes(lab, stop):
    lab.add(HANG, "train.py")
    lab.write("hang", "")
    driver = subprocess.Popen(lab.command("run", "."), cwd=lab.folder, stderr=subprocess.PIPE, text=True)
    pid = lab.folder / "pid"
    wait_for(lambda: pid.exists() and pid.read_text().endswith("\n"))
    second = lab.cli("run", ".")
    assert (second.returncode, "Another nullarm" in second.stderr) == (3, True)
    driver.send_signal(stop)
    assert "Traceback" not in driver.communicate()[1]
    wait_for(lambda: gone(int(pid.read_text())))
    (lab.folder / "hang").unlink()
    verdict = lab.run()
    assert (verdict.verdict, verdict.runs.reused, verdict.runs.executed) == ("supported", 2, 2)
    assert len(list((lab.store / "work").iterdir())) == 4


def test_work_that_committed_as_the_driver_died_is_not_lost(lab):
    nullarm.register_study(lab.study)
    registered = lab.stored()
    lab.run()
    for name in ("journal.jsonl", "head.json"):
        (lab.store / name).write_bytes(registered[name])
    assert lab.run().runs.reused == 4


@pytest.mark.parametrize("module", ["nullarm", "nullarm.cli", "nullarm.api.run", "nullarm.api.check"])
def test_the_engine_does_not_import_torch(module):
    code = f"import sys, {module}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_public_name_resolves():
    assert all(getattr(nullarm, name).__name__ == name for name in nullarm.__all__)
