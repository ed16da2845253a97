"""The rules on made-up observations, for shapes of study that would be slow to train."""

import itertools
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from nullarm.probe.observation import Observation
from nullarm.rules import Declared, Witnessed, judge

QUICK = settings(derandomize=True, deadline=None, max_examples=120)
SEEDS = (1, 2, 3)
USUAL = {
    "optimizer.type": "AdamW", "optimizer.lr": 0.1, "optimizer.betas": [0.9, 0.99], "optimizer.clip": None,
    "optimizer.steps": 10, "lora.rank": 4, "lora.scale": 2.0, "autocast": "off", "data": "rows",
}  # fmt: skip
CHANGES = {
    "optimizer.type": "SGD", "optimizer.lr": 0.5, "optimizer.betas": [0.5, 0.5], "optimizer.clip": 1.0,
    "optimizer.steps": 20, "lora.rank": 8, "lora.scale": 16.0, "autocast": "bfloat16", "data": "others",
    "init": "elsewhere",
}  # fmt: skip


def run(arm, seed, facts=None, *, weights=None, health=None, **fields):
    facts = USUAL | {"init": f"init{seed}", "order": f"order{seed}"} | (facts or {})
    seen = Observation(facts, weights=weights or f"{arm}/{seed}", health=health or {})
    return Witnessed(arm, seed, seen, **fields)


def arms(*names, **declared):
    return [Declared(name, SEEDS, **declared.get(name, {})) for name in names]


def said(*args, **options):
    return [f"{problem.rule}: {problem.message}" for problem in judge(*args, **options).problems]


changes = st.sets(st.sampled_from(sorted(CHANGES)), max_size=3).map(
    lambda names: {n: CHANGES[n] for n in names}
)


@st.composite
def studies(draw):
    declared, runs = [], []
    for name in "abc":
        facts = draw(changes)
        kept = {fact: value for fact, value in facts.items() if draw(st.integers(0, 5))}
        declared.append(Declared(name, SEEDS, varies=sorted(kept)))
        values = draw(
            st.fixed_dictionaries({"lr": st.just((USUAL | facts)["optimizer.lr"]), "way": st.booleans()})
        )
        twin = draw(st.sampled_from([name, "a"]))
        runs += [run(name, seed, facts, weights=f"{twin}/{seed}", settings=values) for seed in SEEDS]
    return declared, runs


@QUICK
@given(studies(), st.randoms(use_true_random=False))
def test_part_of_a_study_raises_no_rule_that_the_whole_does_not_and_order_is_nothing(study, random):
    declared, runs = study
    whole = judge(declared, runs)
    shuffled = random.sample(runs, len(runs))
    assert judge(declared, shuffled) == whole
    for count in range(len(runs)):
        rules = {problem.rule for problem in judge(declared, shuffled[:count]).problems}
        assert rules <= {problem.rule for problem in whole.problems}


@QUICK
@given(changes.filter(bool))
def test_every_difference_is_refused_until_the_printed_lines_are_added(facts):
    runs = [run("a", seed) for seed in SEEDS]
    runs += [run("b", seed, facts | ({"init": f"x{seed}"} if "init" in facts else {})) for seed in SEEDS]
    findings = judge(arms("a", "b"), runs)
    text = " ".join(problem.message for problem in findings.problems)
    assert all(f"`{fact}`" in text for fact in facts)
    assert {row.fact for row in findings.differences if not row.declared} == facts.keys()
    lines = YAML(typ="safe", pure=True).load("\n".join(findings.lines["b"]))
    assert said(arms("a", "b", b=lines), runs) == []
    assert said(arms("a", "b"), runs, accept=[fact.partition(".")[0] for fact in facts]) == []


def test_one_fault_on_many_seeds_is_one_message_with_both_values_and_the_line():
    runs = [
        run(arm, seed, {"lora.scale": scale}) for arm, scale in (("a", 2.0), ("b", 16.0)) for seed in SEEDS
    ]
    (message,) = said(arms("a", "b"), runs)
    for words in ("`lora.scale` is 2 in `a` and 16 in `b`", "seeds 1, 2, 3", "`expect: {lora.scale: 16}`"):
        assert words in message


def test_one_odd_cell_is_found_in_a_large_grid():
    cells = list(itertools.product(range(1, 16), range(1, 11)))
    declared = arms(*(f"{rate}/{way}" for rate, way in cells))

    def grid(odd):
        return [
            run(f"{rate}/{way}", seed, facts, settings={"lr": rate, "way": way})
            for rate, way in cells
            for facts in [
                {"optimizer.lr": rate, "optimizer.clip": way / 7} | (odd if (rate, way) == (9, 4) else {})
            ]
            for seed in SEEDS
        ]

    assert said(declared, grid({})) == []
    found = said(declared, grid({"autocast": "bfloat16"}))
    assert found and all("`9/4`" in message for message in found)


def test_a_setting_stands_for_a_detail_only_where_it_is_the_whole_treatment():
    clipped = {"optimizer.clip": 0.5}
    control = run("a", 1, settings={"lr": 0.1, "way": "x"})
    assert said(arms("a", "b"), [control, run("b", 1, clipped, settings={"lr": 0.1, "way": "y"})]) == []
    both = run("b", 1, clipped | {"optimizer.lr": 0.5}, settings={"lr": 0.5, "way": "y"})
    assert "`optimizer.clip`" in said(arms("a", "b"), [control, both])[0]
    scaled = run("b", 1, {"lora.scale": 16.0}, settings={"lr": 0.1, "way": "y"})
    assert "`lora.scale`" in said(arms("a", "b"), [control, scaled])[0]


def test_alpha_declares_the_scale_but_not_another_formula():
    def pair(scale):
        return [
            run(arm, 1, {"lora.rank": rank, "lora.alpha": alpha, "lora.scale": each}, settings=values)
            for arm, rank, alpha, each in (("a", 4, 8, 2.0), ("b", 64, 256, scale))
            for values in [{"rank": rank, "alpha": alpha}]
        ]

    assert said(arms("a", "b"), pair(4.0)) == []
    assert "`lora.scale`" in said(arms("a", "b"), pair(32.0))[0]


def test_a_noise_floor_is_compared_on_what_a_seed_does_not_draw():
    declared = [Declared("a", [1]), Declared("floor", [9])]
    assert said(declared, [run("a", 1), run("floor", 9)]) == []
    assert "`lora.scale`" in said(declared, [run("a", 1), run("floor", 9, {"lora.scale": 16.0})])[0]


def test_a_context_arm_answers_only_to_itself():
    declared = arms("a", "b", b={"compared": False})
    assert said(declared, [run("a", 1), run("b", 1, CHANGES)]) == []
    assert "at seed 2" in said(declared, [run("b", 1), run("b", 2, {"optimizer.lr": 0.5})])[0]


def test_parts_meet_their_like_and_an_expectation_waits_for_the_run_itself():
    declared = arms("a", "b", a={"expect": {"lora.scale": 2, "own": 1}})
    parts = [run(arm, 1, {"data": item}, part=f"adapters/{item}") for arm in "ab" for item in "xy"]
    assert said(declared, parts) == []
    gathering = Witnessed("a", 1, Observation(unobserved={"training": "nothing"}))
    findings = judge(declared, [*parts, gathering])
    assert ["`own`" in problem.message for problem in findings.problems] == [True]
    assert findings.unobserved == {}
    parts[-1] = run("b", 1, {"data": "x"}, part="adapters/y")
    assert "`b` (adapters/y)" in said(declared, parts)[0]


def test_a_misspelt_name_gets_the_nearest_and_an_alias_will_do():
    runs = [run("a", 1)]
    assert "Did you mean `lora.scale`?" in said(arms("a", a={"expect": {"lora.scal": 2}}), runs)[0]
    assert "Did you mean `data`?" in said(arms("a", a={"varies": ["dataa"]}), runs)[0]
    assert said(arms("a", a={"expect": {"lr": 0.1}, "varies": ["steps", "loss"]}), runs) == []


def test_what_was_not_observed_is_listed_and_never_passes():
    blind = Witnessed("a", 1, Observation(unobserved={"training": "it is not Python"}), settings={"lr": 1})
    assert judge(arms("a"), [blind]).unobserved == {"training": "it is not Python"}
    assert said(arms("a"), [blind]) == []
    assert judge(arms("a", "b"), [blind, run("b", 1)]).unobserved == {"training": "in `a`, it is not Python"}
    assert judge(arms("a", "b", a={"compared": False}), [blind, run("b", 1)]).unobserved == {}
    assert "not observed: it is not Python" in said(arms("a", a={"expect": {"optimizer.lr": 1}}), [blind])[0]


def test_what_pre_emption_hid_is_listed_and_raises_no_alarm():
    expecting, part = arms("a", a={"expect": {"optimizer.lr": 1}}), run("a", 1)
    del part.observation.facts["optimizer.lr"]
    part.observation.unobserved["optimizer.lr"] = "pre-empted"
    assert "not observed" in said(expecting, [part])[0]
    part.observation.trace["resumed"] = True
    findings = judge(expecting, [part])
    assert (findings.problems, findings.unobserved) == ([], {"optimizer.lr": "pre-empted"})


def test_an_input_declares_what_it_could_hold():
    def pair(holds, facts):
        runs = [run("a", 1, inputs={"x": "1"}), run("b", 1, facts, inputs={"x": "2"})]
        for each in runs:
            each.observation.trace["inputs"] = {"x": {"suffix": "", "holds": holds}}
            each.observation.opened.append("x")
        return said(arms("a", "b"), runs)

    assert pair(["data"], {"data": "others", "order": "other"}) == pair(["init"], {"init": "other"}) == []
    assert "`init`" in pair(["data"], {"data": "others", "init": "other"})[0]
    assert "`data`" in pair(["init"], {"data": "others", "init": "other"})[0]


def test_other_data_that_never_arrives_is_refused_unless_every_arm_varies_it():
    same = {"data.targets": "labels"}
    runs = [run("a", 1, same), run("b", 1, same | {"optimizer.lr": 0.5})]
    faster = {"expect": {"optimizer.lr": 0.5}, "varies": ["data"]}
    assert "very same batches" in said(arms("a", "b", b=faster), runs)[0]
    assert said(arms("a", "b", a={"varies": ["data"]}, b=faster), runs) == []


def test_a_trainers_argument_stands_in_for_a_schedule_that_a_stopped_run_cannot_show():
    runs = [run("a", 1, {"trainer.warmup_steps": 0}), run("b", 1, {"trainer.warmup_steps": 5})]
    assert "`trainer.warmup_steps`" in said(arms("a", "b"), runs)[0]
    assert said(arms("a", "b", b={"varies": ["schedule"]}), runs) == []


def test_timings_and_echoes_do_not_make_a_setting_effective():
    def study(**extra):
        return [
            run(
                arm,
                seed,
                weights=str(seed),
                settings={"way": arm},
                metrics=metrics,
                outputs=outputs | extra.get(arm, {}),
            )
            for arm in "ab"
            for seed in SEEDS
            for metrics, outputs in [({"loss": seed, "train_runtime": ord(arm)}, {"config.json": arm})]
        ]

    assert "had no effect" in said(arms("a", "b"), study())[0]
    assert said(arms("a", "b"), study()[:-1]) == said(arms("a", "b"), study(), accept=["way"]) == []
    assert said(arms("a", "b"), study(b={"samples.jsonl": "other"})) == []


def test_without_weights_a_tie_is_not_a_seed_that_does_nothing():
    def study(*losses):
        return [
            Witnessed("a", s, Observation(), metrics={"loss": loss})
            for s, loss in zip(SEEDS, losses, strict=True)
        ]

    assert said(arms("a"), study(1, 1, 2)) == []
    assert "same run twice" in said(arms("a"), study(1, 1, 1))[0]


def test_divergence_is_an_alarm_unless_it_was_registered():
    blown = run("b", 1, {"optimizer.steps": 3}, health={"nonfinite_loss": 3})
    runs = [run("a", 1), blown, replace(run("a", 2), metrics={"loss": float("inf")})]
    assert [message.split(":")[0] for message in said(arms("a", "b"), runs)] == ["healthy", "healthy"]
    findings = judge(arms("a", "b"), runs, divergence=True)
    assert (findings.problems, findings.diverged) == ([], [("a", 2), ("b", 1)])
