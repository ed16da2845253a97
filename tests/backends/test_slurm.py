"""Against a real Slurm: `scripts/slurm_node.sh pytest tests/backends/test_slurm.py`."""

import json
import os
import signal

import pytest
from backends.trouble import HANG, gone, hanging, needs_slurm, receipts, slurm, start, wait_for
from lab import Lab, messages

import nullarm
from nullarm.errors import InputError, RefusedError

TEXT = "a'b\" $(touch pwned) `touch pwned`; # %j"

# It saves its place when told to stop and then exits with 0, as Lightning does.
RESUMES = """
import json, os, pathlib, signal, sys, time, torch

seed, shift, out = int(sys.argv[1]), float(sys.argv[2]), pathlib.Path(sys.argv[3])
torch.manual_seed(seed)
model, rows, stop = torch.nn.Linear(4, 1), torch.randn(8, 4, 4), []
optimizer, first = torch.optim.SGD(model.parameters(), lr=0.1), 0
signal.signal(signal.SIGTERM, lambda *_: stop.append(True))
if (out / "saved.pt").exists():
    first, weights = torch.load(out / "saved.pt")
    model.load_state_dict(weights)
for step in range(first, 8):
    if step == 5 and shift and not first:
        pathlib.Path(".pids").write_text(f"{os.getpid()}\\n")
        while not stop:
            time.sleep(0.02)
        torch.save((step, model.state_dict()), out / "saved.pt")
        break
    torch.nn.functional.mse_loss(model(rows[step]), torch.ones(4, 1)).backward()
    optimizer.step()
    optimizer.zero_grad()
(out / "metrics.json").write_text(json.dumps({"loss": model.weight.sum().item() - shift, "first": first}))
"""


@pytest.fixture
def lab(lab):
    yield lab
    if "NULLARM_TEST_SLURM" in os.environ:
        slurm("scancel", "--me")
        wait_for(lambda: not queue())


def queue(*options):
    return slurm("squeue", "--noheader", "--array", "--format=%i", *options)


@needs_slurm
def test_a_detached_study_goes_through_its_stages_alone_and_text_stays_text(lab, tmp_path):
    lab, calm = Lab(tmp_path / 'it\'s "a" $(touch pwned) #study'), Lab(tmp_path / "calm")
    for each in (lab, calm):
        each.write("tell.py", "import os, sys\nprint(sys.argv[1], os.environ.get('CUDA_VISIBLE_DEVICES'))")
        each.add(f"""
            env: {{API_TOKEN: hunter2-hunter2}}
            gates: {{sane: control.loss > 0}}
            steps:
              tell: {{command: [python, tell.py, {json.dumps(TEXT)}], needs: [runs]}}
            resources: {{minutes: 5, slurm: {{comment: {json.dumps(TEXT)}, hold: true}}}}
            """)
    verdict = lab.run(backend="slurm", detach=True)
    assert (verdict.verdict, verdict.runs.missing) == ("incomplete", 4)
    array = next(each for each in queue() if "_" in each).partition("_")[0]
    assert [each for each in queue() if "_" in each] == [f"{array}_{index}" for index in range(4)]
    assert (
        " ".join(slurm("squeue", "--noheader", "--jobs", f"{array}_0", "--format=%l %k")) == f"15:00 {TEXT}"
    )

    lab.edit("study.yaml", ", hold: true", "")  # Which needs no amendment.
    lab.run(backend="slurm", detach=True)
    assert len(queue()) == 5
    assert nullarm.study_status(lab.study).arms["control"].queued == 2
    with pytest.raises(RefusedError, match="they would run twice"):
        lab.run()
    slurm("scontrol", "release", array)
    wait_for(lambda: not queue())
    stored = json.loads((lab.store / "verdict.json").read_text())
    assert stored["endpoints"] == json.loads(calm.run().model_dump_json())["endpoints"]
    assert (stored["verdict"], len(lab.calls())) == ("supported", 4)
    assert (lab.work("tell") / "log.txt").read_text() in (f"{TEXT} 0\n", f"{TEXT} 1\n")
    assert not [*tmp_path.rglob("pwned"), *lab.folder.cwd().glob("pwned")]
    assert not any(b"hunter2" in path.read_bytes() for path in lab.store.rglob("*") if path.is_file())
    nullarm.verify_study(lab.study)


@needs_slurm
def test_status_collects_after_a_killed_driver_and_notices_a_cancelled_job(lab):
    lab.add(HANG, "train.py")
    lab.write("hang-2", "")
    driver = start(lab, "--backend", "slurm")
    job = hanging(lab)
    driver.kill()
    driver.communicate()
    wait_for(lambda: len(queue()) == 1)
    assert not gone(job)
    slurm("scancel", *queue())
    wait_for(lambda: gone(job) and not queue())
    for answer in lab.store.glob(".local/slurm/*/*.outcome"):  # As if killed just after they had committed.
        answer.unlink()
    status = nullarm.study_status(lab.study)
    assert [(each.finished, each.failed) for each in status.arms.values()] == [(2, 0), (1, 1)]
    assert "was cancelled" in status.failures[0]

    driver = start(lab, "--backend", "slurm")
    job = hanging(lab)
    driver.send_signal(signal.SIGINT)
    assert ("1 jobs go on in Slurm" in driver.communicate()[1], driver.returncode) == (True, 130)
    driver = start(lab, "--backend", "slurm")
    wait_for(lambda: len(queue()) == 1)  # It has taken over from the follow-up.
    (lab.folder / "hang-2").unlink()
    assert json.loads(driver.communicate()[0])["verdict"] == "supported"
    assert (len(lab.calls()), queue()) == (5, [])


@needs_slurm
def test_a_preempted_run_gets_its_out_back_and_its_first_part_does_not_count(lab):
    lab.write("train.py", RESUMES)
    lab.edit("study.yaml", "[1, 2]", "[1]")
    driver = start(lab, "--backend", "slurm")
    hanging(lab)
    (running,) = wait_for(lambda: len(found := queue()) == 1 and found)
    slurm("sbatch", "--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")
    wait_for(lambda: queue("--states=PENDING") == [running])
    slurm("scontrol", "update", f"JobId={running}", "StartTime=now")
    verdict = json.loads(driver.communicate()[0])
    control, treated = receipts(lab)
    assert (verdict["problems"], lab.journal("failure")) == ([], [])
    assert (treated["resumed"], treated["metrics"]["first"], "resumed" in control) == (1, 5, False)
    assert treated["metrics"]["loss"] == control["metrics"]["loss"] - 0.5
    assert "pre-empted" in treated["observation"]["unobserved"]["optimizer.steps"]


@needs_slurm
def test_a_broken_rule_takes_back_what_has_not_started(lab):
    lab.edit("train.py", "loss = 2.0", 'loss = float("nan") + 2.0')
    lab.edit("study.yaml", "[1, 2]", str(list(range(1, 21))))
    verdict = lab.run(backend="slurm")
    assert (verdict.verdict, verdict.runs.failed, queue()) == ("void", 0, []), messages(verdict)
    assert len(lab.calls()) == verdict.runs.executed < 20


@needs_slurm
def test_slurms_refusal_is_bad_input_and_leaves_nothing(lab):
    lab.add("resources: {slurm: {partition: nowhere}}")
    with pytest.raises(InputError, match="invalid partition specified: nowhere"):
        lab.run(backend="slurm")
    assert (lab.journal("failure"), list(lab.store.glob(".local/slurm/*"))) == ([], [])
    with pytest.raises(InputError, match="Choose another `--store`"):
        Lab(lab.folder / "100%j").run(backend="slurm")


@pytest.mark.parametrize("options", ['{comment: "a\\ntouch pwned"}', '{"a b": 1}', "{output: log}", "{J: x}"])
def test_options_that_would_leave_their_line_or_break_the_array_are_refused(lab, options):
    lab.add(f"resources: {{slurm: {options}}}")
    with pytest.raises(InputError, match=r"resources\.slurm"):
        nullarm.register_study(lab.study)
