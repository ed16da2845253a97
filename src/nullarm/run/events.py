"""What the scheduler tells whoever is watching."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Event:
    kind: Literal["planned", "started", "finished", "reused", "failed", "note"]
    title: str = ""  # The task's.
    total: int = 0  # Of tasks still to do, when planned.
    seconds: float = 0.0
    detail: str = ""  # A failure's cause and the end of its log, or a note's text.


Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of a caller who wants no progress."""
