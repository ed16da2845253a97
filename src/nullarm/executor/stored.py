"""A trained stage on disk: `NAME.safetensors`, and `NAME.json`, which binds it to what it was made from."""

import json
import re
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from nullarm.errors import InputError, IntegrityError, check_format
from nullarm.executor.options import CompilerOptions, ExecutorOptions
from nullarm.executor.reader import Reader, fingerprint
from nullarm.executor.rows import Row
from nullarm.executor.splits import split_of
from nullarm.executor.wording import Wording
from nullarm.record.hub import download, looks_like_a_name
from nullarm.study.rows.files import read_text

FORMAT = 1


class Base(BaseModel):
    """A model's name on the hub with its commit, or else its folder."""

    name: str
    revision: str | None = None

    @classmethod
    def named(cls, name: str | Path) -> Self:
        if not Path(name).is_dir():
            if not looks_like_a_name(str(name), Path()):
                raise InputError(f"There is no model `{name}`. Give its folder, or `owner/name` on the hub.")
            return cls(name=str(name), revision=download(f"hf://models/{name}@main", None).name)
        folder = Path(name).resolve()
        if cached := re.search(r"/models--([^/]+)--([^/]+)/snapshots/(\w+)$", folder.as_posix()):
            return cls(name=f"{cached[1]}/{cached[2]}", revision=cached[3])
        return cls(name=str(folder))

    def reader(self, options: CompilerOptions, device: str) -> Reader:
        folder = download(f"hf://models/{self.name}@main", self.revision) if self.revision else self.name
        return Reader(Path(folder), options.block, options.window, device)


class Data(BaseModel):
    """Rows that were read, as a running hash."""

    rows: int = 0
    sha256: str = ""
    confirmation: int = 0  # How many had a name or a wording of the confirmation split.

    def add(self, rows: Iterable[Row]) -> Self:
        for row in rows:
            parts = [Wording(*row.wording).combination, *re.findall(r"\w+", " ".join(row.names))]
            self.rows += 1
            self.sha256 = sha256(f"{self.sha256} {row.text} {row.answer}".encode()).hexdigest()
            self.confirmation += "confirmation" in map(split_of, parts)
        return self


class Receipt(BaseModel):
    NAME: ClassVar[str]

    format: int = FORMAT
    base: str
    tokenizer: str
    data: Data
    initial: str
    final: str
    parameters: int

    def write(self, folder: Path, module: nn.Module) -> None:
        save_file(module.state_dict(), folder / f"{self.NAME}.safetensors")
        (folder / f"{self.NAME}.json").write_text(self.model_dump_json(indent=1) + "\n", "utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / f"{cls.NAME}.json"
        if not path.is_file():
            raise InputError(
                f"{folder} has no {path.name}. Give a folder that `nullarm executor train` wrote."
            )
        try:
            stored = json.loads(read_text(path, 1).removeprefix("\ufeff"))
            check_format(path, stored["format"], FORMAT)
            return cls.model_validate(stored)
        except (ValidationError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{path} is not the receipt of a trained {cls.NAME}. Restore it, or train again."
            ) from None

    def restore(self, folder: Path, module: nn.Module) -> None:
        path = folder / f"{self.NAME}.safetensors"
        try:
            weights = load_file(path)
            module.load_state_dict(weights)
        except (OSError, SafetensorError, RuntimeError):
            raise InputError(
                f"{path} is missing, or is not this {self.NAME}'s. Restore it, or train again."
            ) from None
        if fingerprint(weights) != self.final:
            raise IntegrityError(f"{path} no longer has the hash in its receipt. Restore it, or train again.")
        module.eval().requires_grad_(False)


class CompilerReceipt(Receipt):
    NAME = "compiler"

    model: Base
    options: CompilerOptions
    base_parameters: int
    board: Data  # The rows whose packets it wrote.
    trial: Data  # The rows that qualified it.
    exact: float  # The share of those whose program it read exactly.

    @property
    def sha256(self) -> str:
        return sha256(self.model_dump_json().encode()).hexdigest()


class ExecutorReceipt(Receipt):
    NAME = "executor"

    options: ExecutorOptions
    compiler: str  # Its weights.
    report: str  # Its receipt, which holds its qualification.
    boundary: str  # The type of what `forward` was given.
