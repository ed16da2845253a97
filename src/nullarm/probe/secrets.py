"""Keeping credentials out of everything that is stored."""

import re

REDACTED = "<redacted>"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_ALWAYS = {
    "apikey", "authorization", "cookie", "credential", "credentials", "passphrase", "passwd", "password",
    "secret", "secrets", "webhook",
}  # fmt: skip
# In this field a "token" is usually a piece of text, and a "key" is usually a column's name.
_TEXT_TOKEN = {
    "additional", "answer", "audio", "bos", "class", "cls", "control", "end", "eoi", "eos", "eot", "fim",
    "first", "image", "last", "mask", "next", "pad", "padding", "per", "prefix", "response", "sep", "special",
    "start", "stop", "suffix", "think", "trigger", "unk", "video",
}  # fmt: skip
_SECRET_KEY = {"access", "account", "api", "auth", "encryption", "license", "openai", "private", "wandb"}

_SHAPES = re.compile(
    r"""\b(?:
        (?:hf|api_org)_[A-Za-z0-9]{20,}
      | sk-[A-Za-z0-9_-]{20,}
      | gh[pousr]_[A-Za-z0-9]{20,} | github_pat_\w{20,} | glpat-[\w-]{20,}
      | (?:AKIA|ASIA)[0-9A-Z]{16}
      | AIza[\w-]{30,}
      | xox[abprs]-[\w-]{10,}
      | wandb_v1_\w{20,}
      | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}
    )
    | (?<=Bearer\ )[\w.~+/=-]{12,}
    | (?<=://)[^/\s@]+(?=@)
    """,
    re.VERBOSE,
)
_QUERY = re.compile(r"(?i)([?&][\w-]*(?:token|key|secret|password|signature|credential|sig)=)[^&\s]+")


def is_secret(name: str) -> bool:
    """Whether a variable, setting or argument with this name holds a credential."""
    words = [word.lower() for word in _WORD.findall(name)]
    if not words:
        return False
    if _ALWAYS.intersection(words):
        return True
    if words[-1] == "token":
        return not _TEXT_TOKEN.intersection(words)
    return "key" in words[1:] and words[words.index("key", 1) - 1] in _SECRET_KEY


def scrub(text: str) -> str:
    """The text, without tokens of a known shape and without the credentials in URLs."""
    return _QUERY.sub(rf"\1{REDACTED}", _SHAPES.sub(REDACTED, text))
