"""`nullarm init` and `nullarm schema`."""

import json
import os
from pathlib import Path
from typing import Any

from nullarm.errors import InputError, nearest, some
from nullarm.record.files import walk
from nullarm.study import STUDY_FILE

TEMPLATES = Path(__file__).parents[1] / "templates"
SCHEMA = Path(__file__).parents[1] / "study" / "study.schema.json"
_FOR_EDITORS = f"# yaml-language-server: $schema={SCHEMA.name}\n".encode()


def init_study(folder: str | os.PathLike[str], template: str = "quickstart") -> Path:
    """Write a study to edit, with the schema beside it, and return its file. Nothing is overwritten."""
    names = sorted(path.parent.name for path in TEMPLATES.glob(f"*/{STUDY_FILE}"))
    if template not in names:
        raise InputError(f"There is no template `{template}`. {nearest(template, names)}")
    target, files = Path(folder), dict(walk(TEMPLATES / template))
    if target.exists() and not target.is_dir():
        raise InputError(f"{target} is a file. Name a folder.")
    if taken := [name for name in sorted(files) if os.path.lexists(target / name)]:
        raise InputError(f"{target} already has {some(taken)}. Name another folder.")
    if not os.path.lexists(target / SCHEMA.name):
        files[SCHEMA.name] = SCHEMA
    for name, source in files.items():
        is_study = source.suffix == ".yaml" and "/" not in name
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes(_FOR_EDITORS * is_study + source.read_bytes())
    return target / STUDY_FILE


def study_schema() -> dict[str, Any]:
    """The study file's JSON Schema."""
    return dict(json.loads(SCHEMA.read_bytes()))
