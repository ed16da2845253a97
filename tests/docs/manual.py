"""The manual's pages, parsed: their blocks, code spans, links and headings; and the commands that exist."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import typer
from markdown_it import MarkdownIt

from nullarm.cli import app

ROOT = Path(__file__).parents[2]
PAGES = sorted(path.relative_to(ROOT).as_posix() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def _commands(group, path=()):
    yield " ".join(path), group
    for name, command in getattr(group, "commands", {}).items():
        yield from _commands(command, (*path, name))


COMMANDS = dict(_commands(typer.main.get_command(app)))  # By the words that follow `nullarm`.
LEAVES = [name for name, command in COMMANDS.items() if not hasattr(command, "commands")]


@dataclass(frozen=True)
class Block:
    """A fenced block. One with `title="NAME"` is a file to save, or a diff to apply to that file."""

    place: str
    language: str
    title: str | None
    text: str

    def commands(self):
        """Each command line of a shell block, with the output that is shown below it."""
        text = self.text.replace("\\\n", " ")
        if self.language == "console":
            return [each.partition("\n")[::2] for each in re.split(r"(?m)^\$ ", text)[1:]]
        lines = text.splitlines() if self.language in ("sh", "bash") and not self.title else []
        return [(part, "") for line in lines for part in line.split(" && ") if words(part)]


def words(line):
    return shlex.split(line, comments=True)


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def blocks(page):
    found = []
    for token in (token for token in tokens(page) if token.type == "fence"):
        title = re.search(r'title="(.+)"', token.info)
        language = token.info.partition(" ")[0]
        found.append(Block(f"{page}:{token.map[0] + 1}", language, title and title[1], token.content))
    return found


def _inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in _inline(page))
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """As GitHub makes them from headings."""
    every = tokens(page)
    headings = [every[at + 1].content for at, token in enumerate(every) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
