"""A board's rows, and the JSON Lines file that holds them."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from nullarm.errors import InputError
from nullarm.record.places import write_file
from nullarm.study.rows.files import read_text
from nullarm.study.rows.records import scan

MAX_DEPTH = 1024
MAX_CHARACTERS = 200_000
MAX_MEGABYTES = 1000
ROLES = ("names", "direction", "entity", "amount", "query")  # What a text mentions.

Span = tuple[int, int]
Direction = Literal["left", "right"]
DIRECTIONS: tuple[Direction, Direction] = ("left", "right")


@dataclass(frozen=True, slots=True)
class Move:
    direction: Direction
    name: str
    amount: Annotated[int, Field(ge=1, le=2)]


class Row(BaseModel):
    """A model is given `text` alone. The rest is for the loss and the scorer."""

    text: str = Field(max_length=MAX_CHARACTERS)
    answer: str
    final_state: tuple[str, str, str]
    names: tuple[str, str, str]  # In their initial order.
    moves: list[Move] = Field(min_length=1, max_length=MAX_DEPTH)
    query: int = Field(ge=1, le=3)  # The place that is asked about.
    quartet: int | None = None
    surface: str | None = None
    contrast: bool = False  # Both of the quartet's twins have another answer than its canonical row.
    wording: list[int] = []
    spans: dict[str, list[Span]] = {}  # The characters of each mention, by role.

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.text.strip():
            raise ValueError("`text` is empty")
        if len(set(self.names)) < 3:
            raise ValueError("`names` must be three different names")
        if strangers := [move.name for move in self.moves if move.name not in self.names]:
            raise ValueError(f"`moves` moves {strangers[0]!r}, who is not in `names`")
        return self


def write_board(rows: Iterable[Row], path: str | Path) -> None:
    """One row a line. The file appears whole or not at all."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the file to write, such as {path / 'board.jsonl'}.")
    write_file(path, (f"{row.model_dump_json()}\n".encode() for row in rows), _is_board)


def _is_board(path: Path) -> bool:
    """Only an earlier board, which its seed makes again, may be replaced."""
    with path.open("rb") as file, suppress(ValidationError):
        return bool(Row.model_validate_json(file.readline(1 << 24)).spans)
    return False


def read_board(path: str | Path) -> list[Row]:
    """Every row of a board. Fields that a row does not have are ignored."""
    records = scan(read_text(path := Path(path), MAX_MEGABYTES), path)
    if not (rows := [_row(record.fields, f"{path}, line {record.line}") for record in records]):
        raise InputError(f"{path} has no rows. Write a board with `nullarm executor board`.")
    return rows


def _row(fields: dict[str, Any], place: str) -> Row:
    try:
        return Row.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
    field = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        raise InputError(f"{place} has no `{field}`. Write a board with `nullarm executor board`.")
    if problem["type"] == "value_error":
        raise InputError(f"{place}: {problem['ctx']['error']}.")
    raise InputError(f"{place}: `{field}` cannot be {json.dumps(problem['input'])[:60]}. {problem['msg']}.")
