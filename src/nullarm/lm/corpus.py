"""Rows of text or chat from a file, a folder or the hub.

A source is a path or a hub name, with options after a question mark:
`openai/gsm8k?config=main&split=train&fields=question,answer&rows=0:2000`.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from nullarm.errors import InputError, nearest, some
from nullarm.lm.sources import Selection, is_chat, records

Chat = list[dict[str, Any]]
Row = str | Chat | tuple[str, str]  # A text, a conversation, or a prompt with its continuation.
Source = str | Path | Iterable[Any]  # In Python, also strings or records, as in a `datasets.Dataset`.

EXCHANGES = [
    ("prompt", "response"),
    ("prompt", "chosen"),
    ("question", "answer"),
    ("instruction", "output"),
    ("instruction", "response"),
]
ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}
KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool")


def read(source: Source) -> list[Row]:
    """Every non-empty row of a source, in order."""
    selection = Selection()
    if isinstance(source, str | Path):
        name, options = (str(source), "") if Path(source).exists() else str(source).partition("?")[::2]
        selection = Selection(**dict(parse_qsl(options, keep_blank_values=True)))
        found = records(name, selection)
    else:
        name, found = "the data", ((f"row {number}", record) for number, record in enumerate(source, 1))
    start, stop = (int(bound) if bound else None for bound in selection.rows.split(":"))
    rows = [_row(record, place, selection) for place, record in islice(found, start, stop)]
    rows = [row for row in rows if (row.strip() if isinstance(row, str) else row)]
    if not rows:
        within = f" in rows {selection.rows}" if selection.rows != ":" else ""
        raise InputError(f"There is no text in {name}{within}. Give at least one row.")
    return rows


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
    if is_chat(record):
        return _chat(record, place)
    if not isinstance(record, Mapping):
        raise InputError(f'{place} is {str(record)[:60]}. Write an object such as {{"text": "..."}}.')
    if selection.fields:
        return _joined(record, selection.fields.split(","), place)
    known = {str(key).strip().lower(): value for key, value in record.items() if value is not None}
    for field in ("messages", "conversations"):
        if field in known:
            return _chat(known[field], place)
    if "text" in known or ("text" in record and not known.keys() & dict(EXCHANGES)):
        return _text(known.get("text"), "text", place)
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
        f"{place} has no text under a known name: it has {some(map(repr, record)) or 'no field'}. Use "
        "`text`, `messages`, or `prompt` and `completion`; or name the fields after the source: "
        "`SOURCE?fields=a,b`."
    )
