"""Matching a file's names to the study's."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

# Trackers put these before a run's settings and figures.
_SECTION = re.compile(r"^(?:config|params|hparams|tags|summary|metrics)[./]")
_INVISIBLE = re.compile(r"[\ufeff\u200b\u200e\u200f\u2060\u00ad\x1a]|\x1b\[[\d;]*m")


def tidy(text: str) -> str:
    """Without padding, invisible characters, or the marks that keep a spreadsheet's cell as text."""
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).strip()
    if text[:1] in ("=", "'", '"') and (quoted := re.fullmatch(r"""=?"(.*)"|'(.*?)'?""", text)):
        return (quoted[1] or quoted[2] or "").strip()
    return text


@lru_cache(maxsize=4096)  # Every record has the same few keys.
def fold(name: str) -> str:
    """The same for spellings that differ in case, spacing or the kind of dash."""
    name = re.sub("[\u2010-\u2015\u2212]", "-", unicodedata.normalize("NFKC", tidy(name)))
    return re.sub(r"[\s_]+", "_", name.casefold())


def matches(wanted: str, names: Iterable[str]) -> list[str]:
    """The names that spell `wanted` or, failing those, that do so after a tracker's prefix."""
    folded, key = {name: fold(name) for name in names}, fold(wanted)
    return [name for name in folded if folded[name] == key] or [
        name for name in folded if _SECTION.sub("", folded[name]) == key
    ]
