import json

from hypothesis import given
from hypothesis import strategies as st

from nullarm.study import template
from nullarm.study.load import parse
from nullarm.study.plan import Listing, Plan
from nullarm.study.source import Source


def plan(study):
    source = Source(study if isinstance(study, str) else json.dumps(study, ensure_ascii=False), "study.yaml")
    return Plan(parse(source), source, Listing())


def shown(values):
    return template.resolve(values, "<{}>".format)


def test_scalars_are_yaml_1_2():
    found = plan("""
        name: s
        command: go {a} {b} {c} {d} {e} {f}
        settings: {a: 2e-4, b: no, c: true, d: 2027-01-02, e: [1, x], f: 010}
        seeds: [1]
        arms: [only]
    """)
    assert found.tasks[0].argv == ["go", "0.0002", "no", "true", "2027-01-02", '[1,"x"]', "10"]


def test_anchors_and_merges():
    found = plan("""
        name: s
        command: go {a} {b}
        seeds: [1]
        arms:
          one: {set: &base {a: 1, b: 2}}
          two: {set: {<<: *base, b: 3}}
    """)
    assert [task.argv for task in found.tasks] == [["go", "1", "2"], ["go", "1", "3"]]


def test_braces_that_are_not_placeholders_stay():
    command = """sh -c 'echo ${HOME} {{seed}} {"a": {"b": {seed}}}' {prompt}"""
    study = {
        "name": "s",
        "command": command,
        "settings": {"prompt": "Q: {question}"},
        "seeds": [7],
        "arms": ["a"],
    }
    assert plan(study).tasks[0].argv[2:] == ['echo ${HOME} {seed} {"a": {"b": 7}}', "Q: {question}"]


def test_grids_multiply_and_listed_arms_stay():
    found = plan("""
        name: s
        command: go {lr} {rank}
        settings: {lr: 1, rank: 2}
        seeds: [1]
        grid: {lr: [0.1, 0.2], rank: [4, 8]}
        arms: {base: {}, wide: {set: {rank: 64}, grid: {lr: [0.5]}}}
    """)
    assert {task.arm: task.argv[1:] for task in found.tasks} == {
        "base": ["1", "2"],
        "wide_lr=0.5": ["0.5", "64"],
        "lr=0.1_rank=4": ["0.1", "4"],
        "lr=0.1_rank=8": ["0.1", "8"],
        "lr=0.2_rank=4": ["0.2", "4"],
        "lr=0.2_rank=8": ["0.2", "8"],
    }


def test_an_expectation_can_follow_a_grid_and_a_setting_can_be_called_arm():
    found = plan("""
        name: s
        command: go {arm}
        seeds: [1]
        grid: {arm: [4, 8]}
        expect: {lora.rank: "{arm}"}
    """)
    assert [task.argv[1] for task in found.tasks] == ["4", "8"]
    assert [arm.expect for arm in found.arms.values()] == [{"lora.rank": 4}, {"lora.rank": 8}]


def test_a_step_is_matched_picked_or_gathered():
    found = plan("""
        name: s
        command: go {mask} {part} {mask.b}
        settings: {kind: a}
        seeds: [1, 2]
        arms: {x: {}, y: {set: {kind: null}}}
        steps:
          mask: {each: {kind: [a, b]}, command: "make {kind}"}
          part: {per: run, each: {piece: [p, q]}, command: "make {piece}"}
          last: {command: "sum {runs} {part.y.q}"}
    """)

    def needs(name):
        task = next(task for task in found.tasks if task.id == name)
        return {
            handle: {sub: other.id for sub, other in tasks.items()} for handle, tasks in task.needs.items()
        }

    assert needs("run/x/2") == {
        "mask": {"": "mask/a"},
        "part": {"p": "part/x/2/p", "q": "part/x/2/q"},
        "mask.b": {"": "mask/b"},
    }
    assert "mask" not in needs("run/y/1")
    assert needs("last")["runs"] == {f"{arm}/{seed}": f"run/{arm}/{seed}" for arm in "xy" for seed in (1, 2)}
    assert needs("last")["part.y.q"] == {"1": "part/y/1/q", "2": "part/y/2/q"}


@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"], exclude_characters="{}")))
def test_a_value_is_always_one_argument(value):
    study = {"name": "s", "command": "go --x={v} {v}", "settings": {"v": value}, "seeds": [1], "arms": ["a"]}
    assert plan(study).tasks[0].argv == ["go", f"--x={value}", value]


@st.composite
def studies(draw):
    steps = {}
    for index in range(draw(st.integers(0, 5))):
        needs = draw(st.lists(st.sampled_from(sorted(steps)), unique=True)) if steps else []
        each = {f"i{index}": list(range(draw(st.integers(1, 3))))} if draw(st.booleans()) else {}
        per = draw(st.sampled_from(["study", "seed", "run"]))
        steps[f"s{index}"] = {"command": "go", "needs": needs, "each": each, "per": per}
    return {
        "name": "s",
        "command": "go {seed}",
        "needs": draw(st.lists(st.sampled_from(sorted(steps)), unique=True)) if steps else [],
        "seeds": draw(st.lists(st.integers(0, 99), min_size=1, max_size=4, unique=True)),
        "arms": draw(st.lists(st.sampled_from("abcd"), min_size=1, unique=True)),
        "steps": dict(draw(st.permutations(sorted(steps.items())))),
    }


@given(studies())
def test_every_task_is_planned_once_and_after_its_needs(study):
    tasks = plan(study).tasks
    scopes = {"study": 1, "seed": len(study["seeds"]), "run": len(study["seeds"]) * len(study["arms"])}
    steps = sum(scopes[s["per"]] * max([1, *map(len, s["each"].values())]) for s in study["steps"].values())
    assert len({task.id for task in tasks}) == len(tasks) == scopes["run"] + steps
    for turn, task in enumerate(tasks):
        for other in task.upstream:
            assert other in tasks[:turn]
            assert all(task.position.get(axis, value) == value for axis, value in other.position.items())


@given(studies())
def test_an_added_seed_changes_no_run(study):
    def runs(found):
        return {t.id: (shown(t.argv), t.replicate, sorted(t.needs)) for t in found.tasks if t.step == "run"}

    assert runs(plan(study)).items() <= runs(plan(study | {"seeds": [100, *study["seeds"]]})).items()
