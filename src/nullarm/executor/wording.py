"""How a program is put into words. Each factor of a wording varies independently of the others."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from string import ascii_uppercase
from typing import NamedTuple

from nullarm.executor.rows import DIRECTIONS, ROLES, Move, Span

INTRODUCTIONS = (
    "Queue: {}",
    "The line is {}",
    "Initial order: {}",
    "From left to right: {}",
    "In the row stand {}",
    "We start with {}",
    "The order from front to back is {}",
    "{} stand in a line",
)
LISTS = (
    "{0}, {1}, {2}",
    "{0}, {1} and {2}",
    "{0}, {1}, and {2}",
    "{0} then {1} then {2}",
    "{0} / {1} / {2}",
    "[{0}, {1}, {2}]",
)
ORDINALS = ("Move {letters}: ", "Step {number}: ", "{number}) ", "Move {number}: ", "{sequence}, ", "")
SEQUENCE = ("First", "Second", "Third", "Then", "Next", "After that")  # The last three repeat.
VERBS = ("push", "move", "shift", "slide", "send", "nudge")
FRAMES = (
    "{verb} {entity} {direction} by {amount}",
    "{verb} {entity} {amount} place{s} {direction}",
    "{verb} {entity} {direction} {amount}",
    "{entity} {verbs} {direction} by {amount} position{s}",
    "{entity} {verbs} {amount} step{s} {direction}",
    "by {amount} slot{s}, {verb} {entity} {direction}",
    "{direction} by {amount} is how to {verb} {entity}",
    "going {direction}, {entity} {verbs} {amount} spot{s}",
)
HEADINGS = (  # The last word is the mention.
    ("left", "right"),
    ("to the left", "to the right"),
    ("forward", "backward"),
    ("earlier", "later"),
    ("up", "down"),
    ("leftward", "rightward"),
    ("ahead", "back"),
)
NUMERALS = (("1", "2", "3"), ("one", "two", "three"))
ASIDES = (
    "Aside: {name} owns ticket {number}",
    "Note that {name} has card {number}",
    "{name} was born in room {number}",
    "Ignore this: locker {number} belongs to {name}",
    "By the way, {name} likes the number {number}",
)
QUERIES = (
    ("Who stands at place {query}?", NUMERALS[0]),
    ("Who is in position {query} now?", NUMERALS[0]),
    ("Question: which name ends at position {query}?", NUMERALS[1]),
    ("Name the one in slot {query}.", NUMERALS[1]),
    ("Which name ends up {query}?", ("first", "second", "third")),
    ("Who is {query} in line?", ("first", "second", "last")),
    ("In the end, who is at the {query}?", ("front", "middle", "back")),
    ("Who holds the {query} spot?", ("1st", "2nd", "3rd")),
)
CASES = ("sentence", "names", "lower", "upper")
STOPS = (". ", "; ", ".\n", " | ")
FACTORS = (INTRODUCTIONS, LISTS, ORDINALS, VERBS, FRAMES, HEADINGS, NUMERALS, ASIDES, QUERIES, CASES, STOPS)
WORDS = frozenset(re.findall(r"[a-z]+", repr((FACTORS, SEQUENCE)).lower()))  # No name may be one of these.


class Wording(NamedTuple):
    """A choice from each of `FACTORS`."""

    introduction: int
    listing: int
    ordinal: int
    verb: int
    frame: int
    heading: int
    numeral: int
    aside: int
    query: int
    case: int
    stop: int

    @classmethod
    def draw(cls, chance: random.Random) -> "Wording":
        return cls(*(chance.randrange(len(factor)) for factor in FACTORS))

    @property
    def combination(self) -> str:
        """What no two splits share. Case and stops are left out: they alone make no wording fresh."""
        return repr(self[:-2])


@dataclass(frozen=True)
class Scene:
    """What a quartet's rows have in common."""

    names: tuple[str, str, str]
    query: int
    aside_name: str
    aside_number: int
    first: int = 0  # Moves are numbered on from here.


def render(
    scene: Scene, moves: Sequence[Move], wording: Wording, aside_at: int
) -> tuple[str, dict[str, list[Span]]]:
    """The text and its mentions' spans. The inert sentence follows `aside_at` others."""
    case, numerals = CASES[wording.case], NUMERALS[wording.numeral]
    shown = {name: name.title() if case == "names" else name for name in scene.names}
    listed = LISTS[wording.listing].format(*(_mark("names", shown[name]) for name in scene.names))
    sentences = [INTRODUCTIONS[wording.introduction].format(listed)]
    verb = VERBS[wording.verb]
    for index, move in enumerate(moves, scene.first):
        lead, space, word = HEADINGS[wording.heading][DIRECTIONS.index(move.direction)].rpartition(" ")
        sentence = FRAMES[wording.frame].format(
            verb=verb,
            verbs=verb + ("es" if verb.endswith("sh") else "s"),
            entity=_mark("entity", shown[move.name]),
            direction=lead + space + _mark("direction", word),
            amount=_mark("amount", numerals[move.amount - 1]),
            s="s" * (move.amount > 1),
        )
        sentences.append(_ordinal(wording.ordinal, index) + sentence)
    aside = ASIDES[wording.aside].format(
        name=shown[scene.aside_name], number=numerals[scene.aside_number - 1]
    )
    sentences.insert(aside_at, aside)
    question, places = QUERIES[wording.query]
    sentences.append(question.format(query=_mark("query", places[scene.query - 1])))
    text, spans = _unmark(STOPS[wording.stop].join(sentences))
    return {"lower": text.lower(), "upper": text.upper()}.get(case, text), spans


@cache
def _ordinal(style: int, index: int) -> str:
    sequence = SEQUENCE[index if index < 3 else 3 + index % 3]
    return ORDINALS[style].format(letters=_letters(index), number=index + 1, sequence=sequence)


def _letters(index: int) -> str:
    """A to Z, then AA, as a spreadsheet names its columns."""
    return (_letters(index // 26 - 1) if index >= 26 else "") + ascii_uppercase[index % 26]


def _mark(role: str, mention: str) -> str:
    return f"\0{role}\0{mention}\0"


def _unmark(marked: str) -> tuple[str, dict[str, list[Span]]]:
    text, *parts = marked.split("\0")
    spans: dict[str, list[Span]] = {role: [] for role in ROLES}
    for role, mention, rest in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        spans[role].append((len(text), len(text) + len(mention)))
        text += mention + rest
    return text, spans
