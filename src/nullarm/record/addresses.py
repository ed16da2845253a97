"""How the store names a file that lies outside it, and which files are the user's own."""

import os
import site
import sysconfig
from pathlib import Path

_OURS = Path(__file__).resolve().parents[1]
_ENGINE = ("api", "cli", "errors", "probe", "record", "report", "rules", "run", "stats", "study", "__init__")
_OURS_PREFIX = "nullarm:"
_LIBRARIES = [
    Path(folder).resolve()
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
]


def address_of(path: Path, root: Path) -> str:
    """A file's name in the store, which stays the same when the study or the installation moves."""
    if path.resolve().is_relative_to(_OURS) and not root.is_relative_to(_OURS):
        return _OURS_PREFIX + path.resolve().relative_to(_OURS).as_posix()
    return os.path.relpath(path, root)


def path_of(address: str, root: Path) -> Path:
    if address.startswith(_OURS_PREFIX):
        return _OURS / address.removeprefix(_OURS_PREFIX)
    return Path(os.path.normpath(root / os.path.expanduser(address)))


def is_own(path: Path) -> bool:
    """Libraries are known by their versions, and the engine is no part of the work. A method is."""
    real = path.resolve()
    if real.is_relative_to(_OURS):
        return real.relative_to(_OURS).parts[0].removesuffix(".py") not in _ENGINE
    return "site-packages" not in real.parts and not any(map(real.is_relative_to, _LIBRARIES))
