"""Finds the user's code without running it: what a command names, and the local modules that it imports."""

import ast
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from nullarm.record import meaning
from nullarm.record.addresses import is_own
from nullarm.study.recipe import shell_mentions

_DATA_SUFFIXES = (
    ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".parquet", ".arrow", ".feather", ".npy", ".npz", ".h5",
    ".hdf5", ".bin", ".pkl", ".pt", ".pth", ".ckpt", ".safetensors", ".gz", ".zst", ".zip", ".tar",
)  # fmt: skip
_SCRIPT_SUFFIXES = (".py", *meaning.SHELL_SUFFIXES, ".r", ".jl", ".js", ".pl", ".ipynb")


class Code:
    """`search` holds the folders of the study's own `PYTHONPATH`."""

    def __init__(self, root: Path, search: Sequence[Path] = ()) -> None:
        self.root = root
        self.search = list(search)
        self._trees: dict[Path, ast.Module | None] = {}

    def closure(self, mention: str) -> list[Path]:
        """The files that a mention names or leads to. Empty for most: `2e-4` is a mention too."""
        found: dict[Path, None] = {}
        waiting = [(path, home) for path, home in self._named(mention, self.root)]
        while waiting:
            path, home = waiting.pop()
            if path not in found:
                found[path] = None
                waiting += self._leads_to(path, home)
        return sorted(found)

    def tree(self, path: Path) -> ast.Module | None:
        if path not in self._trees:
            self._trees[path] = meaning.parse_python(path.read_bytes())
        return self._trees[path]

    def module_files(self, name: str, home: Path) -> list[Path]:
        """The user's own files that importing a module runs, outermost first."""
        files: list[Path] = []
        folders: list[str] | None = [str(folder) for folder in (home, *self.search, self.root)]
        for depth, part in enumerate(name.split(".")):
            spec = PathFinder.find_spec(part, folders) if folders and part.isidentifier() else None
            if depth == 0 and not (spec and spec.origin) and part.isidentifier():
                installed = None if part in sys.stdlib_module_names or part == "__main__" else find_spec(part)
                spec = installed if installed and (installed.origin or not spec) else spec
            if spec is None:
                break
            if spec.origin and spec.origin.endswith(".py"):
                files.append(Path(spec.origin))
            folders = list(_locations(spec))
        return [path for path in files if is_own(path)]

    def _named(self, mention: str, folder: Path) -> Iterator[tuple[Path, Path]]:
        """Each file, with the folder from which it imports."""
        if mention.startswith("-m "):
            yield from ((path, self.root) for path in self.module_files(f"{mention[3:]}.__main__", self.root))
        elif mention.startswith("$ "):  # A console script of the user's own, installed for development.
            script = Path(shutil.which(mention[2:]) or self.root)
            if _shebang(script).rpartition(b"/")[2].startswith(b"python"):
                yield from self._imported(script, self.root)
        elif len(mention) < 1000 and os.path.isfile(path := Path(os.path.normpath(folder / mention))):
            suffixes = (*_SCRIPT_SUFFIXES, *meaning.CONFIG_SUFFIXES, *_DATA_SUFFIXES)
            local_program = (
                path.is_relative_to(self.root) and os.access(path, os.X_OK) and not path.is_symlink()
            )
            if (path.suffix.lower() in suffixes or local_program) and is_own(path):
                yield path, path.parent

    def _leads_to(self, path: Path, home: Path) -> Iterator[tuple[Path, Path]]:
        if path.suffix == ".py" or b"python" in _shebang(path):
            yield from self._imported(path, home)
        elif path.suffix in meaning.SHELL_SUFFIXES or _shebang(path):
            for mention in shell_mentions(path.read_text(errors="replace")):
                if not mention.endswith((*_DATA_SUFFIXES, ".json")):  # A shell may be writing these.
                    yield from self._named(mention, self.root)
                    yield from self._named(mention, path.parent)

    def _imported(self, path: Path, home: Path) -> Iterator[tuple[Path, Path]]:
        for node in _executed(self.tree(path) or ast.Pass()):
            if isinstance(node, ast.Import):
                names, base = [alias.name for alias in node.names], home
            elif isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" if node.module else alias.name for alias in node.names]
                base = path.parents[min(node.level, len(path.parents)) - 1] if node.level else home
            else:
                continue
            yield from ((file, home) for name in names for file in self.module_files(name, base))


def _executed(node: ast.AST) -> Iterator[ast.AST]:
    """The statements under a node, but for those that only a type checker reads."""
    yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If) and ast.unparse(node.test) in ("TYPE_CHECKING", "typing.TYPE_CHECKING"):
        children = list(node.orelse)
    for child in children:
        if not isinstance(child, ast.expr):
            yield from _executed(child)


def _locations(spec: object) -> Iterator[str]:
    locations = getattr(spec, "submodule_search_locations", None)
    # A namespace package would look for its parent in `sys.modules` when iterated, and nothing is imported.
    yield from getattr(locations, "_path", locations) or ()


def _shebang(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        line = file.readline(200).strip()
    return line if line.startswith(b"#!") else b""
