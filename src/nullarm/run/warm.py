"""Warm starts. A worker imports the libraries once and forks; the user's own code starts afresh each time."""

import ast
import gc
import importlib
import re
import sys
from collections.abc import Iterable
from contextlib import suppress

# Known to be safe to import before a fork, and in any order.
_LIBRARIES = {
    "accelerate", "datasets", "lightning", "numpy", "pandas", "peft", "pytorch_lightning", "safetensors",
    "scipy", "sklearn", "tokenizers", "torch", "transformers", "trl",
}  # fmt: skip
_MUST_COME_FIRST = {"unsloth", "comet_ml", "deepspeed"}
_SETS_VARIABLE = re.compile(r"environ(\[[^\]]*\] = |\.setdefault|\.update|\.pop| \|= )|putenv")


def imports(trees: Iterable[ast.Module]) -> list[str] | None:
    """The libraries that these modules import. None if the code prepares something before one of them."""
    names: dict[str, None] = {}
    trees = list(trees)
    for tree in trees:
        prepared = False
        for statement in tree.body:
            found = list(_names(statement))
            if not isinstance(statement, ast.FunctionDef | ast.ClassDef):
                prepared |= bool(_SETS_VARIABLE.search(ast.unparse(statement)))
            elif found and _SETS_VARIABLE.search(ast.unparse(statement)):
                return None
            packages = {name.partition(".")[0] for name in found}
            if packages & _MUST_COME_FIRST or (prepared and packages - sys.stdlib_module_names):
                return None
            names |= dict.fromkeys(found)
        if prepared and len(trees) > 1 and not any(map(is_library, _names(tree))):
            return None
    return [name for name in names if is_library(name)]


def is_library(name: str) -> bool:
    return name.partition(".")[0] in _LIBRARIES


def preload(names: Iterable[str]) -> bool:
    """Import modules, or names that a lazy module loads on demand. Returns whether a fork is still safe."""
    gc.disable()
    for name in names:
        if name not in sys.modules:
            parent, _, last = name.rpartition(".")
            with suppress(Exception):  # The work will meet the same error, and report it in its own log.
                if not (parent and hasattr(importlib.import_module(parent), last)):
                    importlib.import_module(name)
    gc.freeze()  # Otherwise each fork's first collection copies the libraries' pages.
    gc.enable()
    torch = sys.modules.get("torch")
    return torch is None or not torch.cuda.is_initialized()


def forget_random_state() -> None:
    """Forks share their parent's generators, which would make an unseeded function look seeded."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _names(statement: ast.AST) -> Iterable[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
