"""Three published designs, each stated in a study file alone and run on invented numbers."""

import json

import pytest
from lab import messages

from nullarm.api.nulls import derange, shuffle_labels

LADDER_WORK = """
import json, random

VALUE = {"look0": 0.40, "look1": 0.20, "look4": 0.30, "full": 0.80, "crowding": 0.10, "fisher": 0.50}

def pretrain(run):
    (run.out / "model.txt").write_text(run.inputs["old"].read_text())
    run.log(loss=1.5)

def mask(run):
    selector = run.settings["selector"]
    (run.out / "mask.json").write_text(json.dumps(VALUE[selector]))
    run.log(seed=run.seed, matches=1, error=1e-6, stability=0.995, moved=VALUE[selector])

def reproduce(run):
    run.log(difference=0.0)

def train(run):
    mask, text = run.settings["mask"], open(run.settings["new"]).read()
    kept = json.load(open(mask + "/mask.json")) if mask else 0
    noise = random.Random(f"{run.seed} {kept} {text}").uniform(-0.01, 0.01)
    run.log(forgetting=len(text) / 2 - kept + run.seed / 100 + noise)
"""

LADDER = """
name: ladder
function: work.py:train
inputs: {old: old.txt, code: code.txt, fiction: fiction.txt}
settings: {mask: "{masks}", new: "{code}", selector: null}
needs: [base, published]
seeds: [1, 2, 3, 4, 5, 6]
steps:
  base: {function: "work.py:pretrain", needs: old}
  published: {function: "work.py:reproduce", needs: base}
  masks:
    function: work.py:mask
    needs: base
    each: {selector: [look0, look1, look4, full, crowding, fisher]}
arms:
  look0: {set: {selector: look0}}
  look1: {set: {selector: look1}}
  look4: {set: {selector: look4}}
  full: {set: {selector: full}}
  crowding: {set: {selector: crowding}}
  fisher: {set: {selector: fisher}, role: context, seeds: [1, 2]}
  bare: {role: context, seeds: [1, 2]}
  full_b: {set: {selector: full, new: "{fiction}"}, role: context, seeds: [1, 2]}
  look0_b: {set: {selector: look0, new: "{fiction}"}, role: context, seeds: [1, 2]}
  bare_b: {set: {new: "{fiction}"}, role: context, seeds: [1, 2]}
gates:
  G1: masks.full.matches == 1
  G2: masks.look0.error <= 1e-3
  G3: published.difference <= 1e-6
  G4: [masks.look1.stability >= 0.99, masks.look1.moved < masks.look4.moved]
endpoints:
  climbs: {test: trend, metric: forgetting, order: [look0, look1, look4, full], better: lower, alpha: 0.0167}
  beats: {test: sign, metric: forgetting, arm: look0, against: crowding, better: lower, alpha: 0.0167}
  saturates:
    {test: equivalence, metric: forgetting, arms: [look4, look1, look0], against: full, margin: 0.1,
     alpha: 0.0167}
  transfers:
    {test: rank-agreement, metric: forgetting, arms: [full, look0, bare], against: [full_b, look0_b, bare_b]}
  masks_from_seed_zero: {test: threshold, that: max(masks.seed) == 0, role: descriptive}
limits: [One model and one budget.]
"""

ZOO_WORK = """
import json
from pathlib import Path

def fit(run):
    trait = run.settings["trait"]
    rows = [json.loads(line) for line in (run.inputs["corpus"] / f"{trait}.jsonl").open()]
    direction = sum(row["chosen"] - row["rejected"] for row in rows) / len(rows)
    (run.out / "adapter.json").write_text(json.dumps([direction, run.seed]))

def directions(folder):
    files = Path(folder).glob("*/adapter.json")
    return {path.parent.name: json.loads(path.read_text())[0] for path in files}

def decompose(run):
    found = directions(run.inputs["adapters"])
    separation = (found["warm"] + found["kind"] - found["cold"] - found["cruel"]) / 10
    run.log(separation=separation, separation_p=0.01 if separation > 0.2 else 0.5)
    run.log(bipolarity_p=0.03 if found["warm"] == 0 else 0.5)

def twins(run):
    real, again = (directions(run.settings[name]) for name in ("first", "second"))
    run.log(matched=sum(real[trait] == again[trait] for trait in real))
"""

ZOO = """
name: zoo
function: work.py:decompose
inputs: {corpus: corpus}
needs: adapters
seeds: [0]
steps:
  adapters: {function: "work.py:fit", per: run, each: {trait: "{corpus}/*.jsonl"}, needs: corpus}
  floor:
    function: work.py:twins
    set: {first: "{adapters.real.0}", second: "{adapters.again.1}"}
arms:
  real: {}
  shuffled: {set: {corpus: shuffled}, role: null}
  permuted: {set: {corpus: permuted}, role: null}
  again: {role: noise-floor, seeds: [1]}
stop:
  reproduced: null.separation >= 0.2 and null.separation_p < 0.05
endpoints:
  structured: {test: threshold, that: real.separation >= 0.2 and real.separation_p < 0.05}
  replicates: {test: threshold, that: floor.matched == 4}
"""

EXECUTOR_WORK = """
import json

FITS = {"tied": 0.93, "untied": 0.94, "gold": 0.99, "retained": 0.97}

def parse(run):
    run.log(exact=0.9995)

def fit(run):
    cell = run.settings["cell"]
    (run.out / "model.json").write_text(json.dumps(FITS[cell]))
    run.log(parameters=200 if cell == "untied" else 100)

def score(run):
    answer = json.loads((run.inputs["run"] / "model.json").read_text())
    answer = {"none": answer, "moves": 0.35, "query": 0.33, "gold": answer + 0.02}[run.settings["change"]]
    run.log(answer=answer, state=answer, moves=answer, query=1, surface=answer, quartets=450, coverage=1)

def board(run):
    (run.out / "board.txt").write_text(run.inputs["fresh"].read_text())

def confirm(run):
    rows = (run.inputs["board"] / "board.txt").read_text().split()
    run.log(answer=json.loads((run.inputs["run"] / "model.json").read_text()) - len(rows) / 100)
"""

EXECUTOR = """
name: executor
function: work.py:fit
inputs:
  fresh:
    path: fresh.txt
    sealed: true
    until: [solvable, ceiling, learned, surfaces, interface, uses_moves, uses_query, covered, tying, small]
settings: {cell: tied, change: none}
needs: compiler
evaluate: {function: "work.py:score", needs: [run, change]}
seeds: [7]
steps:
  compiler: {function: "work.py:parse"}
  board: {function: "work.py:board", needs: fresh}
  confirm: {function: "work.py:confirm", per: run, arms: [tied], needs: [run, board]}
arms:
  tied: {}
  untied: {set: {cell: untied}}
  gold: {set: {cell: gold}}
  retained: {set: {cell: retained}}
  no_moves: {rescore: tied, set: {change: moves}}
  no_query: {rescore: tied, set: {change: query}}
  regold: {rescore: tied, set: {change: gold}}
gates:
  parses: compiler.exact > 0.999
endpoints:
  solvable: {test: threshold, that: retained.answer >= 0.95}
  ceiling: {test: threshold, that: gold.answer >= 0.98 and gold.state >= 0.98 and gold.moves >= 0.95}
  learned: {test: threshold, that: tied.answer >= 0.9 and tied.state >= 0.9 and tied.query >= 0.99}
  surfaces: {test: threshold, that: tied.surface >= 0.85 and tied.quartets >= 400}
  interface: {test: threshold, that: regold.answer - tied.answer <= 0.05}
  uses_moves: {test: threshold, that: no_moves.answer <= 0.45 and tied.answer - no_moves.answer >= 0.4}
  uses_query: {test: threshold, that: no_query.answer <= 0.45 and tied.answer - no_query.answer >= 0.4}
  covered: {test: threshold, that: "min(no_moves.coverage, no_query.coverage) >= 0.99"}
  tying: {test: threshold, that: untied.answer - tied.answer <= 0.02 and tied.parameters < untied.parameters}
  small: {test: threshold, that: untied.parameters < 1000}
  confirmed: {test: threshold, that: tied.confirm.answer >= 0.85}
decisions:
  - {when: ceiling and not learned, then: Return to the compiler.}
  - {when: not ceiling and not learned, then: The updater is inadequate.}
  - {when: not (uses_moves and uses_query), then: Reject causal use of the packet.}
  - {when: not tying, then: Keep it as a baseline.}
  - {when: confirmed, then: Advance.}
  - {then: Do not advance.}
"""


def stated(lab, study, work):
    lab.write("study.yaml", study)
    lab.write("work.py", work)
    return lab


def outcomes(verdict):
    return {name: endpoint.passed for name, endpoint in verdict.endpoints.items()}


@pytest.fixture
def ladder(lab):
    for name in ("old", "code", "fiction"):
        lab.write(f"{name}.txt", name)
    return stated(lab, LADDER, LADDER_WORK)


@pytest.fixture
def zoo(lab):
    for trait, direction in {"warm": 1, "kind": 2, "cold": -1, "cruel": -2}.items():
        rows = [json.dumps({"prompt": n, "chosen": direction, "rejected": 0}) + "\n" for n in range(4)]
        lab.write(f"corpus/{trait}.jsonl", "".join(rows))
    shuffle_labels(lab.folder / "corpus", lab.folder / "shuffled", seed=0, swap=("chosen", "rejected"))
    derange(lab.folder / "corpus", lab.folder / "permuted", seed=0)
    return stated(lab, ZOO, ZOO_WORK)


@pytest.fixture
def executor(lab):
    lab.write("fresh.txt", "three fresh rows")
    return stated(lab, EXECUTOR, EXECUTOR_WORK)


def test_the_ladder_climbs_without_being_monotone_and_never_saturates(ladder):
    verdict = ladder.run()
    assert (verdict.verdict, verdict.runs.executed, verdict.steps.executed) == ("not-supported", 40, 8)
    assert outcomes(verdict) == {
        "climbs": True,
        "beats": True,
        "saturates": False,
        "transfers": None,
        "masks_from_seed_zero": True,
    }
    found = verdict.endpoints
    assert (found["climbs"].estimate, found["climbs"].p) == pytest.approx((0.4, 1 / 64))
    assert found["beats"].estimate == pytest.approx(-0.3, abs=0.02)
    assert found["saturates"].estimate == pytest.approx(0.5, abs=0.02)
    assert found["transfers"].estimate == pytest.approx(1)
    assert "not monotone" in (ladder.store / "report.md").read_text()


def test_a_mask_that_misses_its_reference_stops_the_ladder_before_any_run(ladder):
    ladder.edit("work.py", "error=1e-6", "error=0.5")
    verdict = ladder.run()
    assert (verdict.verdict, verdict.runs.executed) == ("void", 0)
    assert "`G2` failed" in messages(verdict)
    assert set(outcomes(verdict).values()) == {None}


def test_the_zoo_gathers_each_arms_adapters_and_its_noise_floor_is_no_null(zoo):
    verdict = zoo.run()
    assert (verdict.verdict, verdict.runs.executed) == ("supported", 4)
    assert verdict.endpoints["structured"].estimate == pytest.approx(0.6)
    assert verdict.endpoints["replicates"].estimate == 4
    assert json.loads((zoo.work("run/shuffled/0") / "out/metrics.json").read_text())["separation"] == 0
    assert "1 unexplained result among 2 p-values" in (zoo.store / "report.md").read_text()


def test_a_null_corpus_that_was_never_shuffled_voids_the_zoo(zoo):
    for path in (zoo.folder / "corpus").iterdir():
        zoo.write(f"shuffled/{path.name}", path.read_text())
    verdict = zoo.run()
    assert verdict.verdict == "void"
    assert "`shuffled` shows the effect: the stop rule `reproduced` holds" in messages(verdict)


def test_the_executor_fits_four_of_seven_arms_and_opens_its_board_last(executor):
    verdict = executor.run()
    assert (verdict.verdict, verdict.runs.executed) == ("supported", 4)
    assert list(outcomes(verdict).values()) == [True] * 11
    assert verdict.endpoints["interface"].estimate == pytest.approx(0.02)
    assert verdict.endpoints["confirmed"].estimate == pytest.approx(0.9)
    assert verdict.conclusion == "Advance."
    assert len(executor.journal("open")) == 1
    last = [entry["task"].split("/")[0] for entry in executor.journal("result")[-2:]]
    assert last == ["board", "confirm"]


def test_an_executor_that_needs_gold_packets_leaves_its_board_sealed(executor):
    executor.edit("work.py", '"tied": 0.93', '"tied": 0.5')
    verdict = executor.run()
    assert (verdict.verdict, verdict.conclusion) == ("not-supported", "Return to the compiler.")
    assert [outcomes(verdict)[name] for name in ("ceiling", "learned", "confirmed")] == [True, False, None]
    assert executor.journal("unseal") == executor.journal("open") == []
