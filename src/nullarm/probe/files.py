"""Which inputs, other files and modules of the user's own a process touched."""

import functools
import os
import re
import site
import sys
from collections.abc import Callable
from typing import Any

from .observation import Watch
from .values import digest

_CONFIGS = (".yaml", ".yml", ".toml", ".json", ".ini", ".cfg", ".conf", ".gin")
_DATA = (".jsonl", ".csv", ".tsv", ".txt", ".parquet", ".npy", ".npz", ".pt", ".safetensors")
_NOT_THE_USERS = re.compile(
    r"^/(etc|usr|proc|sys)/|/\.|\.nullarm/|/(lib|share|snapshots|\w+-packages)/|cache|-info/"
)
_LARGEST_CONFIG = 64 * 1024
_PACKAGES = ("site-packages", "dist-packages")
_NULLARM = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))


def _spellings(path: str) -> set[str]:
    return {os.path.abspath(path), os.path.realpath(path)}


def _under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


@functools.cache
def _installed() -> tuple[str, ...]:
    folders = [os.path.dirname(os.__file__), _NULLARM, *site.getsitepackages()]
    if sys.prefix != sys.base_prefix:
        folders.append(os.path.join(sys.prefix, "bin"))
    return tuple(each + os.sep for folder in folders for each in _spellings(folder))


def loaded() -> list[str]:
    """The files of the modules that are already imported, but for installed ones."""
    return _loaded(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _loaded(count: int) -> list[str]:
    # Not `getattr`, which a lazy module would answer by importing.
    modules = filter(_is_module, list(sys.modules.values()))
    paths = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)
    sources = (path for path in paths if isinstance(path, str) and path.endswith(".py"))
    return [path for path in sources if os.path.isabs(path) and not path.startswith(_installed())]


class Files:
    def __init__(self, watch: Watch, note: Callable[[str, Any], None]) -> None:
        self.note = note
        self.root = os.path.realpath(watch.root)
        self.scratch = _spellings(watch.directory) | _spellings(watch.out)
        # A file that was handed over is not also withheld, whatever other name the study has for it.
        self.inputs = [
            [(name, spelling) for name, path in group.items() for spelling in _spellings(path)]
            for group in (watch.inputs, watch.withheld)
        ]
        self.installed = _installed()
        self.seen: set[tuple[str, str]] = set()

    def opened(self, path: Any, flags: int) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        given = os.path.abspath(os.fsdecode(path))
        if given.endswith(".pyc") or any(_under(given, folder) for folder in self.scratch):
            return
        real = os.path.realpath(given)
        writing = bool(flags & (os.O_WRONLY | os.O_RDWR))
        for group in self.inputs:
            if names := [name for name, place in group if _under(given, place) or _under(real, place)]:
                for name in [] if writing or given.endswith(".lock") else names:
                    self._once("opened", name)
                return
        if not _under(real, self.root) and _under(given, self.root):
            real = given  # A link that leads out of the study is known by its name there.
        inside = _under(real, self.root)
        if not (self._ordinary(real) if inside else _is_data(real)) or not (writing or os.path.isfile(real)):
            return
        name = os.path.relpath(real, self.root)
        first = not real.startswith(self.installed) and self._once("written" if writing else "read", name)
        if first and inside and not writing and _is_config(real, name):
            with open(real, "rb") as file:
                self.note("config", [name, digest(file.read())])

    def executed(self, path: str) -> None:
        if path.startswith(("<", *self.installed)) or not os.path.isfile(path):
            return
        real = os.path.realpath(path)
        foreign = real.startswith(self.installed) or any(part in _PACKAGES for part in real.split(os.sep))
        generated = "torchinductor" in real or "transformers_modules" in real or "_remote_module_" in real
        if not (foreign or generated or any(_under(real, folder) for folder in self.scratch)):
            self._once("imported", os.path.relpath(real, self.root))

    def _ordinary(self, path: str) -> bool:
        if any(_under(path, folder) for folder in self.scratch):
            return False
        folder = self.root
        for part in os.path.relpath(path, self.root).split(os.sep):
            folder = os.path.join(folder, part)
            if part.startswith(".") or part.endswith(".nullarm") or part in ("__pycache__", *_PACKAGES):
                return False
            if os.path.exists(os.path.join(folder, "pyvenv.cfg")):
                return False
        return True

    def _once(self, kind: str, name: str) -> bool:
        if (kind, name) in self.seen:
            return False
        self.seen.add((kind, name))
        self.note(kind, name)
        return True


def _is_data(path: str) -> bool:
    """Outside the study's folder, only what looks like data counts, and not a library's or a cache's."""
    return path.endswith((*_DATA, *_CONFIGS[:4])) and not _NOT_THE_USERS.search(path)


def _is_module(module: object) -> bool:
    return issubclass(type(module), type(sys))


def _is_config(path: str, name: str) -> bool:
    cached = "cache" in name.lower() or os.path.basename(name) in ("dataset_info.json", "state.json")
    return name.endswith(_CONFIGS) and not cached and os.path.getsize(path) <= _LARGEST_CONFIG
