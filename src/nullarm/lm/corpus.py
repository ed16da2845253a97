"""Rows of text or chat from a file, a folder or the hub.

A source is a path or a hub name, with options after a question mark:
`openai/gsm8k?config=main&split=train&fields=question,answer&rows=0:2000`.
"""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from pydantic import Field

from nullarm.errors import InputError, nearest, some
from nullarm.lm.config import Config

Chat = list[dict[str, Any]]
Row = str | Chat | tuple[str, str]  # A text, a conversation, or a prompt with its continuation.
Source = str | Path | Iterable[Any]  # In Python, also strings or records, as in a `datasets.Dataset`.

TEXT_SUFFIXES = (".txt", ".md", ".text", "")
TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
EXCHANGES = [
    ("prompt", "response"),
    ("prompt", "chosen"),
    ("question", "answer"),
    ("instruction", "output"),
    ("instruction", "response"),
]
ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}
KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool")


class Selection(Config):
    """What may follow the question mark."""

    config: str | None = None
    split: str = "train"
    revision: str | None = None
    fields: str | None = None  # Columns to join, a line each, as plain text.
    rows: str = Field(":", pattern=r"^\d*:\d*$")


def read(source: Source) -> list[Row]:
    """Every non-empty row of a source, in order."""
    selection = Selection()
    if isinstance(source, str | Path):
        name, options = (str(source), "") if Path(source).exists() else str(source).partition("?")[::2]
        selection = Selection(**dict(parse_qsl(options, keep_blank_values=True)))
        records = _records(name, selection)
    else:
        name, records = "the data", ((f"row {number}", record) for number, record in enumerate(source, 1))
    start, stop = (int(bound) if bound else None for bound in selection.rows.split(":"))
    rows = [_row(record, place, selection) for place, record in islice(records, start, stop)]
    rows = [row for row in rows if (row.strip() if isinstance(row, str) else row)]
    if not rows:
        within = f" in rows {selection.rows}" if selection.rows != ":" else ""
        raise InputError(f"There is no text in {name}{within}. Give at least one row.")
    return rows


def _records(name: str, selection: Selection) -> Iterator[tuple[str, Any]]:
    """Each record with the words that locate it."""
    path = Path(name).expanduser()
    if path.is_file():
        yield from _file(path)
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


def _file(path: Path) -> Iterator[tuple[str, Any]]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        yield from _data_set("parquet", Selection(), str(path))
        return
    if suffix not in TEXT_SUFFIXES + TABLE_SUFFIXES:
        raise InputError(f"Cannot read {path}. Its name must end in .txt, .md, {some(TABLE_SUFFIXES)}.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 (see byte {error.start}). Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, as UTF-16 and binary files do. Save it as UTF-8 text.")
    if suffix in (".csv", ".tsv"):
        yield from _table(path, text)
    elif suffix in TABLE_SUFFIXES or text.lstrip().startswith('{"'):
        yield from _json_values(path, text)
    else:
        yield str(path), text


def _table(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    delimiter = max(",;\t", key=text.partition("\n")[0].count)  # The header's, since cells hold prose.
    delimiter = "\t" if path.suffix.lower() == ".tsv" else delimiter
    csv.field_size_limit(2**31 - 1)
    table = csv.DictReader(io.StringIO(text), delimiter=delimiter, restval="", strict=True)
    try:
        for record in table:
            if None in record:
                raise csv.Error("there are more cells than the header has")
            if any(cell.strip() for cell in record.values()):
                yield f"{path}, line {table.line_num}", record
    except csv.Error as error:
        raise InputError(f"{path}, line {table.reader.line_num}: {error}. Check the quoting.") from None


def _json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """JSON Lines, one array of records, or records that span lines."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while position < len(text):
        end = position + 1
        if not text[position].isspace():
            try:
                value, end = decoder.raw_decode(text, position)
            except json.JSONDecodeError as error:
                raise InputError(
                    f"{path}, line {error.lineno}: {error.msg} at column {error.colno}. "
                    'Write one JSON object a line, such as {"text": "..."}.'
                ) from None
            if isinstance(value, list) and not _is_chat(value):
                yield from ((f"{path}, item {number}", item) for number, item in enumerate(value, 1))
            else:
                yield f"{path}, line {line}", value
        line += text.count("\n", position, end)
        position = end


def _data_set(name: str, selection: Selection, file: str | None = None) -> Iterator[tuple[str, Any]]:
    import datasets

    try:
        if (Path(name) / "state.json").exists():
            records = datasets.load_from_disk(name)
        elif (Path(name) / "dataset_dict.json").exists():
            records = datasets.load_from_disk(name)[selection.split]
        else:
            options = selection.model_dump(include={"split", "revision"})
            records = datasets.load_dataset(
                name, selection.config, data_files=file, streaming=True, **options
            )
        yield from ((f"{file or name}, row {number}", record) for number, record in enumerate(records, 1))
    except Exception as error:  # The hub client, the loaders and Arrow share no base class.
        raise InputError(
            f"Cannot load the data set `{file or name}`: {' '.join(str(error).split())[:300]}\n"
            "Check the path or the name. A configuration and a split go after it: `NAME?config=C&split=S`."
        ) from None


def _is_chat(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, Mapping) and ("role" in first or "from" in first)


def _text(value: Any, field: str, place: str) -> str:
    if not isinstance(value, str):
        found = "missing" if value is None else str(value)[:60]
        raise InputError(f"{place}: `{field}` is {found}, and it must be text.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{place}: `{field}` has half a surrogate pair at {error.start}. Remove it."
        ) from None
    return value


def _chat(turns: Any, place: str, role_of_text: str | None = None) -> Chat:
    if role_of_text and not isinstance(turns, list):
        return [{"role": role_of_text, "content": _text(turns, role_of_text, place)}]
    if not isinstance(turns, list) or not all(isinstance(turn, Mapping) for turn in turns):
        raise InputError(f'{place}: a conversation is a list of {{"role": ..., "content": ...}} objects.')
    chat = []
    for turn in turns:
        role = str(turn.get("role", turn.get("from"))).strip().lower()
        role = ROLES.get(role, role)
        if role not in KNOWN_ROLES:
            raise InputError(f"{place}: `{role}` is not a role. {nearest(role, KNOWN_ROLES)}")
        content = turn.get("content", turn.get("value"))
        if isinstance(content, list) and all(
            isinstance(part, Mapping) and "text" in part for part in content
        ):
            content = "".join(_text(part["text"], "text", place) for part in content)
        calls = {key: turn[key] for key in ("tool_calls", "tool_call_id", "name") if turn.get(key)}
        content = "" if content is None and calls else _text(content, "content", place)
        chat.append({"role": role, "content": content, **calls})
    return chat


def _joined(record: Mapping[str, Any], fields: Sequence[str], place: str) -> str:
    for field in fields:
        if field not in record:
            raise InputError(f"{place} has no field `{field}`. {nearest(field, record)}")
    return "\n".join(_text(record[field], field, place) for field in fields)


def _row(record: Any, place: str, selection: Selection) -> Row:
    if isinstance(record, str):
        return _text(record, "text", place)
    if _is_chat(record):
        return _chat(record, place)
    if not isinstance(record, Mapping):
        raise InputError(f'{place} is {str(record)[:60]}. Write an object such as {{"text": "..."}}.')
    if selection.fields:
        return _joined(record, selection.fields.split(","), place)
    known = {str(key).strip().lower(): value for key, value in record.items() if value is not None}
    for field in ("messages", "conversations"):
        if field in known:
            return _chat(known[field], place)
    if "text" in known:
        return _text(known["text"], "text", place)
    if isinstance(known.get("prompt"), str) and isinstance(known.get("completion"), str):
        return _text(known["prompt"], "prompt", place), _text(known["completion"], "completion", place)
    for asked, answered in [("prompt", "completion"), *EXCHANGES]:
        if asked in known and answered in known:
            system = _chat(known["system"], place, "system") if known.get("system") else []
            question = _chat(known[asked], place, "user")
            if extra := known.get("input") or known.get("context"):
                question[-1]["content"] += "\n\n" + _text(extra, "input", place)
            answer = _chat(known[answered], place, "assistant")
            return system + (answer if answer[: len(question)] == question else question + answer)
    raise InputError(
        f"{place} has no text under a known name: its fields are {some(map(repr, record))}. Use `text`, "
        "`messages`, or `prompt` and `completion`; or name the fields after the source: `SOURCE?fields=a,b`."
    )
