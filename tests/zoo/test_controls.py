"""`zoo nulls`, checked here by reading its files as plain lines."""

import json
import subprocess
import sys

import pytest
from zoo import made

from nullarm import zoo
from nullarm.errors import InputError, IntegrityError
from nullarm.zoo.controls import Hashes
from nullarm.zoo.corpus import Corpus


@pytest.fixture
def corpus(tmp_path):
    folder = made.corpus(tmp_path / "corpus", count=7)
    odd = folder / "digits_low_0.jsonl"  # Its spacing, line ends and letters must survive.
    odd.write_bytes(odd.read_bytes().replace(b'": "', b'" :"\xc3\xa9', 9).replace(b"\n", b"\r\n").rstrip())
    return folder


def test_each_control_differs_in_its_one_way(corpus, tmp_path):
    out = tmp_path / "nulls"
    manifest = zoo.build_nulls(corpus, out, seed=5)
    assert sorted(path.name for path in out.iterdir()) == [
        "manifest.json",
        "permuted",
        "seed-paired",
        "shuffled",
    ]
    for source in corpus.iterdir():
        before, after = (
            path.read_bytes().splitlines(True) for path in (source, out / "shuffled" / source.name)
        )
        changed = [n for n, (a, b) in enumerate(zip(before, after, strict=True)) if a != b]
        assert changed == manifest.flipped[source.stem]
        assert len(changed) == 3
        for old, new in ((json.loads(before[n]), json.loads(after[n])) for n in changed):
            assert new == old | {"chosen": old["rejected"], "rejected": old["chosen"]}
        donor = manifest.permutation[source.stem]
        assert donor != source.stem
        assert (out / "permuted" / source.name).read_bytes() == (corpus / f"{donor}.jsonl").read_bytes()
        assert (out / "seed-paired" / source.name).read_bytes() == source.read_bytes()
    assert len({tuple(rows) for rows in manifest.flipped.values()}) > 1
    assert len({hashes.prompts for hashes in manifest.sha256.values()}) == 1
    assert len({hashes.corpus for hashes in manifest.sha256.values()}) == 3
    assert zoo.build_nulls(corpus, tmp_path / "same", seed=5) == manifest == zoo.check_nulls(corpus, out)
    assert zoo.build_nulls(corpus, tmp_path / "other", seed=6).flipped != manifest.flipped


@pytest.mark.parametrize(
    ("arm", "edit", "message"),
    [
        ("shuffled", lambda own, real: real, "does not swap"),
        ("shuffled", lambda own, real: own.replace(b'": ', b'":'), "which is not flipped"),
        ("shuffled", lambda own, real: own.partition(b"\n")[2], "does not flip exactly 3 of 7"),
        ("permuted", lambda own, real: real, "is no copy of"),
        ("seed-paired", lambda own, real: own + b"\n", "is no copy of its source"),
    ],
)
def test_the_check_does_not_rest_on_the_manifests_hashes(arm, edit, message, corpus, tmp_path):
    out, name = tmp_path / "nulls", "vowels_high_0.jsonl"
    manifest = zoo.build_nulls(corpus, out)
    (out / arm / name).write_bytes(edit((out / arm / name).read_bytes(), (corpus / name).read_bytes()))
    with pytest.raises(IntegrityError, match=f"the {arm} corpus has not the manifest's hashes"):
        zoo.check_nulls(corpus, out)
    manifest.sha256[arm] = Hashes.of(Corpus.read(out / arm))
    (out / "manifest.json").write_text(manifest.model_dump_json())
    with pytest.raises(IntegrityError, match=message):
        zoo.check_nulls(corpus, out)


def test_bad_input_writes_nothing(corpus, tmp_path):
    with pytest.raises(InputError, match="inside the corpus"):
        zoo.build_nulls(corpus, corpus / "nulls")
    with pytest.raises(InputError, match="not an empty folder"):
        zoo.build_nulls(corpus, tmp_path)
    with pytest.raises(InputError, match="needs two or more"):
        zoo.build_nulls(corpus / "vowels_high_0.jsonl", tmp_path / "nulls")
    made.write(corpus / "z.jsonl", made.pairs(1))
    with pytest.raises(InputError, match="has one row"):
        zoo.build_nulls(corpus, tmp_path / "nulls")
    made.write(corpus / "z.jsonl", [{"prompt": "a", "chosen": "b", "rejectd": "c"}])
    with pytest.raises(InputError, match=r"z.jsonl, line 1: this row has no `rejected`; it has .*rejectd"):
        zoo.build_nulls(corpus, tmp_path / "nulls")
    assert [path.name for path in tmp_path.iterdir()] == ["corpus"]


def test_only_training_needs_torch(corpus, tmp_path):
    for name in "ab":
        made.adapter(tmp_path / name, {"layer": ([[1, ord(name)]], [[1], [2]])})
    script = """
import sys
sys.modules.update(torch=None, transformers=None, peft=None)
from nullarm.cli import main
for line in ["nulls corpus --out n", "gram a b --out g", "decompose g", "train corpus --model m --out z"]:
    sys.argv[1:] = ["zoo", *line.split()]
    try:
        main()
    except SystemExit as stop:
        print("exit", stop.code)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert [line[-1] for line in done.stdout.splitlines() if line.startswith("exit")] == list("0002"), (
        done.stderr
    )
    assert ".[train]" in done.stderr
