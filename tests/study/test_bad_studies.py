"""Each mistake is refused with its place and its remedy, and nothing is stored."""

import pytest

import nullarm
from nullarm.errors import InputError

BOMB = "settings:\n  a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"  a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12)
)

EDITS = [
    ("seeds:", "sedes:", ["study.yaml:4", "Did you mean `seeds`"]),
    ("{set:", "{sett:", ["study.yaml:7", "arms.treated.sett", "Did you mean `set`"]),
    ("better: lower", "beter: lower", ["study.yaml:9", "Did you mean `better`"]),
    (", better: lower", "", ["study.yaml:9", "`better` is missing"]),
    ("test: t,", "test: sing,", ["study.yaml:9", "Did you mean `sign`"]),
    ("against: control", "against: contrl", ["study.yaml:9", "wins.against", "Did you mean `control`"]),
    ("against: control", "against: treated", ["study.yaml:9", "compared with itself"]),
    ("  control: {}", "  control: {}\n  control: {}", ["study.yaml:7", "duplicate key", "line 6"]),
    ("[1, 2]", "[1, 1]", ["study.yaml:4", "1 is listed twice"]),
    ("[1, 2]", "6", ["study.yaml:4", "a list"]),
    ("[1, 2]", "[1, 2.5]", ["study.yaml:4", "integer"]),
    ("[1, 2]", '["1", 2]', ["study.yaml:4", "a whole number, with no quotes"]),
    ("name: shifted", "name:", ["study.yaml:1", "has no value"]),
    ("name: shifted", "name: shif\u200bted", ["study.yaml:1", "holds U+200B"]),
    ("[1, 2]", "[1, 2", ["study.yaml:", "not valid YAML"]),
    ("{shift} {out}", "{shfit} {out}", ["study.yaml:2", "Did you mean `shift`"]),
    ("{out}", "{out} > log", ["study.yaml:2", "needs a shell"]),
    ("python train.py", "A=1 python train.py", ["study.yaml:2", "under `env`"]),
    ("python train.py", "python trian.py", ["study.yaml:2", "Did you mean `train.py`"]),
    ("python train.py", "pithon train.py", ["study.yaml:2", "`pithon` is not a program"]),
    ("{out}", "'{out}", ["study.yaml:2", "quotation"]),
    ("{shift: 0.0}", "{shift: 0.0, depth: 3}", ["study.yaml:3", "no run uses the setting `depth`"]),
    ("{shift: 0.5}", "{shfit: 0.5}", ["study.yaml:7", "Did you mean `shift`"]),
    ("{shift: 0.0}", "{shift: 0.0, seed: 3}", ["study.yaml:3", "nullarm itself fills in `seed`"]),
    ("{shift: 0.0}", '{shift: "{shift}"}', ["study.yaml:3", "in terms of itself"]),
    ("{shift: 0.0}", "{shift: .nan}", ["study.yaml:3", "finite"]),
    ("{shift: 0.0}", "{shift: !!python/name:os.system x}", ["study.yaml:3", "not supported"]),
    ("settings: {shift: 0.0}\n", BOMB, ["aliases expand past the limit"]),
    ("{shift: 0.0}", "&loop {shift: *loop}", ["nested more than"]),
    ("{shift: 0.0}", "{shift: " + "[" * 3000 + "]" * 3000 + "}", ["nested more than"]),
    ("  control: {}", "  control: {seeds: [1, 3]}", ["study.yaml:9", "only one has seed 2, 3"]),
    ("  control: {}", "  control: {role: context}", ["study.yaml:9", "context only"]),
    ("name: shifted", "name: shifted\nfunction: train.py:main", ["not both"]),
    ("command: python train.py {seed} {shift} {out}", "function: train.py:main", ["train.py has no `main`"]),
    ("command: python train.py {seed} {shift} {out}\n", "", ["`command`, `function` and `results`"]),
]

ADDITIONS = [
    ("inputs: {train: data/train.jsonl}", ["study.yaml:10", "no file or folder", "train.jsonl"]),
    ("inputs: {train: {path: train.py, until: wins}}", ["study.yaml:10", "`sealed: true`"]),
    ("gates: {g: contrl.loss < 4}", ["study.yaml:10", "Did you mean `control`"]),
    ("gates: {g: control.loss}", ["study.yaml:10", "compare `control.loss`"]),
    ("gates: {g: control.loss + 1}", ["study.yaml:10", "not a condition"]),
    ("gates: {g: control < 4}", ["study.yaml:10", "names no metric"]),
    ("gates: {g: 1 < 2}", ["study.yaml:10", "reads no result"]),
    ("gates: {g: control.loss <}", ["study.yaml:10", "cannot be read"]),
    ("gates: {g: meen(control.loss) < 4}", ["study.yaml:10", "Did you mean `mean`"]),
    ("gates: {g: \"__import__('os').getcwd() == control.loss\"}", ["study.yaml:10", "only numbers"]),
    ("gates: {g: h, h: g}", ["study.yaml:10", "depends on itself"]),
    ("gates: {g: " + "-" * 500 + "control.loss < 4}", ["study.yaml:10", "nested"]),
    ("alpha: 5", ["study.yaml:10", "less than 0.5"]),
    ("stop: {s: null.loss < 1}", ["study.yaml:10", "`role: null`"]),
    ('steps: {a: {command: "echo {b}"}, b: {command: "echo {a}"}}', ["waits for itself"]),
    ("grid: {" + ", ".join(f"k{i}: [1, 2, 3, 4]" for i in range(20)) + "}", ["more than 10,000 arms"]),
]


def refused(lab, expected):
    with pytest.raises(InputError) as caught:
        lab.run()
    for words in expected:
        assert words in str(caught.value)
    assert not lab.store.exists()
    assert not lab.calls()


@pytest.mark.parametrize(("old", "new", "expected"), EDITS, ids=[edit[2][-1] for edit in EDITS])
def test_a_bad_line(lab, old, new, expected):
    lab.edit("study.yaml", old, new)
    refused(lab, expected)


@pytest.mark.parametrize(("line", "expected"), ADDITIONS, ids=[each[1][-1] for each in ADDITIONS])
def test_a_bad_addition(lab, line, expected):
    lab.add(line)
    refused(lab, expected)


@pytest.mark.parametrize(
    ("data", "expected"),
    [(b"", "a mapping"), (b"- a\n", "a mapping"), (b"name: caf\xe9\n", "UTF-8"), (b"#" * 2_000_000, "limit")],
    ids=["empty", "list", "latin-1", "huge"],
)
def test_a_file_that_is_no_study(lab, data, expected):
    lab.study.write_bytes(data)
    refused(lab, [expected])


def test_a_missing_study(lab):
    lab.study.unlink()
    refused(lab, ["no study", "nullarm init"])


def test_a_name_may_hold_joiners(lab):
    name = "نیم\u200cفاصله 👩\u200d🔬"
    lab.edit("study.yaml", "name: shifted", f"name: {name}")
    assert nullarm.register_study(lab.study).name == name
