"""The ladder template on the engine, shrunk to a tiny model."""

import json

import pytest
from lm import tiny
from ruamel.yaml import YAML

import nullarm
from nullarm.protect import gates, steps


@pytest.fixture
def ladder(tmp_path):
    study = nullarm.init_study(tmp_path, "ladder")
    (tmp_path / "data").mkdir()
    stories = [text.upper() for text in tiny.words(2000)]
    for name, rows in {"math": tiny.sums(2000), "code": tiny.words(2000), "fiction": stories}.items():
        tiny.jsonl(tmp_path / "data" / f"{name}.jsonl", rows)
    return study


def test_both_sizes_register_the_same_arms_and_tests(ladder, saved):
    plans = []
    for study in (ladder, ladder.with_name("source-size.yaml")):
        text = study.read_text()
        model = text.split("base: ", 1)[1].split("\n", 1)[0]
        study.write_text(text.replace(model, json.dumps(str(saved()))))
        nullarm.register_study(study)
        plans.append(YAML(typ="safe", pure=True).load(text))
    small, large = plans
    for plan in plans:
        del plan["endpoints"]["saturation"]["margin"]
    assert small["endpoints"] == large["endpoints"]
    assert (list(small["arms"]), list(small["steps"])) == (list(large["arms"]), list(large["steps"]))


@pytest.mark.slow
def test_the_whole_ladder_runs_and_passes_its_gates(ladder, tmp_path):
    for part in (tiny.model(intermediate_size=200), tiny.tokenizer()):  # Wide enough that no two masks agree.
        part.save_pretrained(tmp_path / "model")
    text = ladder.read_text().replace("{model: EleutherAI/pythia-70m}", "model")
    text = text.replace("max_length: 128", "max_length: 16")
    ladder.write_text(text.replace("lr: 8e-5", "lr: 3e-3"))
    verdict = nullarm.run_study(ladder, jobs=2)
    assert [problem.message for problem in verdict.problems] == []
    assert verdict.verdict in ("supported", "not-supported")
    assert [gate.passed for gate in verdict.gates.values()] == [True] * 4
    assert verdict.runs.executed == 71


@pytest.fixture
def call(knows_sums, tmp_path):
    """Call a step outside any study. Gives its folder and its metrics."""
    keep, data = (
        tiny.jsonl(tmp_path / "a.jsonl", tiny.sums(9)),
        tiny.jsonl(tmp_path / "b.jsonl", tiny.words(99)),
    )
    shared = {"start": str(knows_sums), "keep": str(keep), "data": str(data), "steps": 16, "batch_size": 2}
    shared |= {"keep_test": str(keep), "data_test": str(data), "lr": 3e-3}

    def call(function, seed=0, **settings):
        run = nullarm.Run(shared | settings, seed, {}, tmp_path / str(len(list(tmp_path.iterdir()))))
        run.out.mkdir()
        function(run)
        (run.out / "metrics.json").write_text(json.dumps(run.metrics))
        return str(run.out), run.metrics

    return call


def test_g1_tells_the_same_mask_from_another(call):
    scored, _ = call(steps.score, selector="fisher")
    assert call(gates.mask_reproduces, selector="fisher", against=scored)[1]["same_layers"] == 1
    _, metrics = call(gates.mask_reproduces, selector="crowding", against=scored)
    assert metrics["same_layers"] == 0


def test_g2_and_g4_hold(call):
    assert 0 < call(gates.ledger_is_exact)[1]["error"] < 1e-4
    _, metrics = call(gates.capture_is_stable)
    assert metrics["jaccard"] == 1
    assert 0 < metrics["moved_1"] < metrics["moved_4"] < metrics["moved_16"]


def test_g3_tells_the_same_run_from_another(call):
    recorded, _ = call(steps.train, seed=1, method="none")
    same, other = (
        call(gates.endpoint_reproduces, seed, method="none", against=recorded)[1] for seed in (1, 2)
    )
    assert same["rerun_gap"] == 0 < other["rerun_gap"]
    assert same["evaluator_gap"] < 1e-5


def test_losses_that_the_first_phase_recorded_are_the_ones_a_run_would_compute(call, tmp_path):
    start, learnt = call(steps.learn, held_out=[str(tmp_path / "b.jsonl")])
    assert learnt["gain"] > 0
    shared = call(steps.train, start=start, method="none", kl=True)[1]
    (tmp_path / start / steps.KNOWN_LOSSES).unlink()
    computed = call(steps.train, start=start, method="none")[1]
    assert shared.pop("kl") > 0
    assert shared == pytest.approx(computed, abs=1e-5)
