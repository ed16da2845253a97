"""A JSON Lines data file whose values can change places while every other byte stays."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from nullarm.errors import InputError, nearest
from nullarm.study.rows.files import read_text
from nullarm.study.rows.names import fold
from nullarm.study.rows.records import Record, Span, members, scan, value_at

MAX_MEGABYTES = 1_000
_as_json = json.JSONEncoder(sort_keys=True).encode


def _canonical(value: object) -> str:
    return f'"{value}"' if isinstance(value, str) else _as_json(value)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def content(path: Path) -> tuple[bytes, int]:
    """A hash that is the same for files that hold equal rows, and the number of rows."""
    records, digests, count = _records(read_text(path, MAX_MEGABYTES), path), b"", 0
    while rows := [record.fields for record in islice(records, 1000)]:
        digests, count = digests + _digest(_as_json(rows)), count + len(rows)
    return digests, count


def _records(text: str, path: Path) -> Iterator[Record]:
    record = None
    for record in scan(text, path):
        yield record
    if record is None:
        raise InputError(f"{path} holds no rows. Write one JSON object on each line.")


class Dataset:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_text(path, MAX_MEGABYTES)
        self.rows = [(record.line, record.start) for record in _records(self.text, path)]

    def spans(self, *fields: str) -> list[list[Span]]:
        """Where each row's values of these fields are written."""
        return [self._find(fields, line, start) for line, start in self.rows]

    def _find(self, fields: Sequence[str], line: int, start: int) -> list[Span]:
        seen: dict[str, Span] = {}
        for key, span in members(self.text, start):
            seen.setdefault(key, span)
            if key in fields and all(map(seen.__contains__, fields)):
                break
        return [seen.get(field) or self._alike(field, seen, line) for field in fields]

    def _alike(self, field: str, seen: dict[str, Span], line: int) -> Span:
        if len(alike := [key for key in seen if fold(key) == fold(field)]) == 1:
            return seen[alike[0]]
        raise InputError(f"{self.path}, line {line}: this row has no field `{field}`. {nearest(field, seen)}")

    def identity(self, span: Span) -> bytes:
        """The same for equal values, however they are spaced, ordered or escaped."""
        written = self.text[slice(*span)]
        if written[0] != '"' or "\\" in written:  # Otherwise it is a string that has only this spelling.
            value = value_at(self.text, span)
            written = _canonical(int(value) if isinstance(value, float) and value.is_integer() else value)
        return _digest(written)

    def moved(self, moves: Iterable[tuple[Span, Span]]) -> bytes:
        """The file with the text of each move's second span in the place of its first."""
        pieces, position = [], 0
        for (start, end), donor in sorted(moves):
            pieces += [self.text[position:start], self.text[slice(*donor)]]
            position = end
        return "".join([*pieces, self.text[position:]]).encode()
