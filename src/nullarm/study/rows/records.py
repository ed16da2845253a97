"""JSON records, each with its place in the text so that one can be rewritten and the rest left alone."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nullarm.errors import InputError

COMMENT = r"(?:#|//|```)[^\r\n]*"
# What may lie between records: space, joined files' marks, comments and an array's punctuation.
_BETWEEN = re.compile(rf"(?:[\s\ufeff\x1a,\[\]]+|{COMMENT})*")
_MEMBER = re.compile(r'[\s,]*("(?:[^"\\]++|\\.)*+")\s*:\s*')  # Up to its value.
_DECODER = json.JSONDecoder(strict=False)
_LINE_END = re.compile(r"\r\n?|\n")

Span = tuple[int, int]


class Record(NamedTuple):
    line: int
    start: int
    fields: dict[str, Any]


def scan(text: str, path: Path) -> Iterator[Record]:
    """The objects in JSON Lines or in a JSON array, however they are indented."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_doubles, strict=False)
    line, counted, position, depth = 1, 0, 0, 0
    returns = "\r" in text
    while True:
        between = _BETWEEN.match(text, position)
        assert between is not None  # The pattern matches the empty string.
        start = between.end()
        if not between[0].isspace():
            brackets = re.sub(COMMENT, "", between[0])
            depth += brackets.count("[") - brackets.count("]")
        line += len(_LINE_END.findall(text, counted, start)) if returns else text.count("\n", counted, start)
        counted = start
        if start == len(text):
            if depth:
                raise InputError(f"{path}: the JSON array is not closed. Is the file cut short?")
            return
        if text[start] != "{":
            found = text[start : start + 40].splitlines()[0]
            raise InputError(
                f"{path}, line {line}: expected a JSON object and found `{found}`. "
                'Write one object on each line, such as {"name": 1}.'
            )
        try:
            fields, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            why = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else error
            raise InputError(
                f"{path}, line {line}: the record that starts here is not valid JSON ({why}). "
                "Mend it or remove it."
            ) from None
        yield Record(line, start, fields)


def members(text: str, start: int) -> Iterator[tuple[str, Span]]:
    """Each key of the valid object at `start`, and where its value is. Nested keys join with dots."""
    end, nested = start + 1, []
    while member := _MEMBER.match(text, end):
        key = _DECODER.decode(member[1]) if "\\" in member[1] else member[1][1:-1]
        begin = member.end()
        _, end = _DECODER.raw_decode(text, begin)
        yield key, (begin, end)
        if text[begin] == "{":
            nested.append((key, begin))
    for key, begin in nested:
        yield from ((f"{key}.{inner}", span) for inner, span in members(text, begin))


def value_at(text: str, span: Span) -> Any:
    return _DECODER.raw_decode(text, span[0])[0]


def flatten(fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each leaf, under its keys joined with dots."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", leaf) for inner, leaf in flatten(value))
        else:
            yield key, value


def _without_doubles(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key `{key}` appears twice")
    return fields
