"""Each form of a report, read back as its reader would see it."""

import io
from base64 import b64decode
from collections.abc import Callable
from html.parser import HTMLParser
from typing import Any
from xml.etree import ElementTree

from markdown_it import MarkdownIt
from rich.console import Console

from nullarm.report import render
from nullarm.report.verdict import Verdict

_VOID = {"meta", "img", "br", "hr"}


class Page(HTMLParser):
    """Parsed HTML: its tags in order, and the text inside each."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.elements: list[tuple[str, dict[str, Any], list[str]]] = []
        self._open: list[list[str]] = []
        self.feed(source)

    def handle_starttag(self, tag: str, attrs: Any) -> None:
        self.elements.append((tag, dict(attrs), []))
        if tag not in _VOID:
            self._open.append(self.elements[-1][2])

    def handle_endtag(self, tag: str) -> None:
        self._open.pop()

    def handle_data(self, data: str) -> None:
        for text in self._open:
            text.append(data)

    def tags(self) -> list[str]:
        return [tag for tag, _, _ in self.elements]

    def texts(self, tag: str) -> list[str]:
        return ["".join(text) for found, _, text in self.elements if found == tag]

    def plots(self) -> list[ElementTree.Element]:
        sources = [attrs["src"] for tag, attrs, _ in self.elements if tag == "img"]
        return [ElementTree.fromstring(b64decode(source.partition(",")[2])) for source in sources]


def labels(plot: ElementTree.Element) -> list[str]:
    return ["".join(text.itertext()) for text in plot.findall(".//{*}text")]


def printed(verdict: Verdict, **console: Any) -> str:
    out = io.StringIO()
    options = {"force_terminal": False, "width": 80, "height": 25} | console
    Console(file=out, **options).print(render.text(verdict), soft_wrap=True)
    return out.getvalue()


def from_markdown(verdict: Verdict) -> Page:
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    return Page(f"<body>{parser.render(render.markdown(verdict))}</body>")


READERS: dict[str, Callable[[Verdict], str]] = {
    "text": printed,
    "markdown": lambda verdict: from_markdown(verdict).texts("body")[0],
    "html": lambda verdict: Page(render.html(verdict)).texts("body")[0].strip(),
}
