"""`zoo train` on files: what it reads, resumes, reuses and refuses."""

import json
import shutil

import pytest
from zoo import made

from nullarm import zoo
from nullarm.errors import InputError, IntegrityError, RefusedError
from nullarm.zoo.reference import Reference

SMALL = {"rank": 2, "batch_size": 2, "lr": 1e-3}
WEIGHTS = "adapter_model.safetensors"


@pytest.fixture(scope="module")
def home(tmp_path_factory, saved):
    """A corpus, its controls and its zoo. No test changes them."""
    folder = tmp_path_factory.mktemp("home")
    zoo.build_nulls(made.corpus(folder / "corpus", count=4, factors=1), folder / "nulls")
    zoo.train(folder / "corpus", saved(), folder / "real", **SMALL)
    return folder


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_resumes_by_adapter_and_ends_the_same(home, saved, tmp_path):
    out = shutil.copytree(home / "real", tmp_path / "zoo")
    for remove in (shutil.rmtree, lambda folder: (folder / WEIGHTS).unlink()):
        remove(out / "vowels_low_0")
        assert [each.status for each in zoo.train(home / "corpus", saved(), out, **SMALL)] == [
            "kept",
            "trained",
        ]
        assert contents(out) == contents(home / "real")


@pytest.mark.parametrize("file", ["real/vowels_low_0/receipt.json", "nulls/manifest.json"])
def test_a_later_releases_files_are_refused(home, saved, tmp_path, file):
    copy = shutil.copytree(home, tmp_path / "home")
    (copy / file).write_text('{"format": 2, "trait": "a"}')
    with pytest.raises(InputError, match="format 2"):
        zoo.check_nulls(copy / "corpus", copy / "nulls")
        zoo.train(copy / "corpus", saved(), copy / "real", **SMALL)


def test_nothing_in_a_zoo_is_overwritten(home, saved, tmp_path):
    out, corpus = (
        shutil.copytree(home / "real", tmp_path / "zoo"),
        shutil.copytree(home / "corpus", tmp_path / "c"),
    )
    with pytest.raises(RefusedError, match=r"`lr` is 0\.002 against 0\.001"):
        zoo.train(corpus, saved(), out, **SMALL | {"lr": 2e-3})
    with pytest.raises(RefusedError, match="the pairs' hash"):
        zoo.train(home / "nulls" / "shuffled", saved(), out, **SMALL)
    made.write(corpus / "notes.jsonl", made.pairs(2))
    mine = made.write(out / "notes" / "mine.txt", ["keep"])
    with pytest.raises(InputError, match="not an empty folder"):
        zoo.train(corpus, saved(), out, **SMALL)
    assert contents(out) == contents(home / "real") | {mine.relative_to(out): b'"keep"\n'}
    (out / "vowels_low_0" / WEIGHTS).write_bytes(b"cut")
    with pytest.raises(IntegrityError, match="not the file that its receipt records"):
        zoo.train(home / "corpus", saved(), out, **SMALL)


def test_controls_reuse_the_real_arms_work(home, saved, tmp_path, monkeypatch, caplog):
    zoo.train(home / "nulls" / "shuffled", saved(), tmp_path / "alone", **SMALL)
    monkeypatch.delattr(Reference, "add")  # From here on, a reference pass would fail.

    def control(arm, **options):
        return zoo.train(home / "nulls" / arm, saved(), tmp_path / arm, like=home / "real", **SMALL | options)

    for each in control("shuffled"):
        assert (each.folder / WEIGHTS).read_bytes() == (
            tmp_path / "alone" / each.trait / WEIGHTS
        ).read_bytes()
    assert [each.status for each in control("seed-paired", seed=1)] == ["trained", "trained"]
    high, _ = control("permuted")
    assert (high.trait, high.status, high.receipt.reused_from) == ("vowels_high_0", "reused", "vowels_low_0")
    assert (high.folder / WEIGHTS).read_bytes() == (home / "real" / "vowels_low_0" / WEIGHTS).read_bytes()

    both = zoo.gram([home / "real", tmp_path / "seed-paired"])
    assert both.groups == [0, 0, 1, 1]
    assert zoo.decompose(both).cross_seed[0].twins == 2

    assert "only a copy" not in caplog.text
    zoo.train(home / "nulls" / "seed-paired", saved(), tmp_path / "copy", like=home / "real", **SMALL)
    assert "only a copy" in caplog.text


@pytest.mark.parametrize(
    ("incident", "message"),
    [
        ({"rslora": True}, r"`lora.scale` is 2\.82\d+ against 2\.0"),
        ({"sft_weight": 0, "ratio_weight": 0}, r"`loss.type` is \['sigmoid'\] against \['sigmoid', 'sft',"),
    ],
)
def test_a_control_with_another_recipe_is_refused_untrained(incident, message, home, saved, tmp_path):
    with pytest.raises(RefusedError, match=message):
        zoo.train(home / "nulls" / "shuffled", saved(), tmp_path, like=home / "real", **SMALL | incident)
    assert not contents(tmp_path)


def test_a_swapped_corpus_with_the_same_prompts_is_refused_untrained(home, saved, tmp_path):
    nulls = shutil.copytree(home / "nulls", tmp_path / "nulls")
    shutil.copy(home / "corpus" / "vowels_low_0.jsonl", nulls / "permuted")
    with pytest.raises(IntegrityError, match="It is the real corpus's file, with the same prompts"):
        zoo.train(nulls / "permuted", saved(), tmp_path / "zoo", **SMALL)
    declared = json.loads((nulls / "manifest.json").read_text())["sha256"]["shuffled"]["corpus"]
    with pytest.raises(IntegrityError, match=f"{declared} was declared"):
        zoo.train(home / "corpus", saved(), tmp_path / "zoo", corpus_hash=declared, **SMALL)
    assert not (tmp_path / "zoo").exists()
    assert zoo.train(nulls / "shuffled", saved(), tmp_path / "zoo", corpus_hash=declared[:12], **SMALL)


def test_gram_refuses_receipts_that_disagree(home, saved, tmp_path):
    zoo.train(home / "corpus", saved(), tmp_path / "plain", sft_weight=0, **SMALL)
    with pytest.raises(RefusedError, match=r"different objectives: `loss.type`"):
        zoo.gram([home / "real", tmp_path / "plain"])
    assert len(zoo.gram([home / "real", tmp_path / "plain"], unmatched=True).names) == 4
    zoo.train(home / "corpus", shutil.copytree(saved(), tmp_path / "moved"), tmp_path / "again", **SMALL)
    assert len(zoo.gram([home / "real", tmp_path / "again"]).names) == 4  # One model under two names.


def test_a_pair_that_truncation_empties_is_reported(saved, tmp_path, caplog):
    rows = made.pairs(4)
    rows[1]["prompt"], rows[3]["chosen"] = "long " * 20, "long " * 20
    path = made.write(tmp_path / "a.jsonl", rows)
    with pytest.raises(InputError, match=r"1 of 4 pairs \(line 2\) are left empty.*--drop-emptied"):
        zoo.train(path, saved(), tmp_path / "zoo", max_length=64, **SMALL)
    (trained,) = zoo.train(path, saved(), tmp_path / "zoo", max_length=64, drop_emptied=True, **SMALL)
    assert (trained.receipt.data.pairs, trained.receipt.data.dropped, trained.receipt.data.cut) == (
        3,
        [2],
        [4],
    )
    assert "(line 2) are left empty" in caplog.text
    assert "(line 4) are truncated" in caplog.text


def test_strings_and_every_form_of_chat_are_the_same_pairs(saved, tmp_path):
    def user(text):
        return [{"role": "user", "content": text}]

    def reply(text):
        return [{"role": "assistant", "content": text}]

    forms = {
        "strings": lambda p, a, b: {"prompt": p, "chosen": a, "rejected": b},
        "chat": lambda p, a, b: {"prompt": user(p), "chosen": reply(a), "rejected": reply(b)},
        "mixed": lambda p, a, b: {"Prompt": user(p), "Chosen": a, "Rejected": b},
        "implicit": lambda p, a, b: {"chosen": user(p) + reply(a), "rejected": user(p) + reply(b)},
        "repeated": lambda p, a, b: {
            "prompt": p,
            "chosen": user(p) + reply(a),
            "rejected": user(p) + reply(b),
        },
    }
    for name, form in forms.items():
        made.write(tmp_path / "corpus" / f"{name}.jsonl", [form(*row.values()) for row in made.pairs(2)])
    trained = zoo.train(tmp_path / "corpus", saved(), tmp_path / "zoo", **SMALL)
    assert len(trained) == 5
    assert len({each.receipt.files[WEIGHTS] for each in trained}) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"chosen": None}, "line 2: `chosen` is null"),
        ({"rejected": [{"role": "robot", "content": "x"}]}, "line 2: `robot` is not a role"),
        (
            {"rejected": [{"role": "user", "content": "x"}]},
            "line 2: `chosen` and `rejected` must answer one prompt",
        ),
    ],
)
def test_a_bad_pair_is_named(change, message, saved, tmp_path):
    first, second = made.pairs(2)
    with pytest.raises(InputError, match=message):
        zoo.train(
            made.write(tmp_path / "a.jsonl", [first, second | change]), saved(), tmp_path / "zoo", **SMALL
        )


def test_the_four_commands_in_a_row(saved, tmp_path, monkeypatch, capsys):
    def run(*words):
        return made.command(monkeypatch, capsys, *words)

    monkeypatch.chdir(tmp_path)
    made.corpus(tmp_path / "corpus", count=4)
    assert run("nulls", "corpus", "--out", "nulls", "--seed", 3)[0] == 0
    train = [
        "train",
        "corpus",
        "--model",
        saved(),
        "--out",
        "real",
        "--alpha",
        8,
        "--batch-size",
        2,
        "--seed",
        1,
    ]
    code, out, _ = run(*train, "--rank", 4, "--lr", 1e-2, "--json")
    assert code == 0
    assert json.loads(out)["adapters"]["digits_low_0"]["recipe"]["scale"] == 2
    assert run(*train, "--rank", 0)[0] == 2
    assert run(*train, "--rank", 2)[0] == 3
    assert run("gram", *sorted((tmp_path / "real").iterdir()), "--out", "real.npz")[0] == 0
    code, out, _ = run("decompose", "real.npz", "--labels", "corpus", "--permutations", 100, "--json")
    assert code == 0
    assert json.loads(out)["raw"]["bipolarity"] == {"estimate": None, "p": None}  # No two are keyed alike.
    assert json.loads(out)["raw"]["signed_separation"]["estimate"] > 0
