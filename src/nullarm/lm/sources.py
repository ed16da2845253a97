"""The records of a file, a folder or a data set, each with the words that locate it."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from nullarm.errors import InputError, nearest, some
from nullarm.lm.config import Config
from nullarm.study.rows.files import read_text
from nullarm.study.rows.names import fold
from nullarm.study.rows.records import COMMENT

MAX_MEGABYTES = 10_000  # A file is read whole.
TEXT_SUFFIXES = (".txt", ".md", ".text", "")
TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_HEADS = {"text", "prompt", "question", "instruction"}  # One of them marks a table's header.
_TITLE_ROWS = 200
_BETWEEN = re.compile(rf"(?:[\s\ufeff\x1a]+|{COMMENT})*")


class Selection(Config):
    """What may follow the question mark."""

    config: str | None = None
    split: str = "train"
    revision: str | None = None
    fields: str | None = None  # Columns to join, a line each, as plain text.
    rows: str = Field(":", pattern=r"^\d*:\d*$")


def records(name: str, selection: Selection) -> Iterator[tuple[str, Any]]:
    path = Path(name).expanduser()
    if path.is_file():
        yield from _file(path, selection.fields)
    elif path.is_dir() and (texts := sorted(path.glob("*.txt"))):
        for file in texts:
            yield from _file(file)
    elif path.is_dir() or (name.count("/") == 1 and not _is_meant_as_path(name)):
        yield from _data_set(name, selection)
    else:
        siblings = [file.name for file in path.parent.glob("*") if file.suffix == path.suffix]
        advice = nearest(path.name, siblings) if siblings else "Give a file, a folder or a hub `owner/name`."
        raise InputError(f"`{name}` does not exist. {advice}")


def _is_meant_as_path(name: str) -> bool:
    return name.startswith((".", "/", "~")) or name.lower().endswith((".txt", ".md", *TABLE_SUFFIXES))


def _file(path: Path, fields: str | None = None) -> Iterator[tuple[str, Any]]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        yield from _data_set("parquet", Selection(), str(path))
        return
    if suffix not in TEXT_SUFFIXES + TABLE_SUFFIXES:
        raise InputError(f"Cannot read {path}. Its name must end in .txt, .md, {some(TABLE_SUFFIXES)}.")
    text = read_text(path, MAX_MEGABYTES).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, as UTF-16 and binary files do. Save it as UTF-8 text.")
    if suffix in (".csv", ".tsv"):
        yield from _table(path, text, fields)
    elif suffix in TABLE_SUFFIXES or text.lstrip().startswith('{"'):
        yield from _json_values(path, text)
    else:
        yield str(path), text


def _table(path: Path, text: str, fields: str | None) -> Iterator[tuple[str, Any]]:
    """Lines above the header are titles. The separator is the header's, since cells hold prose."""
    names = set(map(fold, fields.split(","))) if fields else _HEADS
    lines = (text.rstrip().removesuffix("```") if text.startswith("```") else text).split("\n", _TITLE_ROWS)
    top = next(
        (n for n, line in enumerate(lines[:-1]) if names & set(map(fold, re.split("[,;\t]", line)))), 0
    )
    delimiter = max("\0,;\t", key=lines[top].count)  # One column has none.
    padded = f"{delimiter} " in lines[top]  # Otherwise a leading space is part of the text.
    csv.field_size_limit(2**31 - 1)
    rest = io.StringIO("\n".join(lines[top:]))
    table = csv.DictReader(rest, delimiter=delimiter, restval="", strict=True, skipinitialspace=padded)
    try:
        for record in table:
            if None in record:
                raise csv.Error("there are more cells than the header has")
            if any(cell.strip() for cell in record.values()):
                yield f"{path}, line {top + table.line_num}", record
    except csv.Error as error:
        raise InputError(f"{path}, line {top + table.reader.line_num}: {error}. Check the quoting.") from None


def _json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """JSON Lines or one array. A record may also be a text or a conversation, which `scan` would split."""
    decoder, position, counted, line = json.JSONDecoder(), 0, 0, 1
    while (between := _BETWEEN.match(text, position)) and (start := between.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {error.lineno}: {error.msg} at column {error.colno}. "
                'Write one JSON object a line, such as {"text": "..."}.'
            ) from None
        if isinstance(value, list) and not is_chat(value):
            yield from ((f"{path}, item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"{path}, line {line}", value


def _data_set(name: str, selection: Selection, file: str | None = None) -> Iterator[tuple[str, Any]]:
    import datasets

    try:
        if (Path(name) / "state.json").exists():
            table = datasets.load_from_disk(name)
        elif (Path(name) / "dataset_dict.json").exists():
            table = datasets.load_from_disk(name)[selection.split]
        else:
            options = selection.model_dump(include={"split", "revision"})
            table = datasets.load_dataset(name, selection.config, data_files=file, streaming=True, **options)
        yield from ((f"{file or name}, row {number}", record) for number, record in enumerate(table, 1))
    except Exception as error:  # The hub client, the loaders and Arrow share no base class.
        raise InputError(
            f"Cannot load the data set `{file or name}`: {' '.join(str(error).split())[:300]}\n"
            "Check the path or the name. A configuration and a split go after it: `NAME?config=C&split=S`."
        ) from None


def is_chat(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, Mapping) and ("role" in first or "from" in first)
