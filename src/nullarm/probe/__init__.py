"""The probe runs inside the user's process and records what happened there.

It needs only the standard library and imports its own modules relatively, because it is also loaded, under
another name, by interpreters where nullarm is not installed.
"""

import sys
from typing import Any

from .merge import collect
from .observation import Observation, Watch
from .process import environment, finish, start

__all__ = ["Observation", "Watch", "collect", "environment", "fact", "finish", "start"]


def fact(name: str, value: Any) -> None:
    """Record a fact of your own. The last value under a name counts. Unwatched, this does nothing."""
    if record := getattr(sys, "nullarm_fact", None):
        record(name, value)
