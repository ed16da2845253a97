"""Hashes of what code and config files say, whatever their comments and formatting."""

import ast
import functools
import json
import re
import tomllib
import warnings
from pathlib import Path
from typing import Any

from nullarm.record.files import Hasher, sha256

SHELL_SUFFIXES = (".sh", ".bash")
CONFIG_SUFFIXES = (".yaml", ".yml", ".toml", ".json", ".ini", ".cfg", ".gin")
LARGEST_SOURCE = 1 << 20  # Anything larger is data, and is known by its bytes.
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def digest(path: Path, hasher: Hasher, *, exact: bool) -> str | None:
    """`exact` is for inputs and outputs, whose every byte counts."""
    if exact or not is_source(path):
        return hasher.content(path)
    return _meaning(path.suffix, path.read_bytes())


def is_source(path: Path) -> bool:
    known = path.suffix in (".py", *SHELL_SUFFIXES, *CONFIG_SUFFIXES)
    return known and path.is_file() and path.stat().st_size <= LARGEST_SOURCE


def parse_python(source: bytes) -> ast.Module | None:
    """None for a file that this interpreter cannot read; the work's own may."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


@functools.lru_cache(maxsize=4096)
def _meaning(suffix: str, source: bytes) -> str:
    try:
        said = _parse(suffix, source)
    except (ValueError, RecursionError):
        said = None
    return sha256(source if said is None else json.dumps(said, default=str).encode())


def _parse(suffix: str, source: bytes) -> Any:
    if suffix == ".py":
        tree = parse_python(source)
        reads_docstrings = re.search(rb"docopt|getdoc|get_json_schema|\btools=", source) is not None
        return tree and _plain(tree, reads_docstrings)
    if suffix in SHELL_SUFFIXES and b"<<" not in source:
        lines = source.decode().split("\n")
        return [line for line in lines if line.strip() and not re.match(r"\s*#(?!!)", line)]
    if suffix in (".yaml", ".yml"):
        return _yaml_events(source)
    if suffix == ".toml":
        return tomllib.loads(source.decode())
    return json.loads(source) if suffix == ".json" else None


def _plain(node: Any, docstrings: bool) -> Any:
    """A syntax tree without positions or empty fields, so that it reads alike in every Python version."""
    if isinstance(node, list):
        return [_plain(item, docstrings) for item in node]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = dict(ast.iter_fields(node))
    if isinstance(node, _DOCUMENTED) and not docstrings and ast.get_docstring(node) is not None:
        fields["body"] = node.body[1:]
    if isinstance(node, ast.JoinedStr):
        fields["values"] = [part for part in node.values if getattr(part, "value", None) != ""]
    kept = {name: _plain(value, docstrings) for name, value in fields.items() if value not in (None, [])}
    return [type(node).__name__, kept]


def _yaml_events(source: bytes) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    fields = ("value", "anchor", "tag", "style")
    try:
        events = list(YAML(typ="safe", pure=True).parse(source))
    except YAMLError:
        return None
    return [[type(event).__name__, *(getattr(event, field, None) for field in fields)] for event in events]
