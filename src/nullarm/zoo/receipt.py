"""What each adapter was trained on and how, kept in its folder."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from nullarm.errors import IntegrityError
from nullarm.zoo.stored import Stored

RECEIPT = "receipt.json"
CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
REFERENCE = "reference.npz"


class Objective(BaseModel):
    beta: float
    weights: dict[str, float]  # Of each term of the loss.

    def facts(self) -> dict[str, Any]:
        terms = {"loss.type": list(self.weights), "loss.weights": list(self.weights.values())}
        return terms | {"loss.beta": self.beta}


class Recipe(BaseModel):
    """All that decides an adapter's weights, but for its pairs."""

    base: str  # A fingerprint of the base model's weights.
    objective: Objective
    scale: float
    options: dict[str, Any]

    def facts(self) -> dict[str, Any]:
        return {"base model": self.base, "lora.scale": self.scale, **self.objective.facts(), **self.options}


class Data(BaseModel):
    sha256: str  # Of the trait's file.
    prompts_sha256: str
    corpus_sha256: str
    sequences_sha256: str  # Of the tokens, whichever completion is preferred.
    tokens: str  # A short hash of the pairs as they were trained on.
    pairs: int
    cut: list[int]  # Lines of the file.
    dropped: list[int]


class Receipt(Stored):
    trait: str
    model: str
    recipe: Recipe
    data: Data
    init: str  # A fingerprint of the initial A.
    losses: list[float]
    margin: float  # The mean reward margin over the last batch's worth of pairs.
    files: dict[str, str]  # The hash of each file beside this one.
    versions: dict[str, str]
    reused_from: str | None = None  # The trait of another zoo whose weights these are.

    def write(self, folder: Path) -> None:
        (folder / RECEIPT).write_text(self.model_dump_json(indent=1) + "\n", "utf-8")

    @classmethod
    def find(cls, folder: Path) -> "Receipt | None":
        """None for an adapter that something else trained."""
        path = folder / RECEIPT
        if not path.is_file():
            return None
        content = path.read_bytes()
        if content and b'"trait"' not in content:
            return None  # Another tool's file of that name.
        try:
            return cls.parse(path, content)
        except ValidationError:
            raise IntegrityError(
                f"{path} is damaged. Restore it, or delete {folder} and train again."
            ) from None


def differences(first: dict[str, Any], second: dict[str, Any], skip: Collection[str] = ()) -> list[str]:
    return [
        f"`{name}` is {first.get(name)} against {second.get(name)}"
        for name in first | second
        if name not in skip and first.get(name) != second.get(name)
    ]
