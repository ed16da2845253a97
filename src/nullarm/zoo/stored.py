"""The base of the zoo's JSON files."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from nullarm.errors import check_format


class Stored(BaseModel):
    """A JSON file that a later release may write another way."""

    format: int = 1

    @classmethod
    def parse(cls, path: Path, content: bytes) -> Self:
        check_format(path, Stored.model_validate_json(content).format, cls.model_fields["format"].default)
        return cls.model_validate_json(content)
