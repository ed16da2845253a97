import pytest
from lab import messages

FUNCTION = """
import os

CALLS = []

def main(run):
    CALLS.append(run.seed)
    assert CALLS == [run.seed] and not list(run.out.iterdir())
    base = float(run.inputs["base"].read_text())
    run.log(loss=9.0)
    run.log({"loss": base + run.seed / 10 - run.settings["shift"] * run.seed})
    run.log(who={"worker": os.getppid()})

if __name__ == "__main__":
    raise SystemExit("the main guard fired")
"""


@pytest.fixture
def lab(lab):
    lab.write("train.py", FUNCTION)
    lab.write("base.txt", "2")
    lab.edit("study.yaml", "command: python train.py {seed} {shift} {out}", "function: train.py:main")
    lab.add("inputs: {base: base.txt}")
    return lab


@pytest.mark.parametrize(
    "start", ["", "import os\nos.environ['A'] = '1'\nimport numpy\n"], ids=["warm", "fresh"]
)
def test_each_call_starts_clean_in_one_worker(lab, start):
    lab.write("train.py", start + FUNCTION)
    verdict = lab.run()
    assert verdict.endpoints["wins"].estimate == pytest.approx(-0.75)
    assert len({pid for arm in verdict.arms.values() for pid in arm.metrics["who.worker"].values()}) == 1
    assert (lab.work("run/control/1") / "out" / "metrics.json").exists()


def test_a_module_may_be_named_and_may_return_its_metrics(lab):
    lab.write("pkg/work.py", "def go(run):\n    return {'loss': run.seed - dict(**run.settings)['shift']}")
    lab.edit("study.yaml", "train.py:main", "pkg.work:go")
    assert lab.run().endpoints["wins"].estimate == -0.5


def test_a_fork_does_not_make_an_unseeded_function_look_seeded(lab):
    lab.edit("train.py", "import os", "import os, random\nimport numpy.random")
    lab.edit("train.py", "run.log(loss=9.0)", "run.log(numpy=numpy.random.rand(), python=random.random())")
    arms = lab.run().arms.values()
    for name in ("numpy", "python"):
        assert len({value for arm in arms for value in arm.metrics[name].values()}) == 4


def test_each_arm_gets_its_own_env(lab):
    lab.edit("train.py", "CALLS = []", "CALLS = []\nMODE = int(os.environ.get('MODE', 0))")
    lab.edit("train.py", "loss=9.0", "mode=MODE")
    lab.edit("study.yaml", "{shift: 0.5}", "{shift: 0.5}, env: {MODE: 1}")
    arms = lab.run().arms
    assert (arms["control"].metrics["mode"], arms["treated"].metrics["mode"]) == ({1: 0, 2: 0}, {1: 1, 2: 1})


def test_a_setting_that_the_function_never_reads_voids_at_the_first_seed(lab):
    lab.edit("study.yaml", "{shift: 0.0}", "{shift: 0.0, dropout: 0.1}")
    verdict = lab.run()
    assert (verdict.verdict, verdict.runs.executed) == ("void", 2)
    assert "study.yaml:3: settings.dropout: no run uses the setting `dropout`" in messages(verdict)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise ValueError('my own words')", "ValueError: my own words"),
        ("os._exit(0)", "ended before the function returned"),
        ("os.kill(os.getppid(), 9); __import__('time').sleep(60)", "worker was lost"),
        ("run.log(curve=[1, 2])", "`curve` must be one number"),
    ],
)
def test_one_failure_spares_the_other_runs(lab, fault, cause):
    lab.edit(
        "train.py",
        "    run.log(loss=9.0)",
        f"    if run.seed == 1 and run.settings['shift']:\n        {fault}",
    )
    verdict = lab.run()
    assert (verdict.verdict, verdict.runs.failed, verdict.runs.executed) == ("incomplete", 1, 3)
    assert cause in messages(verdict)
