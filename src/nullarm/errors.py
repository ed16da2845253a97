"""Every error that nullarm raises on purpose. Each carries the exit code that the command line gives it."""

import difflib
from collections.abc import Iterable


class NullarmError(Exception):
    """A failure whose message names the cause and the remedy, so that it needs no traceback."""

    exit_code = 1
    kind = "error"


class WorkError(NullarmError):
    """Work was started and did not finish."""

    kind = "work"


class StoppedError(NullarmError):
    """The user pressed Ctrl-C."""

    exit_code = 130
    kind = "interrupted"


class InputError(NullarmError):
    """A study, a data file or an option cannot be used as it is."""

    exit_code = 2
    kind = "input"


class RefusedError(NullarmError):
    """Going on would give a result that is not what it claims."""

    exit_code = 3
    kind = "refused"


class ChangedError(RefusedError):
    """The study, its code or its inputs differ from what was registered."""

    kind = "changed"


class IntegrityError(RefusedError):
    """Something stored no longer has its recorded hash."""

    kind = "integrity"


def check_format(what: object, found: object, known: int) -> None:
    """Refuse a stored file that a later release wrote."""
    if not isinstance(found, int) or found > known:
        raise InputError(f"{what} has format {found}, and this nullarm reads up to {known}. Upgrade it.")


def nearest(name: object, valid: Iterable[str], otherwise: str = "") -> str:
    """The sentence that follows "unknown name": the closest valid one, or `otherwise`, or the choices."""
    choices = {choice.casefold(): choice for choice in valid}
    if close := difflib.get_close_matches(str(name).casefold(), choices, n=1):
        return f"Did you mean `{choices[close[0]]}`?"
    return otherwise or (f"Choose from: {some(choices.values(), 12)}." if choices else "None is defined.")


def some(items: Iterable[object], most: int = 6) -> str:
    """A list for a message, cut short when it is long."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
