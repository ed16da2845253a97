"""Outputs that appear whole or not at all, and never take the place of something of the user's."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from nullarm.errors import InputError, check_format
from nullarm.record.files import make_folder, write_atomic


class Stored(BaseModel):
    """A JSON file that a later release may write another way."""

    format: int = 1

    @classmethod
    def parse(cls, path: Path, content: bytes) -> Self:
        check_format(path, Stored.model_validate_json(content).format, cls.model_fields["format"].default)
        return cls.model_validate_json(content)


def check_free(folder: Path) -> None:
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder. Remove it, or choose another `--out`.")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A hidden folder to fill, which takes the place of `folder` if nothing goes wrong."""
    check_free(folder)
    inside = folder.is_dir()  # An empty folder stays: it may be a mount, or someone's working directory.
    draft = (folder if inside else folder.parent) / f".nullarm-{uuid.uuid4().hex}"
    make_folder(draft.parent)
    make_folder(draft)
    try:
        yield draft
        if inside:
            for entry in sorted(draft.iterdir()):
                entry.rename(folder / entry.name)
        else:
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def check_replaceable(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """An earlier result of the same command may be replaced. Nothing else may."""
    if os.path.lexists(path) and not (path.is_file() and (not path.stat().st_size or is_ours(path))):
        raise InputError(
            f"{path} exists, and this command did not write it. Choose another name, or remove it."
        )
    make_folder(path.parent)


def write_file(path: Path, data: bytes, is_ours: Callable[[Path], bool]) -> None:
    check_replaceable(path, is_ours)
    write_atomic(path, data)
