"""Hashes of files and folders, and writes that either happen whole or not at all."""

import errno
import hashlib
import os
import re
import sys
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

# What tools leave in a folder merely by reading it.
_LITTER = re.compile(
    r"__pycache__|\.git|\.cache|\.DS_Store|\.ipynb_checkpoints|.*\.nullarm|cache-\w{16}.*\.arrow"
)
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_CANNOT_SYNC = (errno.EINVAL, errno.EROFS, errno.ENOTSUP)  # Some network and read-only file systems.
_WORTH_REMEMBERING = 1 << 22
_BUFFER = 1 << 18  # What `file_digest` allocates at each call, which takes longer than hashing a small file.
_SETTLED_NS = 50_000_000  # A file written more recently could change again within one clock tick.


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write_atomic(
    path: Path, data: bytes | Iterable[bytes], *, durable: bool = True, mode: int = 0o666
) -> None:
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(scratch, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines([data] if isinstance(data, bytes) else data)
        sync([scratch] if durable else [])
        scratch.replace(path)
        sync([path.parent] if durable else [])
    finally:
        scratch.unlink(missing_ok=True)


def sync(paths: Collection[Path]) -> None:
    """Put files, and folders' entries, on disk. All start to be written first, so they share one commit."""
    for path in paths if len(paths) > 1 and sys.platform == "linux" else ():
        with _descriptor(path) as descriptor:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    for path in paths:
        with _descriptor(path) as descriptor:
            os.fsync(descriptor)


@contextmanager
def _descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise
    finally:
        os.close(descriptor)


def manifest(hashes: Mapping[str, str]) -> bytes:
    """In the format of `sha256sum`, which flags an escaped name with a leading backslash."""
    lines = []
    for name, digest in sorted(hashes.items()):
        escaped = name.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
        lines.append(("\\" if escaped != name else "") + f"{digest}  {escaped}\n")
    return os.fsencode("".join(lines))


def walk(folder: Path) -> Iterator[tuple[str, Path]]:
    """Every file under a folder, by relative name. Links are followed unless they lead back up."""
    return ((name, Path(path)) for name, path in _walk(str(folder), "", [os.path.realpath(folder)]))


def _walk(folder: str, prefix: str, above: list[str]) -> Iterator[tuple[str, str]]:
    """`above` has the real path of each folder down to this one. A `Path` would cost more than a hash."""
    with os.scandir(folder) as entries:
        found = [entry for entry in entries if not _LITTER.fullmatch(entry.name)]
    for entry in found:
        if entry.is_file():
            yield prefix + entry.name, entry.path
        elif entry.is_dir():
            real = os.path.realpath(entry) if entry.is_symlink() else os.path.join(above[-1], entry.name)
            if real not in above:
                yield from _walk(entry.path, f"{prefix}{entry.name}/", [*above, real])


class Hasher:
    """Hashes a file again only when its inode, size or times change. `memory` shares that among processes."""

    def __init__(self, memory: Path | None = None) -> None:
        self._memory = memory
        self._known: dict[str, str] = {}

    def file(self, path: str | Path) -> str:
        status = os.stat(path)
        # Without the device, which each node of a cluster numbers in its own way.
        stamp = f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
        if stamp in self._known:
            return self._known[stamp]
        note = self._memory / stamp if self._memory and status.st_size >= _WORTH_REMEMBERING else None
        if note and note.exists():
            return note.read_text()
        settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
        with open(path, "rb", buffering=0) as file:
            small = status.st_size < _BUFFER
            digest = sha256(file.read()) if small else hashlib.file_digest(file, "sha256").hexdigest()
        if settled:
            self._known[stamp] = digest
            if note:
                with suppress(OSError):  # The store may be read-only, or not made yet.
                    write_atomic(note, digest.encode())
        return digest

    def folder(self, path: Path) -> dict[str, str]:
        return {name: self.file(file) for name, file in _walk(str(path), "", [os.path.realpath(path)])}

    def content(self, path: Path) -> str | None:
        """The hash of a file, or of a folder's manifest. None if there is neither."""
        if path.is_dir():
            return sha256(manifest(self.folder(path)))
        return self.file(path) if path.is_file() else None
