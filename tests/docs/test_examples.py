"""Each page's examples, followed in order in an empty folder."""

import os
import sys
from pathlib import Path

import pytest
from docs.reader import NOT_RUN, Reader, alike, save
from lm import tiny
from zoo import made

from docs import manual

PAGES = [page for page in manual.PAGES if page != "README.md"]
SMALLER = {"executor train": ["--steps", "20", "--qualify", "0", "--model", "M"]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Wide enough that no two of the ladder's masks agree."""
    folder = tmp_path_factory.mktemp("model")
    for part in (tiny.model(intermediate_size=200), tiny.tokenizer()):
        part.save_pretrained(folder)
    return folder


@pytest.fixture
def reader(capfd, model, monkeypatch):
    """One who has the files and variables that pages take as given."""
    Path("M").symlink_to(model)
    monkeypatch.setenv("M", "M")
    for name, rows in {"old": tiny.sums, "a": tiny.sums, "new": tiny.words, "b": tiny.words}.items():
        tiny.jsonl(Path(f"{name}.jsonl"), rows(32))
        tiny.jsonl(Path(f"{name}-test.jsonl"), rows(8, seed=1))
    made.corpus(Path("corpus"), count=4)
    made.write(Path("pairs.jsonl"), made.pairs(4))
    for name in ("reviews", "qa"):
        made.write(Path(f"{name}.jsonl"), [{"label": n % 2, "answer": str(n)} for n in range(8)])
    return Reader(capfd, model, SMALLER)


def files_of(page):
    for block in manual.blocks(page):
        if block.title:
            save(block)


def a_training_loop(reader):
    import torch
    import transformers

    rows = [{"input_ids": [3, 4, 5], "labels": [3, 4, 5]}]
    arguments = transformers.TrainingArguments("out", use_cpu=True)
    model, tokenizer = tiny.model(), tiny.tokenizer()
    trainer = transformers.Trainer(tiny.model(), arguments, train_dataset=rows, processing_class=tokenizer)
    optimizer = torch.optim.AdamW(model.parameters())
    reader.names |= {"trainer": trainer, "model": model, "tokenizer": tokenizer, "optimizer": optimizer}


def a_script_and_a_mask(reader):
    files_of("docs/tutorial.md")
    reader.names["mask"] = next(tiny.model().parameters()) > 0


# What a page takes as given, besides what every reader has.
GIVEN = {
    "docs/commands.md": lambda reader: files_of("docs/results.md"),
    "docs/facts.md": a_script_and_a_mask,
    "docs/protect.md": a_training_loop,
}


def starts_a_template(block):
    return any(line.startswith("nullarm init") for line, _ in block.commands())


def has_examples(page):
    blocks = manual.blocks(page)
    lines = [line for block in blocks for line, _ in block.commands() if not NOT_RUN.match(line)]
    return lines or any(block.language == "python" for block in blocks)


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)))
def test_examples(page, reader):
    GIVEN.get(page, lambda reader: None)(reader)
    for block in manual.blocks(page):
        if not starts_a_template(block):
            reader.follow(block)


TEMPLATES = [block for page in PAGES for block in manual.blocks(page) if starts_a_template(block)]


@pytest.mark.slow
@pytest.mark.parametrize("block", TEMPLATES, ids=lambda block: block.place)
def test_shipped_studies(block, reader):
    texts = {"math": tiny.sums(2000), "code": tiny.words(2000), "fiction": map(str.upper, tiny.words(2000))}
    for name, rows in texts.items():  # In place of the ladder's `fetch.py`.
        uneven = [{"text": " ".join([row] * (1 + n % 8))} for n, row in enumerate(rows)]
        made.write(Path(f"ladder/data/{name}.jsonl"), uneven)
    reader.follow(block)


@pytest.mark.slow
def test_the_readme_on_the_real_model(capfd):
    reader = Reader(capfd)
    for block in manual.blocks("README.md"):
        reader.follow(block)


def test_a_wrong_example_would_be_noticed(capfd):
    assert alike("loss 1.2345 ...", "loss  1.2399 on 5 seeds\n")
    assert not alike("was 0.01\n", "was 0.02\n")
    for text in ("$ nullarm run absent.yaml\n", "$ nullarm --version\nnullarm 0.0\n"):
        with pytest.raises(AssertionError, match="page:1"):
            Reader(capfd).follow(manual.Block("page:1", "console", None, text))
