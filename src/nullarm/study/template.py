"""Placeholders. Settings are filled in when the study is planned; paths stay marked until work starts."""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_PLACEHOLDER = re.compile(r"\{\{([^\W\d][\w.=+-]*)\}\}|\{([^\W\d][\w.=+-]*)\}")
_MARK = re.compile("\ufdd0([^\ufdd1]*)\ufdd1")
_SHELL_OPERATORS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>", "2>&1"}


def as_text(value: Any) -> str:
    """A value as one argument: text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def split_command(command: str | Sequence[Any]) -> list[str]:
    """Split before anything is filled in, so that a value is always one argument."""
    if not isinstance(command, str):
        words = [as_text(word) for word in command]
    else:
        words = shlex.split(re.sub(r"(?<=\s)\\\s", " ", command))
        if operator := next((word for word in words if word in _SHELL_OPERATORS), None):
            raise ValueError(f"`{operator}` needs a shell, and commands have none. Put the line in a script")
    if not words:
        raise ValueError("the command is empty")
    if re.match(r"\w+=", words[0]):
        raise ValueError(f"commands have no shell. Set `{words[0].partition('=')[0]}` under `env`")
    return words


def fill(value: Any, look_up: Callable[[str], Any], is_known: Callable[[str], bool], *, lenient: bool) -> Any:
    """Replace each `{name}`. A value that is one placeholder keeps its type; `{{name}}` is literal.

    An unknown name stays as written after `$`, which belongs to a shell, and wherever `lenient` is set:
    a setting may be a prompt with placeholders of its own.
    """

    def replace(match: re.Match[str]) -> Any:
        if match[1] is not None:
            return match[0] if lenient and not is_known(match[1]) else match[0][1:-1]
        if not is_known(match[2]) and (lenient or match.string.endswith("$", 0, match.start())):
            return match[0]
        return look_up(match[2])

    def text(template: str) -> Any:
        if whole := _PLACEHOLDER.fullmatch(template):
            return replace(whole)
        return _PLACEHOLDER.sub(lambda match: as_text(replace(match)), template)

    return map_texts(value, text)


def mark(handle: str) -> str:
    """Stands for a path, between two Unicode noncharacters, which a study file may not hold."""
    return f"\ufdd0{handle}\ufdd1"


def resolve(value: Any, path_of: Callable[[str], str]) -> Any:
    return map_texts(value, lambda text: _MARK.sub(lambda match: path_of(match[1]), text))


def handles(value: Any) -> list[str]:
    return [handle for text in texts(value) for handle in _MARK.findall(text)]


def texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item)


def map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    return value
