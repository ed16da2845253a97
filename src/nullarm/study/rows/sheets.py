"""Each kind of results file, brought to one form: rows of named cells."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from nullarm.errors import InputError
from nullarm.study.rows.files import check_file, read_text
from nullarm.study.rows.names import matches, tidy
from nullarm.study.rows.records import flatten, scan

MAX_MEGABYTES = 100
MAX_ROWS = 200_000
_TITLE_ROWS = 200  # How far down the header may be.
SEPARATORS = ",;\t| "
_END = "\ue000"  # Put on a line after the text: inside a cell, it shows that a quote was left open.


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: list[tuple[str, object]]  # Column and value, without the empty cells. A name may come twice.


@dataclass(frozen=True)
class Sheet:
    columns: list[str]
    rows: list[Row]
    separator: str = ","
    unit: str = "line"


def read_sheet(path: Path, needs: Sequence[str] = ("arm", "seed")) -> Sheet:
    """`needs` are the columns by which the header row is known."""
    if path.suffix.lower() in (".parquet", ".pq"):
        return _parquet(path)
    text = read_text(path, MAX_MEGABYTES).lstrip("\ufeff")
    if not text.strip():
        raise InputError(f"{path} is empty. It needs a header row with the columns {_listed(needs)}.")
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith("{"):
        return _records(path, ((record.line, record.fields) for record in scan(text, path)), "line")
    try:
        return _delimited(path, text, needs)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table ({error}). Export it again.") from None


def _row(line: int, cells: Iterable[tuple[str, object]]) -> Row:
    tidied = ((name, tidy(cell) if isinstance(cell, str) else cell) for name, cell in cells)
    return Row(line, [(name, cell) for name, cell in tidied if name and cell is not None and cell != ""])


def _limit(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"{path} has more than {MAX_ROWS:,} rows, which is the limit. "
            "Export one row for each run, not one for each training step."
        )


def _records(path: Path, records: Iterable[tuple[int, dict[str, object]]], unit: str) -> Sheet:
    columns: dict[str, None] = {}
    rows = []
    for line, fields in records:
        cells = [(tidy(name), cell) for name, cell in flatten(fields)]
        columns.update(dict.fromkeys(name for name, _ in cells))
        rows.append(_row(line, cells))
        _limit(path, len(rows))
    return Sheet(list(columns), rows, unit=unit)


def _parquet(path: Path) -> Sheet:
    import pyarrow
    import pyarrow.parquet

    check_file(path, MAX_MEGABYTES)
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            _limit(path, file.metadata.num_rows)
            table = file.read()
        while any(pyarrow.types.is_struct(field.type) for field in table.schema):
            table = table.flatten()
        # Times are no metrics, and the finest of them cannot be turned into Python values.
        kept = [i for i, field in enumerate(table.schema) if not pyarrow.types.is_temporal(field.type)]
        records = table.select(kept).to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Export it again.") from None
    return _records(path, enumerate(records, 1), "row")


def _listed(names: Sequence[str]) -> str:
    return " and ".join(f"`{name}`" for name in names)


def split_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _header(
    path: Path, text: str, needs: Sequence[str]
) -> tuple[str, list[str], Iterator[tuple[int, list[str]]]]:
    """The separator is the one that gives a row with the needed columns. Whatever is above it is a title."""
    for separator in SEPARATORS:
        rows = split_rows(text, separator)
        for _, cells in islice(rows, _TITLE_ROWS):
            if all(matches(name, cells) for name in needs):
                return separator, [tidy(cell) for cell in cells], rows
    first = text.strip()[:100].splitlines()[0]
    raise InputError(
        f"{path} has no header row with the columns {_listed(needs)}; it starts with `{first}`. "
        "Give those columns these names, in the first row."
    )


def _delimited(path: Path, text: str, needs: Sequence[str]) -> Sheet:
    separator, header, lines = _header(path, f"{text}\n{_END}", needs)
    named = max(i for i, name in enumerate(header) if name) + 1
    rows = []
    for line, cells in lines:
        if cells and cells[-1].endswith(_END):
            if cells == [_END]:
                break
            raise InputError(f"{path}, line {line}: a quote opens in this row and never closes. Close it.")
        if not any(cells) or cells[0].startswith(("# ", "```")) or [tidy(cell) for cell in cells] == header:
            continue
        # A number beyond the last named column is the sign of a cell that was split in two.
        if len(cells) > named and (any(map(tidy, cells[len(header) :])) or cells[named].strip().isdigit()):
            raise InputError(
                f"{path}, line {line}: `{separator.join(cells)[:100]}` has more cells than the header's "
                f"{named}. Name every column, and put quotes around a cell that holds `{separator}`."
            )
        rows.append(_row(line, zip(header, cells, strict=False)))
        _limit(path, len(rows))
    return Sheet([name for name in header if name], rows, separator)
