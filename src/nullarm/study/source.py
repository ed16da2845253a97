"""A study file's text as plain values, with the line of each, so that any error can name its place."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from nullarm.errors import InputError, nearest

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000  # Counted after aliases are expanded.
MAX_EXPANDED_BYTES = 20 * MAX_BYTES
MAX_DEPTH = 32

Place = Sequence[str | int]
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff\ufdd0-\ufdef]")
_TAG = "tag:yaml.org,2002:"


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a study file.")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        beside = (each.name for each in path.parent.glob("*.y*ml"))
        remedy = nearest(path.name, beside, "`nullarm init DIR` writes one.")
        raise InputError(f"There is no study at {path}. {remedy}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


class Source:
    """YAML 1.2 with text keys, no duplicate keys and a bound on what aliases may expand to."""

    def __init__(self, text: str, name: str) -> None:
        self.text = text
        self.name = name
        self._lines: dict[tuple[str | int, ...], int] = {}
        self._values = self._bytes = 0
        self._yaml = YAML(typ="safe", pure=True)
        try:
            root = self._yaml.compose(text)
        except YAMLError as error:
            raise self._syntax_error(error) from None
        except RecursionError:
            raise InputError(f"{name}: values are nested more than {MAX_DEPTH} deep.") from None
        if not isinstance(root, MappingNode):
            raise InputError(f"{name}: a study is a mapping with keys such as `name`, `command` and `arms`.")
        self.data: dict[str, Any] = self._convert(root, ())

    def known(self, place: Place) -> tuple[str | int, ...]:
        """The parts of a place that the file really has."""
        found: tuple[str | int, ...] = ()
        for part in place:
            if (*found, part) in self._lines:
                found = (*found, part)
        return found

    def first(self, *places: Place) -> Place:
        """The first of these places that the file has, or else the last."""
        return next((place for place in places if tuple(place) in self._lines), places[-1])

    def describe(self, place: Place, message: str) -> str:
        found = self.known(place)
        if not found:
            return f"{self.name}: {message}"
        line = self._lines[found]
        return f"{self.name}:{line}: {'.'.join(map(str, found))}: {message}{self._invisible(line)}"

    def error(self, place: Place, message: str) -> InputError:
        return InputError(self.describe(place, message))

    def _syntax_error(self, error: YAMLError) -> InputError:
        if not isinstance(error, MarkedYAMLError) or error.problem_mark is None:
            return InputError(f"{self.name}: not valid YAML: {error}")
        opened = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        return InputError(
            f"{self.name}:{error.problem_mark.line + 1}: not valid YAML: {error.problem}{opened}. "
            "Indent with spaces, and put quotes round a value that holds `: ` or a `{placeholder}`."
            + self._invisible(error.problem_mark.line + 1)
        )

    def _invisible(self, line: int) -> str:
        """Text pasted from a page or a chat often brings these."""
        near = "".join(self.text.split("\n")[max(0, line - 2) : line])
        return " A no-break space is on or just above this line; retype it as a plain one." * ("\xa0" in near)

    def _convert(self, node: Node, place: tuple[str | int, ...]) -> Any:
        self._values += 1
        self._bytes += len(node.value) if isinstance(node, ScalarNode) else 0
        if self._values > MAX_VALUES or self._bytes > MAX_EXPANDED_BYTES:
            limit = f"{MAX_VALUES:,} values or {MAX_EXPANDED_BYTES:,} bytes"
            raise self.error(place[:2], f"the study's aliases expand past the limit of {limit}. Use fewer.")
        if len(place) > MAX_DEPTH:
            raise self.error(place[:2], f"values or aliases are nested more than {MAX_DEPTH} deep.")
        if isinstance(node, MappingNode):
            return self._mapping(node, place)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[*place, index] = item.start_mark.line + 1
            return [self._convert(item, (*place, index)) for index, item in enumerate(node.value)]
        return self._scalar(node, place)

    def _mapping(self, node: MappingNode, place: tuple[str | int, ...]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                raise self.error(place, 'a key must be text. Put quotes round a `"{placeholder}"`.')
            key, line = key_node.value, key_node.start_mark.line + 1
            self._lines[*place, key] = line
            if key in lines:
                raise self.error((*place, key), f"duplicate key, first on line {lines[key]}. Keep one.")
            lines[key] = line
            value = self._convert(value_node, (*place, key))
            if str(key_node.tag) != f"{_TAG}merge":
                own[key] = value
                continue
            for other in value if isinstance(value, list) else [value]:
                if not isinstance(other, dict):
                    raise self.error((*place, key), "only mappings can be merged.")
                merged = other | merged
        return merged | own

    def _scalar(self, node: Node, place: tuple[str | int, ...]) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if kind in ("str", "timestamp", "value", "merge"):
            if _NOT_TEXT.search(node.value):
                raise self.error(place, "this text holds a character that no program can be given.")
            return node.value
        if kind not in ("int", "float", "bool", "null"):
            raise self.error(place, f"the tag `{kind}` is not supported. Write a plain value.")
        try:
            return self._yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise self.error(place, f"`{node.value[:40]}` cannot be read as {kind}.") from None
