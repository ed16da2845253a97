"""Numbers as people and spreadsheets write them, with either decimal mark."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

_OTHER = {".": ",", ",": "."}
_NOT_FINITE = re.compile(r"[+-]?(?:nan|inf|infinity)")
_POINTED = re.compile(r"-?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})")  # The usual cell, which has one reading.
_FORMS = {
    mark: re.compile(
        rf"(?P<sign>[+-]?) ?(?=[{mark}]?\d)"
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<group>[{other} '])(?:\d{{2,3}}(?P=group))*\d{{3}})"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<power>e[+-]?\d{{1,4}})? ?(?P<percent>%?)",
        re.ASCII,
    )
    for mark, other in _OTHER.items()
}
_SYMBOLS = str.maketrans({"−": "-", "–": "-", "‐": "-", "’": "'", "∞": "inf"})


class AmbiguousError(ValueError):
    """A cell such as 1,234, where nothing says which mark is the decimal one."""


def _plain(text: str) -> str:
    """In ASCII where it can be. Raised digits stay, or 10² would become 102."""
    if text.isascii() or re.search("[²³¹⁰-₉]", text):
        return text.lower()
    return unicodedata.normalize("NFKC", text).translate(_SYMBOLS).lower()


@lru_cache(maxsize=4096)
def readings(text: str) -> dict[str, Decimal]:
    """The value under each decimal mark that gives one. Empty for text that is not a number."""
    if len(text) > 400:
        return {}
    if _POINTED.fullmatch(text):
        return {".": Decimal(text)}
    text = _plain(text)
    if _NOT_FINITE.fullmatch(text):
        return {".": Decimal(text)}
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    found = {}
    for mark, form in _FORMS.items():
        if parts := form.fullmatch(text):
            whole = re.sub(r"\D", "", parts["whole"])
            value = Decimal(f"{parts['sign']}0{whole}.{parts['fraction'] or ''}{parts['power'] or ''}")
            found[mark] = value.scaleb(-2) if parts["percent"] else value
    return found


@dataclass(frozen=True)
class Marks:
    """How some cells use points and commas, judged by those that can be read in one way only."""

    decimal: frozenset[str]
    grouping: frozenset[str]

    @classmethod
    def of(cls, cells: Iterable[object]) -> "Marks":
        decimal, grouping = set(), set()
        for cell in cells:
            if isinstance(cell, str) and len(found := readings(cell)) == 1:
                (mark,) = found
                if mark in _plain(cell):
                    decimal.add(mark)
                if _OTHER[mark] in _plain(cell):
                    grouping.add(_OTHER[mark])
        return cls(frozenset(decimal), frozenset(grouping))


def parse(cell: object, column: Marks, file: frozenset[str], separator: str) -> Decimal | None:
    """The cell's value, or None if it is not a number. `file` holds all columns' decimal marks."""
    if isinstance(cell, bool) or not isinstance(cell, str | int | float | Decimal):
        return None
    if not isinstance(cell, str):
        return Decimal(cell)
    found = readings(cell)
    if len(set(found.values())) < 2:
        return next(iter(found.values()), None)
    mark = "." if "." in _plain(cell) else ","
    if mark in column.grouping:
        if mark not in column.decimal:
            return found[_OTHER[mark]]
    elif _is_decimal(mark, column, file, separator):
        return found[mark]
    raise AmbiguousError(f"could be {found[mark]} or {found[_OTHER[mark]]}")


def _is_decimal(mark: str, column: Marks, file: frozenset[str], separator: str) -> bool:
    if column.decimal:
        return mark in column.decimal
    if mark == ".":
        return separator == "," or file != {","}
    # A spreadsheet separates with semicolons because the comma is its decimal mark.
    return file != {"."} if separator == ";" else file == {","}
