"""What only a library's own objects can tell. Each module here supports one library.

A module has a table `ATTACH`, from the name of a module to a function that is called with it on import.
"""

from collections.abc import Callable
from typing import Any

from ..patching import when_imported
from . import lightning, readers, transformers


def attach(read: Callable[[Any], None]) -> None:
    for name, callback in {**transformers.ATTACH, **lightning.ATTACH, **readers.table(read)}.items():
        when_imported(name, callback)
