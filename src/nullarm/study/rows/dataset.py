"""A JSON Lines data file whose values can change places while every other byte stays."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from nullarm.errors import InputError, nearest
from nullarm.study.rows.files import read_text
from nullarm.study.rows.names import fold
from nullarm.study.rows.records import Span, members, scan, value_at

MAX_MEGABYTES = 1_000


class Dataset:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_text(path, MAX_MEGABYTES)
        self.rows = [(record.line, record.start) for record in scan(self.text, path)]
        if not self.rows:
            raise InputError(f"{path} holds no rows. Write one JSON object on each line.")

    def spans(self, field: str) -> list[Span]:
        """Where each row's value of `field` is written."""
        return [self._find(field, line, start) for line, start in self.rows]

    def _find(self, field: str, line: int, start: int) -> Span:
        seen = {}
        for key, span in members(self.text, start):
            if key == field:
                return span
            seen[key] = span
        if len(alike := [key for key in seen if fold(key) == fold(field)]) == 1:
            return seen[alike[0]]
        raise InputError(f"{self.path}, line {line}: this row has no field `{field}`. {nearest(field, seen)}")

    def identity(self, span: Span) -> bytes:
        """The same for equal values, however they are spaced, ordered or escaped."""
        value = value_at(self.text, span)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()

    def content(self) -> bytes:
        """The same for files that hold equal rows."""
        return hashlib.sha256(b"".join(self.identity((start, start)) for _, start in self.rows)).digest()

    def moved(self, moves: Iterable[tuple[Span, Span]]) -> bytes:
        """The file with the text of each move's second span in the place of its first."""
        pieces, position = [], 0
        for (start, end), donor in sorted(moves):
            pieces += [self.text[position:start], self.text[slice(*donor)]]
            position = end
        return "".join([*pieces, self.text[position:]]).encode()
