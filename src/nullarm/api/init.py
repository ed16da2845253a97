"""`nullarm init`."""

import shutil
from pathlib import Path

from nullarm.api.workspace import STUDY_FILE, PathLike
from nullarm.errors import InputError, nearest, some
from nullarm.record.files import walk

TEMPLATES = Path(__file__).parents[1] / "templates"


def init_study(folder: PathLike, template: str = "quickstart") -> Path:
    """Write a study to edit, and return its file. Nothing that exists is overwritten."""
    names = sorted(path.parent.name for path in TEMPLATES.glob(f"*/{STUDY_FILE}"))
    if template not in names:
        raise InputError(f"There is no template `{template}`. {nearest(template, names)}")
    target, files = Path(folder), dict(walk(TEMPLATES / template))
    if target.exists() and not target.is_dir():
        raise InputError(f"{target} is a file. Name a folder.")
    if taken := [name for name in sorted(files) if (target / name).exists()]:
        raise InputError(f"{target} already has {some(taken)}. Name another folder.")
    for name, source in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target / name)
    return target / STUDY_FILE
