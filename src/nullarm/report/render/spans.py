"""Styled runs of text. All text enters a report through here, and loses its control characters."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["plain", "good", "bad", "warn", "muted"]

# Control characters, overrides of the writing direction, and what UTF-8 or XML cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_BREAK = re.compile(r"\r\n|[\r\n]")
_QUOTED = re.compile(r"(?<!`)`([^`]+)`(?!`)")


def visible(text: str) -> str:
    """One line, with each character that a display would obey written as its escape."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def split_lines(text: str) -> list[str]:
    return _BREAK.split(text.expandtabs(4).strip("\r\n"))


@dataclass(frozen=True)
class Span:
    """A `name` is set as code. A `status` is one of our own words, such as "passed", in its tone."""

    text: str
    kind: Literal["words", "name", "status"] = "words"
    tone: Tone = "plain"
    quoted: bool = False  # A name that stood in backticks.


Line = tuple[Span, ...]


def line(*parts: str | Line) -> Line:
    """The parts in a row, with neighbouring words merged so that a writer escapes them as one."""
    spans: list[Span] = []
    for part in parts:
        for span in (Span(visible(part)),) if isinstance(part, str) else part:
            if spans and span.kind == spans[-1].kind == "words":
                spans[-1] = Span(spans[-1].text + span.text)
            elif span.text:
                spans.append(span)
    return tuple(spans)


def name(text: str, quoted: bool = False) -> Line:
    return (Span(visible(text) or '""', "name", quoted=quoted),)


def status(word: str, tone: Tone = "plain") -> Line:
    return (Span(word, "status", tone),)


def prose(text: str) -> Line:
    """Sentences, on one line, in which backticks mark names."""
    pieces = _QUOTED.split(" ".join(part.strip() for part in split_lines(text)).strip())
    return line(*(name(piece, quoted=True) if index % 2 else piece for index, piece in enumerate(pieces)))


def joined(parts: Iterable[str | Line], separator: str = ", ") -> Line:
    return line(*[piece for part in parts if part for piece in (separator, part)][1:])


def names(texts: Sequence[str], most: int = 8) -> Line:
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return line(joined(map(name, texts[:most])), rest)


def plain(spans: Line) -> str:
    return "".join(span.text for span in spans)
