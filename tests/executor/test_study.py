"""The preregistered design, and the `executor` template on a tiny base."""

import json
import shutil

import pytest
from executor import small
from lab import messages
from ruamel.yaml import YAML

import nullarm
from nullarm.errors import InputError
from nullarm.executor import make_board
from nullarm.executor.binding import bindings
from nullarm.executor.compiling import train_compiler
from nullarm.executor.evaluation import scores
from nullarm.executor.model import Model
from nullarm.executor.options import CompilerOptions, ExecutorOptions
from nullarm.executor.stored import Base
from nullarm.executor.training import train_executor

SLOTS = {"kind": "slots", "block": 2, "window": 512, "width": 32, "layers": 2, "batch_size": 16, "lr": 5e-3}


@pytest.fixture(scope="module")
def slots(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slots")
    train_compiler(Base.named(base), folder, CompilerOptions(**SLOTS, steps=4, rows=64, trial_rows=8))
    return folder


@pytest.fixture
def study(lab, base):
    shutil.rmtree(lab.folder)
    nullarm.init_study(lab.folder, "executor")
    for name, model in {
        "study": "EleutherAI/pythia-14m",
        "source-size": "HuggingFaceTB/SmolLM2-135M",
    }.items():
        lab.edit(f"{name}.yaml", f"{{model: {model}}}", json.dumps(str(base)))
    return lab


def test_the_schedule_is_the_sources():
    factors = [ExecutorOptions().factor(step, 1500) for step in (0, 49, 50, 775, 1499)]
    assert factors == pytest.approx([0.02, 1, 1, 0.55, 0.1], abs=1e-4)


@pytest.mark.parametrize(
    "arm",
    [{"design": "tied"}, {"design": "untied"}, {"design": "retained"}, {"gold": True}, {"gather": "lexical"}],
    ids=str,
)
def test_each_preregistered_arm_is_stored_whole_and_bound(slots, tmp_path, arm):
    options = ExecutorOptions(**{"design": "tied", "gather": "contextual", "width": 16, "steps": 2, **arm})
    fresh, rows = train_executor(slots, tmp_path, options), make_board(2, 16)
    stored = Model.load(tmp_path)
    assert scores(stored, rows) == scores(fresh, rows)
    assert all(bindings(stored, options).values())
    assert stored.receipt.boundary == ("Memory" if options.design == "retained" else "Packet")
    with pytest.raises(InputError, match="depth 2"):
        scores(stored, make_board(3, 4))


def test_both_sizes_register_the_same_arms_gates_and_endpoints(study):
    paths = [study.study, study.folder / "source-size.yaml"]
    for path in paths:
        nullarm.register_study(path)
    here, large = (YAML(typ="safe", pure=True).load(path) for path in paths)
    for plan in (here, large):
        del plan["name"], plan["steps"]["slots"]["set"]
    assert here == large


def shrink(study, slots, counting):
    plan = YAML(typ="safe", pure=True).load(study.study)
    plan["seeds"], plan["settings"]["steps"], plan["settings"]["width"] = [1, 2], 300, 32
    plan["steps"]["slots"]["set"], plan["steps"]["counting"]["set"] = {**SLOTS, **slots}, counting
    for step in ("development", "deeper"):
        plan["steps"][step]["set"]["rows"] = 32
    study.edit("confirmation.json", "1024", "8")
    study.write("study.yaml", json.dumps(plan))


@pytest.mark.slow
def test_no_executor_trains_on_a_compiler_that_failed_its_gate(study):
    quick = {"steps": 3, "rows": 32, "trial_rows": 8}
    shrink(study, quick, quick)
    verdict = study.run(jobs=1)
    assert (verdict.verdict, verdict.runs.executed) == ("void", 0)
    assert "`compiled` failed" in messages(verdict)


@pytest.mark.slow
@pytest.mark.parametrize("passes", [False, True])
def test_the_sealed_board_opens_only_after_the_development_gates(study, passes):
    shrink(study, {"steps": 30, "rows": 256, "trial_rows": 8}, small.COMPILER | {"steps": 30})
    study.edit("study.yaml", ">= 0.999", ">= 0")
    if passes:
        study.edit("study.yaml", '"our_scores", "our_packets", "our_depth", ', "")
    verdict = study.run(jobs=1)
    assert (verdict.verdict, messages(verdict)) == ("not-supported", "")
    assert (verdict.endpoints["bound"].passed, verdict.endpoints["our_depth"].passed) == (True, False)
    assert verdict.endpoints["confirmed"].passed is (False if passes else None)
    assert len(study.journal("open")) == passes
