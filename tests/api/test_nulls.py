import json
from collections import Counter

import pytest
from typer.testing import CliRunner

from nullarm.api.nulls import Manifest, derange, manifest_path, shuffle_labels
from nullarm.cli.nulls import app
from nullarm.errors import InputError

SWAP = ("chosen", "rejected")


def pairs(n, tag=""):
    return [{"prompt": f"p{i}", "chosen": f"café {tag}{i}", "rejected": f"no\u2028{i}"} for i in range(n)]


def save(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def load(path):
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


@pytest.mark.parametrize("n", [2, 7, 10])
def test_a_swap_takes_exactly_half_and_leaves_the_rest_byte_identical(tmp_path, n):
    source, out = save(tmp_path / "in.jsonl", pairs(n)), tmp_path / "out.jsonl"
    manifest = shuffle_labels(source, out, seed=1, swap=SWAP)
    lines = zip(source.read_bytes().splitlines(), out.read_bytes().splitlines(), strict=True)
    changed = [i for i, (old, new) in enumerate(lines) if old != new]
    assert changed == manifest.files["in.jsonl"].swapped
    assert len(changed) == n // 2
    for i in changed:
        assert load(out)[i] == {"prompt": f"p{i}", "chosen": f"no\u2028{i}", "rejected": f"café {i}"}
    assert Manifest.model_validate_json(manifest_path(out).read_text()) == manifest


def test_only_the_values_move_however_the_file_was_saved(tmp_path):
    row = '{ "Chosen" :1.50,"x":{"chosen":"}"},\t"rejected": [ "\\u00e9" ]}'
    flipped = '{ "Chosen" :[ "\\u00e9" ],"x":{"chosen":"}"},\t"rejected": 1.50}'
    layout = "\ufeff{}\r\n\r\n  {}"
    (tmp_path / "in.jsonl").write_bytes(layout.format(row, row).encode())
    shuffle_labels(tmp_path / "in.jsonl", tmp_path / "out.jsonl", seed=0, swap=SWAP)
    written = (tmp_path / "out.jsonl").read_bytes().decode()
    assert written in (layout.format(row, flipped), layout.format(flipped, row))


def test_a_permuted_label_keeps_its_counts_and_follows_the_seed(tmp_path):
    rows = [{"id": i, "meta": {"label": i % 3}} for i in range(30)]
    source = save(tmp_path / "in.jsonl", rows)
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        moves = shuffle_labels(source, tmp_path / name, seed=seed, field="meta.label").files["in.jsonl"]
        assert load(tmp_path / name) == [
            {"id": i, "meta": rows[j]["meta"]} for i, j in enumerate(moves.donors)
        ]
        assert sorted(moves.donors) == list(range(30))
    assert load(tmp_path / "a") == load(tmp_path / "b") != load(tmp_path / "c")


@pytest.mark.parametrize(
    ("labels", "coverage"), [("ab", 1), ("abcdefg", 1), ("ab" * 200, 1), ("abc" * 99, 1), ("aaaaaaaabc", 0.4)]
)
def test_a_derangement_changes_every_value_that_it_can(tmp_path, labels, coverage):
    source = save(tmp_path / "in.jsonl", [{"y": label} for label in labels])
    manifest = derange(source, tmp_path / "out.jsonl", seed=0, field="y")
    new = [row["y"] for row in load(tmp_path / "out.jsonl")]
    assert Counter(new) == Counter(labels)
    assert (
        sum(a != b for a, b in zip(labels, new, strict=True)) / len(labels) == manifest.coverage == coverage
    )


def test_a_folder_of_files(tmp_path):
    for name, tag in zip("abcd", "xxyz", strict=True):
        save(tmp_path / "corpus" / f"{name}.jsonl", pairs(20, tag))
    (tmp_path / "corpus" / "README.md").write_text("No data.")
    (tmp_path / "permuted").mkdir()
    manifest = derange(tmp_path / "corpus", tmp_path / "permuted", seed=0)
    assert sorted(path.name for path in (tmp_path / "permuted").iterdir()) == list(manifest.files)
    for name, moves in manifest.files.items():
        copy = (tmp_path / "permuted" / name).read_bytes()
        assert (
            (tmp_path / "corpus" / name).read_bytes()
            != copy
            == (tmp_path / "corpus" / moves.donor).read_bytes()
        )
    manifest = shuffle_labels(
        tmp_path / "corpus", tmp_path / "flipped", seed=0, swap=SWAP, write_manifest=False
    )
    assert len({tuple(moves.swapped) for moves in manifest.files.values()}) == 4
    assert not manifest_path(tmp_path / "flipped").exists()


@pytest.mark.parametrize("taken", ["in.jsonl", "out.jsonl", "out.jsonl.manifest.json"])
def test_nothing_is_overwritten(tmp_path, taken):
    source = save(tmp_path / "in.jsonl", pairs(4))
    before = save(tmp_path / taken, pairs(3)).read_bytes()
    with pytest.raises(InputError, match=r"never overwritten|would change the source"):
        shuffle_labels(source, tmp_path / taken.removesuffix(".manifest.json"), seed=0, swap=SWAP)
    assert (tmp_path / taken).read_bytes() == before


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (pairs(2), {}, "either two fields"),
        (pairs(2), {"field": "chosn"}, "line 1.*Did you mean `chosen`"),
        ([*pairs(2), {"chosen": 1}], {"swap": SWAP}, "line 3.*no field `rejected`"),
        (pairs(2), {"swap": ("chosen", "chosen")}, "two separate fields"),
        (pairs(1), {"swap": SWAP}, "one row"),
        ([{"y": 1}, {"y": 1.0}], {"field": "y"}, "same value in every row"),
        ([], {"field": "y"}, "no rows"),
        (["text"], {"field": "y"}, "expected a JSON object"),
    ],
)
def test_bad_data_is_named_and_leaves_nothing_behind(tmp_path, rows, keys, message):
    with pytest.raises(InputError, match=message):
        shuffle_labels(save(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl", seed=0, **keys)
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]


def test_the_commands(tmp_path):
    source = str(save(tmp_path / "in.jsonl", pairs(5)))
    result = CliRunner().invoke(app, ["shuffle", source, "--out", f"{tmp_path}/a", "--swap", *SWAP])
    assert "2 of 5 rows changed" in result.stdout
    result = CliRunner().invoke(
        app, ["derange", source, "--out", f"{tmp_path}/b", "--field", "chosen", "--json"]
    )
    assert json.loads(result.stdout)["coverage"] == 1


def test_keys_and_values_are_the_same_however_they_are_escaped(tmp_path):
    source = tmp_path / "rows.jsonl"
    source.write_text('{"a\\"": "}", "caf\\u00e9": "\\u00e9\\/"}\n{ "café" : "é/" }\n', encoding="utf-8")
    with pytest.raises(InputError, match="the same value in every row"):
        derange(source, tmp_path / "out.jsonl", field="café")
