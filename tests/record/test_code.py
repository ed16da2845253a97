import pytest

from nullarm.record import meaning
from nullarm.record.addresses import address_of
from nullarm.record.code import Code
from nullarm.record.files import Hasher
from nullarm.run import warm


def closure(lab, mention):
    return [address_of(path, lab.folder) for path in Code(lab.folder).closure(mention)]


def test_local_imports_are_followed_and_libraries_are_not(lab):
    lab.write(
        "train.py", "import json, numpy, nullarm\nfrom pkg import a\ndef f():\n    import space.deep.late"
    )
    for name in ("pkg/__init__.py", "pkg/b.py", "pkg/unused.py", "space/deep/late.py", "top.py"):
        lab.write(name, "")
    lab.write("pkg/a.py", "from . import b\nimport top")
    expected = ["pkg/__init__.py", "pkg/a.py", "pkg/b.py", "space/deep/late.py", "top.py", "train.py"]
    assert closure(lab, "train.py") == expected
    assert closure(lab, "-m pkg.a") == ["pkg/__init__.py", "pkg/a.py", "pkg/b.py", "top.py"]


def test_a_shell_wrapper_leads_to_its_script(lab):
    lab.write(
        "bin/go.sh", '#!/bin/sh\n# python old.py\nexec python "$(dirname "$0")/inner.py" -c conf.yaml "$@"'
    )
    for name in ("bin/inner.py", "old.py", "conf.yaml"):
        lab.write(name, "")
    assert closure(lab, "bin/go.sh") == ["bin/go.sh", "bin/inner.py", "conf.yaml"]


def test_a_method_is_code_and_the_engine_is_not(lab):
    found = closure(lab, "-m nullarm.protect.steps")
    assert {address.partition("/")[0] for address in found} == {"nullarm:protect", "nullarm:lm"}


@pytest.mark.parametrize(
    ("name", "first", "second", "same"),
    [
        ("a.py", "x = f(1, 'a')", '"""Doc."""\n# Why.\nx = f(\n    1,\n    "a",\n)\r\n', True),
        ("a.py", "x = 1", "x = 1.0", False),
        ("a.py", "x = 0", "x = False", False),
        ("a.py", "x = [None, 1]", "x = [1, None]", False),
        ("a.py", "if a:\n  b()\nc()", "if a:\n  b()\n  c()", False),
        ("a.py", '"""--lr=1"""\nimport docopt', '"""--lr=2"""\nimport docopt', False),
        ("a.yaml", "lr: 1", "# Why.\nlr:   1  # So.\n", True),
        ("a.yaml", "lr: 1", "lr: '1'", False),
        ("a.yaml", "p: |\n  # one", "p: |\n  # two", False),
        ("a.json", '{"a":1}', '{\n "a": 1\n}', True),
        ("a.sh", "go 1", "# Why.\n\ngo 1", True),
        ("a.jsonl", '{"a":1}', '{"a": 1}', False),
    ],
)
def test_only_meaning_counts(lab, name, first, second, same):
    digests = {meaning.digest(lab.write(name, text), Hasher(), exact=False) for text in (first, second)}
    assert (len(digests) == 1) is same


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import os, torch\nfrom peft import LoraConfig\nimport wandb", ["torch", "peft.LoraConfig"]),
        ("import os, torch\nos.environ['A'] = '1'", ["torch"]),
        ("import os\nos.environ['HF_HOME'] = 'x'\nimport transformers", None),
        ("import os\ndef main(run):\n    os.environ.setdefault('A', '1')\n    import torch", None),
        ("import unsloth, torch", None),
    ],
)
def test_what_a_warm_worker_may_import(source, expected):
    assert warm.imports([meaning.parse_python(source.encode())]) == expected
