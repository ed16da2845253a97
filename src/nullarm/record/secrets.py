"""Credentials that a study gives its work. They reach the process, and never the store."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nullarm.probe.secrets import is_secret, scrub
from nullarm.record.files import sha256

# No placeholder, and long enough not to be found inside ordinary text.
_LITERAL = re.compile(r"(?!<redacted)[^{]{8,}")
_ASSIGNMENT = re.compile(
    r"""(?<![\w-]) (?P<name>[\w-]+) ["']? \]? [ \t]* [:=] [ \t]*
        (?: ["'] (?P<quoted>[^\n"']+) ["'] | (?P<bare>[\w+/=-]+) (?=\s*$) )""",
    re.MULTILINE | re.VERBOSE,
)


def credentials(values: Mapping[str, Any]) -> list[str]:
    """The values, at any depth, whose names mark them as credentials. Longest first."""
    return sorted(set(_walk(values)), key=lambda value: (-len(value), value))


def assigned(text: str) -> list[str]:
    """The literals that code or a config file gives to such names."""
    found = ((match["name"], match["quoted"] or match["bare"]) for match in _ASSIGNMENT.finditer(text))
    return [secret for name, value in found for secret in _walk({name: value})]


def redact(text: str, secrets: Sequence[str]) -> str:
    """Each secret leaves a short hash, so that work given different values is still different work."""
    for secret in secrets:
        text = text.replace(secret, f"<redacted-{sha256(secret.encode(errors='replace'))[:6]}>")
    return scrub(text)


def _walk(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _walk(value)
        elif isinstance(value, str) and _LITERAL.fullmatch(value) and is_secret(name):
            yield value
