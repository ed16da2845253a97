"""The probe runs inside the user's process and records what happened there.

It needs only the standard library and imports its own modules relatively, because it is also loaded, under
another name, by interpreters where nullarm is not installed. `process` starts it, `merge` collects what it
saw, and `observation` has what passes between it and the engine.
"""

import sys
from typing import Any


def fact(name: str, value: Any) -> None:
    """Record a fact of your own. The last value under a name counts. Unwatched, this does nothing."""
    if record := getattr(sys, "nullarm_fact", None):
        record(name, value)
