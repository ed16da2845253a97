"""Whatever the manual names exists, and whatever exists is in the manual."""

import re

import jsonschema
import pytest
from docs.manual import COMMANDS, LEAVES, PAGES, ROOT

import nullarm
from docs import manual
from nullarm.record.frozen import Frozen
from nullarm.record.snapshot import Snapshot
from nullarm.study.load import parse
from nullarm.study.plan import Listing, Plan
from nullarm.study.schema import Study
from nullarm.study.source import Source

each_page = pytest.mark.parametrize("page", PAGES)
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")


FLAGS = {name: {"--help", *(o for p in each.params for o in p.opts)} for name, each in COMMANDS.items()}


def faults(words):
    """What is wrong with the words that follow `nullarm`."""
    name = max((n for n in COMMANDS if n.split() == words[: len(n.split())]), key=len)
    rest = words[len(name.split()) : words.index("--") if "--" in words else None]
    if name not in LEAVES and rest and re.fullmatch(r"[a-z]+", rest[0]):
        return [f"`nullarm {name}` has no command {rest[0]}"]
    return [f"`nullarm {name}` has no {flag}" for flag in set(FLAG.findall(" ".join(rest))) - FLAGS[name]]


def test_a_wrong_command_or_flag_would_be_noticed():
    assert faults(["zoo", "gram", "a", "--out", "b", "--", "--other"]) == []
    assert [len(faults(line.split())) for line in ("runs x", "zoo grams", "run x --job 2")] == [1, 1, 1]


@each_page
def test_commands_and_flags_exist(page):
    lines = [line for block in manual.blocks(page) for line, _ in block.commands()]
    texts = [
        line for block in manual.blocks(page) if block.language == "text" for line in block.text.split("\n")
    ]
    shown = [*map(manual.words, lines), *map(str.split, manual.spans(page) + texts)]
    found = [fault for words in shown if words[:1] == ["nullarm"] for fault in faults(words[1:])]
    found += [
        fault
        for words in shown
        if FLAG.search(" ".join(words)) and words[0] in COMMANDS
        for fault in faults(words)
    ]
    # A flag that stands alone is nullarm's, one of our scripts', or one that the page's examples use.
    scripts = [*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("src/nullarm/templates/**/*.py")]
    others = "".join([*(path.read_text() for path in scripts), *(b.text for b in manual.blocks(page))])
    known = set(FLAG.findall(others)).union(*FLAGS.values())
    alone = {flag for span in manual.spans(page) if span.startswith("--") for flag in FLAG.findall(span)}
    assert found + sorted(alone - known) == []


@each_page
def test_links_and_paths_resolve(page):
    broken = []
    for link in manual.links(page):
        name, _, anchor = link.partition("#")
        target = ((ROOT / page).parent / name).resolve() if name else ROOT / page
        if not target.exists() or (anchor and anchor not in manual.anchors(target)):
            broken.append(link)
    code = "\n".join([*manual.spans(page), *(block.text for block in manual.blocks(page))])
    paths = re.findall(r"(?<![\w/])(?:benchmarks|scripts|src|tests)/[\w/.-]+\.(?:py|sh|yaml)\b", code)
    broken += [path for path in paths if not (ROOT / path).exists()]
    makefile = (ROOT / "Makefile").read_text()
    broken += [target for target in re.findall(r"(?m)^make ([\w-]+)", code) if f"\n{target}:" not in makefile]
    assert broken == []


@each_page
def test_studies_load(page):
    """A whole study is planned too. A part of one is held to its keys and types."""
    for block in manual.blocks(page):
        if block.language != "yaml":
            continue
        source = Source(block.text, block.place)
        jsonschema.validate({"name": "part"} | source.data, nullarm.study_schema())
        if "name" in source.data:
            Snapshot(Frozen(name="", text="", meaning=""), Plan(parse(source), source, Listing()))
        else:
            Study.model_validate({"name": "part"} | source.data)


def test_the_readme_lists_every_page():
    assert set(PAGES) - {"README.md"} <= set(manual.links("README.md"))


def test_every_command_and_function_is_in_the_reference():
    shown = "\n".join(manual.spans("docs/commands.md"))
    names = LEAVES + [name for name in nullarm.__all__ if name.islower() and name != "fact"]
    assert [name for name in names if not re.search(rf"(?m)^{name}\b", shown)] == []


def test_every_key_of_a_study_is_documented():
    schema = nullarm.study_schema()
    keys = {key for model in [schema, *schema["definitions"].values()] for key in model.get("properties", ())}
    code = [text for page in PAGES for text in [*manual.spans(page), *(b.text for b in manual.blocks(page))]]
    assert keys - set(re.findall(r"\w+", " ".join(code))) == set()
