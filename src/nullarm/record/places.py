"""Outputs that appear whole or not at all, and never take the place of something of the user's."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from nullarm.errors import InputError
from nullarm.record.files import write_atomic


def make_folder(folder: Path) -> None:
    """Find out now, not after the work, whether its result can be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose another place.") from None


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


def write_file(path: Path, data: bytes | Iterable[bytes], is_ours: Callable[[Path], bool]) -> None:
    check_replaceable(path, is_ours)
    write_atomic(path, data)
