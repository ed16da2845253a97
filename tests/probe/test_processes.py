"""Fresh interpreters, started and ended in every usual way."""

import os
import subprocess
import sys
import venv

import pytest
from witness.forks import observe

from nullarm.probe import process as probe
from nullarm.probe.merge import collect
from nullarm.probe.observation import Watch

PYTHON = sys.executable
TRAIN = """
import os, sys, torch
def train(wrap=lambda model: model, rank=0):
    torch.manual_seed(0)
    model = wrap(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.randn(2, 5, 4, 2)[rank]:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
"""
RANKS = """
def rank(index, bypass=False):
    meeting = f"file://{os.getcwd()}/meet"
    torch.distributed.init_process_group("gloo", init_method=meeting, rank=index, world_size=2)
    ddp = torch.nn.parallel.DistributedDataParallel
    train((lambda model: ddp(model).module) if bypass else ddp, index)
"""


@pytest.fixture
def launch(tmp_path):
    def run(*command, env=None, **options):
        scratch = tmp_path / f".scratch{len(list(tmp_path.iterdir()))}"
        scratch.mkdir()
        watch = Watch(str(scratch), str(tmp_path), str(tmp_path / "out"), **options)
        variables = probe.environment(watch, {**os.environ, "OMP_NUM_THREADS": "1", **(env or {})})
        ended = subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=200
        )
        assert ended.returncode == 0, ended.stderr
        return collect(watch), ended.stdout

    return run


def test_the_probe_runs_where_nullarm_is_not_installed_and_hides_nothing(launch, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("print('own')")
    (tmp_path / "job.py").write_text(
        "import importlib.util as u, sys\nprint(u.find_spec('nullarm'), u.find_spec('torch'))\n"
        "sys.nullarm_fact('k', 1)"
    )
    seen, output = launch(tmp_path / "env/bin/python", "-m", "job", env={"PYTHONPATH": str(tmp_path / "own")})
    assert output.split() == ["own", "None", "None"]
    assert (seen.facts, seen.imported) == ({"k": 1}, ["job.py", "own/sitecustomize.py"])


def test_a_program_without_torch_has_no_facts_and_a_reason(launch):
    seen, output = launch(PYTHON, "-c", "import sys, nullarm.probe; print('torch' in sys.modules)")
    assert (seen.facts, seen.crashed, output) == ({}, None, "False\n")
    assert "PyTorch" in seen.unobserved["training"]
    assert "not Python" in launch("true")[0].unobserved["training"]


def test_a_wrapper_may_forgive_a_helper_but_not_hide_a_crash(launch, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN + "train()\nraise MemoryError")
    seen, _ = launch("sh", "-c", f"{PYTHON} train.py; true")
    assert "raised MemoryError" in seen.crashed
    assert (seen.facts["optimizer.steps"], seen.imported, seen.read) == (5, ["train.py"], [])
    assert launch("sh", "-c", f"{PYTHON} -c 1/0; {PYTHON} -c pass")[0].crashed is None
    assert "ZeroDivisionError" in launch("sh", "-c", f"{PYTHON} -c 1/0; true")[0].crashed


@pytest.mark.parametrize(
    ("ending", "crashed"),
    [
        ("os._exit(0)", None),
        ("os._exit(3)", "exited with status 3"),
        ("os.kill(os.getpid(), 9)", "was killed, or never finished"),
    ],
)
def test_how_a_training_process_ends_is_known(tmp_path, ending, crashed):
    seen = observe(f"{TRAIN}\nif not os.fork():\n    train()\n    {ending}\nos.wait()", tmp_path)
    assert seen.crashed == (crashed and f"a process that was training {crashed}")


def forked_ranks(tmp_path, bypass=False, **options):
    code = f"""{TRAIN}{RANKS}
for index in range(2):
    if not os.fork():
        rank(index, {bypass})
        os._exit(0)
os.wait(), os.wait()
if os.path.exists("meet"): os.remove("meet")
"""
    return observe(code, tmp_path, **options)


def test_ranks_are_merged_and_must_stay_in_step(tmp_path):
    seen = forked_ranks(tmp_path)
    assert (seen.facts["processes"], seen.facts["optimizer.steps"], seen.trace["data"]["rows"]) == (2, 5, 40)
    assert seen.facts["trainable"] == ["bias", "weight"] and not seen.health["replicas_differ"]
    assert forked_ranks(tmp_path).facts == seen.facts
    assert forked_ranks(tmp_path, bypass=True).health["replicas_differ"]
    stopped = forked_ranks(tmp_path, stop_after=2)
    assert (stopped.stopped, stopped.crashed, stopped.trace["data"]["rows"]) == (True, None, 16)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("main", "launcher"),
    [
        ("torch.multiprocessing.spawn(rank, nprocs=2)", [PYTHON]),
        ("rank(int(os.environ['RANK']))", [f"{os.path.dirname(PYTHON)}/torchrun", "--nproc-per-node=2"]),
    ],
    ids=["spawn", "torchrun"],
)
def test_launchers_of_several_processes_are_followed(launch, tmp_path, main, launcher):
    (tmp_path / "train.py").write_text(f"{TRAIN}{RANKS}\nif __name__ == '__main__':\n    {main}")
    seen, _ = launch(*launcher, "train.py")
    assert (seen.facts["processes"], seen.trace["data"]["rows"], seen.crashed) == (2, 40, None)
    assert seen.imported == ["train.py"]


@pytest.mark.slow
def test_the_default_compiler_gives_the_same_weights_watched_or_not(launch, tmp_path):
    code = "kept = []\ntrain(lambda m: kept.append(m) or torch.compile(m))\nprint(kept[0].weight.tolist())"
    (tmp_path / "train.py").write_text(TRAIN + code)
    seen, output = launch(PYTHON, "train.py")
    assert launch("env", "-u", "PYTHONPATH", PYTHON, "train.py")[1] == output
    assert (seen.trace["data"]["rows"], seen.imported, seen.crashed) == (20, ["train.py"], None)
