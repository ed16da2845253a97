"""A Gram matrix with its names, as `.npz` or as a table that a spreadsheet may have saved."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nullarm.errors import InputError, check_format, some
from nullarm.record.places import write_file
from nullarm.stats.compare import Array
from nullarm.study.rows.files import check_file, read_text
from nullarm.study.rows.names import fold, tidy
from nullarm.study.rows.numbers import AmbiguousError, Marks, parse
from nullarm.study.rows.sheets import SEPARATORS, split_rows

FORMAT = 1
MAX_MEGABYTES = 2_000
_TITLE_ROWS = 20
Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Gram:
    """All but `names` and `gram` is optional, and has one entry for each adapter."""

    names: list[str]
    gram: Array
    zoos: list[str] | None = None  # The folder that it was in, which tells equal names apart.
    groups: list[int] | None = None  # Equal for adapters that began from one A.
    margins: list[float] | None = None  # Its final reward margin, or NaN.
    reused: list[bool] | None = None  # Its weights are those of another zoo's adapter.

    def _arrays(self) -> dict[str, Any]:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in arrays.items() if array is not None}

    def take(self, indices: Sequence[int]) -> "Gram":
        lists = {name: [each[i] for i in indices] for name, each in self._arrays().items() if name != "gram"}
        return Gram(gram=self.gram[np.ix_(indices, indices)], **lists)

    def cosines(self) -> Array:
        norms_N = np.sqrt(self.gram.diagonal())
        cosines_NN: Array = (self.gram + self.gram.T) / 2 / norms_N / norms_N[:, None]
        return cosines_NN

    def check(self, source: object) -> None:
        """Refuse what is no matrix of inner products."""
        count = len(self.names)
        if self.gram.shape != (count, count):
            raise InputError(
                f"{source} has {count} names and a matrix of shape {self.gram.shape}. Make them agree."
            )
        if count < 2:
            raise InputError(
                f"{source} holds {count} adapter{'s' * (not count)}. Give two or more to compare."
            )
        for row, column in np.argwhere(~np.isfinite(self.gram))[:1]:
            raise InputError(
                f"{source}: the entry of `{self.names[row]}` and `{self.names[column]}` is missing or "
                "not finite. Fill it in, or leave that adapter out."
            )
        if empty := [name for name, own in zip(self.names, self.gram.diagonal(), strict=True) if own <= 0]:
            raise InputError(
                f"{source}: the diagonal is zero or negative for {some(empty)}, so there is no cosine. "
                "Leave out adapters that were never trained, and give inner products, not distances."
            )
        norms_N = np.sqrt(self.gram.diagonal())
        for row, column in np.argwhere(abs(self.gram - self.gram.T) > 2e-3 * np.outer(norms_N, norms_N))[:1]:
            raise InputError(
                f"{source} is not symmetric: `{self.names[row]}` and `{self.names[column]}` have "
                f"{self.gram[row, column]:g} one way and {self.gram[column, row]:g} the other. "
                "Give a Gram matrix."
            )
        places = Counter(zip(self.names, self.zoos or [""] * count, self.groups or [0] * count, strict=True))
        if twice := [name for (name, *_), times in places.items() if times > 1]:
            raise InputError(f"{source} names {some(twice)} more than once. Give each adapter its own name.")

    def save(self, path: Path) -> None:
        content = io.BytesIO()
        np.savez(content, format=FORMAT, **self._arrays())
        write_file(path, content.getvalue(), is_gram_file)

    @classmethod
    def read(cls, path: str | Path) -> "Gram":
        path = Path(path)
        if path.is_dir():
            raise InputError(
                f"{path} is a folder. Make its matrix first: `nullarm zoo gram {path} --out F.npz`."
            )
        check_file(path, MAX_MEGABYTES)
        return (
            _archive(path) if path.suffix.lower() in (".npz", ".npy") or is_gram_file(path) else _table(path)
        )


def is_gram_file(path: Path) -> bool:
    with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as archive:
        return {"names.npy", "gram.npy"} <= set(archive.namelist())
    return False


def _archive(path: Path) -> Gram:
    remedy = "Write it with `zoo gram`, or with `numpy.savez(path, names=[...], gram=matrix)`."
    if not is_gram_file(path):
        raise InputError(f"{path} is not an .npz file with the arrays `names` and `gram`. {remedy}")
    try:
        with np.load(path) as saved:
            if "format" in saved and saved["format"].dtype.kind == "i":  # Users write this file too.
                check_format(path, saved["format"].item(), FORMAT)
            names = [n.decode() if isinstance(n, bytes) else str(n) for n in saved["names"].ravel().tolist()]
            kinds = {"zoos": str, "groups": int, "margins": float, "reused": bool}
            known = {name: saved[name].astype(kind).tolist() for name, kind in kinds.items() if name in saved}
            if odd := [name for name, values in known.items() if np.shape(values) != (len(names),)]:
                raise ValueError(f"`{odd[0]}` has not one entry for each name")
            return Gram(names, saved["gram"].astype(float), **known)
    except (ValueError, TypeError, zipfile.BadZipFile, EOFError) as error:
        pickled = "allow_pickle" in str(error)
        cause = "it holds pickled objects, which are never loaded; names must be `str`" if pickled else error
        raise InputError(f"{path} cannot be read ({cause}). {remedy}") from None


def _table(path: Path) -> Gram:
    text = read_text(path, MAX_MEGABYTES).lstrip("\ufeff")
    for separator in SEPARATORS:
        if separator in text and (found := _square(list(split_rows(text, separator)))):
            names, rows = found
            _check_width(path, len(names), rows, separator, text)
            values = _numbers(path, names, rows, separator)
            return Gram(names, np.where(np.isnan(values), values.T, values))  # One triangle will do.
    raise InputError(
        f"{path} is not a table with the same names along its top row and down its first column. "
        f"{_unpaired(text)}Write it so, or give the .npz file of `zoo gram`."
    )


def _unpaired(text: str) -> str:
    rows = [cells for _, cells in split_rows(text, max(SEPARATORS[:-1], key=text.count)) if any(cells)]
    top = {tidy(name) for header in rows[:1] for name in header[1:]}
    side = {tidy(cells[0]) for cells in rows[1:]}
    odd = sorted((top ^ side) - {""})
    return f"On one axis only: {some(odd, 4)}. " if odd and top & side else ""


def _square(lines: Rows) -> tuple[list[str], Rows] | None:
    """The column names, and the rows' cells in that order. Titles and notes are passed over."""
    lines = [(line, cells) for line, cells in lines if any(map(tidy, cells))]
    for at, (_, header) in enumerate(lines[:_TITLE_ROWS]):
        below = [(line, cells) for line, cells in lines[at + 1 :] if cells != header]
        header, below = _names_first(header, below)
        heads = [name for name in map(tidy, header) if name]
        if all(re.fullmatch(r"[-+]?\d*[.,]\d+(e.*)?", name) for name in heads):
            break  # A row of a bare symmetric matrix would pass for the names of its column.
        for names in (heads, heads[1:]):  # The corner may be empty, missing or named.
            for column in range(3):  # A margin or a row number may stand before the names.
                if len(names) > 1 and (rows := _rows_named(names, below, column)):
                    return names, rows
    return None


def _names_first(header: list[str], below: Rows) -> tuple[list[str], Rows]:
    """Where the rows' names stand among the numbers or after them, bring that column to the front."""
    heads, first = set(map(fold, header)) - {""}, below[0][1] if below else []
    at = next((column for column, cell in enumerate(first) if fold(cell) in heads), 0)
    side = {fold(cell) for _, cells in below for cell in cells[at : at + 1]} - {""}
    if side.isdisjoint(map(fold, header[:at])) or not side.isdisjoint(map(fold, header[at : at + 1])):
        return header, below

    def moved(cells: list[str]) -> list[str]:
        return [*(cells[at : at + 1] or [""]), *cells[:at], *cells[at + 1 :]]

    return moved(header), [(line, moved(cells)) for line, cells in below]


def _rows_named(names: list[str], lines: Rows, column: int) -> Rows | None:
    for spell in (tidy, fold):
        wanted = [spell(name) for name in names]
        known, width = set(wanted), len(names)
        filled = [(line, cells[column:]) for line, cells in lines if len(cells) > column]
        rows = [(spell(cells[0]), line, cells[1:]) for line, cells in filled if spell(cells[0]) in known]
        if Counter(name for name, _, _ in rows) == Counter(wanted):
            rows.sort(key=lambda row: wanted.index(row[0]))
            return [(line, [*cells, *[""] * (width - len(cells))]) for _, line, cells in rows]
    return None


def _check_width(path: Path, count: int, rows: Rows, separator: str, text: str) -> None:
    for line, cells in rows:
        if any(map(tidy, cells[count:])):
            raise InputError(
                f"{path}, line {line}: there are more cells than the {count} names of the header. "
                f"{_unpaired(text)}Name every column as its row, and put quotes around a number that holds "
                f"`{separator}`."
            )


def _numbers(path: Path, names: list[str], rows: Rows, separator: str) -> Array:
    count = len(names)
    table = [cells[:count] for _, cells in rows]
    with suppress(ValueError):
        return np.array(table, dtype=float)
    marks, values = Marks.of(map(tidy, chain(*table))), np.full((count, count), np.nan)
    for row, column in np.ndindex(count, count):
        if cell := tidy(table[row][column]):
            try:
                value, fault = parse(cell, marks, marks.decimal, separator), "is not a number"
            except AmbiguousError as error:
                value, fault = None, str(error)
            if value is None:
                raise InputError(
                    f"{path}, line {rows[row][0]}: column `{names[column]}` holds `{cell[:60]}`, "
                    f"which {fault}. Write it with a decimal point and no thousands separator."
                )
            values[row, column] = value
    return values
